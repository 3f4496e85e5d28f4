//! `kubectl unwedge`: kubectl finds this on the `PATH`, and it hands over to the `unwedge` beside it.

mod plugin;

fn main() -> std::process::ExitCode {
    plugin::hand_over(&[])
}
