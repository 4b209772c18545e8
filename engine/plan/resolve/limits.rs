//! `declared` and `expect`. A limit that no run could ever meet is refused here, not after the night's run.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::conditions::Conditions;
use super::points::Space;
use super::reader::Reader;
use crate::base::model::{
    Bound, Case, DECODE, Declared, DeviceSelector, Expectation, Kind, MetricSpec, ProbeSpec, Settings, Value,
};
use crate::base::units;
use crate::plan::diagnostic::Code;
use crate::plan::grammar::{self, Table};
use crate::plan::tree::{Node, snake};

/// What an entry's limits may refer to.
pub(super) struct Scope<'a> {
    pub spec: &'a ProbeSpec,
    pub space: &'a Space<'a>,
    pub under: &'a [String],
    pub settings: &'a Settings,
    /// If so, `decode` has that model's ceiling as its declared figure.
    pub has_model: bool,
    pub id: &'a str,
    /// The ids of the plan's entries.
    pub entries: &'a HashMap<String, usize>,
}

impl Scope<'_> {
    pub fn declared(&self, layers: &[&Node], reader: &mut Reader) -> Vec<Declared> {
        let mut all = BTreeMap::new();
        for layer in layers {
            let mut seen = HashSet::new();
            for node in layer.all("declared") {
                let Some(MetricSpec { name: metric, unit, .. }) = self.metric(node, reader) else { continue };
                let value = reader.one(node, "value", |text| match quantity(text, unit)? {
                    0.0 => Err(format!("\"{text}\" must be more than zero")),
                    value => Ok(value),
                });
                let (source, select) = (reader.text(node, "source"), self.select(node, &grammar::DECLARED, reader));
                let key = format!("{metric} {select:?}");
                if !seen.insert(key.clone()) {
                    reader.problems.add(node.at, Code::Duplicate, format!("\"{metric}\" is declared twice: keep one"));
                }
                all.extend(value.map(|value| (key, Declared { metric: metric.clone(), value, source, select })));
            }
        }
        all.into_values().collect()
    }

    /// An amendment replaces the expectations that judge the same results in the same way, and adds its others.
    pub fn expect(&self, layers: &[&Node], conditions: &mut Conditions, reader: &mut Reader) -> Vec<Expectation> {
        let declares = layers.iter().any(|layer| layer.get("declared").is_some());
        let mut all = BTreeMap::new();
        for layer in layers {
            let mut own: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for node in layer.all("expect") {
                if let Some(expect) = self.expectation(node, declares, conditions, reader) {
                    let key = format!("{} {:?} {:?} {:?}", expect.metric, expect.select, expect.under, expect.base());
                    own.entry(key).or_default().push((node, expect));
                }
            }
            all.append(&mut own);
        }
        let mut kept = Vec::new();
        for mut group in all.into_values() {
            group.sort_by_cached_key(|(_, expect)| format!("{expect:?}"));
            for (node, expect) in group {
                self.check_conditions(node, &expect, reader);
                kept.push(expect);
            }
        }
        kept.dedup();
        kept
    }

    fn expectation(
        &self,
        node: &Node,
        declares: bool,
        conditions: &mut Conditions,
        reader: &mut Reader,
    ) -> Option<Expectation> {
        let select = self.select(node, &grammar::EXPECT, reader);
        let of_entry = reader.text(node, "of").filter(|name| self.entries.contains_key(name) && !conditions.has(name));
        if of_entry.as_deref() == Some(self.id) {
            return reader.fail(node.at, Code::Value, "this compares a result with itself: name another entry in of");
        }
        let mut condition = |key| conditions.find(&reader.text(node, key)?, node.get(key)?.value_at(), reader);
        let (under, of) = (condition("under"), if of_entry.is_none() { condition("of") } else { None });
        let MetricSpec { name: metric, unit, .. } = self.metric(node, reader)?;
        let relative = node.get("of").is_some();
        // No driver or data sheet declares a figure for a user's program, or for a ratio.
        let has_base = declares
            || (self.has_model && metric == DECODE)
            || (self.spec.opens_device && !["", "x", "×", "ratio"].contains(&unit.as_str()));
        let bound = |text: &str| match text.trim().ends_with('%') && (relative || unit != "%") {
            true if relative || has_base => quantity(text, "%").map(Bound::Percent),
            true => Err(format!("\"{text}\" is a percentage of nothing: add declared or of=, or give a quantity")),
            false if relative => Err(format!("with of= the limit is a percentage, such as \"90%\", not \"{text}\"")),
            false => quantity(text, unit).map(Bound::Value),
        };
        let [min, max] = ["min", "max"].map(|key| reader.one(node, key, bound));
        match (min, max) {
            _ if node.get("min").or(node.get("max")).is_none() => {
                reader.fail(node.at, Code::Missing, "this expect has no limit: add min= or max=")
            }
            (Some(Bound::Value(min)), Some(Bound::Value(max)))
            | (Some(Bound::Percent(min)), Some(Bound::Percent(max)))
                if min > max =>
            {
                reader.fail(node.at, Code::Value, "min is above max, so nothing can meet both: swap them")
            }
            _ => Some(Expectation {
                metric: metric.clone(),
                min,
                max,
                of,
                of_entry,
                under,
                select,
                source: reader.text(node, "source"),
            }),
        }
    }

    fn check_conditions(&self, node: &Node, expect: &Expectation, reader: &mut Reader) {
        let judged = expect.under.as_ref().map_or(self.under, std::slice::from_ref);
        if expect.of.as_ref().is_some_and(|of| judged == std::slice::from_ref(of)) {
            let message = "this compares a result with itself: measure under another condition too, and judge that";
            reader.problems.add(node.get("of").map_or(node.at, Node::value_at), Code::Value, message);
        }
        for (key, name) in [("under", &expect.under), ("of", &expect.of)] {
            if let Some((field, name)) = node
                .get(key)
                .zip(name.as_ref())
                .filter(|(_, name)| !self.under.is_empty() && !self.under.contains(name))
            {
                let message = format!("this entry is not measured under \"{name}\": add it to the entry's under");
                reader.problems.add(field.value_at(), Code::UnknownCondition, message);
            }
        }
    }

    fn metric(&self, node: &Node, reader: &mut Reader) -> Option<&MetricSpec> {
        let name = reader.text(node, "metric")?;
        let wanted = snake(name.trim());
        let found = self.spec.metrics.iter().find(|known| snake(&known.name) == wanted);
        let found =
            found.or_else(|| self.spec.metrics.iter().find(|known| snake(&known.name).eq_ignore_ascii_case(&wanted)));
        if found.is_none() {
            let known = self.spec.metrics.iter().map(|known| known.name.as_str());
            reader.problems.unknown(node.get("metric")?.value_at(), Code::UnknownMetric, "metric", &name, known);
        }
        found
    }

    /// The case keys that the entry's settings add to its results.
    fn settings_keys(&self) -> impl Iterator<Item = &str> {
        let Settings { pin_cpus, devices, .. } = self.settings;
        (!pin_cpus.is_empty()).then_some("cpu").into_iter().chain((devices.len() > 1).then_some("device"))
    }

    /// One of the entry's CPUs or devices, as its results name it.
    fn setting(&self, field: &Node, given: &Value, reader: &mut Reader) -> Value {
        let given = given.to_string();
        let (text, listed): (_, Vec<_>) = match field.name.as_str() {
            "cpu" => (given, self.settings.pin_cpus.iter().map(ToString::to_string).collect()),
            _ => (
                given.parse::<DeviceSelector>().map_or(given, |device| device.to_string()),
                self.settings.devices.iter().map(ToString::to_string).collect(),
            ),
        };
        if !listed.contains(&text) {
            let near = crate::plan::suggestion(&text, listed.iter().map(String::as_str));
            let message = format!("this entry is not measured on {} {text}: {near}", field.name);
            reader.problems.add(field.value_at(), Code::Value, message);
        }
        Value::untyped(&text)
    }

    /// Reads the selector: every field that the grammar does not list for `table` is a case key.
    fn select(&self, node: &Node, table: &Table, reader: &mut Reader) -> Case {
        let mut select = Case::new();
        for field in node.fields.iter().filter(|field| table.keys().all(|key| key.name != field.name)) {
            let key = snake(&field.name);
            let sweep = self.space.sweeps.get(&key);
            let case_keys = || self.spec.case_keys.iter().map(|(name, _)| name.as_str()).chain(self.settings_keys());
            if sweep.is_none() && case_keys().all(|name| name != key) {
                let known = table
                    .keys()
                    .map(|key| key.name)
                    .chain(case_keys())
                    .chain(self.space.sweeps.keys().map(String::as_str));
                reader.problems.unknown(field.at, Code::UnknownKey, &format!("{} key", node.name), &field.name, known);
                continue;
            }
            let kind =
                if sweep.is_some() { self.spec.param(&key).map(|param| param.kind) } else { self.spec.kind_of(&key) };
            let Some(mut value) = reader
                .one(node, &field.name, |text| kind.map_or(Ok(Value::untyped(text)), |kind| kind.read(&text.into())))
            else {
                continue;
            };
            if kind == Some(Kind::Path) {
                value = reader.path(field.at, &value.to_string()).into_string().into();
            }
            if sweep.is_none() && self.settings_keys().any(|name| name == key) {
                value = self.setting(field, &value, reader);
            }
            if sweep.is_some_and(|sweep| sweep.values.iter().all(|swept| swept.value != value)) {
                let message =
                    format!("{key} is not swept over this value, so it selects nothing: use one from the sweep");
                reader.problems.add(field.value_at(), Code::Value, message);
            }
            select.insert(key, value);
        }
        select
    }
}

fn quantity(text: &str, unit: &str) -> Result<f64, String> {
    // A user's metric may be below zero, which no size or duration is.
    let (sign, size) =
        text.trim().strip_prefix('-').filter(|_| !units::is_known(unit)).map_or((1.0, text), |size| (-1.0, size));
    units::parse_in(size, unit).map(|size| sign * size).map_err(|error| error.0)
}
