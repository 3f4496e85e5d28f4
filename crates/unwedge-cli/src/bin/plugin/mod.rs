//! What the programs that kubectl looks for share.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

/// Becomes the `unwedge` beside this program, with `first` before its own arguments.
pub fn hand_over(first: &[&str]) -> ExitCode {
    let beside = env::current_exe().and_then(|own| own.canonicalize()).map(|own| own.with_file_name("unwedge"));
    let program = beside.ok().filter(|program| program.exists()).unwrap_or_else(|| "unwedge".into());
    let error = Command::new(&program).arg0("kubectl unwedge").args(first).args(env::args_os().skip(1)).exec();
    eprintln!(
        "error: cannot run {}: {error}; put it beside {}, or on the PATH",
        program.display(),
        env!("CARGO_BIN_NAME")
    );
    ExitCode::FAILURE
}
