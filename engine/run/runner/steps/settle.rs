//! The `settle` step: a pause after a measurement, for a fixed time or until the GPU has cooled. Also a warm-up's wait
//! for its temperature.

use std::collections::VecDeque;
use std::time::Instant;

use super::CellContext;
use crate::base::model::{Settle, Severity, Steady, StepStatus};
use crate::base::units::format_seconds;
use crate::measure::host::meter::Meter;
use crate::results::record::Event;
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

/// Waits until the temperature has stayed within a range for `window_s`. If it does not, that is a warning.
pub fn level_off(run: &mut EventLoop, cell: &CellContext, window_s: f64, Steady { range_c, within_s }: Steady) {
    let (meter, began) = (Meter::under(&cell.options.root, &cell.device), Instant::now());
    let (mut readings, mut unread, mut moved_c) = (VecDeque::<(f64, f64)>::new(), None, 0.0);
    let has_levelled = run.wait_until(duration(within_s), |_| {
        let at_s = began.elapsed().as_secs_f64();
        unread = meter.temp_c().map(|temp_c| readings.push_back((at_s, temp_c))).err();
        while readings.get(1).is_some_and(|(next_s, _)| *next_s <= at_s - window_s) {
            readings.pop_front();
        }
        let extreme = |pick| readings.iter().map(|(_, temp_c)| *temp_c).reduce(pick).unwrap_or_default();
        moved_c = extreme(f64::max as fn(f64, f64) -> f64) - extreme(f64::min);
        at_s >= window_s && moved_c <= range_c
    });
    let (took, window) = (format_seconds(began.elapsed().as_secs_f64()), format_seconds(window_s));
    let why = match (readings.back(), unread) {
        _ if run.step_must_stop() => return,
        (Some((_, temp_c)), _) if has_levelled => {
            let message = format!("The temperature levelled at {temp_c:.0} °C after {took}.");
            return run.recorder.record_now(Event::Note { message });
        }
        (None, why) => format!("it cannot be read ({}), so the warm-up lasted {window}", why.unwrap_or_default()),
        (Some(_), _) => {
            format!("it was still moving by over {range_c} °C in {window} after {}", format_seconds(within_s))
        }
    };
    let name = &run.devices.watched()[cell.device_indices[0]].name;
    run.recorder.warn("not_levelled", Severity::Warn, format!("The temperature of {name} did not level off: {why}."));
}
