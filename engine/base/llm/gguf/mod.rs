//! Models in GGUF, in one file or in shards.

mod architectures;
mod cursor;
mod header;
mod layers;
mod names;

use header::Header;
use layers::Keys;

use super::error::{Fault, damaged, unsupported};
use super::model::{Format, Model, mark_draft_layers, tie_head};
use super::packing::Packing;
use super::source::{Source, read_shards, shard_names};
use super::tensor::among;
use super::weight::gather;

/// `name` is the model's file, or any one of its shards.
pub fn read(source: &dyn Source, name: &str) -> Result<Model, Fault> {
    let (header, files) = read_all(source, name)?;
    let Some(architecture) = header.text("general.architecture") else {
        unsupported!("it has no `general.architecture`, so it is no model");
    };
    match header.text("general.type") {
        _ if architecture == "clip" => unsupported!("it is a model's vision or audio part. Name the model's main file"),
        Some("adapter") => unsupported!("it is an adapter for a model. Name the model's own file"),
        _ if among(architecture, architectures::NOT_DECODERS) => {
            unsupported!("`{architecture}` models do not decode token by token, so they have no such ceiling")
        }
        _ => {}
    }
    let mut keys = Keys::new(&header, architecture);
    let (count, draft) = keys.layer_counts()?;
    let mut weights = gather(header.tensors.iter(), names::place, &Packing::default())?;
    mark_draft_layers(&mut weights, count..count + draft);
    tie_head(&mut weights);
    let model = Model {
        architecture: architecture.into(),
        name: header.text("general.name").map(String::from),
        format: Format::Gguf,
        files: files.iter().map(|name| source.locate(name)).collect(),
        trained_context: keys.tokens("context_length"),
        layers: keys.layers(count, &weights)?,
        unknown: keys.unknown,
        notes: keys.notes,
        weights,
    };
    model.finish()
}

/// The first shard's keys with the tensors of all, and the shards' names.
fn read_all(source: &dyn Source, name: &str) -> Result<(Header, Vec<String>), Fault> {
    let given = Header::read(source, name)?;
    let count = given.count("split.count").unwrap_or(1);
    if count <= 1 {
        return Ok((given, vec![name.into()]));
    }
    let Some(names) = shard_names(name).filter(|names| names.len() as u64 == count) else {
        unsupported!("it is one of {count} shards, which must have names such as `model-00001-of-{count:05}.gguf`");
    };
    let others: Vec<_> = names.iter().filter(|other| *other != name).cloned().collect();
    let read = |name: &str| Header::read(source, name).map_err(|fault| fault.of(source.locate(name)));
    let mut shards = read_shards(source, &others, read)?;
    shards.insert(names.iter().position(|other| other == name).unwrap_or(0), given);
    for (index, (shard, name)) in (0..).zip(shards.iter().zip(&names)) {
        if let Some(number) = shard.count("split.no").filter(|&number| number != index) {
            damaged!("`{name}` holds shard {}", number.saturating_add(1));
        }
    }
    let mut whole = shards.remove(0);
    whole.tensors.extend(shards.into_iter().flat_map(|shard| shard.tensors));
    match whole.count("split.tensors.count") {
        Some(promised) if promised != whole.tensors.len() as u64 => {
            damaged!("its shards have {} tensors, and should have {promised}", whole.tensors.len())
        }
        _ => Ok((whole, names)),
    }
}
