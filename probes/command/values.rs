//! The values that a program printed for one of the plan's metrics, by case, and which of them counts.

use indexmap::IndexMap;

use super::unit::Converted;
use crate::base::lists::some_of;
use crate::base::model::{Case, CommandMetric, Finding, Pick, Severity};

/// The most results that one metric may have in one step.
pub(super) const MAX_CASES: usize = 10_000;

/// How many different values are kept, to name them in a warning.
const MAX_DISTINCT: usize = 100;

/// One result of a step.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Measured {
    pub metric: String,
    pub unit: String,
    pub case: Case,
    pub value: f64,
}

/// It keeps the same few values however many there are.
pub(super) struct Values<'a> {
    pub metric: &'a CommandMetric,
    by_case: IndexMap<Case, OfCase>,
    has_too_many: bool,
    /// The numbers in the other groups of the last match, where the pattern does not say which group is meant.
    pub other_groups: Vec<String>,
}

struct OfCase {
    picked: Result<Converted, String>,
    distinct: Vec<f64>,
}

impl<'a> Values<'a> {
    pub fn new(metric: &'a CommandMetric) -> Self {
        Self { metric, by_case: IndexMap::new(), has_too_many: false, other_groups: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_case.is_empty()
    }

    pub fn add(&mut self, case: Case, value: Result<Converted, String>) {
        if self.by_case.len() == MAX_CASES && !self.by_case.contains_key(&case) {
            self.has_too_many = true;
            return;
        }
        let own = self.by_case.entry(case).or_insert_with(|| OfCase { picked: value.clone(), distinct: Vec::new() });
        let number = value.as_ref().ok().map(|converted| converted.value);
        own.distinct.extend(number.filter(|new| own.distinct.len() < MAX_DISTINCT && !own.distinct.contains(new)));
        let replaces = match (self.metric.pick, &own.picked, number) {
            (None | Some(Pick::Last), ..) => true,
            // The least of the values is not known if one of them could not be read.
            (Some(Pick::First), ..) | (_, Err(_), _) => false,
            (_, _, None) => true,
            (Some(Pick::Min), Ok(kept), Some(new)) => new < kept.value,
            (Some(Pick::Max), Ok(kept), Some(new)) => new > kept.value,
        };
        if replaces {
            own.picked = value;
        }
    }

    /// The results, and a warning for each way in which they may not be what the user meant.
    pub fn finish(self) -> Result<(Vec<Measured>, Vec<Finding>), String> {
        let CommandMetric { name, unit, pick, .. } = self.metric;
        if self.has_too_many {
            return Err("its named groups give more than the limit of 10,000 results: match fewer rows".into());
        }
        let (mut results, mut differing, mut undeclared) = (Vec::new(), None, None);
        for (case, OfCase { picked, distinct }) in self.by_case {
            let converted = picked?;
            let others = distinct.iter().filter(|other| **other != converted.value && pick.is_none());
            let others: Vec<_> = others.map(f64::to_string).collect();
            differing = differing.or((!others.is_empty()).then_some((converted.value, others)));
            undeclared = undeclared.or(converted.undeclared);
            results.push(Measured { metric: name.clone(), unit: unit.clone(), case, value: converted.value });
        }
        let differing = differing.map(|(value, others)| {
            let message = format!(
                "The output has different values for {name}: the last, {value}, was taken, and not {}. Say which is \
                 meant with pick=\"first\", \"last\", \"min\" or \"max\", or match only that one.",
                some_of(&others, ", ")
            );
            Finding::new("values_differ", Severity::Warn, message)
        });
        let groups = results.last().filter(|_| !self.other_groups.is_empty()).map(|result| {
            let message = format!(
                "The pattern of {name} has several groups: the first, {}, was taken, and not {}. Name the one that \
                 is meant, as in (?P<value>[0-9.]+).",
                result.value,
                some_of(&self.other_groups, ", ")
            );
            Finding::new("several_groups", Severity::Warn, message)
        });
        let undeclared = undeclared.map(|printed| {
            let message = format!(
                "{name} is printed in {printed}, but has no unit in the plan, so a change of unit would pass for a \
                 change of speed. Add unit=\"{printed}\" to it."
            );
            Finding::new("unit_missing", Severity::Warn, message)
        });
        Ok((results, [differing, groups, undeclared].into_iter().flatten().collect()))
    }
}
