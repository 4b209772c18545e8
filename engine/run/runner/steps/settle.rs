//! The `settle` step: a pause after a measurement, for a fixed time or until the GPU has cooled.

use super::CellContext;
use crate::base::model::{Settle, Severity, StepStatus};
use crate::base::units::format_seconds;
use crate::measure::host::meter::Meter;
use crate::run::runner::duration;
use crate::run::runner::event_loop::EventLoop;
use crate::run::runner::journal::StepOutcome;

pub fn settle(run: &mut EventLoop, cell: &CellContext) -> StepOutcome {
    match cell.entry.settings.settle {
        Some(Settle::Time { seconds }) => run.sleep(duration(seconds)),
        Some(Settle::Temperature { below_c, within_s }) => return cool_down(run, cell, below_c, within_s),
        None => {}
    }
    if run.step_must_stop() { StepOutcome::CUT_SHORT } else { StepOutcome::OK }
}

/// A GPU that stays hot, or has no readable temperature, gives a warning and does not fail the run.
fn cool_down(run: &mut EventLoop, cell: &CellContext, below_c: f64, within_s: f64) -> StepOutcome {
    let meter = Meter::under(&cell.options.root, &cell.device);
    let mut last = Ok(f64::MAX);
    run.wait_until(duration(within_s), |_| {
        last = meter.temp_c();
        !last.as_ref().is_ok_and(|&temp_c| temp_c >= below_c)
    });
    let (status, why) = match last {
        _ if run.step_must_stop() => return StepOutcome::CUT_SHORT,
        Ok(temp_c) if temp_c < below_c => return StepOutcome::OK,
        Ok(temp_c) => (StepStatus::Ok, format!("it was still at {temp_c:.0} °C after {}", format_seconds(within_s))),
        Err(why) => (StepStatus::Unsupported, format!("its temperature cannot be read ({why})")),
    };
    let name = &run.devices.watched()[cell.device_indices[0]].name;
    run.recorder.warn("not_settled", Severity::Warn, format!("{name} did not settle below {below_c} °C: {why}"));
    StepOutcome::new(status, why)
}
