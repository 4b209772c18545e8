//! Works out how a worker's job went, from its messages and its exit.

use super::journal::StepOutcome;
use crate::base::model::StepStatus;
use crate::results::record::Event;
use crate::run::worker::{Message, ProcessExit};

/// How much of a line of a worker's output goes into a reason, in bytes.
const QUOTE_LIMIT: usize = 200;

/// What a worker has reported so far. Of each kind of problem the first is kept.
#[derive(Default)]
pub struct WorkerStatus {
    /// From its `probe_end`.
    status: Option<StepStatus>,
    failed_check: Option<String>,
    error: Option<String>,
    unmeasured: Option<String>,
    last_printed: Option<String>,
}

impl WorkerStatus {
    pub fn update(&mut self, message: &Message) {
        match message {
            Message::Event { event, .. } => match event {
                Event::ProbeEnd { status, .. } => self.status = Some(*status),
                Event::Check { name, pass: false, detail } => {
                    self.failed_check.get_or_insert(format!("{name}: {detail}"));
                }
                Event::Error { message } => _ = self.error.get_or_insert(message.clone()),
                Event::Unmeasured { reason, .. } => _ = self.unmeasured.get_or_insert(reason.clone()),
                _ => {}
            },
            // A panic's last line is only advice on backtraces.
            Message::Printed(line) if !line.starts_with("note: run with") => self.last_printed = Some(line.clone()),
            _ => {}
        }
    }

    /// Whether its probe ran to its end.
    pub fn has_ended(&self) -> bool {
        self.status.is_some()
    }

    /// `, and last printed "…"` for the end of a sentence, or nothing if the process printed nothing.
    pub fn last_output(&self) -> String {
        let quote = |line: &String| {
            let line = strip_ansi_escapes::strip_str(line).replace(char::is_control, " ");
            format!(", and last printed \"{}\"", &line[..line.floor_char_boundary(QUOTE_LIMIT)])
        };
        self.last_printed.as_ref().map(quote).unwrap_or_default()
    }

    /// The status that the worker reported counts only if it then exited with 0. A wrong answer always counts.
    pub fn outcome(self, exit: &ProcessExit) -> StepOutcome {
        match self.status {
            Some(status @ StepStatus::VerifyFailed) => {
                StepOutcome { status, reason: self.failed_check.or(self.unmeasured), cause: None }
            }
            Some(StepStatus::Ok) if exit.code == Some(0) => StepOutcome::OK,
            Some(status) if exit.code == Some(0) => {
                StepOutcome { status, reason: self.error.or(self.unmeasured), cause: None }
            }
            _ => StepOutcome::new(StepStatus::Error, format!("its worker {exit}{}", self.last_output())),
        }
    }

    /// For a worker whose sweep another goes on with. That one records why it ended.
    pub fn outcome_if_replaced(self) -> StepOutcome {
        let error = self.error.map(|why| StepOutcome::new(StepStatus::Error, why));
        self.failed_check
            .map(|why| StepOutcome::new(StepStatus::VerifyFailed, why))
            .or(error)
            .unwrap_or(StepOutcome::OK)
    }

    /// For a worker that we stopped. One that had already given a wrong answer is not `incomplete`, since `resume`
    /// would then run it again and hide that answer.
    pub fn outcome_if_cut_short(self) -> StepOutcome {
        self.failed_check.map_or(StepOutcome::CUT_SHORT, |why| StepOutcome::new(StepStatus::VerifyFailed, why))
    }
}
