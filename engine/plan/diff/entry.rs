//! The changes to one entry: its settings, cells, parameters and command.

use std::collections::{HashMap, HashSet};

use super::{Changes, Effect, REACH, by_strictness, loosened_if, paired};
use crate::base::model::{
    Command, CommandMetric, Entry, Expectation, IDLE, Kind, Locator, Point, ProbeSpec, Program, Readiness, Service,
    Settings, Settle, Value, Work,
};
use crate::base::units::{counted, exact_bytes};
use crate::plan::format;

/// Between quotes, with no escapes, so that a regex reads as it was typed. One with a quote gets KDL's raw form.
pub(super) fn quoted(text: &str) -> String {
    if text.contains('"') { format!("#\"{text}\"#") } else { format!("\"{text}\"") }
}

/// Every argument is quoted, so that where one ends is plain.
pub(super) fn program(Program { run, env, dir }: &Program) -> String {
    let env = env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
    let words = env.chain(run.iter().map(|word| quoted(word)));
    words.chain((*dir != ".").then(|| format!("in {dir}"))).collect::<Vec<_>>().join(" ")
}

fn list<T: ToString>(items: &[T]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.iter().map(T::to_string).collect::<Vec<_>>().join(", ") }
}

/// Each cell's name, and whether anything but its own oracle checks it: a limit, or the load that it must bear.
fn cells(entry: &Entry) -> Vec<(String, bool)> {
    let cell = |point: &Point, condition: &String| {
        let applies = |expect: &Expectation| {
            let is_selected =
                expect.select.iter().all(|(key, value)| point.swept.get(key).is_none_or(|own| own == value));
            is_selected
                && (expect.under.as_ref().is_none_or(|it| it == condition) || expect.of.as_ref() == Some(condition))
        };
        let name = format!("{} under {condition}", point.label).trim_start().to_owned();
        (name, condition != IDLE || entry.expect.iter().any(applies))
    };
    entry.points.iter().flat_map(|point| entry.under.iter().map(move |condition| cell(point, condition))).collect()
}

/// The effect of a new value for a parameter. Where a limit judges the results, it now judges other work.
fn of_parameter(kind: Option<Kind>, [old, new]: [Option<&Value>; 2], has_limit: bool) -> Option<Effect> {
    match (kind, old, new) {
        (Some(Kind::Seconds), Some(old), Some(new)) => loosened_if(has_limit && new.as_f64() < old.as_f64()),
        (Some(Kind::Seconds), ..) => None,
        // How long a soak lasts, for one.
        (Some(Kind::Duration), Some(old), Some(new)) => loosened_if(new.as_f64() < old.as_f64()),
        (Some(Kind::List(_)), Some(_), None) => None,
        (_, Some(Value::List(old)), Some(Value::List(new))) => loosened_if(old.iter().any(|item| !new.contains(item))),
        _ => loosened_if(has_limit),
    }
}

fn outline(entry: &Entry) -> String {
    if entry.is_service() {
        return format!("service with {} of arguments", counted(entry.points.len(), "set"));
    }
    let points = if entry.points.len() > 1 { format!(" at {} points", entry.points.len()) } else { String::new() };
    format!("{}{points} under {}, repeats {}", entry.spec.name, list(&entry.under), entry.settings.repeats)
}

impl Changes {
    pub(super) fn compare_entry(&mut self, sides: [Option<&Entry>; 2]) {
        let Some(Entry { spec, .. }) = sides[1].or(sides[0]) else { return };
        if let [Some(old), Some(new)] = sides {
            let Entry {
                id: _,
                spec: _,
                settings,
                points: _,
                under,
                after,
                drop_caches,
                declared: _,
                expect: _,
                sources: _,
            } = new;
            let has_limit = !old.expect.is_empty();
            self.judged("probe", &old.spec.name, &spec.name, String::clone, Some(Effect::Loosened));
            self.settings(&old.settings, settings, has_limit);
            self.value("after", &old.after, after, |ids| list(ids));
            self.judged("drop-caches", &old.drop_caches, drop_caches, bool::to_string, loosened_if(!drop_caches));
            self.order("order of conditions", &old.under, under);
            self.cells(old, new);
            self.points(old, new, spec);
        } else {
            self.marked("entry", sides, outline, loosened_if(sides[1].is_none()));
            let defaults = Point { params: spec.defaults(), ..Point::default() };
            for (index, point) in sides[1].iter().flat_map(|entry| &entry.points).enumerate() {
                self.params(&defaults, point, spec, None);
                self.work([&Work::BuiltIn, &point.work], &HashSet::new(), &[]);
                self.kernel([None, point.work.kernel()], index == 0, false);
            }
        }
        if let Some(new) = sides[1] {
            self.sources(sides[0].map_or(&Default::default(), |old| &old.sources), &new.sources);
        }
        self.limits(sides, spec);
    }

