//! Durations on the command line.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    unwedge::internals::duration(text.trim())
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or("write a duration of up to 24h with its unit, such as 90s or 2m")
}
