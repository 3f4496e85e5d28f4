//! Turns a panic into an [`Error`] that knows the line where it happened.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Once,
    task::Poll,
    time::Duration,
};

use crate::error::{Error, Origin, Result, reason};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_ORIGIN: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

/// A panic that we catch is reported as a problem, so it is not printed as well, unless a backtrace is asked for.
fn install_hook() {
    let previous = panic::take_hook();
    let wants_backtrace = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0");
    panic::set_hook(Box::new(move |info| {
        LAST_ORIGIN.set(info.location().map(|at| Origin { file: at.file().to_owned().into(), line: at.line() }));
        if wants_backtrace || !CATCHING.get() {
            previous(info);
        }
    }));
}

pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);

    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    result.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(|s| &**s));
        let mut error = Error::internal(format!("panicked: {}", text.unwrap_or("no message"))).reason(reason::PANICKED);
        error.0.origin = LAST_ORIGIN.take();
        Err(error)
    })
}

pub(crate) async fn catch_async<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    poll_fn(|cx| catch(|| Ok(work.as_mut().poll(cx))).unwrap_or_else(|panic| Poll::Ready(Err(panic)))).await
}

/// Runs an author's future: a panic, or the deadline, becomes its error.
pub(crate) async fn within_deadline<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| {
        let error =
            Error::internal(format!("it was cancelled at its deadline of {deadline:?}")).reason(reason::TIMED_OUT);
        error.fix("find what it waits for; if it needs longer, raise Setup::deadline")
    };
    // The timeout is inside, since dropping the future may panic too.
    catch_async(async { tokio::time::timeout(deadline, work).await.map_err(timed_out)? }).await
}
