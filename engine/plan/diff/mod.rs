//! What a change to a plan means. The list is empty exactly when the resolved plans are equal: each struct is taken
//! apart field by field, so that a new field cannot be left out in silence.

mod conditions;
mod entry;
mod files;
mod kernel;
mod limits;
mod renames;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::hash::Hash;

use serde::Serialize;

pub use files::file_change;

use super::{Estimator, format, schedule};
use crate::base::model::{Amount, Entry, Gate, Hook, Keep, Plan, Policy, Room, WhenBusy};
use crate::base::units::{GIB, format_seconds};
use renames::Renames;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Removed,
    Changed,
}

/// Why a reviewer should look at a change, the most serious first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A result that failed may now pass: a check is weaker, or checks something else.
    Loosened,
    /// Both `Loosened` and `Executes`: another program stands in the place of one that a check relied on, such as a load's.
    #[serde(rename = "executes")]
    Replaces,
    /// The machine will run a program or a template, or call a server, that it did not.
    Executes,
    /// The number of steps, or their time.
    Cost,
    Tightened,
}

impl Effect {
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Replaces && matches!(other, Self::Loosened | Self::Executes)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// Null for a change to the plan as a whole.
    pub entry: Option<String>,
    pub what: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub effect: Option<Effect>,
}

#[derive(Default)]
struct Changes {
    list: Vec<Change>,
    /// The entry being compared.
    entry: Option<String>,
    /// The changes so far, so that one is listed once and not for each point of a sweep.
    seen: HashSet<Change>,
    /// Whether the old plan has a gate, which judges every result.
    has_gate: bool,
}

/// The effect of a change to something of which more is stricter.
fn by_strictness<T: PartialOrd>(old: T, new: T) -> Option<Effect> {
    match new.partial_cmp(&old)? {
        std::cmp::Ordering::Less => Some(Effect::Loosened),
        std::cmp::Ordering::Equal => None,
        std::cmp::Ordering::Greater => Some(Effect::Tightened),
    }
}

fn loosened_if(is_loosened: bool) -> Option<Effect> {
    is_loosened.then_some(Effect::Loosened)
}

/// Whether `one` is less than `other` on a small, a middling or a large machine. `None` is the default memory floor.
fn smaller_somewhere(one: Option<Amount>, other: Option<Amount>) -> bool {
    [8 * GIB, 128 * GIB, 1024 * GIB]
        .into_iter()
        .any(|total| Amount::floor_bytes(one, total) < Amount::floor_bytes(other, total))
}

impl Changes {
    fn push(&mut self, what: &str, old: Option<String>, new: Option<String>, effect: Option<Effect>) {
        let kind = match (&old, &new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            _ => ChangeKind::Changed,
        };
        let effect = effect.filter(|effect| *effect != Effect::Executes || new.is_some());
        let change = Change { kind, entry: self.entry.clone(), what: what.to_owned(), old, new, effect };
        if self.seen.insert(change.clone()) {
            self.list.push(change);
        }
    }

    fn marked<T: PartialEq + Debug + ?Sized>(
        &mut self,
        what: &str,
        [old, new]: [Option<&T>; 2],
        show: impl Fn(&T) -> String,
        effect: Option<Effect>,
    ) {
        if old != new {
            let mut shown = [old, new].map(|side| side.map(&show));
            if shown[0] == shown[1] {
                shown = [old, new].map(|side| side.map(|value| format!("{value:?}")));
            }
            let [old, new] = shown;
            self.push(what, old, new, effect);
        }
    }

    fn judged<T: PartialEq + Debug>(
        &mut self,
        what: &str,
        old: &T,
        new: &T,
        show: impl Fn(&T) -> String,
        effect: Option<Effect>,
    ) {
        self.marked(what, [Some(old), Some(new)], show, effect);
    }

    fn optional<T: PartialEq + Debug>(
        &mut self,
        what: &str,
        old: &Option<T>,
        new: &Option<T>,
        show: impl Fn(&T) -> String,
    ) {
        self.marked(what, [old.as_ref(), new.as_ref()], show, None);
    }

    fn value<T: PartialEq + Debug>(&mut self, what: &str, old: &T, new: &T, show: impl Fn(&T) -> String) {
        self.marked(what, [Some(old), Some(new)], show, None);
    }

    /// Reports a new order among the items that both lists have.
    fn order<T: AsRef<str> + Eq + Hash>(&mut self, what: &str, old: &[T], new: &[T]) {
        let shared = |list: &[T], other: &[T]| {
            let other: HashSet<_> = other.iter().collect();
            list.iter().filter(|item| other.contains(item)).map(|item| item.as_ref().to_owned()).collect::<Vec<_>>()
        };
        self.value(what, &shared(old, new), &shared(new, old), |items| items.join(", "));
    }
}

