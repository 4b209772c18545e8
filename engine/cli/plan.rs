//! `echolock plan`: runs a plan, or shows its schedule.

use super::dry_run;
use super::exit::Outcome;
use super::hosts::HostArgs;
use super::nightly::Nightly;
use super::plan_args::PlanArgs;
use super::supervise::NewRunArgs;
use super::watch;
use crate::run::notify::RunKind;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    /// Show the schedule, its estimated time and peak memory, and whether it fits here; run nothing
    #[arg(long)]
    dry_run: bool,
    /// How --dry-run shows the schedule
    #[arg(long, value_enum, requires = "dry_run")]
    format: Option<dry_run::Format>,
    /// Run again whenever the plan, or a file that it names, is saved, and show what changed
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    #[command(flatten)]
    new_run: NewRunArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

pub fn run(args: Args) -> Outcome {
    if args.watch {
        return watch::plan(&args.plan, &args.new_run);
    }
    let mut plan = args.plan.load()?;
    args.hosts.configure_services(&mut plan)?;
    let target = args.hosts.target();
    if args.dry_run {
        let here = if target.is_none() { args.new_run.dry_run(&plan, args.plan.any_board)? } else { None };
        return dry_run::print(&plan, here, args.format.unwrap_or_default());
    }
    let kind = if args.plan.only.is_empty() { RunKind::Whole } else { RunKind::Partial };
    let nightly = Nightly::of_plan(&plan, &args.new_run.out, kind);
    match target {
        Some(target) => args.new_run.run_on(target, plan, args.plan.any_board, nightly),
        None => args.new_run.run_here(plan, None, args.plan.any_board, nightly),
    }
}
