//! A plan's `notify` and `keep` around `plan` and `resume`, and the sentences that describe them with its gate.
//!
//! They act in the command that the user started, so never on the hosts of a fleet.

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, Outcome};
use super::{output, prune, supervise};
use crate::base::model::{Gate, Keep, Plan};
use crate::base::units::{format_seconds, printable};
use crate::run::notify::{self, Ending, Notifier, RunKind};
use crate::run::prune::Request;
use crate::run::runner::{Error, Stop};

/// The default does nothing.
#[derive(Default)]
pub struct Nightly {
    notifier: Option<Notifier>,
    pruning: Option<Pruning>,
    is_resumed: bool,
}

struct Pruning {
    out: Utf8PathBuf,
    plan: String,
    /// Both are `None` for a resumed run, whose plan may be out of date: the plan's newest run then decides.
    keep: Option<Keep>,
    gate: Option<Gate>,
}

fn warn(text: String) {
    output::warning(printable(&text));
}

impl Nightly {
    pub fn of_plan(plan: &Plan, out: &Utf8Path, kind: RunKind) -> Self {
        let is_resumed = matches!(kind, RunKind::Resumed { .. } | RunKind::AlreadyFinished);
        let (keep, gate) = if is_resumed { (None, None) } else { (plan.keep, plan.gate) };
        let pruning = plan.keep.map(|_| Pruning { out: out.to_owned(), plan: plan.name.clone(), keep, gate });
        Self { notifier: Notifier::new(plan, out, kind), pruning, is_resumed }
    }

    pub fn of_resumed(dir: &Utf8Path) -> Option<Self> {
        let (plan, out, kind) = notify::resumed(dir)?;
        Some(Self::of_plan(&plan, &out, kind))
    }

    pub fn begin(&mut self, stop: &Stop) {
        self.notifier.iter_mut().for_each(|notifier| notifier.begin(stop, &mut warn));
    }

    pub fn started(&mut self, dir: &Utf8Path) {
        self.notifier.iter_mut().for_each(|notifier| notifier.started(dir));
    }

    /// Ends a command whose run did not start.
    pub fn refuse(self, error: Error) -> Failure {
        let exit = supervise::exit_for(&error);
        // Resuming what cannot be resumed, such as a run that is still going, says nothing of the plan.
        let says_nothing = self.is_resumed && matches!(error, Error::Store(_) | Error::Invalid(_));
        self.end((!says_nothing).then(|| Ending::of_error(&error, exit.code())), exit);
        supervise::refusal(error)
    }

    pub fn end(self, ending: Option<Ending>, exit: Exit) {
        if self.notifier.is_none() && self.pruning.is_none() {
            return;
        }
        // The signal that stopped the run must not stop its message, though a further one does.
        let stop = Stop::on_signals().unwrap_or_default();
        if let Some(notifier) = self.notifier {
            notifier.end(ending, &stop, &mut warn);
        }
        // A refusal prunes too, as its cause may be a full disk.
        let prunes = matches!(exit, Exit::Ok | Exit::Failed | Exit::Refused);
        if let Some(Pruning { out, plan, keep, gate }) = self.pruning.filter(|it| prunes && it.out.is_dir()) {
            prune::after_run(&out, Request { plan: Some(&plan), keep, gate }, &stop);
        }
    }
}

/// The hidden command that becomes the program of `notify`.
pub fn exec(request: &str) -> Outcome {
    let Err(error) = notify::exec(request);
    Err(Exit::Unavailable.because(error))
}

/// What follows each run of the plan, as a sentence for each of `gate`, `notify` and `keep` that it has.
pub fn describe(plan: &Plan) -> Vec<String> {
    let gate = plan.gate.map(|gate| {
        format!("The gate fails a run that is over {}% worse than this plan's earlier runs.", gate.threshold_pct)
    });
    let notify = plan.notify.as_ref().map(|program| format!("When the state changes, notify runs {:?}.", program.run));
    let keep = plan.keep.map(|Keep { records_s, runs_s }| {
        let thins = records_s.map(|seconds| format!("thins this plan's runs older than {}", age(seconds)));
        let whose = if thins.is_some() { "those" } else { "this plan's runs" };
        let removes = runs_s.map(|seconds| format!("removes {whose} older than {}", age(seconds)));
        format!("After each run, keep {}.", Vec::from_iter(thins.into_iter().chain(removes)).join(", and "))
    });
    [gate, notify, keep].into_iter().flatten().collect()
}

fn age(seconds: f64) -> String {
    match seconds / 86_400.0 {
        1.0 => "1 day".into(),
        days if days.fract() == 0.0 => format!("{days} days"),
        _ => format_seconds(seconds),
    }
}
