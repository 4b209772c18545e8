//! Finds the entries and conditions that only have a new name, so that each is one change and not all of its parts.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use crate::base::lists::grouped;
use crate::base::model::{Case, Entry, Plan, Work};
use crate::plan::resolve::is_builtin;

/// From each old name to its new one.
#[derive(Default)]
pub(super) struct Renames {
    pub entries: BTreeMap<String, String>,
    pub conditions: BTreeMap<String, String>,
}

/// Pairs a name that is gone with one that has come, where they alone have some key.
fn pair<'a, T: 'a, K: Hash + Eq>(
    sides: [&Vec<(&'a String, &'a T)>; 2],
    key: impl Fn(&T) -> K,
    found: &mut BTreeMap<String, String>,
) {
    let taken: HashSet<_> = found.iter().flat_map(|(old, new)| [old.clone(), new.clone()]).collect();
    let left = sides.into_iter().enumerate().flat_map(|(side, all)| all.iter().map(move |it| (side, it)));
    let keyed = left.filter(|(_, (name, _))| !taken.contains(*name)).map(|(side, (name, it))| (key(it), (side, *name)));
    for (_, alike) in grouped(keyed) {
        if let [(0, old), (1, new)] = alike[..] {
            found.insert(old.clone(), new.clone());
        }
    }
}

fn unmatched<'a, T>(sides: [Vec<(&'a String, &'a T)>; 2]) -> [Vec<(&'a String, &'a T)>; 2] {
    let names = sides.each_ref().map(|side| side.iter().map(|(name, _)| *name).collect::<HashSet<_>>());
    sides.map(|side| side.into_iter().filter(|(name, _)| !names.iter().all(|all| all.contains(name))).collect())
}

/// Gives the old plan's sweeps their new names, where that is all that changed in them. Lists each, by entry.
pub(super) fn swept_keys(old: &mut Plan, new: &Plan) -> Vec<(String, [String; 2])> {
    let by_id: BTreeMap<_, _> = new.entries.iter().map(|entry| (&entry.id, entry)).collect();
    let rename = |old: &mut Entry| {
        let new = by_id.get(&old.id).filter(|new| new.points.len() == old.points.len())?;
        let keys = [&*old, new].map(|entry| Vec::from_iter(entry.points.iter().take(1).flat_map(|it| it.swept.keys())));
        let [before, after] =
            [0, 1].map(|at| Vec::from_iter(keys[at].iter().filter(|key| !keys[1 - at].contains(key))));
        let ([before], [after]) = (&before[..], &after[..]) else { return None };
        let [before, after] = [before, after].map(|key| (**key).clone());
        let is_same =
            old.points.iter().zip(&new.points).all(|(old, new)| old.swept.get(&before) == new.swept.get(&after));
        (is_same && old.spec.param(&before).is_none() && new.spec.param(&after).is_none()).then_some(())?;
        let move_key = |case: &mut Case| _ = case.remove(&before).map(|value| case.insert(after.clone(), value));
        for (old, new) in old.points.iter_mut().zip(&new.points) {
            [&mut old.swept, &mut old.params.0].into_iter().for_each(move_key);
            if old.swept == new.swept {
                old.label.clone_from(&new.label);
            }
        }
        old.expect.iter_mut().for_each(|expect| move_key(&mut expect.select));
        Some((old.id.clone(), [before, after]))
    };
    old.entries.iter_mut().filter_map(rename).collect()
}

impl Renames {
    pub fn find(sides: [&Plan; 2]) -> Self {
        let mut found = Self::default();
        let [old, new] =
            unmatched(sides.map(|plan| plan.conditions.iter().filter(|(name, it)| !is_builtin(name, it)).collect()));
        pair([&old, &new], |condition| format!("{condition:?}"), &mut found.conditions);

        let [old, new] = unmatched(sides.map(|plan| plan.entries.iter().map(|entry| (&entry.id, entry)).collect()));
        // First those that do the same work, and then those that have changed too, if their probe tells them apart.
        let work = |entry: &Entry| {
            let points = entry.points.iter().map(|point| (&point.params, point.work.program(), point.work.kernel()));
            format!("{} {:?}", entry.spec.name, Vec::from_iter(points))
        };
        pair([&old, &new], |entry| (work(entry), format!("{:?}", (&entry.under, &entry.settings))), &mut found.entries);
        pair([&old, &new], work, &mut found.entries);
        let program = |entry: &Entry| Some(entry.points.first()?.work.program()?.name().to_owned());
        pair([&old, &new], |entry| (entry.spec.name.clone(), program(entry)), &mut found.entries);
        found
    }

    /// The old plan, with the new names.
    pub fn apply(&self, old: &Plan) -> Plan {
        let rename = |names: &BTreeMap<String, String>, name: &mut String| {
            if let Some(new) = names.get(name) {
                name.clone_from(new);
            }
        };
        let mut plan = old.clone();
        for (old, new) in &self.conditions {
            let condition = plan.conditions.remove(old);
            plan.conditions.extend(condition.map(|condition| (new.clone(), condition)));
        }
        for entry in &mut plan.entries {
            entry.under.iter_mut().for_each(|name| rename(&self.conditions, name));
            entry.after.iter_mut().chain([&mut entry.id]).for_each(|id| rename(&self.entries, id));
            entry.after.sort();
            for expect in &mut entry.expect {
                expect.of.iter_mut().chain(&mut expect.under).for_each(|name| rename(&self.conditions, name));
                expect.of_entry.iter_mut().for_each(|id| rename(&self.entries, id));
            }
            for point in &mut entry.points {
                point.with.iter_mut().for_each(|service| rename(&self.entries, &mut service.id));
                point.with.sort_by(|one, other| one.id.cmp(&other.id));
                if let Work::Service(service) = &mut point.work {
                    rename(&self.entries, &mut service.name);
                }
            }
        }
        plan
    }
}
