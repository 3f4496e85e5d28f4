//! Which replica works on which keys: one Lease for each bucket of keys.
//!
//! `elector` decides what to do with the Leases, `campaign` does it, and `ownership` turns what is held into permits for passes.

mod campaign;
mod elector;
mod herald;
mod news;
mod ownership;
mod record;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub(crate) use campaign::{Campaign, Part, Standing, report_lease_fault};
pub(crate) use ownership::{Ownership, Permit, Tenures};

/// All follows from the duration, in the proportions of client-go's usual 15 s, 10 s and 2 s.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How long a Lease must be seen unchanged before another takes it.
    pub duration: Duration,
    /// How long passes under way may go on once their bucket is to be handed over.
    pub grace: Duration,
}

impl Timing {
    /// How long a renewal entitles to write, from its sending.
    fn deadline(self) -> Duration {
        self.duration * 2 / 3
    }

    /// How long a write is given to land, before another replica may begin.
    fn margin(self) -> Duration {
        self.duration - self.deadline()
    }

    /// Between two renewals.
    fn period(self) -> Duration {
        self.duration * 2 / 15
    }

    /// For one call: a renewal that gets no answer leaves time for another.
    fn patience(self) -> Duration {
        self.period() * 2
    }
}
