fn main() -> std::process::ExitCode {
    tracestub::cli::run()
}
