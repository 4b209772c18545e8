//! What the `decode` probe reached at this model's shapes, if the run has that.

use camino::Utf8Path;
use serde::Serialize;

use super::Question;
use crate::base::llm::{self, CacheType, Model};
use crate::base::model::IDLE;
use crate::base::units::printable;
use crate::results::record::{RunResult, Summary};

#[derive(Debug, Clone, Serialize)]
pub struct Reached {
    pub depth: u64,
    pub tokens_per_s: f64,
    /// Of the ceiling with an f16 cache, which is what the probe replays.
    pub share_of_ceiling: Option<f64>,
}

/// A file that is still there is compared by what a token reads, and one that is not by its name.
fn is_same(path: &Utf8Path, model: &Model) -> bool {
    let named = |file: &String| {
        // Every folder has a file of this name.
        let is_usual = |name: &str| name == "config.json" || name.starts_with("model");
        let own = |path: &Utf8Path| path.iter().rev().find(|name| !is_usual(name)).map(str::to_owned);
        own(file.as_ref()) == own(path)
    };
    llm::open(path).map_or_else(|_| model.files.iter().any(named), |other| other.token() == model.token())
}

/// The best result at each depth.
pub fn in_run(run: &Summary, question: &Question) -> Vec<Reached> {
    let is_wanted = |result: &&RunResult| {
        let (params, shape) = (&result.params, result.case.get("shape"));
        // The same entry may replay built-in shapes, or this model in other formats.
        let is_own =
            params.list("formats").is_empty() && shape.is_none_or(|shape| !params.list("shapes").contains(shape));
        (result.spec.name.as_str(), result.metric.as_str(), result.condition.as_str()) == ("decode", "tokens", IDLE)
            && result.device.as_deref().map(printable) == question.hardware.device
            && is_own
            && params.text("model").is_some_and(|path| is_same(path.as_ref(), question.model))
    };
    let reached = |result: &RunResult| {
        let (depth, tokens_per_s) = (result.case.get("depth")?.as_u64()?, result.median?);
        let ceiling = question.reads_per_s(question.model.token_bytes(depth, CacheType::default()).bytes_per_token);
        Some(Reached { depth, tokens_per_s, share_of_ceiling: ceiling.map(|ceiling| tokens_per_s / ceiling) })
    };
    let mut all: Vec<_> = run.results.iter().filter(is_wanted).filter_map(reached).collect();
    all.sort_by(|a, b| a.depth.cmp(&b.depth).then(b.tokens_per_s.total_cmp(&a.tokens_per_s)));
    all.dedup_by_key(|reached| reached.depth);
    all
}
