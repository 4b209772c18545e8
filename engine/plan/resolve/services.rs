//! `service` and `with`. A service is read at each point of each entry that names it, since a swept key may stand in it.
//! The points that it is read at become its entry's, one for each combination of the swept values that it uses.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use indexmap::IndexMap;

use super::command::{self, Patterns};
use super::conditions::Conditions;
use super::limits::Scope;
use super::points::{Space, point_label};
use super::reader::{self, Reader};
use crate::base::model::{
    Entry, IDLE, Params, Point, ProbeSpec, Readiness, Service, ServicePoint, Settings, Work, is_host_name, read_url,
};
use crate::plan::diagnostic::Code;
use crate::plan::tree::{Node, snake};

const WITHIN_S: f64 = 600.0;
/// The limit on the services of one entry.
const MAX_WITH: usize = 16;

struct Defined<'a> {
    node: &'a Node,
    /// Its name, unless an entry has that id.
    id: String,
    /// By label.
    points: IndexMap<String, Point>,
    is_named: bool,
}

/// By name.
pub(super) struct Services<'a>(IndexMap<String, Defined<'a>>);

impl<'a> Services<'a> {
    pub fn define(files: &'a [Node], is_entry: impl Fn(&str) -> bool, reader: &mut Reader) -> Self {
        let mut all = IndexMap::new();
        for node in files.iter().flat_map(|file| file.all("service")) {
            let Some(name) = reader.one(node, "name", reader::name) else { continue };
            let id = if is_entry(&name) { format!("{name}/service") } else { name.clone() };
            if all.insert(name.clone(), Defined { node, id, points: IndexMap::new(), is_named: false }).is_some() {
                let at = node.get("name").map_or(node.at, Node::value_at);
                reader.problems.add(
                    at,
                    Code::Duplicate,
                    format!("the service \"{name}\" is defined twice: rename one"),
                );
            }
        }
        Self(all)
    }

    /// The services in an entry's `with`, as indices. An empty text, as from a variable that is not set, names none.
    pub fn named_by(&mut self, with: Option<&Node>, reader: &mut Reader) -> Vec<usize> {
        let mut named = Vec::new();
        for value in with.into_iter().flat_map(|with| &with.values) {
            let Some(name) = reader.expand(value).filter(|name| !name.trim().is_empty()) else { continue };
            match self.0.get_full_mut(name.trim()) {
                Some(_) if named.len() == MAX_WITH => {
                    reader.problems.add(
                        value.at,
                        Code::Limit,
                        format!("an entry may name at most {MAX_WITH} services"),
                    );
                }
                Some((index, _, defined)) => {
                    defined.is_named = true;
                    named.extend((!named.contains(&index)).then_some(index));
                }
                None if reader.complete => {
                    let known = self.0.keys().map(String::as_str);
                    reader.problems.unknown(value.at, Code::UnknownService, "service", &name, known);
                }
                None => {}
            }
        }
        named
    }

