//! The probe step: one worker for each part, in order, within one timeout.

use std::time::{Duration, Instant};

use super::cells::CellPlan;
use super::journal::Outcome;
use super::supervisor::{Attended, Supervisor};
use crate::base::model::{Job, StepStatus};
use crate::base::units::format_seconds;
use crate::results::record::{Event, Source};
use crate::run::worker::{Ending, Message, Task};

/// How much of a line of a worker's output goes into a reason, in bytes.
const QUOTE_LIMIT: usize = 200;

/// What a worker has said of how its job went.
#[derive(Default)]
pub struct Account {
    status: Option<StepStatus>,
    wrong: Option<String>,
    error: Option<String>,
    unmeasured: Option<String>,
    last_printed: Option<String>,
}

impl Account {
    pub fn hear(&mut self, message: &Message) {
        match message {
            Message::Event { event, .. } => match event {
                Event::ProbeEnd { status, .. } => self.status = Some(*status),
                Event::Check { name, pass: false, detail } => _ = self.wrong.get_or_insert(format!("{name}: {detail}")),
                Event::Error { message } => _ = self.error.get_or_insert(message.clone()),
                Event::Unmeasured { reason, .. } => _ = self.unmeasured.get_or_insert(reason.clone()),
                _ => {}
            },
            // A panic's last line is only advice on backtraces.
            Message::Printed(line) if !line.starts_with("note: run with") => self.last_printed = Some(line.clone()),
            _ => {}
        }
    }

    /// A clause with the last line that the process printed, if it printed any.
    pub fn last_words(&self) -> String {
        let quote = |line: &String| {
            let line = strip_ansi_escapes::strip_str(line).replace(char::is_control, " ");
            format!(", and last printed \"{}\"", &line[..line.floor_char_boundary(QUOTE_LIMIT)])
        };
        self.last_printed.as_ref().map(quote).unwrap_or_default()
    }

    pub fn timed_out(&self, limit: Duration) -> Outcome {
        let limit = format_seconds(limit.as_secs_f64());
        Outcome::new(StepStatus::Timeout, format!("it did not end within its timeout of {limit}, and was stopped"))
    }

    /// Only a worker that said how it ended, and then ended well, is believed.
    pub fn outcome(self, ending: &Ending) -> Outcome {
        match self.status {
            Some(status @ StepStatus::VerifyFailed) => Outcome { status, reason: self.wrong.or(self.unmeasured) },
            Some(StepStatus::Ok) if ending.code == Some(0) => Outcome::OK,
            Some(status) if ending.code == Some(0) => Outcome { status, reason: self.error.or(self.unmeasured) },
            _ => Outcome::new(StepStatus::Error, format!("its worker {ending}{}", self.last_words())),
        }
    }
}

/// Of the outcomes of a step's parts, the gravest is the step's.
fn gravity(outcome: &Outcome) -> u8 {
    match outcome.status {
        StepStatus::Unsupported | StepStatus::Skipped => 0,
        StepStatus::Ok => 1,
        StepStatus::Incomplete => 2,
        StepStatus::Error => 3,
        StepStatus::Timeout => 4,
        StepStatus::VerifyFailed => 5,
    }
}

impl Supervisor<'_> {
    pub(super) fn probe(&mut self, cell: &CellPlan, limit: Duration) -> Outcome {
        let began = Instant::now();
        let point = &cell.entry.points[cell.probe.cell.point];
        let parts = (cell.entry.spec.parts)(&point.params, cell.device.backend);
        let whole = parts.is_empty().then_some(None);
        let mut gravest: Option<Outcome> = None;
        for part in parts.into_iter().map(Some).chain(whole) {
            let job = Job {
                probe: cell.entry.spec.name.clone(),
                params: point.params.clone(),
                work: point.work.clone(),
                device: cell.device.clone(),
                peers: cell.used[1..].iter().map(|at| self.journal.manifest.devices[*at].clone()).collect(),
                seed: cell.seed,
                room: cell.room,
                part,
                cpu: cell.probe.cell.cpu,
                scratch_dir: cell.scratch_dir.clone(),
                may_evict: self.may_evict(),
                fault: self.options.inject.get(&cell.entry.id).copied(),
            };
            let mut account = Account::default();
            let left = limit.saturating_sub(began.elapsed());
            let attended = self.attend(&Task::Probe(Box::new(job)), left, |this, message| {
                account.hear(&message);
                if let Message::Event { t_ns, event } = message {
                    this.record(t_ns, Source::Probe, event);
                }
            });
            let outcome = match attended {
                Ok(Attended::Ended(ending)) => account.outcome(&ending),
                // Running it again would bury the wrong answer.
                Ok(Attended::CutShort) if account.wrong.is_some() => {
                    Outcome { status: StepStatus::VerifyFailed, reason: account.wrong }
                }
                Ok(Attended::CutShort) => Outcome::CUT_SHORT,
                Ok(Attended::TimedOut) => account.timed_out(limit),
                Err(outcome) => outcome,
            };
            let is_last = matches!(outcome.status, StepStatus::Timeout | StepStatus::Incomplete);
            gravest = gravest.filter(|gravest| gravity(gravest) >= gravity(&outcome)).or(Some(outcome));
            if is_last || self.stuck.contains_key(&cell.ran_on) {
                break;
            }
        }
        if self.halt.is_none() {
            self.judge_loads();
        }
        gravest.unwrap_or(Outcome::OK)
    }
}
