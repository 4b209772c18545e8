//! What `plan`, `run`, `grid` and `resume` share: the flags of a run, and how its end is printed and given an exit code.

use camino::Utf8PathBuf;

use super::display::{Display, printable_lines};
use super::exit::{Exit, Failure, OrExit, Outcome};
use super::nightly::Nightly;
use super::{hosts, output};
use crate::base::model::{Amount, Fault, Plan, WhenBusy};
use crate::base::units;
use crate::measure::host::{self, Root};
use crate::report;
use crate::results::record::HostFlags;
use crate::results::store;
use crate::run::notify::Ending;
use crate::run::remote::{self, Target};
use crate::run::runner::{self, DryRun, Error, Finished, NewRun, Notice, Observer, Options, Stop, StopReason};

const HEADING: &str = "Safety and telemetry";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct SuperviseArgs {
    /// Measure even if another process holds the GPU, and let drop-caches empty its cache
    #[arg(long)]
    force: bool,
    /// Run without the sampler and the kernel-log watcher
    #[arg(long, conflicts_with = "kmsg")]
    no_telemetry: bool,
    /// Follow this file as the kernel log
    #[arg(long, value_name = "FILE")]
    kmsg: Option<Utf8PathBuf>,
    /// Read memory, sensors and GPU processes from this captured machine
    #[arg(long, value_name = "DIR")]
    sysroot: Option<Utf8PathBuf>,
    /// Make an entry's work go wrong on purpose
    #[arg(long, hide = true, value_name = "ENTRY=FAULT", value_parser = injection)]
    inject: Vec<(String, Fault)>,
}

#[derive(Clone, clap::Args)]
pub struct NewRunArgs {
    /// The folder that gets the run directory, and a `latest` link to it
    #[arg(long, value_name = "DIR", default_value = "runs")]
    pub out: Utf8PathBuf,
    /// What to do if another process holds the GPU: refuse, wait, quiet or share
    #[arg(long, value_name = "MODE", value_parser = when_busy, conflicts_with = "force", help_heading = HEADING)]
    when_busy: Option<WhenBusy>,
    /// The utilisation above which the GPU counts as busy [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = percent, help_heading = HEADING)]
    max_busy: Option<f64>,
    /// The memory that the host always keeps, as a size or a percentage [default: 10%, and at least 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = amount, help_heading = HEADING)]
    memory_floor: Option<Amount>,
    #[command(flatten)]
    supervise: SuperviseArgs,
}

fn injection(text: &str) -> Result<(String, Fault), String> {
    let (entry, fault) = text.rsplit_once('=').ok_or("write ENTRY=FAULT")?;
    Ok((entry.to_owned(), fault.parse()?))
}

