//! What happens to a pass in code that does not have its `Context`: a raw client, a trigger, a lazy handle.

use std::cell::Cell;

#[derive(Default)]
struct Notes {
    had_effect: Cell<bool>,
    has_doubt: Cell<bool>,
    had_news: Cell<bool>,
}

tokio::task_local! {
    static NOTES: Notes;
}

/// The pass did something that can wake a controller.
pub(crate) fn note_effect() {
    NOTES.try_with(|notes| notes.had_effect.set(true)).ok();
}

/// The pass had new work, so its effects are no sign of a loop.
pub(crate) fn note_news() {
    NOTES.try_with(|notes| notes.had_news.set(true)).ok();
}

/// A read failed. Even if the pass goes on, it does not know all that it wants.
pub(crate) fn note_doubt() {
    NOTES.try_with(|notes| notes.has_doubt.set(true)).ok();
}

pub(crate) fn has_doubt() -> bool {
    NOTES.try_with(|notes| notes.has_doubt.get()).unwrap_or(false)
}

/// Runs a pass, and tells whether it had an effect that no new work accounts for.
pub(crate) async fn with_effects<T>(work: impl Future<Output = T>) -> (T, bool) {
    NOTES
        .scope(Notes::default(), async {
            (work.await, NOTES.with(|notes| notes.had_effect.get() && !notes.had_news.get()))
        })
        .await
}
