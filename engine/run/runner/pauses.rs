//! The steps around a measurement that set its scene: `drop-caches` and `settle`.

use std::time::Duration;

use super::cells::CellPlan;
use super::journal::Outcome;
use super::probe::Account;
use super::supervisor::{Attended, Supervisor, duration};
use crate::base::model::{Settle, Severity, StepStatus};
use crate::base::sys;
use crate::base::units::format_seconds;
use crate::measure::host::meter::Meter;
use crate::results::record::{Event, Source};
use crate::run::worker::{DROP_CACHES_FEATURE, Message, Task};

impl Supervisor<'_> {
    /// Whether the page cache may be emptied. A resident GPU process, such as a model server, depends on it.
    pub(super) fn may_evict(&self) -> bool {
        self.options.force || self.gate.residents().is_empty()
    }

    pub(super) fn drop_caches(&mut self, limit: Duration) -> Outcome {
        let mut told = None;
        if self.may_evict() {
            let sysroot = self.options.root.join("").to_string_lossy().into_owned().into();
            let mut account = Account::default();
            let attended = self.attend(&Task::DropCaches { sysroot }, limit, |_, message| match message {
                Message::Event { event: Event::Feature { granted, effect_observed, evidence, .. }, .. } => {
                    told = Some((granted, effect_observed, evidence));
                }
                other => account.hear(&other),
            });
            match attended {
                Ok(Attended::Ended(ending)) if told.is_none() => return account.outcome(&ending),
                Ok(Attended::Ended(_)) => {}
                Ok(Attended::TimedOut) => return account.timed_out(limit),
                Ok(Attended::CutShort) => return Outcome::CUT_SHORT,
                Err(outcome) => return outcome,
            }
        }
        let (granted, effect_observed, evidence) = told.unwrap_or_else(|| {
            let residents = self.gate.residents().join(", ");
            (false, None, format!("it would empty the page cache of {residents} too; --force does it even so"))
        });
        let feature = DROP_CACHES_FEATURE.into();
        let event = Event::Feature { feature, requested: true, granted, effect_observed, evidence: evidence.clone() };
        self.record(sys::now_ns(), Source::Runner, event);
        if granted {
            return Outcome::OK;
        }
        self.warn("drop_caches_not_done", Severity::Warn, format!("drop-caches was not done: {evidence}"));
        Outcome::new(StepStatus::Unsupported, format!("not done: {evidence}"))
    }

    pub(super) fn settle(&mut self, cell: &CellPlan) -> Outcome {
        match cell.entry.settings.settle {
            Some(Settle::Time { seconds }) => _ = self.wait_until(duration(seconds), |_| false),
            Some(Settle::Temperature { below_c, within_s }) => return self.cool_down(cell, below_c, within_s),
            None => {}
        }
        if self.must_stop() { Outcome::CUT_SHORT } else { Outcome::OK }
    }

    fn cool_down(&mut self, cell: &CellPlan, below_c: f64, within_s: f64) -> Outcome {
        let meter = Meter::under(&self.options.root, &cell.device);
        let mut last = Ok(f64::MAX);
        self.wait_until(duration(within_s), |_| {
            last = meter.temp_c();
            !last.as_ref().is_ok_and(|&temp_c| temp_c >= below_c)
        });
        let (status, why) = match last {
            _ if self.must_stop() => return Outcome::CUT_SHORT,
            Ok(temp_c) if temp_c < below_c => return Outcome::OK,
            Ok(temp_c) => {
                (StepStatus::Ok, format!("it was still at {temp_c:.0} °C after {}", format_seconds(within_s)))
            }
            Err(why) => (StepStatus::Unsupported, format!("its temperature cannot be read ({why})")),
        };
        let name = &self.gate.watched()[cell.ran_on].name;
        self.warn("not_settled", Severity::Warn, format!("{name} did not settle below {below_c} °C: {why}"));
        Outcome::new(status, why)
    }
}
