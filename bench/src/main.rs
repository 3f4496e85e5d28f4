use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match unwedge_bench::run(unwedge_bench::Args::parse()).await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("unwedge-bench: {error:#}");
            ExitCode::from(2)
        }
    }
}
