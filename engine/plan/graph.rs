//! The schedule: a pure function of the plan.
//!
//! Each cell is a chain of steps. An entry's cells follow one another, and its first follows the last of each entry
//! that it is `after`, so the edges grow no faster than the steps. The plan's `order` chooses among the steps that
//! are ready. Cells that run with the same services are kept together, so that a service starts as seldom as it can.

use std::cmp::Reverse;
use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::service_steps::ServiceSets;
use crate::base::model::{Cell, Condition, Entry, Plan, Step, StepKind, StepOrder};

/// The lowest runs first.
type Rank = [u64; 4];

struct Node {
    /// Its set of services; see [`ServiceSets`].
    set: usize,
    rank: Rank,
    step: Step,
}

/// The steps of one entry that run with one set of services.
struct Span {
    set: usize,
    first: NodeIndex,
    last: NodeIndex,
}

fn chain(entry: &Entry, condition: Option<&Condition>) -> impl Iterator<Item = StepKind> {
    let loaded = condition.is_some_and(|condition| !condition.loads.is_empty());
    let kinds = [
        (StepKind::DropCaches, entry.drop_caches),
        (StepKind::LoadWarmup, loaded),
        (StepKind::Probe, true),
        (StepKind::LoadStop, loaded),
        (StepKind::Settle, entry.settings.settle.is_some()),
    ];
    kinds.into_iter().filter_map(|(kind, wanted)| wanted.then_some(kind))
}

pub(super) fn steps_per_point(entry: &Entry, conditions: &BTreeMap<String, Condition>) -> u64 {
    let steps: usize = entry.under.iter().map(|name| chain(entry, conditions.get(name)).count()).sum();
    let settings = &entry.settings;
    let factors = [steps, settings.repeats as usize, settings.devices.len().max(1), settings.pin_cpus.len().max(1)];
    factors.into_iter().fold(1u64, |product, factor| product.saturating_mul(factor as u64))
}

/// An entry's cells, with all the repeats of one together.
pub(super) fn cells(entry: &Entry) -> Vec<Cell> {
    let pinned = &entry.settings.pin_cpus;
    let mut cells = Vec::new();
    for device in 0..entry.settings.devices.len().max(1) {
        for point in 0..entry.scheduled_points().len() {
            for cpu in pinned.iter().copied().map(Some).chain(pinned.is_empty().then_some(None)) {
                for condition in &entry.under {
                    let cell = |repeat| Cell {
                        entry: entry.id.clone(),
                        point,
                        device,
                        cpu,
                        condition: condition.clone(),
                        repeat,
                    };
                    cells.extend((1..=entry.settings.repeats).map(cell));
                }
            }
        }
    }
    cells
}

/// `dram/size=2GiB/idle/r1`: made of the cell's own values, never of its place among the others.
fn cell_id(entry: &Entry, cell: &Cell) -> String {
    let mut id = entry.id.clone();
    let label = &entry.points[cell.point].label;
    if entry.settings.devices.len() > 1 {
        id += &format!("/device={}", entry.settings.devices[cell.device]);
    }
    if !label.is_empty() && !entry.spec.sweeps_in_one_step {
        id += &format!("/{label}");
    }
    if let Some(cpu) = cell.cpu {
        id += &format!("/cpu={cpu}");
    }
    id + &format!("/{}/r{}", cell.condition, cell.repeat)
}

