//! What the kit takes from the machine, and gives back even when it is killed: processes, folders and ports.

mod cargo;
mod port;
mod process;
mod scratch;

use std::process::{Child, Command, Stdio};
use std::{ffi::OsStr, os::unix::process::CommandExt};

use anyhow::{Context, Result};
pub use cargo::cargo;
pub(crate) use port::Port;
pub(crate) use process::{Process, command};
pub(crate) use scratch::Scratch;

/// Starts a shell that runs `script` once this process is gone, however it went.
///
/// The shell reads a pipe that only this process holds open. It leads a process group of its own, so that a Ctrl-C
/// does not reach it.
fn undertaker(script: &str, argument: &OsStr) -> Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("read _; {script}")).arg("unwedge-testkit").arg(argument);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    shell.spawn().context("cannot start /bin/sh")
}
