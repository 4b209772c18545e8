//! `probe` and `amend`: each entry from its layers, the `probe` node first and then each amendment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::command::Patterns;
use super::conditions::Conditions;
use super::limits::Scope;
use super::points::{METRICS, Space};
use super::reader::{self, Reader};
use super::settings;
use super::work::WorkNodes;
use crate::base::model::{Entry, IDLE, Kind, ProbeSpec, Registry, Settings};
use crate::plan::diagnostic::{At, Code};
use crate::plan::tree::{Node, snake};
use crate::plan::{MAX_STEPS, Options, graph};

struct Layered<'a> {
    id: String,
    /// `None` for an unknown probe, whose other keys are still checked.
    spec: Option<Arc<ProbeSpec>>,
    layers: Vec<&'a Node>,
}

pub(super) struct Entries<'a> {
    pub defaults: Settings,
    pub options: &'a Options,
    pub conditions: &'a mut Conditions,
    pub reader: &'a mut Reader,
    pub patterns: Patterns,
    pub steps: u64,
}

fn last<'a>(layers: &[&'a Node], key: &str) -> Option<&'a Node> {
    layers.iter().rev().find_map(|layer| layer.get(key))
}

impl Entries<'_> {
    pub fn resolve(mut self, files: &[Node], registry: &Registry) -> Vec<Entry> {
        let (layered, places) = self.layer(files, registry);
        let after: Vec<_> = layered.iter().map(|entry| self.after(entry, &layered, &places)).collect();
        for cycle in graph::cycles(&after) {
            let ids: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|index| layered[*index].id.as_str()).collect();
            let at = last(&layered[cycle[0]].layers, "after").map_or(At::NOWHERE, Node::value_at);
            self.reader.problems.add(at, Code::Cycle, format!("after forms a cycle: {}; remove one", ids.join(" -> ")));
        }
        let wanted: Vec<_> = layered.iter().map(|entry| self.is_wanted(entry)).collect();
        let resolve = |((entry, after), _): ((&Layered, &Vec<usize>), _)| {
            let after = after.iter().filter(|index| wanted[**index]);
            let mut after: Vec<_> = after.map(|index| layered[*index].id.clone()).collect();
            after.sort();
            after.dedup();
            let resolved = self.entry(entry, after);
            self.reader.vars.swept.clear();
            resolved
        };
        layered.iter().zip(&after).zip(&wanted).filter(|(_, wanted)| **wanted).filter_map(resolve).collect()
    }

    fn is_wanted(&mut self, entry: &Layered) -> bool {
        let text = entry.layers.iter().rev().find_map(|layer| self.reader.text(layer, "if"));
        text.is_none_or(|text| !text.trim().is_empty() && reader::flag(&text) != Ok(false))
    }

    fn layer<'n>(&mut self, files: &'n [Node], registry: &Registry) -> (Vec<Layered<'n>>, HashMap<String, usize>) {
        let (mut layered, mut places) = (Vec::new(), HashMap::new());
        let reader = &mut *self.reader;
        for node in files.iter().flat_map(|file| file.all("probe")) {
            let Some((name, field)) = reader.text(node, "name").zip(node.get("name")) else { continue };
            let spec = registry.find(&name).cloned();
            if spec.is_none() {
                reader.problems.unknown(field.value_at(), Code::UnknownProbe, "probe", &name, registry.names());
            }
            let id =
                reader.one(node, "id", reader::name).unwrap_or(spec.as_ref().map_or(name, |spec| spec.name.clone()));
            if *places.entry(id.clone()).or_insert(layered.len()) != layered.len() {
                let message = format!(
                    "the id \"{id}\" is used twice: give this entry another with id=, or change the first with amend"
                );
                reader.problems.add(node.get("id").unwrap_or(field).value_at(), Code::Duplicate, message);
            }
            layered.push(Layered { id, spec, layers: vec![node] });
        }
        for node in files.iter().flat_map(|file| file.all("amend")) {
            let Some((id, field)) = reader.text(node, "id").zip(node.get("id")) else { continue };
            if let Some(index) = find(&id, field.value_at(), &layered, &places, reader) {
                layered[index].layers.push(node);
            }
        }
        (layered, places)
    }

    fn after(&mut self, entry: &Layered, all: &[Layered], places: &HashMap<String, usize>) -> Vec<usize> {
        let ids = last(&entry.layers, "after").into_iter().flat_map(|after| &after.values);
        ids.filter_map(|id| find(&self.reader.expand(id)?, id.at, all, places, self.reader)).collect()
    }

    fn under(&mut self, layers: &[&Node]) -> Vec<String> {
        let Some(field) = last(layers, "under") else {
            return self.conditions.find(IDLE, layers[0].at, self.reader).into_iter().collect();
        };
        let (mut under, mut seen) = (Vec::new(), HashSet::new());
        // A list may be one text, as it is when it comes from a variable.
        let texts: Vec<_> = field.values.iter().filter_map(|value| Some((value, self.reader.expand(value)?))).collect();
        for (value, text) in texts.iter().flat_map(|(value, text)| text.split(',').map(move |part| (value, part))) {
            match self.conditions.find(text, value.at, self.reader) {
                Some(name) if seen.insert(name.clone()) => under.push(name),
                Some(name) => {
                    self.reader.problems.add(value.at, Code::Duplicate, format!("\"{name}\" is listed twice: keep one"))
                }
                None => {}
            }
        }
        under
    }

    fn entry(&mut self, entry: &Layered, after: Vec<String>) -> Option<Entry> {
        let layers = &entry.layers[..];
        let space = entry.spec.as_ref().map(|spec| Space::of(spec, layers, self.reader));
        let mut settings = self.defaults.clone();
        let mut drop_caches = false;
        for layer in layers {
            settings::apply(&mut settings, layer, self.reader);
            drop_caches = self.reader.one(layer, "drop-caches", reader::flag).unwrap_or(drop_caches);
        }
        let under = self.under(layers);
        let (spec, space) = entry.spec.as_ref().zip(space)?;

        let work = WorkNodes::of(spec, layers, self.reader);
        let spec = spec.with_metrics(work.metrics());
        let scope = Scope { spec: &spec, space: &space, under: &under, settings: &settings };
        let (mut declared, mut expect) =
            (scope.declared(layers, self.reader), scope.expect(layers, self.conditions, self.reader));
        settings.backend = self.options.backend.unwrap_or(settings.backend);
        if !self.options.devices.is_empty() {
            settings.devices = settings::distinct(self.options.devices.clone());
            declared.retain_mut(|declared| settings::keeps_selector(&settings.devices, &mut declared.select));
            expect.retain_mut(|expect| settings::keeps_selector(&settings.devices, &mut expect.select));
        }
        let id = entry.id.clone();
        let mut resolved =
            Entry { id, spec, settings, points: Vec::new(), under, after, drop_caches, declared, expect };

        // The steps are counted before any point is made. Past the limit, one point is still read to report its errors.
        let within_limit = self.steps <= MAX_STEPS;
        let steps = graph::steps_per_point(&resolved, &self.conditions.used).max(1).saturating_mul(space.size());
        self.steps = self.steps.saturating_add(steps);
        if within_limit && self.steps > MAX_STEPS {
            let count = if self.steps == u64::MAX { "countless".to_owned() } else { self.steps.to_string() };
            let message = format!(
                "with this entry the plan has {count} steps, over the limit of 100,000: use fewer swept values, conditions or repeats"
            );
            self.reader.problems.add(layers[0].at, Code::Limit, message);
        }
        let count = if self.steps > MAX_STEPS { 1 } else { space.size() };
        resolved.points = space.points(count, &work, &mut self.patterns, self.reader);
        if self.steps > MAX_STEPS {
            return None;
        }
        check_measured(&resolved, layers, self.reader);
        // Each step's id holds its point's label, and each line of a dry run its parameters.
        let weigh = |point: &crate::base::model::Point| {
            point.label.len() + point.params.0.values().map(|value| value.to_string().len()).sum::<usize>()
        };
        let longest_condition = resolved.under.iter().map(String::len).max().unwrap_or(0);
        let bytes = resolved.points.iter().map(|point| weigh(point) + longest_condition).sum::<usize>()
            * (steps / count) as usize;
        self.reader.vars.spend(bytes, layers[0].at, &mut self.reader.problems)?;
        Some(resolved)
    }
}

