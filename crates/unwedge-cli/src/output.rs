//! All printing. Much of the text comes from a cluster, so control characters are escaped here.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;
use unwedge_testkit::printable;

/// How a command prints its result.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Prints one line of the result. It fails, where `println!` would panic, once the reader has gone.
pub fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(&line.to_string()))?)
}

pub fn say_json(value: &serde_json::Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{value:#}")?)
}

/// Prints one line that is no part of the result.
pub fn remark(line: impl Display) {
    writeln!(io::stderr(), "{}", printable(&line.to_string())).ok();
}

pub fn complain(error: &anyhow::Error) {
    format!("error: {error:#}").lines().for_each(remark);
}
