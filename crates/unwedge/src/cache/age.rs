//! How far a cache may be behind the server, and reads that put up with that.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::client::Pulse;

thread_local! {
    static TOLERATED: Cell<Option<Duration>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(crate) struct Age(Mutex<Contact>);

#[derive(Default)]
enum Contact {
    #[default]
    Never,
    /// A watch is open. Without pings there is no pulse, and only its end would show a silence.
    Open(Option<Pulse>),
    Lost(Instant),
}

impl Age {
    pub(super) fn follow(&self, pulse: Option<Pulse>) {
        *self.0.lock() = Contact::Open(pulse);
    }

    pub(super) fn lose(&self) {
        let mut contact = self.0.lock();
        if let Contact::Open(pulse) = &*contact {
            *contact = Contact::Lost(pulse.as_ref().map_or_else(Instant::now, Pulse::last_heard));
        }
    }

    /// The time since the server was last heard on the watch's connection. None before the first sync.
    pub fn get(&self) -> Option<Duration> {
        match &*self.0.lock() {
            Contact::Never => None,
            Contact::Open(pulse) => Some(pulse.as_ref().map_or(Duration::ZERO, |pulse| pulse.last_heard().elapsed())),
            Contact::Lost(since) => Some(since.elapsed()),
        }
    }

    pub(super) fn is_tolerated(&self) -> bool {
        TOLERATED.get().zip(self.get()).is_some_and(|(limit, age)| age <= limit)
    }
}

/// Lets `read` see caches whose watch is broken, if they are no older than `limit`.
pub(crate) fn tolerating<T>(limit: Option<Duration>, read: impl FnOnce() -> T) -> T {
    struct Restore(Option<Duration>);
    impl Drop for Restore {
        fn drop(&mut self) {
            TOLERATED.set(self.0);
        }
    }
    let _restore = Restore(TOLERATED.replace(limit));
    read()
}
