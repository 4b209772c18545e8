//! `probe` and `amend`: each entry from its layers, the `probe` node first and then each amendment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::command::Patterns;
use super::conditions::Conditions;
use super::kernel::{self, SourceReader};
use super::limits::Scope;
use super::points::{METRICS, Space};
use super::reader::{self, Reader};
use super::services::Services;
use super::work::WorkNodes;
use super::{served, settings};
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
    pub files: SourceReader<'a>,
    pub steps: u64,
}

fn last<'a>(layers: &[&'a Node], key: &str) -> Option<&'a Node> {
    layers.iter().rev().find_map(|layer| layer.get(key))
}

impl Entries<'_> {
    pub fn resolve(mut self, files: &[Node], registry: &Registry) -> Vec<Entry> {
        let (layered, places) = self.layer(files, registry);
        let mut services = Services::define(files, |id| places.contains_key(id), self.reader);
        let with: Vec<_> = layered.iter().map(|it| services.named_by(last(&it.layers, "with"), self.reader)).collect();
        let after: Vec<_> = layered.iter().map(|entry| self.after(entry, &layered, &places)).collect();
        for cycle in graph::cycles(&after) {
            let ids: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|index| layered[*index].id.as_str()).collect();
            let at = last(&layered[cycle[0]].layers, "after").map_or(At::NOWHERE, Node::value_at);
            self.reader.problems.add(at, Code::Cycle, format!("after forms a cycle: {}; remove one", ids.join(" -> ")));
        }
        let wanted: Vec<_> = layered.iter().map(|entry| self.is_wanted(entry)).collect();
        let resolve = |index: usize| {
            let after = after[index].iter().filter(|index| wanted[**index]);
            let mut after: Vec<_> = after.map(|index| layered[*index].id.clone()).collect();
            after.sort();
            after.dedup();
            let resolved = self.entry(&layered[index], after, &mut services, &with[index], &places);
            self.reader.vars.swept.clear();
            resolved
        };
        let mut entries: Vec<_> = (0..layered.len()).filter(|index| wanted[*index]).filter_map(resolve).collect();
        if self.reader.problems.is_empty() {
            keep_only(&mut entries, &self.options.only, self.reader);
        }
        // A limit goes with the entry that it is a percentage of, where `if` or `--only` has left that out.
        let kept: HashSet<_> = entries.iter().map(|entry| entry.id.clone()).collect();
        for entry in &mut entries {
            entry.expect.retain(|expect| expect.of_entry.as_ref().is_none_or(|id| kept.contains(id)));
        }
        served::add_bandwidth_entries(&mut entries, registry, self.conditions, self.reader);
        entries.extend(services.into_entries(&entries, self.conditions, &mut self.patterns, self.reader));
        entries
    }

    fn is_wanted(&mut self, entry: &Layered) -> bool {
        let text = entry.layers.iter().rev().find_map(|layer| self.reader.text(layer, "if"));
        let looks_false =
            |text: &&str| text.parse() == Ok(0.0) || ["n", "none", "null", "#null"].contains(&&*text.to_lowercase());
        if let Some((text, node)) = text.as_deref().map(str::trim).filter(looks_false).zip(last(&entry.layers, "if")) {
            let message =
                format!("if {text} counts as true, so {} runs: to leave it out, write false or empty text", entry.id);
            self.reader.warnings.add(node.value_at(), Code::Value, message);
        }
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

    fn entry(
        &mut self,
        entry: &Layered,
        after: Vec<String>,
        services: &mut Services,
        with: &[usize],
        ids: &HashMap<String, usize>,
    ) -> Option<Entry> {
        let layers = &entry.layers[..];
        let swept_by = [&services.nodes(with), layers].concat();
        let space = entry.spec.as_ref().map(|spec| Space::of(spec, &swept_by, self.reader));
        let mut settings = self.defaults.clone();
        let mut drop_caches = false;
        for layer in layers {
            settings::apply(&mut settings, layer, self.reader);
            drop_caches = self.reader.one(layer, "drop-caches", reader::flag).unwrap_or(drop_caches);
        }
        let under = self.under(layers);
        let (spec, space) = entry.spec.as_ref().zip(space)?;

        space.check_required(layers[0].at, self.reader);
        let work = WorkNodes::of(spec, layers, self.reader);
        let written = settings.clone();
        settings.backend = self.options.backend.unwrap_or(settings.backend);
        if !self.options.devices.is_empty() {
            settings.devices = settings::distinct(self.options.devices.clone());
        }
        let (id, spec, (points, declared, expect, sources)) = (entry.id.clone(), spec.clone(), Default::default());
        let mut resolved = Entry { id, spec, settings, points, under, after, drop_caches, declared, expect, sources };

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
        let tracked: Vec<_> = layers.iter().filter_map(|layer| layer.get("track")).collect();
        resolved.points = space.points(count, self.reader, |point, reader| {
            if !work.is_allowed(reader) {
                return false;
            }
            // What cannot be read has been reported, so this point is never run.
            point.work = work.read(&mut self.patterns, &mut self.files, reader).unwrap_or_default();
            point.track = reader.paths(&tracked);
            point.model = served::read(layers, reader);
            point.with = services.at(with, point, &mut self.patterns, reader);
            true
        });
        resolved.sources = self.files.take();
        kernel::complete(&mut resolved, &space, layers, self.reader);
        resolved.spec = resolved.spec.for_work(&resolved.points.first()?.work);
        served::check(&resolved, layers, self.reader);
        let has_model = resolved.points.iter().any(|point| point.model.is_some());
        let scope = Scope {
            spec: &resolved.spec,
            space: &space,
            under: &resolved.under,
            settings: &written,
            has_model,
            id: &resolved.id,
            entries: ids,
        };
        resolved.declared = scope.declared(layers, self.reader);
        resolved.expect = scope.expect(layers, self.conditions, self.reader);
        if !self.options.devices.is_empty() {
            let devices = &resolved.settings.devices;
            resolved.declared.retain_mut(|declared| settings::keeps_selector(devices, &mut declared.select));
            resolved.expect.retain_mut(|expect| settings::keeps_selector(devices, &mut expect.select));
        }
        if self.steps > MAX_STEPS {
            return None;
        }
        check_measured(&resolved, layers, self.reader);
        kernel::check_limits(&resolved, layers, self.reader);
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

/// `--only`: the other entries are gone, and nothing waits for them.
fn keep_only(entries: &mut Vec<Entry>, only: &[String], reader: &mut Reader) {
    for id in only.iter().filter(|id| entries.iter().all(|entry| entry.id != **id)) {
        let known = entries.iter().map(|entry| entry.id.as_str());
        reader.problems.unknown(At::NOWHERE, Code::UnknownEntry, "--only entry", id, known);
    }
    if !only.is_empty() {
        entries.retain(|entry| only.contains(&entry.id));
        entries.iter_mut().for_each(|entry| entry.after.retain(|id| only.contains(id)));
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
