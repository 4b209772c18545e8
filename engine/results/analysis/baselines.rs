//! Which earlier runs a run is judged against. `compare` and a plan's `gate` share this one rule.
//!
//! Of the runs in a folder, those count that started before the new one, with the same plan on the same device, and not
//! before the last one that was accepted. A run that is named by itself always counts. No run counts twice, and the new
//! run never counts, however they were copied.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::environment;
use super::rounds::{Member, Round, pairing};
use crate::base::lists::grouped;
use crate::results::record::HOSTS_FILE;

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

/// What becomes of a folder's runs on another card, on another model of device, or through another backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtherDevices {
    LeftOut,
    /// They count if there is nothing closer. The comparison then refuses another model, and says why.
    LastResort,
    Counted,
}

/// The baselines of `new` among `rounds`, the oldest first. A round keeps only those of its hosts' runs that count.
pub fn choose(mut rounds: Vec<Round>, new: &Round, other_devices: OtherDevices) -> Vec<Round> {
    rounds = rounds.into_iter().flat_map(|round| unbundled(round, new)).collect();
    rounds.sort_by_cached_key(Round::started);
    let kept = members_that_count(&rounds, new, other_devices);
    for (at, round) in rounds.iter_mut().enumerate() {
        let mut places = 0..;
        round.members.retain_mut(|run| {
            let Some(entries) = places.next().and_then(|place| kept.get(&(at, place))) else { return false };
            run.summary.results.retain(|result| entries.as_ref().is_none_or(|entries| entries.contains(&result.entry)));
            true
        });
    }
    rounds.retain(|round| !round.members.is_empty());
    rounds
}

/// As [`choose`], for rounds that a user gave. One path against itself is only ever asked for on purpose.
pub fn choose_among_given(rounds: Vec<Round>, new: &Round, other_devices: OtherDevices) -> Vec<Round> {
    match &rounds[..] {
        [only] if only.named && only.is_at(new) => rounds,
        _ => choose(rounds, new, other_devices),
    }
}

/// A folder of runs that have all been renamed looks like a fleet. It is none if they are different runs of one machine.
fn unbundled(round: Round, new: &Round) -> Vec<Round> {
    let ids: HashSet<_> = round.members.iter().map(|run| (&run.summary.run_id, run.summary.started)).collect();
    let is_one_machine = round.members.iter().all(|run| run.summary.about.host == round.members[0].summary.about.host);
    let was_a_fleet = new.fleet || round.path.join(HOSTS_FILE).is_file();
    if !round.fleet || !round.named || was_a_fleet || !is_one_machine || ids.len() < round.members.len() {
        return vec![round];
    }
    let alone = |run: Member| {
        let (name, path) = (run.host.clone(), run.path.clone());
        Round { name, path, fleet: false, named: false, members: vec![run], absent: Vec::new() }
    };
    round.members.into_iter().map(alone).collect()
}

/// By the index of a run's round and its own index there: the entries for which it counts, or `None` for all of them.
type Counting = HashMap<(usize, usize), Option<HashSet<String>>>;

fn members_that_count(rounds: &[Round], new: &Round, other_devices: OtherDevices) -> Counting {
    let host = pairing(&rounds.iter().chain([new]).collect::<Vec<_>>());
    let newest: HashMap<_, _> = new.members.iter().map(|member| (host(new, member), member)).collect();
    let mut seen: HashSet<_> = new.members.iter().map(Member::identity).collect();
    let (mut kept, mut found) = (Counting::new(), Vec::new());
    for (at, round) in rounds.iter().enumerate() {
        let is_later = round.started().zip(new.started()).is_some_and(|(own, new)| own > new);
        let is_candidate = !is_later && new.plan().is_none_or(|plan| round.plan() == Some(plan));
        for (place, member) in round.members.iter().enumerate().filter(|_| round.named || is_candidate) {
            match seen.insert(member.identity()) {
                true if round.named => _ = kept.insert((at, place), None),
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
            if other_devices == OtherDevices::LeftOut || runs.iter().any(|(_, run)| same_card(run, new)) {
                runs.retain(|(_, run)| same_card(run, new));
            }
        }
        if new.is_some_and(|new| new.accepted.is_some()) {
            continue;
        }
        // An accepted run ends the history of its own entries alone, as it may have been given `--only`.
        let entries = |run: &Member| run.summary.results.iter().map(|it| it.entry.clone()).collect::<HashSet<_>>();
        let mut unaccepted: Option<HashSet<String>> = None;
        for (place, run) in runs.into_iter().rev() {
            if unaccepted.as_ref().is_none_or(|left| !left.is_disjoint(&entries(run))) {
                kept.insert(place, unaccepted.clone());
            }
            if run.accepted.is_some() {
                let left = unaccepted.unwrap_or_else(|| new.map(|new| entries(new)).unwrap_or_default());
                unaccepted = Some(&left - &entries(run));
            }
        }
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
