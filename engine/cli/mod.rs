//! The command line: the only user of clap, printing and exit codes. One file to a command.

mod accept;
mod build;
mod check;
mod child;
mod compare;
mod completions;
mod devices;
mod diff;
mod display;
mod doctor;
mod dry_run;
mod env;
mod exit;
mod fleet;
mod grid;
mod guard;
mod help;
mod history;
mod hosts;
mod init;
mod inspect;
mod kmsg;
mod lab;
mod machine;
mod mcp;
mod model;
mod nightly;
mod occupancy;
mod output;
mod plan;
mod plan_args;
mod probes;
mod profile;
mod prune;
mod report;
mod resume;
mod run;
mod sample;
mod selftest;
mod share;
mod supervise;
mod target;
mod top;
mod view;
mod watch;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use exit::Outcome;

/// Measures what a GPU really does, and checks every launch against an independent oracle.
#[derive(Parser)]
#[command(name = "echolock", version, arg_required_else_help = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether this machine's GPUs are healthy, and what to do if not
    Doctor(doctor::Args),
    /// Run a plan, or show its schedule
    Plan(plan::Args),
    /// Run one probe, as in: run memory -- --gib 2 --seconds 1
    Run(run::Args),
    /// Run one probe under each of several conditions
    Grid(grid::Args),
    /// Finish an interrupted run
    Resume(resume::Args),
    #[command(name = crate::run::worker::KEEPER_COMMAND, hide = true)]
    Keeper,
    #[command(name = crate::run::worker::WORKER_COMMAND, hide = true)]
    Worker,
    #[command(name = crate::run::worker::PROFILED_COMMAND, hide = true)]
    Profiled { folder: camino::Utf8PathBuf },
    #[command(name = crate::run::remote::HOST_COMMAND, hide = true)]
    Host,
    #[command(name = crate::run::notify::EXEC_COMMAND, hide = true)]
    Notify { request: String },
    /// Validate plans, or list the built-in ones
    Check(check::Args),
    /// Show what a change to a plan means
    Diff(diff::Args),
    /// Write a plan for this board, or one with expectations from a healthy run
    Init(init::Args),
    /// Print a report of a run, or of several side by side
    Report(report::Args),
    /// Judge a run against earlier ones, and fail on a regression
    Compare(compare::Args),
    /// Make a run's level the intended one, so that no earlier run is a baseline
    Accept(accept::Args),
    /// Thin out and remove old runs, as a plan's keep does
    Prune(prune::Args),
    /// Show each result over a folder of runs, and where it stepped
    History(history::Args),
    /// Name the odd ones out among hosts
    Fleet(fleet::Args),
    /// Pack a run with no personal detail, to send to the project
    Share(share::Args),
    /// Say how fast a language model can run here, and how far an engine is from that
    Model(Box<model::Args>),
    /// Prove that each oracle rejects wrong work on this device
    Selftest(selftest::Args),
    /// Load every kernel on the device, or check them for an architecture
    Build(build::Args),
    /// List the devices that each backend can reach
    Devices(devices::Args),
    /// Show why a CUDA kernel is slow, with Nsight Compute
    Profile(profile::Args),
    /// Explore occupancy, run workloads and read runs in a browser
    Lab(lab::Args),
    /// List the probes, or describe one
    Probes(probes::Args),
    /// Classify the kernel log, or a saved one
    Kmsg(kmsg::Args),
    /// Describe the machine and its devices, as JSON
    Env(env::Args),
    /// Print clocks, temperature, power and memory each second, as JSON Lines
    Sample(sample::Args),
    /// Say whether a GPU is free to be measured
    Guard(guard::Args),
    /// List the GPU code in a binary, and say whether it loads on a board
    Inspect(inspect::Args),
    /// Watch the GPU live, and beneath it a run or a kernel
    Top(top::Args),
    /// Calculate how many blocks of a CUDA kernel an SM holds, and what limits them
    Occupancy(occupancy::Args),
    /// Answer a coding assistant over MCP on stdio; it only reads
    Mcp,
    /// Print completions for a shell
    Completions(completions::Args),
    /// Print the manual page, for `man -l -`
    Man,
}

fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Doctor(args) => doctor::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Run(args) => run::run(args),
        Command::Grid(args) => grid::run(args),
        Command::Resume(args) => resume::run(args),
        Command::Keeper => child::keep(),
        Command::Worker => child::work(),
        Command::Profiled { folder } => child::profiled(&folder),
        Command::Host => child::serve(),
        Command::Notify { request } => nightly::exec(&request),
        Command::Check(args) => check::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Init(args) => init::run(args),
        Command::Report(args) => report::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man => completions::man(),
        Command::Compare(args) => compare::run(args),
        Command::Accept(args) => accept::run(args),
        Command::Prune(args) => prune::run(args),
        Command::History(args) => history::run(args),
        Command::Fleet(args) => fleet::run(args),
        Command::Share(args) => share::run(args),
        Command::Model(args) => model::run(*args),
        Command::Selftest(args) => selftest::run(args),
        Command::Build(args) => build::run(args),
        Command::Devices(args) => devices::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Probes(args) => probes::run(args),
        Command::Kmsg(args) => kmsg::run(args),
        Command::Env(args) => env::run(args),
        Command::Sample(args) => sample::run(args),
        Command::Guard(args) => guard::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Top(args) => top::run(args),
        Command::Occupancy(args) => occupancy::run(args),
        Command::Mcp => mcp::run(),
    }
}

/// Runs the `echolock` command on this process's arguments.
pub fn main() -> ExitCode {
    use Command::{Grid, Host, Lab, Plan, Resume, Run, Selftest};

    crate::base::sys::process::survive_file_size_limit();
    let mut stdout = output::Stdout::Result;
    let parse = || Cli::from_arg_matches(&help::command().try_get_matches()?);
    let outcome = match (!crate::run::worker::is_reaper()).then(parse) {
        None => child::reap(),
        Some(Err(message)) => Ok(output::usage(&message)),
        Some(Ok(Cli { command })) => {
            if matches!(command, Plan(_) | Run(_) | Grid(_) | Resume(_)) {
                stdout = output::Stdout::Summary;
            }
            if stdout == output::Stdout::Summary || matches!(command, Host | Selftest(_) | Lab(_)) {
                output::never_block();
            }
            dispatch(command)
        }
    };
    let exit = outcome.unwrap_or_else(|failure| {
        output::error(format_args!("{:#}", failure.error));
        failure.exit
    });
    ExitCode::from(output::finish(exit, stdout).code())
}
