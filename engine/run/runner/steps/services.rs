//! The `service-start` and `service-stop` steps.

use std::mem::take;
use std::time::{Duration, Instant};

use super::CellContext;
use crate::base::model::{ServicePoint, StepKind, StepStatus};
use crate::results::record::{Source, StepState};
use crate::run::runner::TICK;
use crate::run::runner::event_loop::EventLoop;
use crate::run::runner::journal::StepOutcome;
use crate::run::ssh::LOGIN_LIMIT;
use crate::run::worker::ServiceTask;

/// A worker keeps to `within` itself, and then quotes the service's output. This much later it is taken to be stuck.
const START_MARGIN: Duration = LOGIN_LIMIT.saturating_add(Duration::from_secs(120));

/// From SIGTERM to the keeper's shorter way. Longer than the 10 s that Docker gives a container.
const STOP_GRACE: Duration = Duration::from_secs(15);

/// The same in a run that is stopping. A local service then has only the keeper's way, but the keeper of a remote one
/// would only close the connection, and the teardown might begin before the service has ended.
const REMOTE_HASTY_GRACE: Duration = Duration::from_secs(2);

/// A client notices that its server has died a moment before the server's worker does.
const DEATH_NOTICE: Duration = Duration::from_millis(700);

/// The index of the step that stops the service which the step at `start` starts.
pub fn stop_of(steps: &[StepState], start: usize) -> usize {
    let is_stop =
        |state: &StepState| state.step.kind == StepKind::ServiceStop && state.step.cell == steps[start].step.cell;
    steps[start..].iter().position(is_stop).map_or(steps.len() - 1, |offset| start + offset)
}

pub fn start(run: &mut EventLoop, cell: &CellContext, within: Duration) -> StepOutcome {
    let (point, Some(service)) = (cell.service_point(), cell.point().work.service()) else {
        return StepOutcome::new(StepStatus::Error, "its entry is not a service");
    };
    let (track, memory_floor) = (cell.point().track.clone(), cell.plan.policy.memory_floor);
    if let Err(error) = run.services.start(point.clone(), ServiceTask { service: service.clone(), track, memory_floor })
    {
        return StepOutcome::new(StepStatus::Error, format!("cannot start a worker: {error}"));
    }
    let has_answered =
        |run: &mut EventLoop| run.services.get(&point).is_none_or(|it| it.is_ready || it.child.has_ended());
    if !run.wait_until(within.saturating_add(START_MARGIN), has_answered) {
        let is_late = !run.step_must_stop();
        if let Some(service) = run.services.get(&point) {
            service.fail(if is_late {
                "did not say in time whether it was ready"
            } else {
                "was stopped as it started"
            });
        }
        end(run, &point, Duration::ZERO);
    }
    record_events(run, &point);
    match run.services.blame(&[point]) {
        None => StepOutcome::OK,
        Some(_) if run.is_stopping() => StepOutcome::CUT_SHORT,
        Some(why) => StepOutcome::new(StepStatus::Error, why),
    }
}

/// It fails if the service has died, and no other step has failed for that.
pub fn stop(run: &mut EventLoop, cell: &CellContext) -> StepOutcome {
    let point = cell.service_point();
    end(run, &point, STOP_GRACE);
    record_events(run, &point);
    let failure =
        run.services.remove(&point).filter(|it| !it.is_blamed && !run.is_stopping()).and_then(|it| it.failure);
    failure.map_or(StepOutcome::OK, |why| StepOutcome::new(StepStatus::Error, why))
}

/// Ends the services of a run that stops early.
pub fn kill_all(run: &mut EventLoop) {
    run.services.local().for_each(|service| service.kill());
    let points: Vec<_> = run.services.iter_mut().map(|service| service.point.clone()).collect();
    for point in points {
        end(run, &point, STOP_GRACE);
        record_events(run, &point);
    }
}

/// After the current step has failed: if one of its services is found dead, that becomes the step's reason.
pub fn wait_for_a_death(run: &mut EventLoop) {
    let with = run.recorder.current.as_ref().map(|step| step.with.clone()).unwrap_or_default();
    let began = Instant::now();
    while !with.is_empty() && !run.is_stopping() && began.elapsed() < DEATH_NOTICE {
        if let Some((why, step)) = run.services.blame(&with).zip(run.recorder.current.as_mut()) {
            return step.replace_abort_reason(why);
        }
        run.tick(None, TICK);
    }
}

/// Returns once nothing is left of the service. It has `grace` to end by itself.
fn end(run: &mut EventLoop, point: &ServicePoint, grace: Duration) {
    let began = Instant::now();
    let is_remote = run.services.get(point).is_some_and(|service| !service.is_local);
    let hasty = if is_remote { grace.min(REMOTE_HASTY_GRACE) } else { Duration::ZERO };
    let allowed = |run: &EventLoop| if run.is_stopping() { hasty } else { grace };
    if let (false, Some(service)) = (allowed(run).is_zero(), run.services.get(point)) {
        service.ask_to_stop();
    }
    loop {
        let is_overdue = began.elapsed() >= allowed(run);
        match run.services.get(point).filter(|service| !service.child.has_ended()) {
            Some(service) if is_overdue => service.kill(),
            Some(_) => {}
            None => return,
        }
        run.tick(None, TICK);
    }
}

fn record_events(run: &mut EventLoop, point: &ServicePoint) {
    for (t_ns, event) in run.services.get(point).map(|service| take(&mut service.events)).unwrap_or_default() {
        run.recorder.record(t_ns, Source::Probe, event);
    }
}
