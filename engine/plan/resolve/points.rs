//! `params` and `sweep`: the points at which an entry measures.

use std::collections::{BTreeMap, HashSet};

use super::reader::Reader;
use crate::base::model::{Case, Kind, ParamError, ParamSpec, Params, Point, ProbeSpec, Value, WorkKind};
use crate::plan::diagnostic::{At, Code};
use crate::plan::format;
use crate::plan::tree::{Node, snake};

/// The parameter that chooses what a probe measures. The probe keeps to an order of its own.
pub(super) const METRICS: &str = "metrics";

/// One value of a swept key.
pub(super) struct Swept {
    /// As written, for `${KEY}`.
    text: String,
    pub value: Value,
}

pub(super) struct Sweep<'a> {
    node: &'a Node,
    pub values: Vec<Swept>,
}

pub(super) struct Space<'a> {
    spec: &'a ProbeSpec,
    params: Vec<&'a Node>,
    /// By key, so that the order in which they were written means nothing.
    pub sweeps: BTreeMap<String, Sweep<'a>>,
}

fn proper_key(spec: &ProbeSpec, written: &str) -> String {
    if written == "gib" && spec.param("size").is_some() { "size".to_owned() } else { snake(written) }
}

impl<'a> Space<'a> {
    /// Leaves the swept keys known to the reader, without values.
    pub fn of(spec: &'a ProbeSpec, layers: &[&'a Node], reader: &mut Reader) -> Self {
        let mut latest = BTreeMap::new();
        for (index, layer) in layers.iter().enumerate() {
            let given = |key, swept| layer.within(key).iter().map(move |node| (node, swept));
            for (node, swept) in given("params", false).chain(given("sweep", true)) {
                let key = proper_key(spec, &node.name);
                if latest.insert(key.clone(), (index, node, swept)).is_some_and(|(earlier, ..)| earlier == index) {
                    reader.problems.add(
                        node.at,
                        Code::Duplicate,
                        format!("\"{key}\" is given twice in params and sweep: keep one"),
                    );
                }
            }
        }
        let mut space = Self { spec, params: Vec::new(), sweeps: BTreeMap::new() };
        for (key, (_, node, swept)) in latest {
            if swept {
                space.sweeps.insert(key, Sweep { node, values: space.swept_values(node, reader) });
            } else {
                space.params.push(node);
            }
        }
        reader.vars.swept = space.sweeps.values().map(|sweep| (snake(&sweep.node.name), None)).collect();
        reader.vars.swept_used.clear();
        space
    }

    fn swept_values(&self, node: &Node, reader: &mut Reader) -> Vec<Swept> {
        let kind = self.spec.param(&proper_key(self.spec, &node.name)).map(|param| param.kind);
        let (mut values, mut seen) = (Vec::new(), HashSet::new());
        for given in &node.values {
            let Some(text) = reader.expand(given) else { continue };
            let value = match kind {
                Some(_) => {
                    self.param(&node.name, text.as_str().into(), node.at, given.at, reader).map(|(_, value)| value)
                }
                None => Some(Value::untyped(&text)),
            };
            let Some(value) = value else { continue };
            if seen.insert(label(kind, &value)) {
                values.push(Swept { text, value });
            } else {
                reader.problems.add(given.at, Code::Duplicate, format!("the sweep has \"{text}\" twice: keep one"));
            }
        }
        values
    }

    fn param(&self, key: &str, given: Value, key_at: At, at: At, reader: &mut Reader) -> Option<(String, Value)> {
        let value = match self.spec.read(key, &given) {
            Ok((name, Value::Text(path))) if self.spec.param(name).is_some_and(|param| param.kind == Kind::Path) => {
                super::reader::path_text(&path).map(|path| (name, reader.path(at, &path).into_string().into()))
            }
            Ok((METRICS, Value::List(mut names))) => {
                if let Some(Kind::List(Kind::Choice(choices))) = self.spec.param(METRICS).map(|param| param.kind) {
                    names.sort_by_key(|name| choices.iter().position(|choice| name.as_str() == Some(choice)));
                    names.dedup();
                }
                Ok((METRICS, Value::List(names)))
            }
            Ok(read) => Ok(read),
            Err(ParamError::Invalid(why)) => Err(why),
            Err(ParamError::Unknown) => {
                self.unknown(key, key_at, reader);
                return None;
            }
        };
        match value {
            Ok((name, value)) => Some((name.to_owned(), value)),
            Err(why) => reader.fail(at, Code::Value, format!("{key}: {why}")),
        }
    }

    /// The parameters that are not swept, at the point that the reader is on.
    fn given_params(&self, reader: &mut Reader) -> Params {
        let read = |node: &&Node| {
            let texts: Option<Vec<_>> = node.values.iter().map(|value| reader.expand(value).map(Value::from)).collect();
            let mut texts = texts?;
            let given = if texts.len() == 1 { texts.remove(0) } else { Value::List(texts) };
            // An empty text, as from a variable that is not set, leaves out what may be left out of a client.
            let is_optional = |param: &ParamSpec| param.default.is_none() && !self.spec.required.contains(&param.name);
            if self.spec.measures_server
                && given.as_str() == Some("")
                && self.spec.param(&node.name).is_some_and(is_optional)
            {
                return None;
            }
            self.param(&node.name, given, node.at, node.value_at(), reader)
        };
        Params(self.params.iter().filter_map(read).collect())
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.sweeps.contains_key(name) || self.params.iter().any(|node| snake(&node.name) == name)
    }

    /// Reports each parameter that must be given, and is not. `at` is where the entry or the load begins.
    pub fn check_required(&self, at: At, reader: &mut Reader) {
        for param in
            self.spec.required.iter().filter(|name| !self.is_given(name)).filter_map(|name| self.spec.param(name))
        {
            reader.problems.add(
                at,
                Code::Missing,
                format!("{} needs a {}. {}", self.spec.name, param.name, param.help),
            );
        }
    }

    fn unknown(&self, key: &str, at: At, reader: &mut Reader) {
        let known = self.spec.params.iter().map(|param| param.name);
        reader.problems.unknown(at, Code::UnknownParameter, &format!("{} parameter", self.spec.name), key, known);
    }

    pub fn size(&self) -> u64 {
        self.sweeps.values().fold(1, |size, sweep| size.saturating_mul(sweep.values.len().max(1) as u64))
    }

    /// The first `count` points; the last key changes fastest. `complete` reads the rest of each, while the reader
    /// has that point's swept values, and says whether to keep it.
    pub fn points(
        &self,
        count: u64,
        reader: &mut Reader,
        mut complete: impl FnMut(&mut Point, &mut Reader) -> bool,
    ) -> Vec<Point> {
        let mut points = Vec::new();
        if self.sweeps.values().any(|sweep| sweep.values.is_empty()) {
            return points;
        }
        let defaults = self.spec.defaults();
        for mut index in 0..count as usize {
            let mut point = Point { params: defaults.clone(), ..Point::default() };
            for (key, sweep) in self.sweeps.iter().rev() {
                let swept = &sweep.values[index % sweep.values.len()];
                index /= sweep.values.len();
                reader.vars.spend(3 * (key.len() + swept.text.len()), sweep.node.at, &mut reader.problems);
                reader.vars.swept.insert(snake(&sweep.node.name), Some(swept.text.clone()));
                point.swept.insert(key.clone(), swept.value.clone());
                point.params.0.insert(key.clone(), swept.value.clone());
            }
            point.label = point_label(self.spec, &point.swept);
            point.params.0.extend(self.given_params(reader).0);
            if complete(&mut point, reader) {
                points.push(point);
            }
            if reader.vars.exhausted() || reader.problems.is_full() {
                break;
            }
        }
        // A swept key that is neither a parameter nor used as a variable would change nothing.
        for (key, sweep) in self.sweeps.iter().filter(|_| !points.is_empty()) {
            if !self.spec.sweeps_any_key && self.spec.param(key).is_none() && !reader.vars.swept_used.contains(key) {
                let name = &sweep.node.name;
                if self.spec.work == WorkKind::Kernel {
                    let why = format!(
                        "nothing uses the swept \"{name}\": for a macro, add define \"{name}\" \"${{{name}}}\""
                    );
                    reader.problems.add(sweep.node.at, Code::UnknownParameter, why);
                } else {
                    self.unknown(name, sweep.node.at, reader);
                }
            }
        }
        reader.vars.swept.values_mut().for_each(|value| *value = None);
        points
    }
}

