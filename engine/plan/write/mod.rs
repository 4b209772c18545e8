//! A resolved plan as a file that stands alone, for `init`. Read again, it measures the same things.

mod kernel;
mod pattern;
mod print;
mod services;

use std::collections::{HashMap, HashSet};

use camino::{Utf8Path, Utf8PathBuf};

pub(super) use self::kernel::arg_keys;
use self::services::Services;
use super::diagnostic::At;
use super::tree::Node;
use super::{format, resolve};
use crate::base::model::{
    Case, Command, Entry, Hook, Kind, MetricRole, Plan, Point, Policy, ProbeSpec, Program, Settings, Settle, Value,
    Work,
};

/// The plan for a file in `folder`: in TOML, or in KDL that is valid as v1 and as v2. Each key is explained where it
/// first appears.
pub fn write(plan: &Plan, as_toml: bool, folder: &Utf8Path) -> String {
    let defaults = plan.entries.first().map_or(resolve::DEFAULT_SETTINGS, |entry| {
        let Settings { backend, devices, repeats, settle, .. } = entry.settings.clone();
        let everywhere = plan.entries.iter().all(|entry| !entry.settings.devices.is_empty());
        Settings {
            backend,
            devices: if everywhere { devices } else { Vec::new() },
            repeats,
            settle,
            ..resolve::DEFAULT_SETTINGS
        }
    });
    let mut nodes = vec![
        table(
            "plan",
            [
                Node::literal("name", [&plan.name]),
                Node::literal("version", [plan.version]),
                Node::literal("description", &plan.description),
            ],
        ),
        Node::literal("board", &plan.board),
        table("defaults", settings(&defaults, None, folder).into_iter().chain(policy(&plan.policy))),
    ];
    // A plan cannot define a condition with `+` in its name, so such a condition is renamed unless it is built in.
    let renamed = |name: &str| {
        if resolve::is_builtin(name, &plan.conditions[name]) { name.to_owned() } else { name.replace('+', "-and-") }
    };
    for (name, condition) in plan.conditions.iter().filter(|(name, condition)| !resolve::is_builtin(name, condition)) {
        let loads = condition.loads.iter().map(|load| {
            let keys = format::load(load).into_iter().map(|(key, value)| Node::literal(key, [value]));
            table("load", keys.chain(load.kind.program().into_iter().flat_map(|own| program(own, folder))))
        });
        let time = |key, seconds: f64| Node::literal(key, [format::seconds(&seconds)]);
        let warmup = condition.steady.map_or(time("warmup", condition.warmup_s), |steady| {
            let range = Node::literal("steady", [format!("{}C", steady.range_c)]);
            table("warmup", [time("for", condition.warmup_s), range, time("within", steady.within_s)])
        });
        let keys = [Node::literal("name", [renamed(name)]), warmup];
        nodes.push(table("condition", keys.into_iter().chain(loads)));
    }
    for (key, hooks) in [("setup", &plan.setup), ("teardown", &plan.teardown)] {
        let timeout = |hook: &Hook| Node::literal("timeout", [format::seconds(&hook.timeout_s)]);
        nodes.extend(hooks.iter().map(|it| table(key, program(&it.program, folder).into_iter().chain([timeout(it)]))));
    }
    let services = Services::of(plan);
    nodes.extend(services.nodes(plan, folder));
    let parts: HashMap<_, _> = plan.probes().map(|entry| (&entry.id, parts(entry, &services, folder))).collect();
    for whole in plan.probes() {
        for part in &parts[&whole.id] {
            let id = Node::literal("id", (part.id != whole.spec.name).then_some(&part.id));
            let head = [Node::literal("name", [&whole.spec.name]), id];
            let order = [
                Node::literal("under", whole.under.iter().map(|name| renamed(name))),
                Node::literal("after", whole.after.iter().flat_map(|id| &parts[id]).map(|part| &part.id)),
                Node::literal("drop-caches", whole.drop_caches.then_some(true)),
            ];
            let body =
                part.space.iter().cloned().chain(order).chain(settings(&whole.settings, Some(&defaults), folder));
            nodes.push(table("probe", head.into_iter().chain(body).chain(limits(whole, part.points, &renamed))));
        }
    }
    nodes.extend(plan.reports.iter().map(|report| {
        table(
            "report",
            [Node::literal("file", [&report.file]), Node::literal("template", [path(&report.template, folder)])],
        )
    }));
    let age = |key, seconds: Option<f64>| Node::literal(key, seconds.as_ref().map(format::seconds));
    nodes.extend([
        table("gate", plan.gate.map(|gate| Node::literal("threshold", [format!("{}%", gate.threshold_pct)]))),
        table("notify", plan.notify.iter().flat_map(|own| program(own, folder))),
        table("keep", plan.keep.iter().flat_map(|keep| [age("records", keep.records_s), age("runs", keep.runs_s)])),
    ]);
    let file = table("", nodes);
    if as_toml { print::toml(&file) } else { print::kdl(&file) }
}

