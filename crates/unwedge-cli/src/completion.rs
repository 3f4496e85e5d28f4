//! `unwedge completion`, and the answers that kubectl asks its plugins for.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, Command, builder::StyledStr};

use crate::output::say;

/// What `kubectl_complete-unwedge` puts before the words to complete.
pub const KUBECTL_ASKS: &str = "__complete";

/// Print a shell's completion script, as in: source <(unwedge completion bash)
#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut cli: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "unwedge", &mut script);
    print(&script)
}

/// One candidate a line, with its help after a tab. The last line says whether file names will do instead.
pub fn answer_kubectl(mut cli: Command, words: &[String]) -> Result<ExitCode> {
    cli.build();
    let (typed, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before.first().and_then(|name| cli.find_subcommand(name)).unwrap_or(&cli);
    let flag = |word: &str| {
        command.get_arguments().find(|arg| spellings(arg).any(|it| it == word) && arg.get_action().takes_values())
    };
    // The shell keeps a `--flag=` itself.
    let (flag, typed) = match typed.split_once('=') {
        Some((name, value)) => (flag(name), value),
        None => (before.last().and_then(|word| flag(word)), typed),
    };
    let line = |word: &str, help: Option<&StyledStr>| format!("{word}\t{}\n", help.cloned().unwrap_or_default());
    let mut lines: Vec<_> = if flag.is_none() && typed.starts_with('-') {
        let flags = command.get_arguments().filter(|arg| !arg.is_hide_set());
        flags.flat_map(|arg| spellings(arg).map(|word| line(&word, arg.get_help()))).collect()
    } else {
        let values = flag.or(command.get_positionals().next()).into_iter().flat_map(Arg::get_possible_values);
        let commands = command.get_subcommands().map(|it| line(it.get_name(), it.get_about()));
        values.map(|it| line(it.get_name(), it.get_help())).chain(commands).collect()
    };
    lines.retain(|line| line.starts_with(typed));
    print(lines.concat().as_bytes())?;
    say(if lines.is_empty() { ":0" } else { ":4" }).map(|()| ExitCode::SUCCESS)
}

fn spellings(arg: &Arg) -> impl Iterator<Item = String> {
    let long = arg.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(arg.get_short().map(|short| format!("-{short}")))
}

/// As it is: `say` would escape its tabs.
fn print(text: &[u8]) -> Result<ExitCode> {
    std::io::Write::write_all(&mut std::io::stdout(), text)?;
    Ok(ExitCode::SUCCESS)
}
