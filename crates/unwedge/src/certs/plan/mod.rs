//! What to do with the Secret next. No I/O, and the time is passed in.
//!
//! Every replica follows this plan, and each step is one compare-and-swap, so the first to act acts for all. A renewal
//! has three steps: trust both CAs; switch once every caller does; drop the old CA once it has expired, since until
//! then a replica that lags may still serve under it.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::error::Result;

pub(super) const SHORTEST_LIFETIME: Duration = Duration::from_secs(10);
pub(super) const LONGEST_LIFETIME: Duration = Duration::from_secs(3653 * 24 * 3600);
/// For callers whose clocks are behind ours.
const BACKDATING: Duration = Duration::from_secs(3600);
/// Each API server follows the targets through a watch of its own, and nothing tells when all have caught up.
const LONGEST_SETTLING: Duration = Duration::from_secs(30);
/// Something that wipes the Secret again and again must not grow the bundle without end.
const MAX_AUTHORITIES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, PartialEq)]
pub(super) struct Authority {
    pub der: Vec<u8>,
    pub until: Timestamp,
}

/// A certificate and its key, both as PEM. It has no `Debug`, so that the key cannot reach a log.
#[derive(Clone, PartialEq)]
pub(super) struct Pair {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
    pub issuer: Authority,
    pub validity: Validity,
}

/// What is sound in the Secret. The issuer of each pair is among `trusted`.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Stored {
    pub trusted: Vec<Authority>,
    pub current: Option<Pair>,
    pub next: Option<Pair>,
}

impl Validity {
    pub fn starting(now: Timestamp, lifetime: Duration) -> Result<Self> {
        // Certificates count whole seconds.
        let now = Timestamp::from_second(now.as_second())?;
        Ok(Self {
            from: now.checked_sub(BACKDATING)?,
            until: now.checked_add(Duration::from_secs(lifetime.as_secs()))?,
        })
    }

    pub fn covers(&self, now: Timestamp) -> bool {
        self.from <= now && now < self.until
    }

    pub fn left(&self, now: Timestamp) -> Duration {
        between(now, self.until)
    }

    /// Read off the certificate, so that replicas with different settings agree on when it is due.
    fn lifetime(&self) -> Duration {
        between(self.from, self.until).saturating_sub(BACKDATING).max(SHORTEST_LIFETIME)
    }
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

fn valid(pair: &Option<Pair>, now: Timestamp) -> Option<&Pair> {
    pair.as_ref().filter(|pair| pair.validity.covers(now))
}

impl Stored {
    /// The pair that replicas are to serve.
    pub fn servable(&self, now: Timestamp) -> Option<&Pair> {
        valid(&self.current, now)
    }

    /// How much longer a replica that serves this can leave the Secret to a rival. One that renews in time has more than
    /// half of a life left, so of two rivals, one always can.
    pub fn can_yield_for(&self, now: Timestamp) -> Option<Duration> {
        let validity = self.servable(now)?.validity;
        validity.left(now).checked_sub(validity.lifetime() / 4)
    }

    /// This, with a certificate that is valid now. `loaded` is what the replica last saw that had one.
    pub fn issued(&self, loaded: &Self, now: Timestamp, mint: impl FnOnce() -> Result<Pair>) -> Result<Self> {
        if self.servable(now).is_some() {
            return Ok(self.clone());
        }
        let mut issued = self.clone();
        if let Some(served) = loaded.servable(now) {
            // Callers trust nothing else yet, so it is put back. It may have been wiped to be rid of it, so it is renewed.
            issued.trusted = loaded.trusted.clone();
            self.trusted.iter().for_each(|authority| issued.trust(authority));
            let next = valid(&self.next, now).or(valid(&loaded.next, now));
            (issued.current, issued.next) = (Some(served.clone()), Some(next.cloned().map_or_else(mint, Ok)?));
        } else {
            (issued.current, issued.next) = (Some(valid(&self.next, now).cloned().map_or_else(mint, Ok)?), None);
        }
        Ok(issued.tidied(now))
    }

    fn trust(&mut self, authority: &Authority) {
        if !self.trusted.contains(authority) {
            self.trusted.push(authority.clone());
        }
    }

    /// Trusts the issuers of its pairs, and drops the other CAs that have expired or are too many.
    fn tidied(mut self, now: Timestamp) -> Self {
        let needed: Vec<_> = self.current.iter().chain(&self.next).map(|pair| pair.issuer.clone()).collect();
        needed.iter().for_each(|authority| self.trust(authority));
        self.trusted.retain(|authority| now < authority.until || needed.contains(authority));
        let mut excess = self.trusted.len().saturating_sub(MAX_AUTHORITIES);
        self.trusted.retain(|authority| {
            let goes = excess > 0 && !needed.contains(authority);
            excess -= usize::from(goes);
            !goes
        });
        self
    }
}

pub(super) enum Step {
    /// There is nothing to renew.
    Unissued,
    /// Nothing is due for this long.
    Rest(Duration),
    /// Store this, for the reason given.
    Store(Box<Stored>, &'static str),
    /// A target lacks the next CA. The switch comes after this long even so.
    Unpublished(Duration),
    /// All targets hold the next CA, and the API servers get this much longer to see that.
    Settling(Duration),
}

/// What one replica has seen of a renewal. It times that on its own monotonic clock, which no offset touches.
#[derive(Default)]
pub(super) struct Renewal(Option<Sighting>);

struct Sighting {
    of: Authority,
    staged: Instant,
    published: Option<Instant>,
}

impl Renewal {
    /// `is_published` says whether every target that exists is known to trust a CA.
    pub fn step(
        &mut self,
        stored: &Stored,
        (tick, now): (Instant, Timestamp),
        is_published: impl FnOnce(&Authority) -> bool,
        mint: impl FnOnce() -> Result<Pair>,
    ) -> Result<Step> {
        let Some(current) = stored.servable(now) else { return Ok(Step::Unissued) };
        let (left, lifetime) = (current.validity.left(now), current.validity.lifetime());
        let store = |changed: Stored, why| Ok(Step::Store(changed.tidied(now).into(), why));

        let Some(next) = valid(&stored.next, now) else {
            if left <= lifetime / 2 || stored.next.is_some() {
                return store(Stored { next: Some(mint()?), ..stored.clone() }, "added the next CA");
            }
            if stored.clone().tidied(now) != *stored {
                return store(stored.clone(), "dropped an old CA");
            }
            let expiries = stored.trusted.iter().map(|authority| between(now, authority.until));
            return Ok(Step::Rest(expiries.fold(left - lifetime / 2, Duration::min)));
        };

        self.0.take_if(|seen| seen.of != next.issuer);
        let seen = self.0.get_or_insert_with(|| Sighting { of: next.issuer.clone(), staged: tick, published: None });
        seen.published = is_published(&next.issuer).then(|| seen.published.unwrap_or(tick));
        let settling = seen.published.map(|since| (lifetime / 10).min(LONGEST_SETTLING).saturating_sub(tick - since));
        // A target that cannot be written must not take the others down when the certificate expires. It gets until
        // the last eighth, and at least half of what was left when this replica first saw the renewal.
        let patience = left.saturating_sub(lifetime / 8).max(left.saturating_sub(tick - seen.staged) / 2);
        match settling {
            Some(rest) if !rest.is_zero() => Ok(Step::Settling(rest)),
            None if !patience.is_zero() => Ok(Step::Unpublished(patience)),
            _ => store(
                Stored { current: Some(next.clone()), next: None, trusted: stored.trusted.clone() },
                "switched to the next certificate",
            ),
        }
    }
}
