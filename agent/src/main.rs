fn main() -> std::process::ExitCode {
    drupelet::cli::main()
}