/// Each key of either side, with what each side has for it.
fn paired<K: Ord, V>(
    old: impl IntoIterator<Item = (K, V)>,
    new: impl IntoIterator<Item = (K, V)>,
) -> BTreeMap<K, [Option<V>; 2]> {
    let mut pairs: BTreeMap<_, _> = old.into_iter().map(|(key, value)| (key, [Some(value), None])).collect();
    for (key, value) in new {
        pairs.entry(key).or_insert([None, None])[1] = Some(value);
    }
    pairs
}

/// The changes from `old` to `new`, where `None` is a plan that does not exist. The change in cost comes last.
pub fn diff(old: Option<&Plan>, new: Option<&Plan>) -> Vec<Change> {
    let mut changes = Changes::default();
    let Some(either) = new.or(old).filter(|_| old != new) else { return Vec::new() };
    let nothing = Plan {
        conditions: BTreeMap::new(),
        entries: Vec::new(),
        setup: Vec::new(),
        teardown: Vec::new(),
        reports: Vec::new(),
        policy: Policy::default(),
        name: either.name.clone(),
        description: None,
        version: either.version,
        board: None,
        gate: None,
        notify: None,
        keep: None,
        variables: BTreeMap::new(),
    };
    if old.is_none() || new.is_none() {
        changes.marked("plan", [old, new], |plan| plan.name.clone(), None);
    }
    let is_removed = new.is_none();
    let (old, new) = (old.unwrap_or(&nothing), new.unwrap_or(&nothing));
    let renames = Renames::find([old, new]);
    let mut old = renames.apply(old);
    for (entry, [before, after]) in renames::swept_keys(&mut old, new) {
        changes.entry = Some(entry);
        changes.value("swept key renamed", &before, &after, String::clone);
    }
    let old = &old;
    for (what, names) in [("condition renamed", &renames.conditions), ("renamed", &renames.entries)] {
        for (before, after) in names {
            changes.entry = (what == "renamed").then(|| after.clone());
            changes.value(what, before, after, String::clone);
        }
    }
    (changes.entry, changes.has_gate) = (None, old.gate.is_some());
    let Plan {
        name,
        description,
        version,
        board,
        policy,
        conditions,
        entries,
        setup,
        teardown,
        reports,
        gate,
        notify,
        keep,
        // Each shows where it is used.
        variables: _,
    } = new;
    // A gate finds its baselines by the plan's name.
    changes.judged("name", &old.name, name, String::clone, loosened_if(changes.has_gate));
    changes.optional("description", &old.description, description, String::clone);
    changes.value("version", &old.version, version, u32::to_string);
    changes.board([&old.board, board]);
    changes.policy(&old.policy, policy);
    changes.hooks("setup", [&old.setup, setup]);
    changes.hooks("teardown", [&old.teardown, teardown]);
    changes.gate(old.gate, *gate);
    let effect = match (&old.notify, notify) {
        (_, None) => Effect::Loosened,
        (Some(_), _) => Effect::Replaces,
        (None, _) => Effect::Executes,
    };
    changes.marked("notify", [old.notify.as_ref(), notify.as_ref()], entry::program, Some(effect));
    changes.keep([old.keep, *keep]);
    for (name, [before, after]) in paired(&old.conditions, conditions) {
        changes.condition(name, before, after);
    }
    for (file, sides) in paired(old.reports.iter().map(|r| (&r.file, r)), reports.iter().map(|r| (&r.file, r))) {
        changes.report(file.as_str(), sides);
    }

    let ids = |entries: &[Entry]| entries.iter().map(|entry| entry.id.clone()).collect::<Vec<_>>();
    changes.order("order of entries", &ids(&old.entries), &ids(entries));
    let mut pairs = paired(old.entries.iter().map(|e| (&e.id, e)), entries.iter().map(|e| (&e.id, e)));
    for Entry { id, .. } in entries.iter().chain(&old.entries) {
        if let Some(sides) = pairs.remove(id) {
            changes.entry = Some(id.clone());
            changes.compare_entry(sides);
        }
    }
    changes.entry = None;
    changes.list.retain(|change| !is_removed || ["plan", "entry"].contains(&change.what.as_str()));
    changes.cost(old, new);
    changes.list
}

impl Changes {
    fn hooks(&mut self, what: &str, sides: [&[Hook]; 2]) {
        let is_new = |hook: &Hook| sides[0].iter().all(|old| old.program != hook.program);
        // Without one of them, the plan measures a machine in another state.
        let is_removed = sides[0].iter().any(|old| sides[1].iter().all(|new| new.program != old.program));
        let effect = match sides[1].iter().any(is_new) {
            true => Some(if is_removed { Effect::Replaces } else { Effect::Executes }),
            false => loosened_if(is_removed),
        };
        let one = |Hook { program, timeout_s }: &Hook| {
            format!("{} within {}", entry::program(program), format::seconds(timeout_s))
        };
        let show = |hooks: &[Hook]| hooks.iter().map(one).collect::<Vec<_>>().join("; then ");
        self.marked(what, sides.map(|hooks| (!hooks.is_empty()).then_some(hooks)), show, effect);
    }