/// The parameters of `spec` that `node` gives as keys of its own, with the defaults of the others.
pub(super) fn flat_params(spec: &ProbeSpec, node: &Node, reader: &mut Reader) -> Params {
    let params = node.fields.iter().filter(|field| spec.param(&field.name).is_some()).collect();
    let space = Space { spec, params, sweeps: BTreeMap::new() };
    space.check_required(node.at, reader);
    Params(spec.defaults().0.into_iter().chain(space.given_params(reader).0).collect())
}

/// The label of a point with these swept values: `size=2GiB,stride=64`.
pub(super) fn point_label(spec: &ProbeSpec, swept: &Case) -> String {
    let part = |(key, value): (&String, &Value)| {
        format!("{}={}", quoted(key), label(spec.param(key).map(|it| it.kind), value))
    };
    swept.iter().map(part).collect::<Vec<_>>().join(",")
}

/// A value as it stands in a step's id. Different values get different labels.
fn label(kind: Option<Kind>, value: &Value) -> String {
    match (kind, value) {
        (Some(Kind::List(kind)), Value::List(items)) => {
            items.iter().map(|item| label(Some(*kind), item)).collect::<Vec<_>>().join("+")
        }
        _ => quoted(&format::value(kind, value)),
    }
}

fn quoted(text: &str) -> String {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "._-%:".contains(c));
    if plain { text.to_owned() } else { format!("{text:?}") }
}
