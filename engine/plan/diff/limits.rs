//! The changes to an entry's declared figures and expectations.
//!
//! A limit is judged by what it demands. A percentage is worked out against the declared figure, so lowering that
//! figure loosens an expectation whose own text is untouched.

use std::collections::{BTreeMap, HashMap};

use super::{Changes, Effect, paired};
use crate::base::model::{Bound, Case, Declared, Entry, Expectation, ProbeSpec};
use crate::plan::format;

/// The expectations that judge the same results against the same base.
struct LimitGroup<'a> {
    all: Vec<&'a Expectation>,
    unit: &'a str,
    /// The declared figure that holds for all the results that they select.
    base: Option<f64>,
    /// Those that hold for only some of them.
    partial: HashMap<&'a Case, f64>,
}

impl LimitGroup<'_> {
    fn bounds(&self, is_min: bool) -> impl Iterator<Item = Bound> {
        self.all.iter().filter_map(move |expect| if is_min { expect.min } else { expect.max })
    }

    fn has_percent(&self, is_min: bool) -> bool {
        self.bounds(is_min).any(|bound| matches!(bound, Bound::Percent(_)))
    }

    /// The strictest demand in the metric's unit, and the strictest that is a percentage of something unknown. Greater
    /// is stricter.
    fn demands(&self, is_min: bool, base: Option<f64>) -> [f64; 2] {
        let mut demands = [f64::NEG_INFINITY; 2];
        for bound in self.bounds(is_min) {
            let (index, value) = match (bound, base) {
                (Bound::Value(value), _) => (0, value),
                (Bound::Percent(percent), Some(base)) => (0, percent * base / 100.0),
                (Bound::Percent(percent), None) => (1, percent),
            };
            demands[index] = demands[index].max(if is_min { value } else { -value });
        }
        demands
    }

    fn show(&self, is_min: bool) -> Option<String> {
        let show = |bound| match (bound, self.base) {
            (Bound::Percent(percent), Some(base)) => {
                format!("{percent}% ({})", format::quantity((percent * base * 10.0).round() / 1000.0, self.unit))
            }
            _ => format::bound(bound, self.unit),
        };
        Some(self.bounds(is_min).map(show).collect::<Vec<_>>().join(" and ")).filter(|text| !text.is_empty())
    }
}

fn selection(metric: &str, select: &Case, spec: &ProbeSpec) -> String {
    let pair = |(key, value): (&String, _)| format!(" {key}={}", format::value(spec.kind_of(key), value));
    metric.to_owned() + &select.iter().map(pair).collect::<String>()
}

fn group_name(expect: &Expectation, under: Option<&String>, spec: &ProbeSpec) -> String {
    let conditions = [("under", under), ("of", expect.base())]
        .map(|(key, name)| name.map_or(String::new(), |name| format!(" {key}={name}")));
    selection(&expect.metric, &expect.select, spec) + &conditions.concat()
}

/// An entry that ran under one condition judged the same results whether or not a limit named it. So a group that
/// only gains or loses that name is paired with its new self.
fn follow_renamed<'a>(
    only: &String,
    old: &mut BTreeMap<String, LimitGroup<'a>>,
    new: &BTreeMap<String, LimitGroup<'a>>,
    spec: &ProbeSpec,
) {
    for (name, group) in new {
        let expect = group.all[0];
        let before = group_name(expect, expect.under.is_none().then_some(only), spec);
        if expect.under.as_ref().is_none_or(|under| under == only)
            && !old.contains_key(name)
            && !new.contains_key(&before)
            && let Some(group) = old.remove(&before)
        {
            old.insert(name.clone(), group);
        }
    }
}

fn groups<'a>(entry: Option<&'a Entry>, spec: &ProbeSpec) -> BTreeMap<String, LimitGroup<'a>> {
    let mut groups = BTreeMap::new();
    let Some(entry) = entry else { return groups };
    for expect in &entry.expect {
        let Expectation { metric, min: _, max: _, of: _, of_entry: _, under, select, source: _ } = expect;
        let group = || {
            let agrees = |declared: &&Declared| {
                declared.select.iter().all(|(key, value)| select.get(key).is_none_or(|own| own == value))
            };
            let figures = entry
                .declared
                .iter()
                .filter(|declared| declared.metric == *metric && expect.base().is_none())
                .filter(agrees);
            let (whole, partial): (Vec<_>, Vec<_>) =
                figures.partition(|declared| declared.select.keys().all(|key| select.contains_key(key)));
            LimitGroup {
                all: Vec::new(),
                unit: format::unit(entry, metric),
                base: whole.into_iter().max_by_key(|declared| declared.select.len()).map(|declared| declared.value),
                partial: partial.into_iter().map(|declared| (&declared.select, declared.value)).collect(),
            }
        };
        groups.entry(group_name(expect, under.as_ref(), spec)).or_insert_with(group).all.push(expect);
    }
    groups
}