    fn board(&mut self, sides: [&Option<String>; 2]) {
        let [old, new] = sides.map(|side| side.as_deref().unwrap_or_default().to_lowercase());
        let effect =
            if new.contains(&old) { (new != old).then_some(Effect::Tightened) } else { Some(Effect::Loosened) };
        self.marked("board", sides.map(Option::as_ref), String::clone, effect);
    }

    /// A run that is deleted is no baseline any more.
    fn keep(&mut self, sides: [Option<Keep>; 2]) {
        let [records, runs] = [sides.map(|it| it?.records_s), sides.map(|it| it?.runs_s)];
        self.optional("keep records", &records[0], &records[1], format::seconds);
        let [old, new] = runs.map(|seconds| seconds.unwrap_or(f64::INFINITY));
        self.marked(
            "keep runs",
            runs.each_ref().map(Option::as_ref),
            format::seconds,
            loosened_if(self.has_gate && new < old),
        );
    }

    fn gate(&mut self, old: Option<Gate>, new: Option<Gate>) {
        let [before, after] = [old, new].map(|gate| gate.map_or(f64::INFINITY, |gate| gate.threshold_pct));
        let effect = if after > before { Effect::Loosened } else { Effect::Tightened };
        self.marked("gate", [old.as_ref(), new.as_ref()], |gate| format!("{}%", gate.threshold_pct), Some(effect));
    }

    fn policy(&mut self, old: &Policy, new: &Policy) {
        let Policy {
            order,
            seed,
            when_busy,
            max_busy_pct,
            wait_limit_s,
            deadline_s,
            memory_floor,
            on_failure,
            sample_every_s,
        } = new;
        self.value("order", &old.order, order, ToString::to_string);
        self.optional("seed", &old.seed, seed, u64::to_string);
        let care = |mode: &WhenBusy| match mode {
            WhenBusy::Share => 0,
            WhenBusy::Quiet => 1,
            WhenBusy::Refuse | WhenBusy::Wait => 2,
        };
        let effect = by_strictness(care(&old.when_busy), care(when_busy));
        self.judged("when-busy", &old.when_busy, when_busy, ToString::to_string, effect);
        let effect = by_strictness(-old.max_busy_pct, -max_busy_pct);
        self.judged("max-busy", &old.max_busy_pct, max_busy_pct, |percent| format!("{percent}%"), effect);
        self.value("wait-limit", &old.wait_limit_s, wait_limit_s, format::seconds);
        self.optional("deadline", &old.deadline_s, deadline_s, format::seconds);
        let effect =
            if smaller_somewhere(*memory_floor, old.memory_floor) { Effect::Loosened } else { Effect::Tightened };
        let show = |floor: &Option<Amount>| floor.as_ref().map_or("auto".into(), format::amount);
        self.judged("memory-floor", &old.memory_floor, memory_floor, show, Some(effect));
        self.value("on-failure", &old.on_failure, on_failure, ToString::to_string);
        // Throttling between two samples goes unseen.
        let effect = loosened_if(*sample_every_s > old.sample_every_s);
        self.judged("sample-every", &old.sample_every_s, sample_every_s, format::seconds, effect);
    }

    fn cost(&mut self, old: &Plan, new: &Plan) {
        let [(old_steps, old), (new_steps, new)] = [old, new].map(|plan| {
            let steps = schedule(plan);
            (steps.len(), Estimator::new(plan).total(&steps, &Room::NOMINAL))
        });
        let cost = Some(Effect::Cost);
        self.marked("steps", [Some(&old_steps), Some(&new_steps)], usize::to_string, cost);
        // A sum in another order differs in its last bits.
        if (new.seconds - old.seconds).abs() > 1e-3 {
            let share = (old.seconds > 0.0 && new.seconds > 0.0)
                .then(|| format!(" ({:+.0}%)", 100.0 * (new.seconds / old.seconds - 1.0)));
            let after = format_seconds(new.seconds) + &share.unwrap_or_default();
            self.push("estimated time", Some(format_seconds(old.seconds)), Some(after), cost);
        }
        let bytes = |bytes: &u64| crate::base::units::format_bytes(*bytes);
        self.marked("peak device memory", [Some(&old.device_bytes), Some(&new.device_bytes)], bytes, cost);
        self.marked("peak host memory", [Some(&old.host_bytes), Some(&new.host_bytes)], bytes, cost);
    }
}

/// The parameters that say which server is called, and with which key.
const REACH: [&str; 3] = ["url", "key_file", "key_env"];