/// What has neither values nor fields is left out.
fn table(name: &str, fields: impl IntoIterator<Item = Node>) -> Node {
    let fields = fields.into_iter().filter(|field| !field.values.is_empty() || !field.fields.is_empty()).collect();
    Node { fields, ..Node::new(name, At::NOWHERE, Vec::new()) }
}

/// Relative where it shares more than the root with the plan's folder, so that the two can be checked in together.
fn path(path: &Utf8Path, folder: &Utf8Path) -> Utf8PathBuf {
    let shares = path.is_absolute() && path.iter().take(2).eq(folder.iter().take(2));
    if shares { super::relative(folder, path) } else { super::tidy(path.strip_prefix(folder).unwrap_or(path)) }
}

fn changed<T: PartialEq>(name: &str, value: &T, usual: Option<&T>, spell: impl Fn(&T) -> Vec<String>) -> Node {
    Node::literal(name, if usual == Some(value) { Vec::new() } else { spell(value) })
}

fn settings(own: &Settings, defaults: Option<&Settings>, folder: &Utf8Path) -> Vec<Node> {
    let settle = match own.settle {
        _ if own.settle == defaults.and_then(|defaults| defaults.settle) => table("settle", []),
        None => Node::literal("settle", ["0s"]),
        Some(Settle::Time { seconds }) => Node::literal("settle", [format::seconds(&seconds)]),
        Some(Settle::Temperature { below_c, within_s }) => table(
            "settle",
            [Node::literal("below", [format!("{below_c}C")]), Node::literal("within", [format::seconds(&within_s)])],
        ),
    };
    vec![
        changed("backend", &own.backend, defaults.map(|d| &d.backend), |backend| vec![backend.to_string()]),
        changed("device", &own.devices, defaults.map(|d| &d.devices), |all| {
            all.iter().map(ToString::to_string).collect()
        }),
        changed("repeats", &own.repeats, defaults.map(|d| &d.repeats), |count| vec![count.to_string()]),
        Node::literal("timeout", own.timeout_s.iter().map(format::seconds)),
        settle,
        Node::literal("pin-cpus", &own.pin_cpus),
        Node::literal("scratch-dir", own.scratch_dir.iter().map(|dir| path(dir, folder))),
    ]
}

fn policy(own: &Policy) -> Vec<Node> {
    let usual = Policy::default();
    let seconds = |seconds: &f64| vec![format::seconds(seconds)];
    vec![
        changed("order", &own.order, Some(&usual.order), |order| vec![order.to_string()]),
        Node::literal("seed", own.seed),
        Node::literal("when-busy", [own.when_busy]),
        changed("max-busy", &own.max_busy_pct, Some(&usual.max_busy_pct), |percent| vec![format!("{percent}%")]),
        changed("wait-limit", &own.wait_limit_s, Some(&usual.wait_limit_s), seconds),
        Node::literal("deadline", own.deadline_s.iter().map(format::seconds)),
        Node::literal("memory-floor", own.memory_floor.iter().map(format::amount)),
        changed("on-failure", &own.on_failure, Some(&usual.on_failure), |choice| vec![choice.to_string()]),
        changed("sample-every", &own.sample_every_s, Some(&usual.sample_every_s), seconds),
    ]
}

/// One `probe` node: all of an entry, or one of its points.
struct Part<'a> {
    id: String,
    points: &'a [Point],
    /// Its work, parameters and sweeps.
    space: Vec<Node>,
}

/// Where swept keys were used as variables and cannot be put back, each point becomes an entry.
/// So does each where the points differ in their services.
fn parts<'a>(entry: &'a Entry, services: &Services, folder: &Utf8Path) -> Vec<Part<'a>> {
    let spec = &entry.spec;
    let each: Vec<_> = entry.points.iter().map(|point| fixed(point, spec, folder)).collect();
    let part = |id, points: &'a [Point], fixed: Node| Part {
        id,
        points,
        space: fixed.fields.into_iter().chain([sweep(points, spec), services.with(&points[0])]).collect(),
    };
    let is_param = |key: &String| spec.param(key).is_some();
    let has_variables = !spec.sweeps_any_key && entry.points.iter().any(|point| !point.swept.keys().all(is_param));
    let same_services = entry.points.iter().all(|point| point.with == entry.points[0].with);
    match pattern::fold(&each.iter().collect::<Vec<_>>(), &entry.points).filter(|_| !has_variables && same_services) {
        Some(folded) => vec![part(entry.id.clone(), &entry.points, folded)],
        None => (entry.points.chunks(1).zip(each).zip(1..))
            .map(|((point, fixed), number)| part(format!("{}-{number}", entry.id), point, fixed))
            .collect(),
    }
}

