//! When to write the summary. No I/O; time is passed in.

use std::time::{Duration, Instant};

use crate::status::summary::Summary;

/// The least time between two writes.
pub(super) const SPACING: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(60);

/// The last summary that the server is known to hold.
#[derive(Default)]
pub(super) struct Cadence(Option<(Summary, Instant)>);

impl Cadence {
    /// How long until `summary` is to be written.
    pub fn wait(&self, summary: &Summary, now: Instant) -> Duration {
        let Some((last, at)) = &self.0 else { return Duration::ZERO };
        let interval = if summary.says_the_same_as(last) { HEARTBEAT } else { SPACING };
        interval.saturating_sub(now - *at)
    }

    pub fn written(&mut self, summary: Summary, now: Instant) {
        self.0 = Some((summary, now));
    }

    /// A write that failed may still have landed, so the next is due whatever it says.
    pub fn failed(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn summary(ready: bool, second: i64) -> Summary {
        let time = jiff::Timestamp::from_second(second).unwrap();
        let summary = json!({
            "version": 1, "operator": "o", "replica": "r", "started": jiff::Timestamp::UNIX_EPOCH, "written": time,
            "ready": ready, "live": true, "cut": false, "causes": [], "controllers": [],
        });
        serde_json::from_value(summary).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn changes_are_written_within_five_seconds_and_all_else_once_a_minute(
            spells in prop::collection::vec(1usize..150, 1..12),
        ) {
            let (mut cadence, start, mut last) = (Cadence::default(), Instant::now(), None);
            let states = spells.iter().enumerate().flat_map(|(index, &seconds)| vec![index % 2 == 0; seconds]);
            for (second, ready) in (0..).zip(states) {
                let (now, summary) = (start + Duration::from_secs(second), summary(ready, second as i64));
                let is_due = last.is_none_or(|(at, was)| second - at >= if was == ready { 60 } else { 5 });
                prop_assert_eq!(cadence.wait(&summary, now).is_zero(), is_due);
                if is_due {
                    cadence.written(summary, now);
                    last = Some((second, ready));
                }
            }
        }
    }
}
