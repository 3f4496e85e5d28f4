//! `unwedge status` and `unwedge why`, for the person on call.

mod cluster;
mod explanation;
mod kinds;
mod object;
mod report;
pub mod status;
mod statusz;
mod survey;
mod trouble;
pub mod why;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use serde::Serialize;
use trouble::Verdict;
use unwedge_testkit::printable;

use crate::output::{Format, say};

const USUAL_DEADLINE: Duration = Duration::from_secs(15);

/// What both commands take.
#[derive(clap::Args)]
struct Options {
    /// The format of the answer
    #[arg(short, long, default_value = "text", value_name = "FORMAT", ignore_case = true)]
    output: Format,
    /// The deadline of each call, such as 5s or 2m
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = deadline)]
    request_timeout: Duration,
    #[command(flatten)]
    statusz: statusz::Flags,
    #[command(flatten)]
    cluster: unwedge::plugin::KubectlFlags,
}

/// As kubectl reads it, but that 0 is not for ever.
fn deadline(text: &str) -> Result<Duration, &'static str> {
    let is_bare = text.trim().bytes().all(|byte| byte.is_ascii_digit());
    let deadline = crate::duration::parse(&format!("{}{}", text.trim(), if is_bare { "s" } else { "" }))?;
    Ok(if deadline.is_zero() { USUAL_DEADLINE } else { deadline })
}

impl Options {
    /// Prints an answer in the chosen format, and makes the exit code of its verdict.
    fn answer(&self, verdict: Verdict, json: &impl Serialize, text: Vec<String>) -> Result<ExitCode> {
        match self.output {
            Format::Text => text.iter().try_for_each(say)?,
            Format::Json => serde_json::to_string_pretty(json)?.lines().map(printable_json).try_for_each(say)?,
        }
        Ok(if verdict == Verdict::Fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// JSON lets some of a terminal's control characters stand, and `say` would escape them in a way that is not JSON.
fn printable_json(line: &str) -> String {
    if printable(line) == line {
        return line.into();
    }
    let escaped = |character: char| match character.to_string() {
        plain if printable(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    line.chars().map(escaped).collect()
}