    fn settings(&mut self, old: &Settings, new: &Settings, has_limit: bool) {
        let Settings { backend, devices, repeats, timeout_s, settle, pin_cpus, scratch_dir } = new;
        let elsewhere = loosened_if(has_limit || self.has_gate);
        self.judged("backend", &old.backend, backend, ToString::to_string, elsewhere);
        let has_all = !old.devices.is_empty() && old.devices.iter().all(|device| devices.contains(device));
        self.judged("device", &old.devices, devices, |devices| list(devices), elsewhere.filter(|_| !has_all));
        // With fewer, a gate cannot tell a drop from noise.
        self.judged("repeats", &old.repeats, repeats, u32::to_string, elsewhere.filter(|_| *repeats < old.repeats));
        let is_longer = old.timeout_s.is_some_and(|old| timeout_s.is_none_or(|new| new > old));
        self.marked("timeout", [old.timeout_s.as_ref(), timeout_s.as_ref()], format::seconds, loosened_if(is_longer));
        self.optional("settle", &old.settle, settle, |settle| match settle {
            Settle::Time { seconds } => format::seconds(seconds),
            Settle::Temperature { below_c, within_s } => {
                format!("below {below_c}C within {}", format::seconds(within_s))
            }
        });
        self.judged("pin-cpus", &old.pin_cpus, pin_cpus, |cpus| list(cpus), loosened_if(has_limit));
        let folders = [old.scratch_dir.as_ref(), scratch_dir.as_ref()];
        self.marked("scratch-dir", folders, ToString::to_string, loosened_if(has_limit));
    }

    fn cells(&mut self, old: &Entry, new: &Entry) {
        let (before, after) = (cells(old), cells(new));
        let [had, has] = [&before, &after].map(|cells| cells.iter().map(|(name, _)| name).collect::<HashSet<_>>());
        for (cell, is_checked) in before.iter().filter(|(cell, _)| !has.contains(cell)) {
            self.push("cell", Some(cell.clone()), None, loosened_if(*is_checked || self.has_gate));
        }
        for (cell, _) in after.iter().filter(|(cell, _)| !had.contains(cell)) {
            self.push("cell", None, Some(cell.clone()), None);
        }
    }

    fn points(&mut self, old: &Entry, new: &Entry, spec: &ProbeSpec) {
        let [before, after] = [old, new].map(|entry| entry.points.iter().map(|point| &point.label).collect::<Vec<_>>());
        self.order("order of the sweep", &before, &after);
        let by_label: HashMap<_, _> = old.points.iter().map(|point| (&point.label, point)).collect();
        let known = old.points.iter().filter_map(|point| point.work.program().map(program)).collect();
        let none_known = HashSet::new();
        for point in &new.points {
            // A new point is compared with the first old one, so that a change made together with a new sweep still shows.
            let twin = by_label.get(&point.label).copied();
            let Some(earlier) = twin.or(old.points.first()) else { continue };
            self.params(earlier, point, spec, Some(!old.expect.is_empty()));
            self.work([&earlier.work, &point.work], if twin.is_some() { &none_known } else { &known }, &old.expect);
            self.kernel([earlier.work.kernel(), point.work.kernel()], twin.is_some(), !old.expect.is_empty());
        }
    }

    /// `has_limit` is `None` for a new entry, in which nothing can be weaker than it was.
    fn params(&mut self, old: &Point, new: &Point, spec: &ProbeSpec, has_limit: Option<bool>) {
        let Point { label: _, swept, params, work: _, track, model, with } = new;
        let other_work = loosened_if(has_limit == Some(true));
        let ids = [&old.with, with].map(|with| with.iter().map(|it| it.id.clone()).collect::<Vec<_>>());
        self.judged("with", &ids[0], &ids[1], |ids| list(ids), other_work);
        let effect = loosened_if(old.track.iter().any(|path| !track.contains(path)));
        self.judged("track", &old.track, track, |paths| list(paths), effect);
        // These three make the ceiling that a percentage is of.
        let models = [old.model.as_ref(), model.as_ref()];
        self.marked("model", models.map(|it| Some(&it?.path)), ToString::to_string, other_work);
        self.marked("model-cache", models.map(|it| it?.cache.as_ref()), String::clone, other_work);
        let bandwidths = models.map(|it| it?.bandwidth_gb_s.as_ref());
        let effect =
            bandwidths[0].zip(bandwidths[1]).map_or(other_work, |(old, new)| other_work.and(by_strictness(old, new)));
        self.marked("model-bandwidth", bandwidths, |it| format!("{it} GB/s"), effect);
        for (key, sides) in paired(&old.params.0, &params.0).into_iter().filter(|(key, _)| !swept.contains_key(*key)) {
            let show = |value: &Value| format::value(spec.kind_of(key), value);
            let sides = [sides[0].filter(|_| !old.swept.contains_key(key)), sides[1]];
            let effect = (spec.measures_server && REACH.contains(&key.as_str())).then_some(Effect::Executes);
            let effect = effect.or_else(|| of_parameter(spec.kind_of(key), sides, has_limit?));
            self.marked(&format!("parameter {key}"), sides, show, effect);
        }
    }

