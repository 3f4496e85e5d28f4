//! Measures unwedge beside kube-rs and controller-runtime, on a real control plane. `README.md` has the method.

mod args;
mod commands;
mod contender;
mod drills;
mod growth;
mod hnc;
mod load;
mod machine;
mod programs;
mod replicas;
mod report;
mod setup;
mod soak;
mod spread;
mod stage;
mod table;

use std::{process::ExitCode, sync::LazyLock, time::Instant};

use anyhow::Result;
pub use args::Args;
pub use growth::record_pods;

/// Runs what `args` asks for, and prints the results.
pub async fn run(args: Args) -> Result<ExitCode> {
    report::prepare_folder(&args)?;
    if cfg!(debug_assertions) {
        progress("this is a debug build, whose figures mean nothing; add --release");
    }
    if let Some(duration) = args.soak {
        return Ok(ExitCode::from(u8::from(soak::run(&args, duration).await?.publish(&args)?)));
    }
    let mut has_miss = false;
    if args.keep {
        table::keep(&args).await?;
    } else if args.all || !(args.growth || args.replicas || args.commands || args.hnc || args.drills.is_some()) {
        has_miss |= table::run(&args).await?.publish(&args)?;
    }
    if args.all || args.growth {
        has_miss |= growth::run(&args).await?.publish(&args)?;
    }
    if args.all || args.replicas {
        has_miss |= replicas::run(&args).await?.publish(&args)?;
    }
    if args.all || args.commands {
        commands::run(&args).await?.publish(&args)?;
    }
    if args.all || args.hnc {
        has_miss |= hnc::run(&args).await?.publish(&args)?;
        has_miss |= hnc::timing::run(&args).await?.publish(&args)?;
        has_miss |= hnc::quotas::run(&args).await?.publish(&args)?;
    }
    if args.all || args.drills.is_some() {
        has_miss |= drills::run(&args).await?.publish(&args)?;
    }
    progress("done");
    Ok(ExitCode::from(u8::from(args.check && has_miss)))
}

fn progress(message: impl std::fmt::Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:4} s] {message}", START.elapsed().as_secs());
}
