//! `kernel.jsonl`, counted by kind and step, since one fault can print a hundred lines.

use std::collections::{HashMap, HashSet};

use super::outline::Outline;
use crate::results::record::{Event, KernelEventCount};
use crate::results::store;

/// Past this many groups, lines are counted by kind alone.
const MAX_BY_STEP: usize = 1000;

pub struct KernelEventGroup {
    pub count: KernelEventCount,
    /// The name of the measured GPU that it is a fault of.
    pub fault_of: Option<String>,
}

pub fn read(records: store::Records, outline: &Outline) -> Result<Vec<KernelEventGroup>, store::Error> {
    let mut spans: Vec<_> = outline.steps.iter().filter_map(|step| Some((step.span?, &step.id))).collect();
    spans.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
    let step_at = |at_s: f64| {
        let ((_, to_s), id) = spans[..spans.partition_point(|((from_s, _), _)| *from_s <= at_s)].last()?;
        (at_s <= *to_s).then(|| (*id).clone())
    };
    // These steps fail the configuration that faulted, and the GPU is not to blame.
    let sweeps: HashSet<_> = outline.steps.iter().filter(|it| it.spec.sweeps_in_one_step).map(|it| &it.id).collect();
    let mut groups: Vec<KernelEventGroup> = Vec::new();
    let mut index = HashMap::new();
    for record in records {
        let record = record?;
        let at_s = outline.time_of(&record);
        let Event::KernelEvent(event) = record.event else { continue };
        let step = record.step.or_else(|| step_at(at_s));
        let fault_of = match outline.devices.as_slice() {
            _ if event.blames_program() && step.as_ref().is_some_and(|id| sweeps.contains(id)) => None,
            [] => (event.fault && event.xid.is_some()).then(|| "the GPU".to_owned()),
            devices => devices.iter().find(|device| event.is_fault_on(device)).map(|device| device.name.clone()),
        };
        let place = step.clone().filter(|_| groups.len() < MAX_BY_STEP);
        let at = *index.entry((event.category, event.xid, place, fault_of.clone())).or_insert(groups.len());
        if at == groups.len() {
            let (category, message, meaning) = (event.category.to_string(), event.message, event.explanation);
            let count = KernelEventCount { category, xid: event.xid, step, at_s, count: 0, message, meaning };
            groups.push(KernelEventGroup { count, fault_of });
        }
        groups[at].count.count += 1;
    }
    Ok(groups)
}
