//! Catches a misspelt key or metric in a template, which would otherwise only give an empty table.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::{Error, ErrorKind, State};

use crate::probes;
use crate::results::analysis::Run;

const MAX_WARNINGS: usize = 10;

#[derive(Clone)]
pub struct Names {
    /// The case keys of every result.
    keys: Arc<BTreeSet<String>>,
    /// Those of every probe, and of the runs' own entries.
    metrics: Arc<BTreeSet<String>>,
    warnings: Arc<Mutex<BTreeSet<String>>>,
}

fn nearest<'a>(given: &str, mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let slips = if given.len() < 8 { 1 } else { 2 };
    names.find(|name| name.len().abs_diff(given.len()) <= slips && strsim::osa_distance(given, name) <= slips)
}

fn is_a_probes_section(state: &State) -> bool {
    state.name().trim_start_matches("builtin/").starts_with("probes/")
}

impl Names {
    pub fn of(runs: &[Arc<Run>]) -> Self {
        let results = || runs.iter().flat_map(|run| &run.summary.results);
        let entries = runs.iter().flat_map(|run| &run.plan).flat_map(|plan| &plan.entries);
        let of_specs =
            probes::registry().iter().flat_map(|spec| &spec.metrics).chain(entries.flat_map(|it| &it.spec.metrics));
        let metrics = of_specs.map(|metric| &metric.name).chain(results().map(|result| &result.metric));
        Self {
            keys: Arc::new(results().flat_map(|result| result.case.keys()).cloned().collect()),
            metrics: Arc::new(metrics.cloned().collect()),
            warnings: Arc::default(),
        }
    }

    /// A template serves runs with and without a given key, so an absent key is an error only if it looks like a typo.
    pub fn check(&self, state: &State, key: &str, fields: &[&str]) -> Result<(), Error> {
        let is_real =
            || is_a_probes_section(state) || probes::registry().iter().any(|spec| spec.kind_of(key).is_some());
        if fields.contains(&key) || self.keys.contains(key) || is_real() {
            return Ok(());
        }
        nearest(key, fields.iter().copied().chain(self.keys.iter().map(String::as_str))).map_or(Ok(()), |name| {
            Err(Error::new(ErrorKind::InvalidOperation, format!("no result has \"{key}\"; did you mean \"{name}\"?")))
        })
    }

    /// Only a warning, since another plan's command may have such a metric.
    pub fn check_metric(&self, state: &State, metric: &str) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.metrics.contains(metric) && !is_a_probes_section(state) && warnings.len() < MAX_WARNINGS {
            let near = nearest(metric, self.metrics.iter().map(String::as_str));
            let hint = near.map_or(".".to_owned(), |name| format!("; did you mean \"{name}\"?"));
            warnings.insert(format!("{} names the metric \"{metric}\", which no probe has{hint}", state.name()));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