/// Whether the limit of any selected result was loosened, and whether any was tightened.
fn movement([old, new]: [Option<&LimitGroup>; 2], is_min: bool) -> (bool, bool) {
    let cases = [old, new].into_iter().flatten().flat_map(|group| group.partial.keys()).map(Some).chain([None]);
    let (mut looser, mut tighter) = (false, false);
    for case in cases {
        let [before, after] = [old, new].map(|side| {
            let base = side.and_then(|group| case.and_then(|case| group.partial.get(case).copied()).or(group.base));
            side.map_or([f64::NEG_INFINITY; 2], |group| group.demands(is_min, base))
        });
        let exceeds = |one: f64, other: f64| one - other > 1e-9 * one.abs();
        looser |= before.iter().zip(after).any(|(before, after)| exceeds(*before, after));
        tighter |= before.iter().zip(after).any(|(before, after)| exceeds(after, *before));
    }
    (looser, tighter)
}

impl Changes {
    pub(super) fn limits(&mut self, sides: [Option<&Entry>; 2], spec: &ProbeSpec) {
        let [old, new] = sides.map(|side| {
            let figures =
                side.into_iter().flat_map(|entry| entry.declared.iter().map(move |declared| (entry, declared)));
            figures.map(|(entry, Declared { metric, value, source, select })| {
                (selection(metric, select, spec), (format::quantity(*value, format::unit(entry, metric)), source))
            })
        });
        for (name, [old, new]) in paired(old, new) {
            self.marked(
                &format!("declared {name}"),
                [&old, &new].map(|side| side.as_ref().map(|(value, _)| value)),
                String::clone,
                None,
            );
            if let Some(((_, old), (_, new))) = old.zip(new) {
                self.optional(&format!("declared {name} source"), old, new, String::clone);
            }
        }
        let [mut old, new] = sides.map(|side| groups(side, spec));
        if let [Some(before), Some(after)] = sides
            && let [only] = &before.under[..]
            && after.under.contains(only)
        {
            follow_renamed(only, &mut old, &new, spec);
        }
        for (name, sides) in paired(&old, &new) {
            let reported = self.list.len();
            self.bound(name, sides, true);
            self.bound(name, sides, false);
            let [Some(old), Some(new)] = sides else { continue };
            self.optional(&format!("expect {name}: under"), &old.all[0].under, &new.all[0].under, String::clone);
            let sources = |group: &LimitGroup| {
                let sources: Vec<_> = group.all.iter().filter_map(|expect| expect.source.clone()).collect();
                (!sources.is_empty()).then(|| sources.join("; "))
            };
            self.optional(&format!("expect {name} source"), &sources(old), &sources(new), String::clone);
            if self.list.len() == reported && old.all != new.all {
                let [old, new] = [old, new].map(|group| Some(format!("in {} of them", group.all.len())));
                self.push(&format!("expect {name}: the same limits, grouped anew"), old, new, None);
            }
        }
    }

    fn bound(&mut self, name: &str, sides: [Option<&LimitGroup>; 2], is_min: bool) {
        let [old, new] = sides.map(|side| side.and_then(|group| group.show(is_min)));
        let (verdict, effect) = match movement(sides, is_min) {
            (false, false) if old == new => return,
            (false, false) => ("rewritten, to the same limit", None),
            (false, true) => ("tightened", Some(Effect::Tightened)),
            (true, false) => ("loosened", Some(Effect::Loosened)),
            (true, true) if sides.iter().flatten().any(|group| group.has_percent(is_min) && group.base.is_none()) => {
                ("may be loosened, by what the device declares", Some(Effect::Loosened))
            }
            (true, true) => ("loosened for some results", Some(Effect::Loosened)),
        };
        self.push(&format!("expect {name} {} {verdict}", if is_min { "min" } else { "max" }), old, new, effect);
    }
}
