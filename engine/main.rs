//! The `echolock` command.

fn main() -> std::process::ExitCode {
    echolock::main()
}
