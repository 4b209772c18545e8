//! Models as transformers saves them: safetensors with a config.json, or that config alone.

mod config;
mod index;
mod layers;
mod mix;
mod names;
mod quant;
mod safetensors;
mod shapes;
mod storage;

use config::Config;
pub use quant::Quant;
use storage::Storage;

use super::error::{Error, Fault, unsupported};
use super::json;
use super::model::{Format, Model, Unknown, mark_draft_layers, tie_head};
use super::packing::Packing;
use super::source::{Source, read_shards, shard_names};
use super::tensor::{MAX_LAYERS, Role, Stage, among};
use super::weight::{Weight, gather};

pub const CONFIG: &str = "config.json";
/// Where older versions of ModelOpt describe their quantisation, which they leave out of the config.
const MODELOPT_CONFIG: &str = "hf_quant_config.json";
pub const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// The families whose counts have been compared with what transformers reads. Kimi K2 has DeepSeek-V3's layers.
const KNOWN_FAMILIES: &str = "apertus cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5_moe exaone4 falcon falcon_h1 gemma \
    gemma2 gemma3 gemma3n gemma4 glm4 glm4_moe glm4_moe_lite gpt2 gpt_neox gpt_oss granite granitemoe granitemoehybrid \
    jamba kimi_k2 kimi_linear lfm2 llama llama4 mamba mamba2 minimax_m2 ministral ministral3 mistral mixtral \
    nemotron_h olmo2 olmo3 olmoe phi phi3 phimoe qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe \
    qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe seed_oss smollm3 starcoder2";

/// The name of `file` in the folder of `name`.
fn beside(name: &str, file: &str) -> String {
    name.rsplit_once('/').map_or(file.into(), |(folder, _)| format!("{folder}/{file}"))
}

/// The files that an index names, if there is one.
fn indexed(source: &dyn Source, index: &str) -> Result<Option<Vec<String>>, Error> {
    let read = json::read::<index::Index>(source, index)?;
    Ok(read.map(|read| read.files.iter().map(|file| beside(index, file)).collect()))
}

fn config(source: &dyn Source, name: &str) -> Result<Option<Config>, Error> {
    json::read(source, name)?.map(|keys| Config::new(keys).map_err(|fault| fault.of(source.locate(name)))).transpose()
}

/// `name` is the model's file, or any one of its shards.
pub fn read_safetensors(source: &dyn Source, name: &str) -> Result<Model, Fault> {
    let listed = indexed(source, &beside(name, &format!("model{INDEX_SUFFIX}")))?;
    let files = listed.filter(|files| files.iter().any(|file| file == name)).or_else(|| shard_names(name));
    read_files(source, name, &files.unwrap_or_else(|| vec![name.into()]))
}

pub fn read_index(source: &dyn Source, name: &str) -> Result<Model, Fault> {
    read_files(source, name, &indexed(source, name)?.unwrap_or_default())
}

fn read_files(source: &dyn Source, given: &str, files: &[String]) -> Result<Model, Fault> {
    let read = |name: &str| safetensors::read(source, name).map_err(|fault| fault.of(source.locate(name)));
    let shards = read_shards(source, files, read)?;
    let Some(config) = config(source, &beside(given, CONFIG))? else {
        unsupported!("there is no {CONFIG} beside it, and safetensors do not describe the model. Put it there");
    };
    let mut weights = gather(shards.iter().flatten(), names::place, &Packing { bits: config.packed_bits() })?;
    orient(&mut weights, config.optional("hidden_size")?);
    let files = files.iter().map(|name| source.locate(name)).collect();
    describe(&config, weights, Format::Safetensors, files)?.finish()
}

pub fn read_config(source: &dyn Source, name: &str, quant: Option<&Quant>) -> Result<Model, Fault> {
    let Some(mut config) = config(source, name)? else { unsupported!("there is no such file") };
    if quant.is_none() && config.get("quantization_config").is_none() {
        let mut modelopt: serde_json::Map<_, _> =
            json::read(source, &beside(name, MODELOPT_CONFIG))?.unwrap_or_default();
        modelopt.remove("quantization").into_iter().for_each(|scheme| config.set_quantisation(scheme));
    }
    let mut weights = gather(shapes::tensors(&config)?.iter(), names::place, &Packing::default())?;
    let storage = Storage::new(&config, quant)?;
    storage.apply(&config, &mut weights);
    let mut model = describe(&config, weights, Format::Config, vec![source.locate(name)])?;
    model.notes.push(storage.note(&config));
    let why = "a config alone does not give their size. They are never read, but take memory that is not counted";
    if config.get("vision_config").or(config.get("audio_config")).is_some() {
        model.unknown.push(Unknown::new("the vision and audio parts", why));
    }
    if config.draft_layers()? > 0 {
        model.unknown.push(Unknown::new("the layers for multi-token prediction", why));
    }
    model.finish()
}

/// GPT-2's matrices and some stacks of experts are saved as `[inputs, outputs]`. Where one side must be the model's
/// width, that shows which way round they are.
fn orient(weights: &mut [Weight], hidden: Option<u64>) {
    for weight in weights {
        let (wide, other) = match weight.role {
            Role::Product(Stage::Input | Stage::Up | Stage::ExpertUp) => (weight.columns, weight.rows),
            Role::Product(Stage::Output | Stage::Down | Stage::ExpertDown) => (weight.rows, weight.columns),
            _ => continue,
        };
        if Some(wide) != hidden && Some(other) == hidden {
            (weight.rows, weight.columns) = (weight.columns, weight.rows);
        }
    }
}

fn describe(config: &Config, mut weights: Vec<Weight>, format: Format, files: Vec<String>) -> Result<Model, Fault> {
    let in_tensors = weights.iter().filter_map(|weight| weight.layer).max().map_or(0, |last| last.min(MAX_LAYERS) + 1);
    let (count, draft) = (config.layer_count()?.unwrap_or(in_tensors), config.draft_layers()?);
    mark_draft_layers(&mut weights, count..count + draft);
    if config.flag("tie_word_embeddings") != Some(false) {
        tie_head(&mut weights);
    }
    let mut unknown = Vec::new();
    if !among(&config.family, KNOWN_FAMILIES) {
        let why = "it is counted from its tensors and config alone, as the known architectures are";
        unknown.push(Unknown::new(format!("the architecture `{}`", config.family), why));
    }
    Ok(Model {
        architecture: config.architecture.clone(),
        name: None,
        format,
        files,
        trained_context: config.tokens("max_position_embeddings"),
        layers: layers::layers(config, count, &weights, &mut unknown)?,
        unknown,
        notes: Vec::new(),
        weights,
    })
}