    /// `known` holds the programs that the old plan ran at other points, which are not reported as new.
    fn work(&mut self, sides: [&Work; 2], known: &HashSet<String>, limits: &[Expectation]) {
        let commands = sides.map(|work| match work {
            Work::BuiltIn | Work::Service(_) | Work::Kernel(_) => None,
            Work::Command(command) => Some(command),
        });
        self.command(commands, known, limits);
        self.service(sides.map(Work::service), known);
    }

    fn service(&mut self, sides: [Option<&Service>; 2], known: &HashSet<String>) {
        if let Some(Service {
            name: _,
            program: own,
            ready: _,
            within_s: _,
            needs_memory_bytes: _,
            host: _,
            ssh_config: _,
        }) = sides[1]
            && !known.contains(&program(own))
        {
            self.marked("command", sides.map(|side| side.map(|it| &it.program)), program, Some(Effect::Executes));
        }
        let hosts = sides.map(|side| side?.host.as_ref());
        self.marked("host", hosts, String::clone, Some(Effect::Executes));
        let ready = |ready: &Readiness| format!("{}={}", ready.as_written().0, quoted(ready.as_written().1));
        let both = sides[0].zip(sides[1]);
        self.marked("ready", sides.map(|side| side.map(|it| &it.ready)), ready, loosened_if(both.is_some()));
        let effect = loosened_if(both.is_some_and(|(old, new)| new.within_s > old.within_s));
        self.marked("ready within", sides.map(|side| side.map(|it| &it.within_s)), format::seconds, effect);
        self.needs_memory(sides.map(|side| side?.needs_memory_bytes.as_ref()));
    }

    /// With less, admission lets in what may take the host's memory.
    fn needs_memory(&mut self, sides: [Option<&u64>; 2]) {
        self.marked("needs-memory", sides, |bytes| exact_bytes(*bytes), loosened_if(sides[1] < sides[0]));
    }

    fn command(&mut self, sides: [Option<&Command>; 2], known: &HashSet<String>, limits: &[Expectation]) {
        if !sides[1].is_some_and(|command| known.contains(&program(&command.program))) {
            self.marked(
                "command",
                sides.map(|side| side.map(|command| &command.program)),
                program,
                Some(Effect::Executes),
            );
        }
        let [old, new] = sides
            .map(|side| side.into_iter().flat_map(|command| &command.metrics).map(|metric| (&metric.name, metric)));
        for (name, sides) in paired(old, new) {
            let show = |CommandMetric { name: _, locator, pick, stream, unit, better }: &CommandMetric| {
                let place = match locator {
                    Locator::Pattern(pattern) => quoted(pattern),
                    Locator::Json(pointer) => format!("JSON at {}", quoted(pointer)),
                };
                let pick = pick.map(|pick| format!("the {pick} of ")).unwrap_or_default();
                format!("{pick}{place} in {stream}, unit {unit:?}, {better} is better")
            };
            let is_judged = self.has_gate || limits.iter().any(|limit| limit.metric == *name);
            // `compare` goes by `better`, with or without a gate.
            let is_weaker =
                sides[0].is_some_and(|old| is_judged || sides[1].is_some_and(|new| new.better != old.better));
            self.marked(&format!("metric {name}"), sides, show, loosened_if(is_weaker));
        }
        let tools = sides.map(|side| side?.read.as_ref());
        self.marked("read", tools, ToString::to_string, loosened_if(tools[0].is_some()));
        let parts = sides.map(|side| {
            side.map(|Command { program: _, metrics: _, read: _, verify, needs_memory_bytes }| {
                (verify, needs_memory_bytes)
            })
        });
        let oracles = parts.map(|side| side.map(|(verify, _)| verify).filter(|verify| !verify.is_empty()));
        // Which of two patterns is the stricter cannot be told, so each old one must stay.
        let keeps_all = oracles[0].into_iter().flatten().all(|old| oracles[1].is_some_and(|new| new.contains(old)));
        let show = |all: &Vec<(_, String)>| {
            list(&all.iter().map(|(stream, pattern)| format!("{stream}={}", quoted(pattern))).collect::<Vec<_>>())
        };
        self.marked("verify", oracles, show, Some(if keeps_all { Effect::Tightened } else { Effect::Loosened }));
        self.needs_memory(parts.map(|side| side.and_then(|(_, bytes)| bytes.as_ref())));
    }
}
