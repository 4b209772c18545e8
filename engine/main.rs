//! The `echolock` command.

fn main() -> std::process::ExitCode {
    echolock::cli::main()
}
