//! An engine's rates, from llama-bench's output or from a run, each set against the model's ceiling.

use std::fs::File;
use std::io::Read;

use camino::Utf8Path;
use serde::Serialize;

use super::{Question, Reached, verdict};
use crate::base::lists::{some_of, unique};
use crate::base::llm::{self, CacheType};
use crate::base::model::{DECODE, IDLE, PREFILL};
use crate::base::units::{MIB, format_bytes, printable};
use crate::probes::command::llama_bench::{self, Test};
use crate::report;
use crate::results::record::{RunResult, Summary};

const MAX_OUTPUT_BYTES: u64 = 16 * MIB;

/// What was read, before there is a ceiling.
pub struct Engine {
    rates: Vec<Rate>,
    /// The model that all of `rates` are of, if that is not the one asked about.
    other_model: Option<String>,
    left_out: usize,
}

struct Rate {
    metric: String,
    depth: u64,
    prompt_tokens: Option<u64>,
    streams: u64,
    cache: Option<CacheType>,
    settings: String,
    tokens_per_s: f64,
    /// The model that it is of, if that is not the one asked about.
    other_model: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct EngineRate {
    pub metric: String,
    pub depth: u64,
    /// How many requests were decoded at once. The rate and the ceiling are each one's.
    pub streams: u64,
    /// What tells it from other rates at its depth.
    pub settings: String,
    pub tokens_per_s: f64,
    pub ceiling_tokens_per_s: Option<f64>,
    pub share_of_ceiling: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Against {
    pub results: Vec<EngineRate>,
    /// Null unless every result is of this other model.
    pub other_model: Option<String>,
    /// How many results were of other models, where some were of this one.
    pub left_out: usize,
    /// That of the result which the verdict speaks of.
    pub share_of_ceiling: Option<f64>,
    pub verdict: String,
}

fn of_llama_bench(text: &str, model: &llm::Summary) -> Result<Vec<Rate>, String> {
    let tests = llama_bench::tests(text)?;
    // Two quantisations may have nearly one size, and then the file's name tells them apart.
    let is_named = |test: &Test| test.is_of(model) && model.files.iter().any(|file| test.names(file));
    let goes_by_name = tests.iter().any(is_named);
    let rate = |test: &Test| Rate {
        metric: test.metric.clone(),
        depth: test.depth,
        prompt_tokens: test.prompt_tokens(),
        streams: 1,
        cache: test.cache(),
        settings: test.settings.clone(),
        tokens_per_s: test.tokens_per_s,
        other_model: (!if goes_by_name { is_named(test) } else { test.is_of(model) }).then(|| test.model_text()),
    };
    Ok(tests.iter().map(rate).collect())
}

/// The model that a run's result is of, if something shows that it is not `model`: the entry's own `model`, or else a
/// GGUF that its program was given.
fn other_model_in(run: &Summary, result: &RunResult, model: &llm::Summary) -> Option<String> {
    let is_near = |bytes: u64| llama_bench::has_size_of(bytes as f64, model);
    let same_point = |other: &&RunResult| {
        (&other.entry, &other.params, other.case.get("model"))
            == (&result.entry, &result.params, result.case.get("model"))
    };
    if let Some(ceiling) = run.results.iter().filter(same_point).find_map(|other| other.ceiling.as_ref()) {
        let bytes = ceiling.reads.tensor_bytes;
        return (!is_near(bytes)).then(|| format!("a model of {}", format_bytes(bytes)));
    }
    let programs = run.about.programs.iter().filter(|program| program.entry == result.entry);
    let words = programs.flat_map(|program| &program.run).map(String::as_str);
    let in_case = result.case.values().filter_map(|value| value.as_str());
    let path = Utf8Path::new(in_case.chain(words).find(|word| word.ends_with(".gguf"))?);
    let is_named = model.files.iter().any(|file| Utf8Path::new(file).file_name() == path.file_name());
    let is_same = is_named || llm::open(path).is_ok_and(|other| is_near(other.tensor_bytes()));
    (!is_same).then(|| printable(path.as_str()))
}

fn of_run(run: &Summary, model: &llm::Summary) -> Vec<Rate> {
    let several_entries = unique(run.results.iter().filter(|it| it.metric == DECODE).map(|it| &it.entry)).len() > 1;
    let rate = |result: &RunResult| {
        let value = |key: &str| result.case.get(key).or(result.params.0.get(key));
        let count = |key: &str| value(key)?.as_u64();
        let (prompt_tokens, reads) = (count("prompt_tokens"), result.ceiling.as_ref().map(|ceiling| &ceiling.reads));
        // A request's prompt is behind it while it decodes.
        let depth = count("depth").or(prompt_tokens.filter(|_| result.metric == DECODE)).unwrap_or(0);
        let cache_type = |key| value(key).map_or("f16".into(), ToString::to_string);
        let printed = value("type_k").or(value("type_v")).map(|_| cache_type("type_k") + "/" + &cache_type("type_v"));
        let mut case = result.case.clone();
        case.remove("depth");
        let settings = [
            several_entries.then(|| result.entry.clone()),
            (!case.is_empty()).then(|| result.spec.show_case(&case)),
            (result.condition != IDLE).then(|| format!("under {}", result.condition)),
        ];
        Some(Rate {
            metric: result.metric.clone(),
            depth: reads.map_or(depth, |reads| reads.depth),
            prompt_tokens: prompt_tokens.or(count("n_prompt")),
            streams: count("concurrency").unwrap_or(1).max(1),
            cache: reads.map(|reads| reads.cache_type.clone()).or(printed).and_then(|text| text.parse().ok()),
            settings: printable(&settings.into_iter().flatten().collect::<Vec<_>>().join(", ")),
            tokens_per_s: result.median?,
            other_model: other_model_in(run, result, model),
        })
    };
    run.results.iter().filter(|result| result.unit.ends_with("/s")).filter_map(rate).collect()
}

fn read_rates(path: &Utf8Path, model: &llm::Summary) -> Result<Vec<Rate>, String> {
    let as_run = || report::read(path).map(|run| of_run(&run.summary, model)).map_err(|error| error.to_string());
    if path.is_dir() {
        return as_run();
    }
    let mut bytes = Vec::new();
    let file = File::open(if path == "-" { "/dev/stdin" } else { path.as_str() });
    file.and_then(|file| file.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| error.to_string())?;
    let text = llm::decode_text(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    match text.contains("\"run_id\"") {
        true => as_run(),
        false if bytes.len() as u64 > MAX_OUTPUT_BYTES => Err("it is too large to be llama-bench's output".into()),
        false => of_llama_bench(&strip_ansi_escapes::strip_str(text.replace('\t', " ")), model),
    }
}

pub fn read(path: &Utf8Path, model: &llm::Summary) -> Result<Engine, String> {
    let mut rates = read_rates(path, model)?;
    rates.retain(|rate| [DECODE, PREFILL].contains(&rate.metric.as_str()) && rate.tokens_per_s > 0.0);
    if rates.is_empty() {
        return Err(
            "it holds no decode or prefill rate. Give llama-bench's table, its output with -o jsonl, json or csv, \
                    or a run that has the metric decode"
                .into(),
        );
    }
    let (own, others): (Vec<_>, Vec<_>) = rates.into_iter().partition(|rate| rate.other_model.is_none());
    match &unique(others.iter().filter_map(|rate| rate.other_model.clone()))[..] {
        _ if !own.is_empty() => Ok(Engine { rates: own, other_model: None, left_out: others.len() }),
        [other] => Ok(Engine { other_model: Some(other.clone()), rates: others, left_out: 0 }),
        several => Err(format!(
            "it is of other models than this one, which has {}: {}. Measure this model, or name one of those",
            format_bytes(model.tensor_bytes),
            some_of(several, ", ")
        )),
    }
}

impl Engine {
    pub(super) fn set_against(self, question: &Question, reached: &[Reached]) -> Against {
        let judge = |rate: Rate| {
            let Rate { metric, depth, streams, settings, tokens_per_s, .. } = rate;
            let cache = rate.cache.unwrap_or(question.cache);
            let ceiling_tokens_per_s = match metric == DECODE {
                true => question.reads_per_s(question.model.batch_bytes(depth, streams, cache).least_bytes_per_step),
                false => question.prefill_ceiling(depth, rate.prompt_tokens.unwrap_or(question.prompt_tokens), cache),
            };
            let share_of_ceiling = ceiling_tokens_per_s.map(|ceiling| tokens_per_s / ceiling);
            EngineRate { metric, depth, streams, settings, tokens_per_s, ceiling_tokens_per_s, share_of_ceiling }
        };
        let mut results: Vec<_> = self.rates.into_iter().map(judge).collect();
        results.sort_by_key(|rate| (rate.metric != DECODE, rate.depth));
        let (share_of_ceiling, verdict) = verdict::of(&results, self.other_model.as_deref(), reached);
        Against { results, other_model: self.other_model, left_out: self.left_out, share_of_ceiling, verdict }
    }
}
