//! The command line: the only user of clap, printing and exit codes. One file to a command.

mod exit;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Outcome;

/// Measures what a GPU really does, and checks every launch against an independent oracle.
#[derive(Parser)]
#[command(name = "echolock", version, arg_required_else_help = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn dispatch(command: Command) -> Outcome {
    match command {}
}

/// Runs the `echolock` command on this process's arguments.
pub fn main() -> ExitCode {
    let exit = dispatch(Cli::parse().command).unwrap_or_else(|failure| {
        output::error(format_args!("{:#}", failure.error));
        failure.exit
    });
    ExitCode::from(exit.code())
}
