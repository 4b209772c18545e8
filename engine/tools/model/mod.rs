//! How fast a model can run on some hardware, and how far an engine is from that. `base::llm` counts the bytes.

mod against;
mod hardware;
mod measure;
mod reached;
mod verdict;

use camino::Utf8Path;
use serde::Serialize;
use serde_json::{Value, json};

pub use against::{Against, EngineRate};
pub use hardware::{Figure, Hardware, Overrides};
pub use measure::{MeasureError, measure};
pub use reached::Reached;

use crate::base::llm::{BatchBytes, CacheType, LargestContext, Model, Summary, TokenBytes};
use crate::results::record;

const USUAL_DEPTHS: [u64; 3] = [0, 4096, 32_768];
const USUAL_BATCHES: [u64; 2] = [8, 32];
/// llama-bench's default.
pub const USUAL_PROMPT_TOKENS: u64 = 512;

pub struct Question<'a> {
    pub model: &'a Model,
    /// Without any, the usual ones that the model was trained for.
    pub depths: &'a [u64],
    pub batches: &'a [u64],
    pub prompt_tokens: u64,
    pub cache: CacheType,
    pub hardware: Hardware,
    /// The run that the hardware's figures are from, which may also hold the `decode` probe's.
    pub run: Option<&'a record::Summary>,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    /// [`Self::json`] writes its fields beside the others.
    #[serde(skip)]
    pub summary: Summary,
    #[serde(flatten)]
    pub hardware: Hardware,
    pub prompt_tokens: u64,
    pub depths: Vec<AtDepth>,
    pub batches: Vec<AtBatch>,
    /// Null where the memory is not known.
    pub fits: Option<bool>,
    pub largest_context: Option<LargestContext>,
    pub reached: Vec<Reached>,
    pub against: Option<Against>,
}

/// A ceiling is null where the figure that it needs is not known.
#[derive(Debug, Serialize)]
pub struct AtDepth {
    #[serde(flatten)]
    pub bytes: TokenBytes,
    pub ceiling_tokens_per_s: Option<f64>,
    pub prefill_ceiling_tokens_per_s: Option<f64>,
    /// The same for a prompt whose tokens share as few experts as they can. A long prompt comes near to that.
    pub low_prefill_ceiling_tokens_per_s: Option<f64>,
    pub resident_bytes: u64,
    pub fits: Option<bool>,
}

/// The ceilings are of all its sequences together.
#[derive(Debug, Serialize)]
pub struct AtBatch {
    #[serde(flatten)]
    pub bytes: BatchBytes,
    pub low_ceiling_tokens_per_s: Option<f64>,
    pub high_ceiling_tokens_per_s: Option<f64>,
    pub resident_bytes: u64,
    pub fits: Option<bool>,
}