/// FNV-1a with SplitMix64's finish, written out so that a seed gives the same order in every release.
fn shuffle_key(seed: u64, id: &str) -> u64 {
    let bytes = seed.to_le_bytes().into_iter().chain(id.bytes());
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

fn graph(plan: &Plan, sets: &ServiceSets) -> DiGraph<Node, ()> {
    let mut graph = DiGraph::new();
    let mut ends = HashMap::new();
    let mut written = 0;
    for entry in plan.probes() {
        let rank = |cell: Cell| {
            let id = cell_id(entry, &cell);
            written += 1;
            let (round, draw) = match plan.policy.order {
                StepOrder::Grouped => (0, 0),
                StepOrder::Interleaved => (cell.repeat, 0),
                StepOrder::Shuffled => (cell.repeat, shuffle_key(plan.policy.seed.unwrap_or(0), &id)),
            };
            (sets.index_of(&entry.points[cell.point]), [cell.device as u64, round.into(), draw, written], id, cell)
        };
        let mut ranked: Vec<_> = cells(entry).into_iter().map(rank).collect();
        ranked.sort_unstable_by_key(|(set, rank, ..)| (*set, *rank));
        let mut spans: Vec<Span> = Vec::new();
        for (set, rank, id, cell) in ranked {
            for kind in chain(entry, plan.conditions.get(&cell.condition)) {
                let id = if kind == StepKind::Probe { id.clone() } else { format!("{id}/{kind}") };
                let step = Step { id, kind, after: Vec::new(), cell: cell.clone() };
                let node = graph.add_node(Node { set, rank, step });
                if let Some(previous) = spans.last() {
                    graph.add_edge(previous.last, node, ());
                }
                match spans.last_mut().filter(|span| span.set == set) {
                    Some(span) => span.last = node,
                    None => spans.push(Span { set, first: node, last: node }),
                }
            }
        }
        ends.insert(entry.id.as_str(), spans);
    }
    for entry in plan.probes() {
        for earlier in entry.after.iter().rev().filter_map(|earlier| ends.get(earlier.as_str())) {
            let own = &ends[entry.id.as_str()];
            // Two entries that share a service's sweep keep their order at each of its values, so it starts once for each.
            let pairs: Vec<_> = match earlier.iter().map(|span| span.set).eq(own.iter().map(|span| span.set)) {
                true => earlier.iter().zip(own).collect(),
                false => earlier.last().zip(own.first()).into_iter().collect(),
            };
            pairs.into_iter().for_each(|(before, after)| _ = graph.add_edge(before.last, after.first, ()));
        }
    }
    graph
}

/// The steps that are ready, by their set of services.
struct ReadySteps {
    by_set: Vec<BinaryHeap<Reverse<(Rank, NodeIndex)>>>,
    /// For each set, how many edges lead to it from steps of other sets that are still to come.
    waits_for: Vec<usize>,
    /// The sets that have a ready step. Those that can run to their end without a restart come first.
    candidates: BTreeSet<(bool, usize)>,
    current: usize,
}

impl ReadySteps {
    fn update(&mut self, set: usize) {
        self.candidates.remove(&(true, set));
        self.candidates.remove(&(false, set));
        if !self.by_set[set].is_empty() {
            self.candidates.insert((self.waits_for[set] > 0, set));
        }
    }

    fn push(&mut self, index: NodeIndex, node: &Node) {
        self.by_set[node.set].push(Reverse((node.rank, index)));
        self.update(node.set);
    }

    /// Stays with the services that are running for as long as they have work.
    fn pop(&mut self, is_first: bool) -> Option<NodeIndex> {
        if is_first || self.by_set[self.current].is_empty() {
            self.current = self.candidates.first()?.1;
        }
        let Reverse((_, index)) = self.by_set[self.current].pop()?;
        self.update(self.current);
        Some(index)
    }
}

/// Every step in running order. The steps of a cell are adjacent.
pub fn schedule(plan: &Plan) -> Vec<Step> {
    let sets = ServiceSets::of(plan);
    let mut graph = graph(plan, &sets);
    let mut waiting: Vec<_> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut waits_for = vec![0; sets.len()];
    for edge in graph.raw_edges().iter().filter(|edge| graph[edge.source()].set != graph[edge.target()].set) {
        waits_for[graph[edge.target()].set] += 1;
    }
    let by_set = vec![BinaryHeap::new(); sets.len()];
    let mut ready = ReadySteps { by_set, waits_for, candidates: BTreeSet::new(), current: 0 };
    graph.node_indices().filter(|node| waiting[node.index()] == 0).for_each(|node| ready.push(node, &graph[node]));
    let mut order = Vec::with_capacity(graph.node_count());
    while let Some(node) = ready.pop(order.is_empty()) {
        graph[node].step.after =
            graph.neighbors_directed(node, Incoming).map(|before| graph[before].step.id.clone()).collect();
        order.push(node);
        for next in graph.neighbors_directed(node, Outgoing) {
            if graph[next].set != graph[node].set {
                ready.waits_for[graph[next].set] -= 1;
                ready.update(graph[next].set);
            }
            waiting[next.index()] -= 1;
            if waiting[next.index()] == 0 {
                ready.push(next, &graph[next]);
            }
        }
    }
    let mut nodes: Vec<_> = graph.into_nodes_edges().0.into_iter().map(|node| Some(node.weight)).collect();
    let in_order = order.into_iter().filter_map(|node| nodes[node.index()].take());
    sets.add_service_steps(in_order.map(|node| (node.set, node.step)))
}

/// One shortest cycle from each strongly connected group of entries, where `after[n]` lists those that entry `n` waits for.
pub(super) fn cycles(after: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let edges = after.iter().enumerate().flat_map(|(from, all)| all.iter().map(move |to| (from as u32, *to as u32)));
    let components = petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
    let cycle = |component: Vec<NodeIndex>| {
        let members: HashSet<_> = component.iter().map(|node| node.index()).collect();
        let start = *members.iter().min()?;
        let (mut came_from, mut queue) = (HashMap::new(), VecDeque::from([start]));
        while let Some(here) = queue.pop_front() {
            if after[here].contains(&start) {
                let mut cycle: Vec<_> =
                    std::iter::successors(Some(here), |node| came_from.get(node).copied()).collect();
                cycle.reverse();
                return Some(cycle);
            }
            for next in after[here].iter().filter(|next| members.contains(next)) {
                if let Slot::Vacant(slot) = came_from.entry(*next) {
                    slot.insert(here);
                    queue.push_back(*next);
                }
            }
        }
        None
    };
    components.into_iter().filter_map(cycle).collect()
}
