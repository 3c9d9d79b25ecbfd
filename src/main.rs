fn main() -> std::process::ExitCode {
    cacheopsd::cli::main()
}
