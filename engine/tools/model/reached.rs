//! What the `decode` probe reached at this model's shapes, if the run has that.

use camino::Utf8Path;
use serde::Serialize;

use super::Question;
use crate::base::llm::{self, CacheType, Model, Token};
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

/// A replay rounds each matrix to 16 rows.
const BYTES_SLACK: f64 = 0.02;

/// By its name, or by what a token reads if the file is still there.
fn may_be(path: &Utf8Path, model: &Model, token: &Token) -> bool {
    model.files.iter().any(|file| llm::short_name(file.as_ref()) == llm::short_name(path))
        || llm::open(path).is_ok_and(|other| other.token() == *token)
}

/// The best result at each depth.
pub fn in_run(run: &Summary, question: &Question) -> Vec<Reached> {
    let token = question.model.token();
    // The file may have changed since the run, and its entry may have replayed other formats and shapes too.
    let reads_the_same = |tokens: &RunResult| {
        let is_twin = |it: &&RunResult| {
            it.metric == "bandwidth"
                && (&it.entry, &it.params, &it.case, &it.condition, &it.device)
                    == (&tokens.entry, &tokens.params, &tokens.case, &tokens.condition, &tokens.device)
        };
        let replayed = 1e9 * run.results.iter().find(is_twin)?.median? / tokens.median?;
        let counted = token.bytes(tokens.case.get("depth")?.as_u64()?);
        Some((replayed / counted as f64 - 1.0).abs() < BYTES_SLACK)
    };
    let is_wanted = |result: &&RunResult| {
        (result.spec.name.as_str(), result.metric.as_str(), result.condition.as_str()) == ("decode", "tokens", IDLE)
            && result.device.as_deref().map(printable) == question.hardware.device
            && result.params.text("model").is_some_and(|path| may_be(path.as_ref(), question.model, &token))
            && reads_the_same(result) == Some(true)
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
