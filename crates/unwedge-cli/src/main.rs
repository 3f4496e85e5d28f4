//! `unwedge`: runs, inspects and drills Kubernetes operators.

mod completion;
mod dev;
mod drill;
mod duration;
mod example_checksum;
mod new;
mod on_call;
mod output;
mod package;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};

/// Runs, inspects and drills Kubernetes operators that are built on unwedge.
#[derive(Parser)]
#[command(name = "unwedge", version)]
enum Command {
    New(new::Args),
    Dev(dev::Args),
    Drill(drill::Args),
    ExampleChecksum(example_checksum::Args),
    Status(on_call::status::Args),
    Why(on_call::why::Args),
    Completion(completion::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::New(args) => new::run(args),
            Self::Dev(args) => dev::run(args).await,
            Self::Drill(args) => drill::run(args).await,
            Self::ExampleChecksum(args) => example_checksum::run(args),
            Self::Status(args) => on_call::status::run(args).await,
            Self::Why(args) => on_call::why::run(args).await,
            Self::Completion(args) => completion::run(args, Self::command()),
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let ended = match words.split_first() {
        Some((first, rest)) if first == completion::KUBECTL_ASKS => {
            completion::answer_kubectl(Command::command(), rest)
        }
        _ => run_until_signalled(Command::parse()).await,
    };
    ended.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}

/// A signal drops the command, which ends all that it started. The exit codes are a shell's.
async fn run_until_signalled(command: Command) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        ended = command.run() => ended,
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
    }
}
