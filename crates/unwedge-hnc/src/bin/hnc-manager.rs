fn main() -> std::process::ExitCode {
    unwedge_hnc::manager::main()
}
