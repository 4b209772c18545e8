//! What steps are expected to take, from the probes' specs and the plan's loads. Nothing here is measured.

use std::collections::HashMap;

use crate::base::model::{Amount, Entry, LoadKind, Needs, Plan, Point, Room, ServicePoint, Settle, Step, StepKind};

const DROP_CACHES_S: f64 = 1.0;
const LOAD_START_S: f64 = 0.5;
const LOAD_STOP_S: f64 = 0.1;
const SERVICE_STOP_S: f64 = 1.0;
/// For a probe whose time is not known, such as a user's program.
const UNKNOWN_TIMEOUT_S: f64 = 3600.0;

pub struct Estimator<'a> {
    plan: &'a Plan,
    entries: HashMap<&'a str, &'a Entry>,
    /// By a service's id and a point's label.
    service_points: HashMap<(&'a str, &'a str), &'a Point>,
}

impl<'a> Estimator<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let points = |entry: &'a Entry| entry.points.iter().map(|point| ((&*entry.id, &*point.label), point));
        let service_points = plan.services().flat_map(points).collect();
        Self { plan, entries: plan.entries.iter().map(|entry| (entry.id.as_str(), entry)).collect(), service_points }
    }

    pub fn entry(&self, step: &Step) -> Option<&'a Entry> {
        self.entries.get(step.cell.entry.as_str()).copied()
    }

    pub fn point(&self, step: &Step) -> Option<&'a Point> {
        self.entry(step)?.points.get(step.cell.point)
    }

    /// The memory of this host that these services take together.
    pub fn services_bytes(&self, with: &[ServicePoint]) -> u64 {
        let bytes = |it: &ServicePoint| self.service_points.get(&(&*it.id, &*it.label))?.work.host_bytes();
        with.iter().filter_map(bytes).fold(0, u64::saturating_add)
    }

    /// A probe step's own needs, without the loads beside it.
    pub fn probe(&self, step: &Step, room: &Room) -> Needs {
        let needs = |entry: &Entry| Some(entry.needs(entry.points.get(step.cell.point)?, room));
        self.entry(step).and_then(needs).unwrap_or_default()
    }

    /// The space that the loads of a step's condition take. A `mem` load that fills to a percentage is left out:
    /// what it takes depends on what is already in use.
    pub fn loads(&self, step: &Step) -> Needs {
        let mut needs = Needs::default();
        for load in self.plan.conditions.get(&step.cell.condition).into_iter().flat_map(|condition| &condition.loads) {
            match load.kind {
                LoadKind::Mem { fill: Amount::Bytes(bytes), .. } => needs.host_bytes += bytes,
                LoadKind::Io { size_bytes } => needs.disk_bytes += size_bytes,
                LoadKind::Gpu { size_bytes, .. } => needs.device_bytes += size_bytes,
                LoadKind::Mem { fill: Amount::Percent(_), .. }
                | LoadKind::Cpu { .. }
                | LoadKind::Command { .. }
                | LoadKind::Endpoint { .. } => {}
            }
        }
        needs
    }

    /// A step's time, and the space in use while it runs, loads and services included. A wait for a temperature counts in full.
    pub fn step(&self, step: &Step, room: &Room) -> Needs {
        let pause = |seconds| Needs { seconds, ..Needs::default() };
        match step.kind {
            StepKind::DropCaches => pause(DROP_CACHES_S),
            StepKind::LoadWarmup => {
                let warmup_s = self
                    .plan
                    .conditions
                    .get(&step.cell.condition)
                    .map_or(0.0, |condition| condition.longest_warmup_s());
                Needs { seconds: LOAD_START_S + warmup_s, ..self.loads(step) }
            }
            StepKind::Probe | StepKind::ServiceStart => {
                let (probe, loads) = (self.probe(step, room), self.loads(step));
                let services = self.point(step).map_or(0, |point| self.services_bytes(&point.with));
                Needs {
                    seconds: probe.seconds,
                    host_bytes: probe.host_bytes.saturating_add(loads.host_bytes).saturating_add(services),
                    device_bytes: probe.device_bytes.saturating_add(loads.device_bytes),
                    disk_bytes: probe.disk_bytes.saturating_add(loads.disk_bytes),
                }
            }
            StepKind::ServiceStop => pause(SERVICE_STOP_S),
            StepKind::LoadStop => pause(LOAD_STOP_S),
            StepKind::Settle => match self.entry(step).and_then(|entry| entry.settings.settle) {
                Some(Settle::Time { seconds } | Settle::Temperature { within_s: seconds, .. }) => pause(seconds),
                None => pause(0.0),
            },
        }
    }

    /// The entry's `timeout` for its probe steps, and `within` for a service's start; otherwise 3 × the estimate + 1 min,
    /// or 1 h where the time is not known.
    pub fn timeout_s(&self, step: &Step, room: &Room) -> f64 {
        if let (StepKind::ServiceStart, Some(service)) = (step.kind, self.point(step).and_then(|it| it.work.service()))
        {
            return service.within_s;
        }
        let entry = self.entry(step).filter(|_| step.kind == StepKind::Probe);
        let given = entry
            .and_then(|entry| entry.settings.timeout_s.or((!entry.spec.time_is_known).then_some(UNKNOWN_TIMEOUT_S)));
        given.unwrap_or_else(|| 3.0 * self.step(step, room).seconds + 60.0)
    }

    /// The sum of the steps' times, and the peak of each kind of space.
    pub fn total<'s>(&self, steps: impl IntoIterator<Item = &'s Step>, room: &Room) -> Needs {
        steps.into_iter().map(|step| self.step(step, room)).fold(Needs::default(), Needs::then)
    }
}