/// Refuses a limit on a metric that the `metrics` parameter leaves out at every point.
fn check_measured(entry: &Entry, layers: &[&Node], reader: &mut Reader) {
    let Some(Kind::List(Kind::Choice(choices))) = entry.spec.param(METRICS).map(|param| param.kind) else { return };
    let is_measured = |name: &str| entry.points.iter().any(|point| point.params.selects(METRICS, name));
    let is_judged = |name: &str| entry.expect.iter().any(|expect| expect.metric == name);
    for name in choices.iter().filter(|name| !entry.points.is_empty() && is_judged(name) && !is_measured(name)) {
        let written = layers.iter().rev().flat_map(|layer| layer.all("expect")).filter_map(|node| node.get("metric"));
        let mut values = written.flat_map(|field| &field.values);
        let at = values
            .find(|value| snake(value.text.trim()).eq_ignore_ascii_case(name))
            .map_or(layers[0].at, |value| value.at);
        let message =
            format!("this entry does not measure \"{name}\", so the limit cannot be met: add it to {METRICS}");
        reader.problems.add(at, Code::UnknownMetric, message);
    }
}

fn find(id: &str, at: At, all: &[Layered], places: &HashMap<String, usize>, reader: &mut Reader) -> Option<usize> {
    // An id that was left to default is the probe's name, which may be written with either separator.
    let found = places.get(id.trim()).or_else(|| places.get(&snake(id.trim()))).copied();
    if found.is_none() && reader.complete {
        reader.problems.unknown(at, Code::UnknownEntry, "entry", id, all.iter().map(|entry| entry.id.as_str()));
    }
    found
}
