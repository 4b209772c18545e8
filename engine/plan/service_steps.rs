//! The services' part of the schedule: which cells share their services, and the steps that start and stop those.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use crate::base::model::{Cell, IDLE, Plan, Point, ServicePoint, Step, StepKind};

/// Each set of services that some cell runs with, the empty one too, in the order in which they should run.
pub(super) struct ServiceSets<'a> {
    sets: IndexSet<&'a [ServicePoint]>,
    /// The index of each point in its service's entry.
    points: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> ServiceSets<'a> {
    /// Sets come in the plan's order, except that those which share a service stand together.
    pub fn of(plan: &'a Plan) -> Self {
        let mut sets: IndexSet<_> = plan.probes().flat_map(|entry| &entry.points).map(|it| &it.with[..]).collect();
        let mut uses: IndexMap<Option<&ServicePoint>, usize> = IndexMap::new();
        let members = |set: &'a [ServicePoint]| set.iter().map(Some).chain(set.is_empty().then_some(None));
        sets.iter().flat_map(|set| members(set)).for_each(|member| *uses.entry(member).or_default() += 1);
        sets.sort_by_cached_key(|set| {
            let mut places: Vec<_> = members(set).filter_map(|member| uses.get_index_of(&member)).collect();
            places.sort_by_key(|place| (std::cmp::Reverse(uses[*place]), *place));
            places
        });
        let points = plan.services().flat_map(|entry| {
            entry.points.iter().zip(0..).map(|(point, index)| ((entry.id.as_str(), point.label.as_str()), index))
        });
        Self { sets, points: points.collect() }
    }

    pub fn len(&self) -> usize {
        self.sets.len()
    }

    pub fn index_of(&self, point: &Point) -> usize {
        self.sets.get_index_of(&point.with[..]).unwrap_or_default()
    }

    /// Puts stops and starts wherever the set changes between `steps`. They wait for all that ran with the old set,
    /// and all that runs with the new one waits for them.
    pub fn add_service_steps(&self, steps: impl Iterator<Item = (usize, Step)>) -> Vec<Step> {
        let mut list =
            StepList { sets: self, steps: Vec::new(), running: &[], starts: HashMap::new(), ends: IndexMap::new() };
        let mut last_change = None;
        for (set, mut step) in steps {
            if list.running != self.sets[set] {
                list.change_to(self.sets[set]);
                last_change = list.steps.last().map(|step| step.id.clone());
            }
            if list.ends.insert(step.cell.entry.clone(), list.steps.len()).is_none() {
                step.after.extend(last_change.clone());
            }
            list.steps.push(step);
        }
        list.change_to(&[]);
        list.steps
    }
}

struct StepList<'a> {
    sets: &'a ServiceSets<'a>,
    steps: Vec<Step>,
    running: &'a [ServicePoint],
    starts: HashMap<&'a ServicePoint, u32>,
    /// By entry, the index of its last step since the services last changed.
    ends: IndexMap<String, usize>,
}

impl<'a> StepList<'a> {
    fn change_to(&mut self, wanted: &'a [ServicePoint]) {
        let mut after: Vec<_> = self.ends.drain(..).map(|(_, index)| self.steps[index].id.clone()).collect();
        let stops = self.running.iter().rev().filter(|it| !wanted.contains(it)).map(|it| (it, StepKind::ServiceStop));
        let starts = wanted.iter().filter(|it| !self.running.contains(it)).map(|it| (it, StepKind::ServiceStart));
        for (service @ ServicePoint { id: entry, label }, kind) in stops.chain(starts) {
            let repeat = self.starts.entry(service).or_default();
            *repeat += u32::from(kind == StepKind::ServiceStart);
            let again = if *repeat > 1 { format!("r{repeat}") } else { String::new() };
            let parts = [entry, label, &again, &kind.to_string()].map(String::clone);
            let id = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
            let point = self.sets.points.get(&(entry.as_str(), label.as_str())).copied().unwrap_or_default();
            let cell =
                Cell { entry: entry.clone(), point, device: 0, cpu: None, condition: IDLE.into(), repeat: *repeat };
            self.steps.push(Step { after: std::mem::replace(&mut after, vec![id.clone()]), id, kind, cell });
        }
        self.running = wanted;
    }
}