/// A point's work, and the parameters that it neither sweeps nor leaves at their defaults.
fn fixed(point: &Point, spec: &ProbeSpec, folder: &Utf8Path) -> Node {
    let defaults = spec.defaults();
    let given = point
        .params
        .0
        .iter()
        .filter(|(key, value)| !point.swept.contains_key(*key) && defaults.0.get(*key) != Some(value));
    let param = |(key, value): (&String, &Value)| match kind(spec, key) {
        Some(Kind::Path) => Node::literal(key, [path(value.to_string().as_str().into(), folder)]),
        kind => Node::literal(key, [format::value(kind, value)]),
    };
    let work = match &point.work {
        Work::BuiltIn | Work::Service(_) => Vec::new(),
        Work::Command(own) => command(own, folder),
        Work::Kernel(own) => kernel::nodes(own, folder),
    };
    let track = Node::literal("track", point.track.iter().map(|file| path(file, folder)));
    let model = point.model.iter().flat_map(|model| {
        [
            Node::literal("model", [path(&model.path, folder)]),
            Node::literal("model-cache", &model.cache),
            Node::literal("model-bandwidth", model.bandwidth_gb_s.map(|rate| format!("{rate} GB/s"))),
        ]
    });
    table("", work.into_iter().chain([table("params", given.map(param)), track]).chain(model))
}

fn kind(spec: &ProbeSpec, param: &str) -> Option<Kind> {
    Some(spec.param(param)?.kind)
}

fn sweep(points: &[Point], spec: &ProbeSpec) -> Node {
    let values = |key: &String| {
        let mut seen = HashSet::new();
        let values = points.iter().map(|point| format::value(kind(spec, key), &point.swept[key]));
        Node::literal(key, values.filter(|value| seen.insert(value.clone())))
    };
    let keys = points
        .iter()
        .take(1)
        .flat_map(|first| first.swept.keys().filter(|key| spec.sweeps_any_key || kind(spec, key).is_some()));
    table("sweep", keys.map(values))
}

fn program(Program { run, env, dir }: &Program, folder: &Utf8Path) -> Vec<Node> {
    vec![
        Node::literal("run", run),
        Node::literal("dir", (dir != folder).then(|| path(dir, folder))),
        table("env", env.iter().map(|(name, value)| Node::literal(name, [value]))),
    ]
}

fn command(command: &Command, folder: &Utf8Path) -> Vec<Node> {
    let mut nodes = program(&command.program, folder);
    nodes.push(Node::literal("read", command.read));
    nodes.extend(command.metrics.iter().map(|metric| {
        let texts = [("name", metric.name.as_str()), metric.locator.as_written(), ("unit", &metric.unit)];
        let choices = [
            Node::literal("better", [metric.better]),
            Node::literal("stream", [metric.stream]),
            Node::literal("pick", metric.pick),
        ];
        table("metric", texts.map(|(key, text)| Node::literal(key, [text])).into_iter().chain(choices))
    }));
    nodes.extend(
        command.verify.iter().map(|(stream, pattern)| table("verify", [Node::literal(&stream.to_string(), [pattern])])),
    );
    nodes.push(Node::literal("needs-memory", command.needs_memory_bytes.map(crate::base::units::exact_bytes)));
    nodes
}

fn limits(entry: &Entry, points: &[Point], renamed: &dyn Fn(&str) -> String) -> Vec<Node> {
    let kind = |key: &str| entry.spec.kind_of(key);
    let applies = |select: &Case| {
        points.iter().any(|point| select.iter().all(|(key, value)| point.swept.get(key).is_none_or(|own| own == value)))
    };
    let is_kept = |key: &str| ["cpu", "device"].contains(&key) || entry.spec.sweeps_any_key || kind(key).is_some();
    let select = |select: &Case| -> Vec<_> {
        select
            .iter()
            .filter(|(key, _)| is_kept(key))
            .map(|(key, value)| Node::literal(key, [format::value(kind(key), value)]))
            .collect()
    };
    let declared = entry.declared.iter().filter(|declared| applies(&declared.select)).map(|declared| {
        let value = format::quantity(declared.value, format::unit(entry, &declared.metric));
        let keys = [Node::literal("metric", [&declared.metric]), Node::literal("value", [value])];
        table(
            "declared",
            keys.into_iter().chain(select(&declared.select)).chain([Node::literal("source", &declared.source)]),
        )
    });
    // A point that stands alone has no winner.
    let is_lost =
        |metric| points.len() == 1 && entry.spec.metric(metric).is_some_and(|it| it.role == Some(MetricRole::Best));
    let expect =
        entry.expect.iter().filter(|expect| applies(&expect.select) && !is_lost(&expect.metric)).map(|expect| {
            let unit = format::unit(entry, &expect.metric);
            let bounds = [("min", expect.min), ("max", expect.max)]
                .map(|(key, bound)| Node::literal(key, bound.map(|bound| format::bound(bound, unit))));
            let conditions = [("of", &expect.of), ("under", &expect.under)]
                .map(|(key, name)| Node::literal(key, name.as_deref().map(renamed)));
            let keys = [Node::literal("metric", [&expect.metric])]
                .into_iter()
                .chain(bounds)
                .chain(conditions)
                .chain([Node::literal("of", &expect.of_entry)])
                .chain(select(&expect.select));
            table("expect", keys.chain([Node::literal("source", &expect.source)]))
        });
    declared.chain(expect).collect()
}
