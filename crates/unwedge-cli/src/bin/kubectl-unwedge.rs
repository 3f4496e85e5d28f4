//! `kubectl unwedge`: kubectl finds this on the `PATH`, and it hands over to the `unwedge` beside it.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let beside = env::current_exe().and_then(|own| own.canonicalize()).map(|own| own.with_file_name("unwedge"));
    let program = beside.ok().filter(|program| program.exists()).unwrap_or_else(|| "unwedge".into());
    let error = Command::new(&program).arg0("kubectl unwedge").args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}; put it beside kubectl-unwedge, or on the PATH", program.display());
    ExitCode::FAILURE
}
