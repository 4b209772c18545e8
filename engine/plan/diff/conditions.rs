//! The changes to a condition. A lighter load lets a result pass that would have failed under the old one.

use std::collections::BTreeSet;

use super::{Changes, Effect, REACH, entry, smaller_somewhere};
use crate::base::model::{Condition, IDLE, Load, LoadKind};
use crate::plan::format;

fn load(load: &Load) -> String {
    let keys =
        format::load(load).into_iter().map(|(key, value)| if key == "kind" { value } else { format!("{key}={value}") });
    keys.chain(load.kind.program().map(entry::program)).collect::<Vec<_>>().join(" ")
}

fn show(Condition { loads, warmup_s, steady }: &Condition) -> String {
    if loads.is_empty() {
        return "no load".to_owned();
    }
    let steady = steady.map(|it| format!(" steady={}C within={}", it.range_c, format::seconds(&it.within_s)));
    let loads = loads.iter().map(load).collect::<Vec<_>>().join(" + ");
    format!("{loads}; warmup {}{}", format::seconds(warmup_s), steady.unwrap_or_default())
}

/// Whether `load` surely does all that `other` does. What a program does cannot be told, so any stands for any other.
fn covers(load: &Load, other: &Load) -> bool {
    use LoadKind::{Command, Cpu, Endpoint, Gpu, Io, Mem};
    let has_cpus = load.cpus.is_empty() || !other.cpus.is_empty() && other.cpus.iter().all(|it| load.cpus.contains(it));
    has_cpus
        && match (&load.kind, &other.kind) {
            (Cpu { percent }, Cpu { percent: other }) => percent >= other,
            (Mem { fill, stream }, Mem { fill: other, stream: other_streams }) => {
                !smaller_somewhere(Some(*fill), Some(*other)) && stream >= other_streams
            }
            (Io { size_bytes }, Io { size_bytes: other }) => size_bytes >= other,
            (Gpu { duty_pct, size_bytes, work }, Gpu { duty_pct: duty, size_bytes: size, work: other }) => {
                duty_pct >= duty && size_bytes >= size && work == other
            }
            (Endpoint { params }, Endpoint { params: other }) => {
                ["concurrency", "prompt_tokens", "output_tokens"].iter().all(|it| params.number(it) >= other.number(it))
            }
            (Command { .. }, Command { .. }) => true,
            (Cpu { .. } | Mem { .. } | Io { .. } | Gpu { .. } | Endpoint { .. } | Command { .. }, _) => false,
        }
}

/// Whether `one` is at least as hard on the machine as `other`.
fn is_as_heavy(one: &Condition, other: &Condition) -> bool {
    let mut unused = Vec::from_iter(&one.loads);
    let is_covered = |load| unused.iter().position(|own| covers(own, load)).map(|at| unused.remove(at)).is_some();
    let is_as_steady = other.steady.is_none_or(|other| {
        one.steady.is_some_and(|own| own.range_c <= other.range_c && own.within_s >= other.within_s)
    });
    other.loads.iter().all(is_covered) && one.warmup_s >= other.warmup_s && is_as_steady
}

/// The programs that it runs, and the servers that it calls.
fn reach(condition: Option<&Condition>) -> BTreeSet<String> {
    let of_load = |load: &Load| match &load.kind {
        LoadKind::Endpoint { params } => Some(format!("{:?}", REACH.map(|key| params.text(key)))),
        other => other.program().map(|program| format!("{program:?}")),
    };
    condition.into_iter().flat_map(|condition| &condition.loads).filter_map(of_load).collect()
}

impl Changes {
    pub(super) fn condition(&mut self, name: &str, old: Option<&Condition>, new: Option<&Condition>) {
        let effect = match old.zip(new) {
            Some((old, new)) if !is_as_heavy(new, old) => Some(Effect::Loosened),
            Some(_) if !reach(new).is_subset(&reach(old)) && !reach(old).is_subset(&reach(new)) => {
                Some(Effect::Replaces)
            }
            _ if !reach(new).is_subset(&reach(old)) => Some(Effect::Executes),
            Some((old, new)) if !is_as_heavy(old, new) => Some(Effect::Tightened),
            _ => None,
        };
        // Adding or removing `idle` is not reported, as the cells that use it already are.
        if name != IDLE {
            self.marked(&format!("condition {name}"), [old, new], show, effect);
        }
    }
}
