//! The plan of `run` and `grid`. It is built as a tree and resolved like a file, so the same rules hold for both.

use camino::Utf8PathBuf;

use super::diagnostic::{At, Code, Diagnostics, Problems};
use super::gather::Gathered;
use super::source::Disk;
use super::tree::Node;
use super::{Context, Options, grammar, resolve, shape};
use crate::base::model::{Backend, DeviceSelector, Kind, Plan, ProbeSpec, Registry, WorkKind};

/// One probe, as the command line asks for it.
#[derive(Debug, Clone, Default)]
pub struct Single {
    pub probe: String,
    /// What follows `--`: `--gib 2`, `--size=2GiB` or `size=2GiB`. For `command`, the program and its arguments.
    pub params: Vec<String>,
    /// Empty means `idle`.
    pub conditions: Vec<String>,
    /// Defaults to 1.
    pub repeats: Option<u32>,
    pub backend: Option<Backend>,
    pub devices: Vec<DeviceSelector>,
    /// Such as `0,10` or `0-3`.
    pub pin_cpus: Option<String>,
    pub scratch_dir: Option<Utf8PathBuf>,
    pub drop_caches: bool,
}

/// The plan is named after its probe, and has one entry with that id.
pub fn single(request: &Single, registry: &Registry) -> Result<Plan, Diagnostics> {
    let mut problems = Problems::default();
    let spec = registry.find(&request.probe);
    let mut entry = Node::literal("probe", [&request.probe]);
    entry.fields = vec![
        Node::literal("repeats", [request.repeats.unwrap_or(1)]),
        Node::literal("under", &request.conditions),
        Node::literal("pin-cpus", &request.pin_cpus),
        Node::literal("scratch-dir", &request.scratch_dir),
        Node::literal("drop-caches", [request.drop_caches]),
    ];
    entry.fields.retain(|field| !field.values.is_empty());
    match spec.map(|spec| (spec, spec.work)) {
        Some((_, WorkKind::Command)) if request.params.is_empty() => {
            problems.add(At::NOWHERE, Code::Missing, "name the program after --, as in: run command -- ./bench --fast");
            return Err(problems.locate(&[]));
        }
        Some((_, WorkKind::Command)) => entry.fields.push(Node::literal("run", &request.params)),
        Some((_, WorkKind::Kernel)) => {
            let advice =
                "a kernel is described in a plan: `echolock probes kernel` shows one, for `echolock plan FILE`";
            problems.add(At::NOWHERE, Code::Missing, advice);
            return Err(problems.locate(&[]));
        }
        Some((spec, WorkKind::BuiltIn | WorkKind::Service | WorkKind::BuiltInOrKernel)) => {
            entry.fields.push(params(spec, &request.params, &mut problems))
        }
        None => {}
    }
    let file = Node { fields: vec![entry], ..Node::new("", At::NOWHERE, Vec::new()) };
    let files = shape::conform(file, &grammar::FILE, &mut problems).into_iter().collect();
    let options = Options { backend: request.backend, devices: request.devices.clone(), ..Options::default() };
    let context = Context { registry, loader: &Disk, check_template: &|_| Ok(()) };
    let plan =
        resolve::resolve(Gathered { sources: Vec::new(), files, complete: true, problems }, &options, &context)?.plan;
    Ok(Plan { name: spec.map_or(plan.name, |spec| spec.name.clone()), ..plan })
}

fn params(spec: &ProbeSpec, words: &[String], problems: &mut Problems) -> Node {
    let mut params = Node::new("params", At::NOWHERE, Vec::new());
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        let (key, value) = match (word.trim_start_matches("--").split_once('='), word.strip_prefix("--")) {
            (Some(pair), _) => pair,
            (None, Some(key)) => match (words.next_if(|next| !next.starts_with("--")), spec.param(key)) {
                (Some(value), _) => (key, value),
                (None, Some(param)) if param.kind != Kind::Flag => {
                    problems.add(At::NOWHERE, Code::Missing, format!("--{key} needs a value. {}", param.help));
                    continue;
                }
                (None, _) => (key, "true"),
            },
            (None, None) => {
                let advice = format!(
                    "write --NAME VALUE, with quotes around spaces; `echolock probes {}` lists the names",
                    spec.name
                );
                problems.add(At::NOWHERE, Code::Value, format!("\"{word}\" is not a parameter: {advice}"));
                continue;
            }
        };
        let (mut given, is_sets) = (Node::literal(key, [value]), spec.sets_param() == Some(key));
        match params.fields.iter_mut().find(|earlier| is_sets && earlier.name == key) {
            Some(earlier) => earlier.values.append(&mut given.values),
            None => params.fields.push(given),
        }
    }
    params
}
