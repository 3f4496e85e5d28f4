//! `kubectl-hns`. Scripts read its words, so they are HNC's, down to the spelling and to errors on standard output.

mod cluster;
mod config;
mod connection;
mod describe;
mod edit;
mod get;
mod kinds;
mod moving;
mod output;
mod quotas;
mod tree;
mod wait;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use connection::Connection;
use output::say;

use crate::switches;

const PROGRAM: &str = "kubectl-hns";
const VERSION: &str = concat!("version v", env!("CARGO_PKG_VERSION"));

/// Manages trees of namespaces
#[derive(Parser)]
#[command(name = PROGRAM, version = VERSION, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Create a subnamespace below the namespace of -n
    Create(edit::Create),
    /// Delete a subnamespace of the namespace of -n
    Delete(edit::Delete),
    /// Move a subnamespace to another parent
    Move(moving::Move),
    /// Set a namespace's parent, or whether it allows cascading deletion
    Set(edit::Set),
    /// Show a namespace's parent, children, conditions and events
    Describe(describe::Describe),
    /// Say where an object in the namespace of -n comes from, or why it is not there
    Why(why::Why),
    /// Draw trees of namespaces
    Tree(tree::Tree),
    /// List hierarchical quotas
    Hrq(quotas::Hrq),
    /// List the objects of a type in the namespace of -n and all below it
    Get(get::Get),
    /// Show or change which types are propagated
    #[command(subcommand)]
    Config(config::Config),
    /// Print the version
    Version,
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

/// The whole program.
#[must_use]
pub fn main() -> ExitCode {
    let parsed = switches::with_values(Cli::command()).try_get_matches().and_then(|it| Cli::from_arg_matches(&it));
    match parsed.map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            say(format!("{error:#}"));
            ExitCode::FAILURE
        }
        Err(usage) => {
            usage.print().ok();
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(Cli { command, connection }: Cli) -> Result<()> {
    match command {
        Command::Create(create) => create.run(&connection.open().await?).await,
        Command::Delete(delete) => delete.run(&connection.open().await?).await,
        Command::Move(moving) => moving.run(&connection.open().await?).await,
        Command::Why(why) => why.run(&connection.open().await?).await,
        Command::Set(set) => set.run(&connection.open().await?).await,
        Command::Describe(describe) => describe.run(&connection.open().await?).await,
        Command::Tree(tree) => tree.run(&connection).await,
        Command::Hrq(hrq) => hrq.run(&connection).await,
        Command::Get(get) => get.run(connection).await,
        Command::Config(config) => config.run(&connection.open().await?).await,
        Command::Version => {
            say(format!("{PROGRAM} {VERSION}"));
            Ok(())
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), PROGRAM, &mut script);
            say(String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
