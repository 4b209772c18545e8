//! The changes to one entry: its settings, cells, parameters and command.

use std::collections::{HashMap, HashSet};

use super::{Changes, Effect, REACH, paired};
use crate::base::model::{
    Command, CommandMetric, Entry, Locator, Point, ProbeSpec, Program, Service, Settings, Settle, Value, Work,
};
use crate::base::units::{counted, exact_bytes};
use crate::plan::format;

/// Every argument is quoted, so that where one ends is plain.
pub(super) fn program(Program { run, env, dir }: &Program) -> String {
    let env = env.iter().map(|(name, value)| format!("{name}={value:?}"));
    let words = env.chain(run.iter().map(|word| format!("{word:?}")));
    words.chain((*dir != ".").then(|| format!("in {dir}"))).collect::<Vec<_>>().join(" ")
}

fn list<T: ToString>(items: &[T]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.iter().map(T::to_string).collect::<Vec<_>>().join(", ") }
}

fn cells(entry: &Entry) -> Vec<String> {
    let name = |point: &Point, condition| match point.label.as_str() {
        "" => format!("under {condition}"),
        label => format!("{label} under {condition}"),
    };
    entry.points.iter().flat_map(|point| entry.under.iter().map(move |condition| name(point, condition))).collect()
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
            self.value("probe", &old.spec.name, &spec.name, String::clone);
            self.settings(&old.settings, settings);
            self.value("after", &old.after, after, |ids| list(ids));
            self.value("drop-caches", &old.drop_caches, drop_caches, bool::to_string);
            self.order("order of conditions", &old.under, under);
            self.cells(old, new);
            self.points(old, new, spec);
        } else {
            self.marked("entry", sides, outline, None);
            let defaults = Point { params: spec.defaults(), ..Point::default() };
            for (index, point) in sides[1].iter().flat_map(|entry| &entry.points).enumerate() {
                self.params(&defaults, point, spec);
                self.work([&Work::BuiltIn, &point.work], &HashSet::new());
                self.kernel([None, point.work.kernel()], index == 0);
            }
        }
        if let Some(new) = sides[1] {
            self.sources(sides[0].map_or(&Default::default(), |old| &old.sources), &new.sources);
        }
        self.limits(sides, spec);
    }

    fn settings(&mut self, old: &Settings, new: &Settings) {
        let Settings { backend, devices, repeats, timeout_s, settle, pin_cpus, scratch_dir } = new;
        self.value("backend", &old.backend, backend, ToString::to_string);
        self.value("device", &old.devices, devices, |devices| list(devices));
        self.value("repeats", &old.repeats, repeats, u32::to_string);
        self.optional("timeout", &old.timeout_s, timeout_s, format::seconds);
        self.optional("settle", &old.settle, settle, |settle| match settle {
            Settle::Time { seconds } => format::seconds(seconds),
            Settle::Temperature { below_c, within_s } => {
                format!("below {below_c}C within {}", format::seconds(within_s))
            }
        });
        self.value("pin-cpus", &old.pin_cpus, pin_cpus, |cpus| list(cpus));
        self.optional("scratch-dir", &old.scratch_dir, scratch_dir, ToString::to_string);
    }

    fn cells(&mut self, old: &Entry, new: &Entry) {
        let (before, after) = (cells(old), cells(new));
        let (had, has): (HashSet<_>, HashSet<_>) = (before.iter().collect(), after.iter().collect());
        for cell in before.iter().filter(|cell| !has.contains(cell)) {
            self.push("cell", Some(cell.clone()), None, None);
        }
        for cell in after.iter().filter(|cell| !had.contains(cell)) {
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
            self.params(earlier, point, spec);
            self.work([&earlier.work, &point.work], if twin.is_some() { &none_known } else { &known });
            self.kernel([earlier.work.kernel(), point.work.kernel()], twin.is_some());
        }
    }

    fn params(&mut self, old: &Point, new: &Point, spec: &ProbeSpec) {
        let Point { label: _, swept, params, work: _, track, model, with } = new;
        let ids = [&old.with, with].map(|with| with.iter().map(|it| it.id.clone()).collect::<Vec<_>>());
        self.value("with", &ids[0], &ids[1], |ids| list(ids));
        self.value("track", &old.track, track, |paths| list(paths));
        let models = [old.model.as_ref(), model.as_ref()];
        self.marked("model", models.map(|it| Some(&it?.path)), ToString::to_string, None);
        self.marked("model-cache", models.map(|it| it?.cache.as_ref()), String::clone, None);
        self.marked("model-bandwidth", models.map(|it| it?.bandwidth_gb_s.as_ref()), |it| format!("{it} GB/s"), None);
        for (key, sides) in paired(&old.params.0, &params.0).into_iter().filter(|(key, _)| !swept.contains_key(*key)) {
            let show = |value: &Value| format::value(spec.kind_of(key), value);
            let sides = [sides[0].filter(|_| !old.swept.contains_key(key)), sides[1]];
            let effect = (spec.measures_server && REACH.contains(&key.as_str())).then_some(Effect::Executes);
            self.marked(&format!("parameter {key}"), sides, show, effect);
        }
    }

    /// `known` holds the programs that the old plan ran at other points, which are not reported as new.
    fn work(&mut self, sides: [&Work; 2], known: &HashSet<String>) {
        let commands = sides.map(|work| match work {
            Work::BuiltIn | Work::Service(_) | Work::Kernel(_) => None,
            Work::Command(command) => Some(command),
        });
        self.command(commands, known);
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
        self.marked("ready", sides.map(|side| side.map(|it| &it.ready)), ToString::to_string, None);
        self.marked("ready within", sides.map(|side| side.map(|it| &it.within_s)), format::seconds, None);
        let memory = sides.map(|side| side?.needs_memory_bytes.as_ref());
        self.marked("needs-memory", memory, |bytes| exact_bytes(*bytes), None);
    }

    fn command(&mut self, sides: [Option<&Command>; 2], known: &HashSet<String>) {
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
                    Locator::Pattern(pattern) => format!("{pattern:?}"),
                    Locator::Json(pointer) => format!("JSON at {pointer:?}"),
                };
                let pick = pick.map(|pick| format!("the {pick} of ")).unwrap_or_default();
                format!("{pick}{place} in {stream}, unit {unit:?}, {better} is better")
            };
            self.marked(&format!("metric {name}"), sides, show, None);
        }
        self.marked("read", sides.map(|side| side?.read.as_ref()), ToString::to_string, None);
        let parts = sides.map(|side| {
            side.map(|Command { program: _, metrics: _, read: _, verify, needs_memory_bytes }| {
                (verify, needs_memory_bytes)
            })
        });
        let oracles = parts.map(|side| side.map(|(verify, _)| verify).filter(|verify| !verify.is_empty()));
        let effect = match oracles {
            [Some(_), None] => Some(Effect::Loosened),
            [None, Some(_)] => Some(Effect::Tightened),
            [Some(old), Some(new)] if new.len() < old.len() => Some(Effect::Loosened),
            [Some(old), Some(new)] if new.len() > old.len() && old.iter().all(|oracle| new.contains(oracle)) => {
                Some(Effect::Tightened)
            }
            _ => None,
        };
        let show = |all: &Vec<_>| {
            list(&all.iter().map(|(stream, pattern)| format!("{stream}={pattern:?}")).collect::<Vec<_>>())
        };
        self.marked("verify", oracles, show, effect);
        self.marked(
            "needs-memory",
            parts.map(|side| side.and_then(|(_, bytes)| bytes.as_ref())),
            |bytes| exact_bytes(*bytes),
            None,
        );
    }
}
