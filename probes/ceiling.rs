//! Records what a token of an entry's `model` reads, beside each `decode` result. Analysis divides the run's bandwidth by
//! that for the ceiling.

use super::command::llama_bench::Test;
use crate::base::llm::{self, CacheType};
use crate::base::model::{DECODE, Finding, Job, Severity};
use crate::results::record::{Event, Measure, TokenReads};

/// A `decode` result's record, and nothing for any other event.
pub fn decode_result(event: &Event) -> Option<Measure> {
    if let Event::Measure(measure) = event { Some(measure.clone()).filter(|it| it.name == DECODE) } else { None }
}

/// `tests` is what llama-bench printed, if that was the engine. It names the model and the cache that were really used.
pub fn record(job: &Job, results: &[Measure], tests: &[Test], emit: &mut dyn FnMut(Event)) {
    let Some(served) = job.model.as_ref().filter(|_| !results.is_empty()) else { return };
    let warning = |kind, message: String| Event::Finding(Finding::new(kind, Severity::Warn, message));
    let model = match llm::open(&served.path) {
        Ok(model) => model,
        Err(error) => return emit(warning("model_unread", format!("decode has no ceiling: {error}."))),
    };
    if let Some(first) = model.unknown.first() {
        let message = format!(
            "The ceiling of {} may be wrong, as not all of it is understood: {}. \"echolock model\" lists what.",
            served.path, first.what
        );
        emit(Event::Finding(Finding::new("model_not_understood", Severity::Note, message)));
    }
    let (summary, mut other) = (model.summary(&[], CacheType::default()), None);
    for Measure { tags, value, .. } in results {
        let test = tests.iter().find(|test| test.metric == DECODE && Some(test.tokens_per_s) == *value);
        if let Some(test) = test.filter(|test| !test.is_of(&summary)) {
            other = Some(test.model_text());
            continue;
        }
        let count = |key: &str| tags.get(key).or(job.params.0.get(key))?.as_u64();
        let depth = test.map(|test| test.depth).or(count("depth")).or(count("prompt_tokens")).unwrap_or(0);
        let streams = count("concurrency").unwrap_or(1).max(1);
        let cache = test.and_then(Test::cache).or_else(|| served.cache.as_ref()?.parse().ok()).unwrap_or_default();
        let reads = TokenReads {
            depth,
            // Each stream gets one token from a step, which reads the weights once for all of them.
            bytes: model.batch_bytes(depth, streams, cache).least_bytes_per_step,
            streams,
            cache_type: cache.to_string(),
            tensor_bytes: summary.tensor_bytes,
        };
        emit(Event::TokenReads { tags: tags.clone(), reads });
    }
    if let Some(other) = other {
        let message = format!("llama-bench measured {other}, which is not {}, so that has no ceiling.", served.path);
        emit(warning("another_model", message + " Give model the file that run names."));
    }
}
