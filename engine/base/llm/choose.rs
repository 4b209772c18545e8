//! Finds the model in a folder, and tells a file's format by its first bytes, whatever its name.

use super::error::{Error, Fault, damaged, unsupported};
use super::hf::{self, Quant};
use super::model::Model;
use super::source::{Source, read_existing, shard_names};
use super::{gguf, json};

/// Which model of a [`Source`] is meant.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Pick {
    /// Its only one. safetensors with a config.json come before any GGUFs beside them.
    #[default]
    Only,
    /// A file, or any one shard.
    File(String),
    /// The GGUF whose name has this quantisation, such as `Q4_K_M`.
    Tag(String),
}

/// With `quant`, only config.json is read, and its model is counted as if it were stored so. A GGUF that is stored so
/// already is read instead, since that is exact.
pub fn read(source: &dyn Source, pick: &Pick, quant: Option<&Quant>) -> Result<Model, Error> {
    if let (Pick::Only, Some(quant)) = (pick, quant)
        && let Ok(name) = tagged_model(source, &quant.to_string())
    {
        return read(source, &Pick::File(name), None);
    }
    let name = match pick {
        Pick::File(name) => Ok(name.clone()),
        Pick::Only if quant.is_some() => Ok(hf::CONFIG.into()),
        Pick::Only => only_model(source),
        Pick::Tag(tag) => tagged_model(source, tag),
    };
    let name = name.map_err(|fault| fault.of(source.locate("")))?;
    read_file(source, &name, quant).map_err(|fault| fault.of(source.locate(&name)))
}

fn read_file(source: &dyn Source, name: &str, quant: Option<&Quant>) -> Result<Model, Fault> {
    let start = read_existing(source, name, 0, 256)?.bytes;
    let text = json::decode(&start);
    let is_gguf = start.starts_with(b"GGUF");
    // The length of the header, and then its JSON.
    let is_safetensors = start.get(8) == Some(&b'{') && start[5..8] == [0; 3];
    match text.trim_start() {
        _ if quant.is_some() && (is_gguf || is_safetensors || name.ends_with(hf::INDEX_SUFFIX)) => {
            unsupported!("its tensors have their own types. A quantisation can be chosen only for a config.json")
        }
        _ if is_gguf => gguf::read(source, name),
        _ if is_safetensors => hf::read_safetensors(source, name),
        _ if name.ends_with(hf::INDEX_SUFFIX) => hf::read_index(source, name),
        text if text.starts_with('{') => hf::read_config(source, name, quant),
        _ if start.is_empty() => damaged!("it is empty"),
        text if text.starts_with("version https://git-lfs") => {
            unsupported!("it is a Git LFS pointer, and not the file itself. Run `git lfs pull`")
        }
        text if text.starts_with('<') => damaged!("it is a web page"),
        text if ["lmgg", "fmgg", "tjgg"].iter().any(|magic| text.starts_with(magic)) => {
            unsupported!("it is in one of the formats before GGUF. Convert the model again")
        }
        _ if name.ends_with(".gguf") => gguf::read(source, name),
        _ if name.ends_with(".safetensors") => hf::read_safetensors(source, name),
        _ => unsupported!("it is not GGUF, safetensors or a config.json"),
    }
}

/// The files with this extension, with only the first of each set of shards.
fn models(names: &[String], extension: &str) -> Vec<String> {
    let own = names.iter().filter(|name| name.to_ascii_lowercase().ends_with(extension));
    // macOS leaves `._NAME` beside each file on other systems' drives.
    let visible = own.filter(|name| !name.starts_with('.'));
    let mut firsts: Vec<_> = visible.map(|name| shard_names(name).map_or(name.clone(), |all| all[0].clone())).collect();
    firsts.sort();
    firsts.dedup();
    firsts
}

/// Without the vision parts and importance matrices that are published beside them.
fn gguf_models(names: &[String]) -> Vec<String> {
    let mut all = models(names, ".gguf");
    all.retain(|name| {
        let file = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
        !file.contains("mmproj") && !file.starts_with("imatrix") && !file.ends_with(".imatrix.gguf")
    });
    all
}

fn one_of(source: &dyn Source, mut models: Vec<String>) -> Result<String, Fault> {
    if models.len() == 1 {
        Ok(models.remove(0))
    } else {
        Err(Error::Several { folder: source.locate(""), models }.into())
    }
}

fn only_model(source: &dyn Source) -> Result<String, Fault> {
    let names = source.names()?;
    let has = |name: &str| names.iter().any(|other| other == name);
    let (ggufs, mut safetensors) = (gguf_models(&names), models(&names, ".safetensors"));
    safetensors.retain(|name| !name.contains('/'));
    let usual_index = format!("model{}", hf::INDEX_SUFFIX);
    if !safetensors.is_empty() && (has(hf::CONFIG) || ggufs.is_empty()) {
        let usual = ["model.safetensors", &usual_index].into_iter().find(|name| has(name));
        usual.map_or_else(|| one_of(source, safetensors), |name| Ok(name.into()))
    } else if !ggufs.is_empty() {
        one_of(source, ggufs)
    } else if has(hf::CONFIG) {
        Ok(hf::CONFIG.into())
    } else {
        unsupported!("it has no GGUF, safetensors or config.json")
    }
}

fn tagged_model(source: &dyn Source, tag: &str) -> Result<String, Fault> {
    let all = gguf_models(&source.names()?);
    // `Q6_K` is a word of `m-Q6_K.gguf`, and not of `m-Q6_K_L.gguf`.
    let words = |text: &str| format!("-{}-", text.to_ascii_lowercase().replace(['.', '/'], "-"));
    let tagged: Vec<_> = all.iter().filter(|name| words(name).contains(&words(tag))).cloned().collect();
    if all.is_empty() {
        unsupported!("it has no GGUF, and `{tag}` can only choose one of those");
    } else if tagged.is_empty() {
        unsupported!("it has no GGUF in `{tag}`, only {}", all.join(", "));
    }
    one_of(source, tagged)
}