pub fn when_busy(text: &str) -> Result<WhenBusy, String> {
    serde_json::from_value(text.trim().to_lowercase().into()).map_err(|_| "use refuse, wait, quiet or share".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().parse().or_else(|_| units::parse_percent(text)).map_err(|error| error.0)?;
    if (0.0..=100.0).contains(&percent) { Ok(percent) } else { Err("it must be from 0% to 100%".into()) }
}

fn amount(text: &str) -> Result<Amount, String> {
    match text.trim().ends_with('%') {
        true => percent(text).map(Amount::Percent),
        false => units::parse_bytes(text).map(Amount::Bytes).map_err(|error| error.0),
    }
}

/// A positive duration, in seconds.
pub fn seconds(text: &str) -> Result<f64, String> {
    let seconds = units::parse_seconds(text).map_err(|error| error.0)?;
    if seconds > 0.0 { Ok(seconds) } else { Err("it must be more than zero".into()) }
}

impl NewRunArgs {
    /// The plan, with its own settings overridden by the flags.
    fn with_overrides(&self, mut plan: Plan) -> Plan {
        let policy = &mut plan.policy;
        policy.when_busy = self.when_busy.unwrap_or(policy.when_busy);
        policy.max_busy_pct = self.max_busy.unwrap_or(policy.max_busy_pct);
        policy.memory_floor = self.memory_floor.or(policy.memory_floor);
        plan
    }

    /// What this machine, or the `--sysroot`, would make of the plan.
    pub fn dry_run(&self, plan: &Plan, any_board: bool) -> Result<Option<DryRun>, Failure> {
        let root = self.supervise.root()?;
        Ok(runner::dry_run(&self.with_overrides(plan.clone()), &host::devices(&root), any_board, &root, &self.out))
    }

    pub fn run_on(self, target: Target, plan: Plan, any_board: bool, nightly: Nightly) -> Outcome {
        let (plan, flags) = (self.with_overrides(plan), self.supervise.for_hosts(any_board));
        hosts::supervise(nightly, |stop, observer| remote::run(plan, flags, target, &self.out, stop, observer))
    }

    /// Runs the plan on this machine, without its `notify` and `keep`.
    pub fn run(self, plan: Plan, condition: Option<String>, any_board: bool) -> Outcome {
        self.run_here(plan, condition, any_board, Nightly::default())
    }

    pub fn run_here(self, plan: Plan, condition: Option<String>, any_board: bool, nightly: Nightly) -> Outcome {
        let plan = self.with_overrides(plan);
        let new = NewRun { out: self.out, condition, any_board, health: None };
        self.supervise.supervise(nightly, |options, observer| runner::run(plan, &new, options, observer))
    }
}

impl SuperviseArgs {
    fn root(&self) -> Result<Root, Failure> {
        Root::new(self.sysroot.as_deref().map(AsRef::as_ref)).or_exit(Exit::Usage)
    }

    pub fn for_hosts(self, any_board: bool) -> HostFlags {
        let Self { force, no_telemetry, kmsg, sysroot, .. } = self;
        HostFlags { any_board, force, no_telemetry, kmsg, sysroot }
    }

    pub fn supervise(
        self,
        mut nightly: Nightly,
        run: impl FnOnce(&Options, Observer) -> Result<Finished, Error>,
    ) -> Outcome {
        let options = Options {
            root: self.root()?,
            kmsg: self.kmsg,
            telemetry: !self.no_telemetry,
            force: self.force,
            inject: self.inject.into_iter().collect(),
            stop: Stop::on_signals().or_exit(Exit::Unavailable)?,
        };
        nightly.begin(&options.stop);
        let mut display = Display::default();
        let ended = run(&options, &mut |notice| {
            if let Notice::Started { dir, .. } = notice {
                nightly.started(dir);
            }
            display.show(notice);
        });
        drop(display);
        match ended {
            Ok(finished) => {
                let exit = print_result(&finished);
                nightly.end(Some(Ending::of_run(&finished, exit.code())), exit);
                Ok(exit)
            }
            Err(error) => Err(nightly.refuse(error)),
        }
    }
}

/// The message and exit code for work that the runner did not start.
pub fn refusal(error: Error) -> Failure {
    exit_for(&error).because(printable_lines(&error.to_string()))
}

pub fn exit_for(error: &Error) -> Exit {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match error {
        Error::Refused(_) | Error::Store(store::Error::InUse(_)) => Exit::Refused,
        Error::Store(store::Error::Io { cause, .. })
            if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge) =>
        {
            Exit::Refused
        }
        Error::Invalid(_) | Error::Store(_) => Exit::Usage,
        Error::Unavailable(_) => Exit::Unavailable,
        Error::Interrupted(signal) => Exit::Signal(*signal),
    }
}

fn print_result(Finished { dir, stop_reason, summary }: &Finished) -> Exit {
    match summary {
        Ok(summary) => _ = output::line(report::short_form(summary)),
        Err(why) => {
            output::error(format_args!("{}; the records are kept for `echolock report`", units::printable(why)))
        }
    }
    if let Some(stop_reason) = stop_reason {
        output::warning(units::printable(&format!("{stop_reason}; `echolock resume {dir}` runs the rest")));
    }
    output::line(dir);
    match stop_reason {
        Some(StopReason::Signal(signal)) => Exit::Signal(*signal),
        _ => Exit::failed_if(stop_reason.is_some() || !summary.as_ref().is_ok_and(|summary| !summary.failed())),
    }
}