impl Question<'_> {
    fn depths(&self) -> Vec<u64> {
        let is_trained = |depth: &u64| self.model.trained_context.is_none_or(|most| *depth <= most);
        if self.depths.is_empty() { USUAL_DEPTHS.into_iter().filter(is_trained).collect() } else { self.depths.into() }
    }

    /// How often in a second the memory can deliver this many bytes.
    fn reads_per_s(&self, bytes: u64) -> Option<f64> {
        Some(self.hardware.bandwidth.as_ref()?.value * 1e9 / bytes.max(1) as f64)
    }

    fn computed_tokens_per_s(&self, depth: u64, tokens: u64) -> Option<f64> {
        Some(
            self.hardware.matrix_rate.as_ref()?.value * 1e12
                / self.model.flops_per_prompt_token(depth, tokens).max(1.0),
        )
    }

    /// A prompt needs its arithmetic, and at least the bytes of one token.
    fn prefill_ceiling(&self, depth: u64, tokens: u64, cache: CacheType) -> Option<f64> {
        let prompts_per_s = self.reads_per_s(self.model.token_bytes(depth, cache).bytes_per_token);
        Some(self.computed_tokens_per_s(depth, tokens)?.min(prompts_per_s.map_or(f64::MAX, |it| it * tokens as f64)))
    }

    fn low_prefill_ceiling(&self, depth: u64) -> Option<f64> {
        let (tokens, high) = (self.prompt_tokens, self.prefill_ceiling(depth, self.prompt_tokens, self.cache)?);
        let batch = self.model.batch_bytes(0, tokens, self.cache);
        let more_experts = batch.most_bytes_per_step.saturating_sub(batch.least_bytes_per_step);
        let bytes = self.model.token_bytes(depth, self.cache).bytes_per_token.saturating_add(more_experts);
        Some(self.reads_per_s(bytes).map_or(high, |prompts_per_s| high.min(prompts_per_s * tokens as f64)))
    }

    fn holds(&self, bytes: u64) -> Option<bool> {
        Some(bytes as f64 <= self.hardware.memory.as_ref()?.value)
    }

    fn at_depth(&self, depth: u64) -> AtDepth {
        let bytes = self.model.token_bytes(depth, self.cache);
        let resident_bytes = self.model.resident(depth, 1, self.cache).resident_bytes;
        AtDepth {
            bytes,
            ceiling_tokens_per_s: self.reads_per_s(bytes.bytes_per_token),
            prefill_ceiling_tokens_per_s: self.prefill_ceiling(depth, self.prompt_tokens, self.cache),
            low_prefill_ceiling_tokens_per_s: self.low_prefill_ceiling(depth),
            resident_bytes,
            fits: self.holds(resident_bytes),
        }
    }

    fn at_batch(&self, depth: u64, batch: u64) -> AtBatch {
        let bytes = self.model.batch_bytes(depth, batch, self.cache);
        let resident_bytes = self.model.resident(depth, batch, self.cache).resident_bytes;
        let computed = self.computed_tokens_per_s(depth, 1).unwrap_or(f64::MAX);
        let ceiling = |step_bytes| Some(computed.min(batch as f64 * self.reads_per_s(step_bytes)?));
        AtBatch {
            bytes,
            low_ceiling_tokens_per_s: ceiling(bytes.most_bytes_per_step),
            high_ceiling_tokens_per_s: ceiling(bytes.least_bytes_per_step),
            resident_bytes,
            fits: self.holds(resident_bytes),
        }
    }

    /// `engine` is from [`read_engine`].
    pub fn answer(self, engine: Option<against::Engine>) -> Answer {
        let (depths, memory) = (self.depths(), self.hardware.memory.as_ref());
        let batches = if self.batches.is_empty() { &USUAL_BATCHES } else { self.batches };
        let largest_context = memory.and_then(|memory| self.model.largest_context(memory.value as u64, self.cache));
        let reached = self.run.map(|run| reached::in_run(run, &self)).unwrap_or_default();
        let this = &self;
        Answer {
            summary: self.model.summary(&[], self.cache),
            prompt_tokens: self.prompt_tokens,
            batches: depths
                .iter()
                .flat_map(|depth| batches.iter().map(|batch| this.at_batch(*depth, *batch)))
                .collect(),
            depths: depths.iter().map(|depth| self.at_depth(*depth)).collect(),
            fits: memory.map(|_| largest_context.is_some()),
            largest_context,
            against: engine.map(|engine| engine.set_against(&self, &reached)),
            reached,
            hardware: self.hardware,
        }
    }
}

/// What an engine measured of `model`: llama-bench's output, or a run. The error names the file.
pub fn read_engine(path: &Utf8Path, model: &Model) -> Result<against::Engine, String> {
    against::read(path, &model.summary(&[], CacheType::default()))
        .map_err(|why| if why.starts_with(&format!("{path} ")) { why } else { format!("{path}: {why}") })
}

impl Answer {
    pub fn json(&self) -> Value {
        let mut all = json!(self.summary);
        if let (Some(all), Value::Object(own)) = (all.as_object_mut(), json!(self)) {
            all.extend(own);
        }
        all
    }
}

/// A number of tokens, such as `4096`, `32k` or `1M`, where k is 1,024.
pub fn parse_tokens(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let scaled = [('k', 1 << 10), ('m', 1 << 20)].into_iter().find_map(|it| Some((text.strip_suffix(it.0)?, it.1)));
    let (digits, scale) = scaled.unwrap_or((&text, 1));
    // A leading zero is what is left of `4,096` in a list.
    let count = digits.parse::<u32>().ok().filter(|count| count.to_string() == digits);
    let tokens = count.map(|count| u64::from(count) * scale);
    tokens.ok_or_else(|| "write a whole number of tokens with no comma in it, such as 4096 or 32k".into())
}
