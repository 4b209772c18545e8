//! The tool `model`. It measures nothing, so the hardware's figures come from its arguments.

use anyhow::{Error, Result, ensure};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::Value;

use super::runs::on_disk;
use super::{Call, ToolArgs};
use crate::base::llm::Quant;
use crate::base::units::parse_positive;
use crate::report;
use crate::tools::hub;
use crate::tools::model::{self, Hardware, Overrides, Question, USUAL_PROMPT_TOKENS};

const MAX_LISTED: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ceilings {
    /// A GGUF, a safetensors folder, a config.json, or hf:OWNER/REPO for the headers on the model hub.
    path: String,
    /// Tokens in the context. By default 0, 4096 and 32768.
    depths: Option<Vec<u64>>,
    /// Sequences that are decoded at once. By default 8 and 32.
    batches: Option<Vec<u64>>,
    /// The prompt's tokens for the ceiling of prefill. By default 512.
    prompt: Option<u64>,
    /// Counts a config.json's model as stored so: as llama.cpp's Q4_K_M or Q8_0, or in bf16, fp8, nvfp4, mxfp4, awq or gptq.
    quant: Option<String>,
    /// Of the attention cache, such as q8_0. By default f16.
    cache_type: Option<String>,
    /// Such as "240 GB/s". Give one of bandwidth, from and board, or there are no ceilings.
    bandwidth: Option<String>,
    /// A run of the memory probe, such as runs/latest.
    from: Option<String>,
    /// gb10, jetson-orin, jetson-thor, rtx5090, strix-halo, h100 or h200.
    board: Option<String>,
    /// The dense 16-bit matrix rate, such as "100 TFLOPS".
    flops: Option<String>,
    /// What the engine may take, such as "24 GiB".
    memory: Option<String>,
    /// A file of llama-bench's output, or a run, to set against the ceiling.
    against: Option<String>,
}

impl ToolArgs for Ceilings {
    const NAME: &str = "model";
    const DESCRIPTION: &str = "How fast a language model can run on given hardware: the bytes that a token reads by \
        depth, whether it fits and up to what context, and the ceilings of decode and prefill. With against, how far an \
        engine is from the ceiling, and whether tuning can still pay. It reads only headers.";
    const USES_NETWORK: bool = true;

    fn answer(self, _: &Call) -> Result<Value> {
        let (depths, batches) = (self.depths.unwrap_or_default(), self.batches.unwrap_or_default());
        ensure!(depths.len().max(batches.len()) <= MAX_LISTED, "give at most {MAX_LISTED} depths, and as many batches");
        ensure!(!batches.contains(&0), "a batch has at least one sequence");
        let sources = [&self.bandwidth, &self.from, &self.board];
        ensure!(sources.into_iter().flatten().count() <= 1, "give only one of bandwidth, from and board");
        ensure!(self.against.as_deref() != Some("-"), "against must be a file, since stdin carries the protocol");
        let quantity = |text: &Option<String>, unit| {
            text.as_deref().map(|text| parse_positive(text, unit)).transpose().map_err(Error::msg)
        };
        let given = Overrides {
            bandwidth: quantity(&self.bandwidth, "GB/s")?,
            matrix_rate: quantity(&self.flops, "TFLOPS")?,
            memory: quantity(&self.memory, "B")?,
        };
        let quant = self.quant.as_deref().map(str::parse::<Quant>).transpose().map_err(Error::msg)?;
        let model = hub::open(on_disk(self.path.as_ref())?.as_str(), quant.as_ref())?;
        let read_engine = |path: &String| model::read_engine(on_disk(path.as_ref())?, &model).map_err(Error::msg);
        let engine = self.against.as_ref().map(read_engine).transpose()?;
        let read_run = |path: &String| anyhow::Ok(report::read(on_disk(path.as_ref())?)?.summary);
        let run = self.from.as_ref().map(read_run).transpose()?;
        let hardware = match (run.as_ref().zip(self.from.as_ref()), &self.board) {
            (Some((run, path)), _) => Hardware::of_run(run, path),
            (_, Some(name)) => Hardware::of_board(name),
            _ => Ok(Hardware::default()),
        };
        let question = Question {
            model: &model,
            depths: &depths,
            batches: &batches,
            prompt_tokens: self.prompt.unwrap_or(USUAL_PROMPT_TOKENS).max(1),
            cache: self.cache_type.as_deref().unwrap_or("f16").parse().map_err(Error::msg)?,
            hardware: hardware.map_err(Error::msg)?.with(given),
            run: run.as_ref(),
        };
        Ok(question.answer(engine).json())
    }
}
