//! Durations on the command line.

use std::time::Duration;

use jiff::SignedDuration;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let duration = text.trim().parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .filter(|duration| *duration <= LONGEST)
        .ok_or("write a duration of up to 24h with its unit, such as 90s or 2m")
}
