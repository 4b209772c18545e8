//! Which earlier runs a run is judged against. `compare` and a plan's `gate` share this one rule.
//!
//! Of the runs in a folder, those count that started before the new one, with the same plan on the same device, and not
//! before the last one that was accepted. A run that is named by itself always counts. No run counts twice, and the new
//! run never counts, however they were copied.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::environment;
use super::rounds::{Member, Round, pairing};
use crate::base::lists::grouped;

/// `--since` and `--last`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Window {
    pub since: Option<jiff::Timestamp>,
    pub last: Option<usize>,
}

impl Window {
    /// `rounds` are in order of time.
    pub fn apply(self, rounds: &mut Vec<Round>) {
        rounds.retain(|round| self.since.is_none_or(|since| round.started().is_some_and(|started| started >= since)));
        rounds.drain(..rounds.len().saturating_sub(self.last.unwrap_or(usize::MAX)));
    }
}

/// What becomes of a folder's runs on another model of device, or through another backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtherDevices {
    LeftOut,
    /// They count if no run was on the same device, so that the comparison can say why it refuses.
    LastResort,
    Counted,
}

/// The baselines of `new` among `rounds`, the oldest first. A round keeps only those of its hosts' runs that count.
pub fn choose(mut rounds: Vec<Round>, new: &Round, other_devices: OtherDevices) -> Vec<Round> {
    rounds.sort_by_cached_key(Round::started);
    let kept = members_that_count(&rounds, new, other_devices);
    for (at, round) in rounds.iter_mut().enumerate() {
        let mut places = 0..;
        round.members.retain(|_| places.next().is_some_and(|place| kept.contains(&(at, place))));
    }
    rounds.retain(|round| !round.members.is_empty());
    rounds
}

/// Each as the index of its round, and its own index there.
fn members_that_count(rounds: &[Round], new: &Round, other_devices: OtherDevices) -> HashSet<(usize, usize)> {
    let host = pairing(&rounds.iter().chain([new]).collect::<Vec<_>>());
    let newest: HashMap<_, _> = new.members.iter().map(|member| (host(new, member), member)).collect();
    let mut seen: HashSet<_> = new.members.iter().map(Member::identity).collect();
    let (mut kept, mut found) = (HashSet::new(), Vec::new());
    for (at, round) in rounds.iter().enumerate() {
        let is_later = round.started().zip(new.started()).is_some_and(|(own, new)| own > new);
        let is_candidate = !is_later && new.plan().is_none_or(|plan| round.plan() == Some(plan));
        for (place, member) in round.members.iter().enumerate().filter(|_| round.named || is_candidate) {
            match seen.insert(member.identity()) {
                true if round.named => _ = kept.insert((at, place)),
                true => found.push((host(round, member), ((at, place), member))),
                false => {}
            }
        }
    }
    for (host, mut runs) in grouped(found) {
        let new = newest.get(&host);
        if let Some(new) = new.filter(|_| other_devices != OtherDevices::Counted) {
            if other_devices == OtherDevices::LeftOut || runs.iter().any(|(_, run)| same_model(run, new)) {
                runs.retain(|(_, run)| same_model(run, new));
            }
            // A job that lands on another card of a pool each night has only the other cards to go by.
            if runs.iter().any(|(_, run)| same_card(run, new)) {
                runs.retain(|(_, run)| same_card(run, new));
            }
        }
        let accepted = match new.is_some_and(|new| new.accepted.is_some()) {
            true => runs.len(),
            false => runs.iter().rposition(|(_, run)| run.accepted.is_some()).unwrap_or(0),
        };
        kept.extend(runs[accepted..].iter().map(|(place, _)| *place));
    }
    kept
}

/// Whether one set holds the other, as a run that was cut short or given `--only` may have used fewer devices.
fn nested<T: Ord>(one: BTreeSet<T>, other: BTreeSet<T>) -> bool {
    one.is_subset(&other) || other.is_subset(&one)
}

fn same_model(one: &Member, other: &Member) -> bool {
    let [one, other] = [one, other].map(|run| {
        run.summary.results.iter().map(|result| (environment::model(result), &result.backend)).collect::<BTreeSet<_>>()
    });
    nested(one, other)
}

fn same_card(one: &Member, other: &Member) -> bool {
    let [one, other] =
        [one, other].map(|run| run.summary.about.devices.iter().flat_map(|device| &device.uuid).collect());
    nested::<&String>(one, other)
}
