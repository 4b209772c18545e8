//! What a plan's estimate cannot know, as sentences for `plan --dry-run`.

use crate::base::lists::unique;
use crate::base::model::{Amount, LoadKind, Needs, Plan, Room};
use crate::base::units::{format_bytes, format_seconds};

/// `total` is the estimate for the whole schedule, from the real memory if `is_sized_here`.
pub fn caveats(plan: &Plan, total: &Needs, is_sized_here: bool) -> Vec<String> {
    let loads = plan.conditions.values().flat_map(|condition| &condition.loads);
    let fullest = loads.filter_map(|load| fill_percent(&load.kind)).reduce(f64::max);
    let untimed = plan.entries.iter().filter(|entry| !entry.spec.time_is_known).map(|entry| {
        let (name, nominal_s) = (&entry.spec.name, (entry.spec.needs)(&entry.spec.defaults(), &Room::NOMINAL).seconds);
        let article = if name.starts_with(['a', 'e', 'i', 'o', 'u']) { "An" } else { "A" };
        let time = if entry.is_service() { "time to become ready" } else { "time" };
        format!("{article} {name}'s {time} is unknown, and is counted as {}.", format_seconds(nominal_s))
    });
    let untimed = unique(untimed).join(" ");
    let sized = plan.entries.iter().any(|entry| entry.spec.opens_device);
    let notes = [
        sized.then(|| match is_sized_here {
            true => "Default and percentage sizes are fitted to the memory that is free here now.".to_owned(),
            false => format!(
                "Default and percentage sizes assume {} free; a run fits them to the machine.",
                format_bytes(Room::NOMINAL.device_bytes)
            ),
        }),
        fullest.map(|percent| format!("Beside that, a mem load fills the host until {percent}% is in use.")),
        (!untimed.is_empty()).then_some(untimed),
        past_deadline(plan, total.seconds),
    ];
    notes.into_iter().flatten().collect()
}

/// A sentence, if the plan would be cut short.
pub fn past_deadline(plan: &Plan, estimated_s: f64) -> Option<String> {
    let deadline = format_seconds(plan.policy.deadline_s.filter(|deadline| *deadline < estimated_s)?);
    let estimate = format_seconds(estimated_s.ceil());
    Some(format!(
        "The estimate is past the deadline of {deadline}: of {estimate}, the rest would be left for `resume`."
    ))
}

/// The percentage of the host's memory that a load fills up to. The estimate leaves such a load out.
fn fill_percent(kind: &LoadKind) -> Option<f64> {
    match kind {
        LoadKind::Mem { fill: Amount::Percent(percent), .. } => Some(*percent),
        LoadKind::Mem { fill: Amount::Bytes(_), .. }
        | LoadKind::Cpu { .. }
        | LoadKind::Io { .. }
        | LoadKind::Gpu { .. }
        | LoadKind::Command { .. }
        | LoadKind::Endpoint { .. } => None,
    }
}
