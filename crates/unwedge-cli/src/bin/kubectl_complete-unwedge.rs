//! kubectl runs this, if it is on the `PATH`, to complete the words after `kubectl unwedge`.

mod plugin;

fn main() -> std::process::ExitCode {
    plugin::hand_over(&["__complete"])
}
