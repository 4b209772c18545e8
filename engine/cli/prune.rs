//! `echolock prune`: does by hand what a plan's `keep` does after each run.

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Outcome};
use super::output;
use crate::base::model::Keep;
use crate::base::units::{self, counted, format_bytes, printable};
use crate::results::record;
use crate::run::prune::{self, Action, Decision, Request};
use crate::run::runner::Stop;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of runs, such as runs. Without --records and --runs, the `keep` of each plan's newest run decides
    #[arg(value_name = "DIR")]
    folder: Utf8PathBuf,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Thin older runs down to their summaries and reports, such as 30d
    #[arg(long, value_name = "AGE", value_parser = age)]
    records: Option<Age>,
    /// Remove older runs, such as 730d
    #[arg(long, value_name = "AGE", value_parser = age)]
    runs: Option<Age>,
    /// Only the runs of the plan of this name
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
}

/// In seconds; `None` is for ever.
#[derive(Clone, Copy)]
struct Age(Option<f64>);

fn age(text: &str) -> Result<Age, String> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(Age(None)),
        false => units::parse_age(text).map(|seconds| Age(Some(seconds))).map_err(|error| error.0),
    }
}

pub fn run(args: Args) -> Outcome {
    let Args { folder, dry_run, records, runs, plan } = args;
    let [records_s, runs_s] = [records, runs].map(|age| age.and_then(|age| age.0));
    if records_s.zip(runs_s).is_some_and(|(records, runs)| records > runs) {
        return Err(Exit::Usage.because("records cannot be kept longer than their runs: swap the two ages"));
    } else if [record::MANIFEST_FILE, record::HOSTS_FILE].iter().any(|file| folder.join(file).exists()) {
        return Err(Exit::Usage.because(printable(&format!("{folder} is one run; name the folder that holds it"))));
    }
    let keep = records.or(runs).map(|_| Keep { records_s, runs_s });
    let request = Request { plan: plan.as_deref(), keep, gate: None };
    let decisions = prune::decide(&folder, request).map_err(|why| Exit::Usage.because(printable(&why)))?;
    if let Some(plan) = plan.as_ref().filter(|_| decisions.runs == 0) {
        return Err(Exit::Usage.because(printable(&format!("{folder} holds no run of a plan called {plan}"))));
    }
    for plan in &decisions.plans_without_keep {
        let note = format!("note: the plan {plan} has no keep, so its runs stay; --records and --runs give ages");
        output::progress(printable(&note));
    }
    let mut tally = Tally { dry_run, ..Tally::default() };
    for line in decisions.list.iter().filter_map(|decision| tally.apply(decision)) {
        output::line(printable(&line));
    }
    output::line(tally.text().unwrap_or("Nothing to prune.".into()));
    Ok(Exit::failed_if(tally.failed > 0))
}

/// A plan's `keep`, after a run. It says only what it did, and stops between two runs at a signal.
pub fn after_run(folder: &Utf8Path, request: Request, stop: &Stop) {
    let mut tally = Tally::default();
    match prune::decide(folder, request) {
        Ok(decisions) => {
            decisions.list.iter().take_while(|_| stop.signal().is_none()).for_each(|it| _ = tally.apply(it))
        }
        Err(why) => output::warning(printable(&format!("keep did nothing: {why}"))),
    }
    tally.text().into_iter().for_each(|text| output::progress(format_args!("keep: {text}")));
}

#[derive(Default)]
struct Tally {
    dry_run: bool,
    thinned: usize,
    removed: usize,
    failed: usize,
    freed_bytes: u64,
}

impl Tally {
    /// Carries the decision out, and gives a line about it. A failure is printed as a warning instead.
    fn apply(&mut self, decision: &Decision) -> Option<String> {
        let name = decision.name();
        let (count, verb, done) = match decision.action {
            Action::Keep(reason) => return Some(format!("keeps {name}: {reason}")),
            Action::Thin => (&mut self.thinned, "thin", "thinned"),
            Action::Remove => (&mut self.removed, "remove", "removed"),
        };
        match decision.apply(self.dry_run) {
            Ok(pruned) => {
                *count += 1;
                self.freed_bytes += pruned.freed_bytes;
                let verb = if self.dry_run { format!("would {verb}") } else { done.into() };
                let rest = if pruned.folder_stays { ", except for the files that echolock did not write" } else { "" };
                Some(format!("{verb} {name} ({}){rest}", format_bytes(pruned.freed_bytes)))
            }
            Err(why) => {
                self.failed += 1;
                output::warning(printable(&format!("cannot {verb} {name}: {why}")));
                None
            }
        }
    }

    fn text(&self) -> Option<String> {
        let (thinned, removed, size) = (counted(self.thinned, "run"), self.removed, format_bytes(self.freed_bytes));
        (self.thinned + self.removed > 0).then(|| match self.dry_run {
            true => format!("Would thin {thinned} and remove {removed}, and free {size}."),
            false => format!("Thinned {thinned} and removed {removed}, which freed {size}."),
        })
    }
}