    /// Their nodes, whose sweeps become those of the entry that names them.
    pub fn nodes(&self, named: &[usize]) -> Vec<&'a Node> {
        named.iter().map(|index| self.0[*index].node).collect()
    }

    /// The services that `point` runs with. The reader must have that point's swept values.
    pub fn at(
        &mut self,
        named: &[usize],
        point: &Point,
        patterns: &mut Patterns,
        reader: &mut Reader,
    ) -> Vec<ServicePoint> {
        let mut with = Vec::new();
        for index in named {
            let Some((name, defined)) = self.0.get_index_mut(*index) else { continue };
            let Some(own) = read_point(name, defined.node, point, patterns, reader) else { continue };
            with.push(ServicePoint { id: defined.id.clone(), label: own.label.clone() });
            defined.points.entry(own.label.clone()).or_insert(own);
        }
        with.sort();
        with
    }

    /// An entry for each service that one of `entries` names, with the points that they need. It takes the device of
    /// the first of them. A service that no entry names is only checked.
    pub fn into_entries(
        self,
        entries: &[Entry],
        conditions: &mut Conditions,
        patterns: &mut Patterns,
        reader: &mut Reader,
    ) -> Vec<Entry> {
        let spec = Arc::new(ProbeSpec::service());
        let (mut first_users, mut needed) = (IndexMap::new(), HashSet::new());
        for entry in entries {
            for used in entry.points.iter().flat_map(|point| &point.with) {
                first_users.entry(&used.id).or_insert(&entry.settings);
                needed.insert((used.id.clone(), used.label.clone()));
            }
        }
        let mut resolved = Vec::new();
        for (name, Defined { node, id, mut points, is_named }) in self.0 {
            let space = Space::of(&spec, &[node], reader);
            if !is_named {
                space.points(1, reader, |point, reader| {
                    read_point(&name, node, point, patterns, reader);
                    true
                });
            }
            reader.vars.swept.clear();
            let user = first_users.get(&id);
            let settings = user.map_or(super::DEFAULT_SETTINGS, |user| Settings {
                backend: user.backend,
                devices: user.devices.iter().take(1).cloned().collect(),
                repeats: 1,
                ..super::DEFAULT_SETTINGS
            });
            let under = vec![IDLE.to_owned()];
            let expect = Scope {
                spec: &spec,
                space: &space,
                under: &under,
                settings: &settings,
                has_model: false,
                id: &id,
                entries: &Default::default(),
            };
            let expect = expect.expect(&[node], conditions, reader);
            if user.is_some() {
                conditions.find(IDLE, node.at, reader);
                points.retain(|label, _| needed.contains(&(id.clone(), label.clone())));
                let (spec, points, (after, declared)) =
                    (spec.clone(), points.into_values().collect(), Default::default());
                resolved.push(Entry {
                    id,
                    spec,
                    settings,
                    points,
                    under,
                    after,
                    drop_caches: false,
                    sources: Default::default(),
                    declared,
                    expect,
                });
            }
        }
        resolved
    }
}

/// The service as it runs beside `user`, with those of that point's swept values that stand in it.
fn read_point(name: &str, node: &Node, user: &Point, patterns: &mut Patterns, reader: &mut Reader) -> Option<Point> {
    let used_before = take(&mut reader.vars.swept_used);
    let (service, track) = (service(name, node, patterns, reader), reader.paths(node.get("track").as_slice()));
    let mut swept = user.swept.clone();
    // `${gib}` is the swept key `size`.
    let is_used = |key: &str| reader.vars.swept_used.contains(&snake(key));
    swept.retain(|key, _| is_used(key) || key == "size" && is_used("gib"));
    reader.vars.swept_used.extend(used_before);
    let (label, params) = (point_label(&ProbeSpec::default(), &swept), Params(swept.clone()));
    Some(Point { label, swept, params, work: Work::Service(Box::new(service?)), track, ..Point::default() })
}

fn service(name: &str, node: &Node, patterns: &mut Patterns, reader: &mut Reader) -> Option<Service> {
    let program = command::own_program(node, reader);
    let needs_memory_bytes = reader.one(node, "needs-memory", reader::bytes);
    let host = reader.one(node, "host", host_name).flatten();
    let Some(ready) = node.get("ready").filter(|ready| ready.fields.iter().any(|field| field.name != "within")) else {
        let message = "this service does not say when it is ready: add ready with http=URL, tcp=HOST:PORT or log=REGEX";
        return reader.fail(node.at, Code::Missing, message);
    };
    if let Some(second) = ready.fields.iter().filter(|field| field.name != "within").nth(1) {
        return reader.fail(second.at, Code::Value, "ready takes one of http, tcp and log");
    }
    let within_s = reader.one(ready, "within", reader::positive_seconds).unwrap_or(WITHIN_S);
    let ready = (reader.one(ready, "http", read_url).map(Readiness::Http))
        .or_else(|| reader.one(ready, "tcp", address).map(Readiness::Tcp))
        .or_else(|| patterns.read(ready, "log", false, reader).map(Readiness::Log))?;
    Some(Service { name: name.into(), program: program?, ready, within_s, needs_memory_bytes, host, ssh_config: None })
}

fn host_name(text: &str) -> Result<Option<String>, String> {
    match text.trim() {
        "" => Ok(None),
        name if is_host_name(name) => Ok(Some(name.to_owned())),
        name => Err(format!("{name:?} is not a host name; write HOST, USER@HOST or ssh://HOST:PORT")),
    }
}

fn address(text: &str) -> Result<String, String> {
    let is_host = |host: &str| is_host_name(host) && !host.contains(['@', '/']);
    match text.trim().rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => Ok(text.trim().into()),
        _ => Err(format!("{text:?} is not an address: write HOST:PORT, as in \"127.0.0.1:8080\"")),
    }
}
