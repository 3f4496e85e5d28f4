fn main() -> std::process::ExitCode {
    unwedge_hnc::plugin::main()
}
