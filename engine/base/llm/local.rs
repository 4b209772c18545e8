//! Opens a model on this machine: a file, a folder, a repository in the hub's cache, or one of Ollama's manifests.

use std::fs;
use std::path::{Path, PathBuf};

use camino::Utf8Path;
use serde::Deserialize;

use super::source::Folder;
use super::{Error, Model, Pick, Quant, json, read};

/// A GGUF or any of its shards, safetensors or their folder, a config.json, or an Ollama blob or manifest.
pub fn open(path: impl AsRef<Path>) -> Result<Model, Error> {
    open_as(path, None)
}

/// With `quant`, `path` is a config.json or its folder, and the model is counted as if it were stored so.
pub fn open_as(path: impl AsRef<Path>, quant: Option<&Quant>) -> Result<Model, Error> {
    let path = path.as_ref();
    if path.is_dir() {
        return read(&Folder(cached_snapshot(path).unwrap_or_else(|| path.into())), &Pick::Only, quant);
    }
    let (folder, name) = split(path)?;
    if let Some(manifest) = Manifest::read(&folder, name) {
        return manifest.open(path, quant);
    }
    read(&folder, &Pick::File(name.into()), quant)
}

/// What people would call the model at `path`: its file's name, or its folder's where every model has a file of that name.
pub fn short_name(path: &Utf8Path) -> &str {
    let is_usual = |name: &&str| *name == "config.json" || name.starts_with("model") && name.contains(".safetensors");
    let name = path.iter().rev().find(|name| !is_usual(name)).unwrap_or(path.as_str());
    name.strip_suffix(".gguf").unwrap_or(name)
}

fn split(path: &Path) -> Result<(Folder, &str), Error> {
    match (path.parent(), path.file_name().and_then(|name| name.to_str())) {
        (Some(folder), Some(name)) => Ok((Folder(folder.into()), name)),
        _ => Err(Error::Unreadable { file: path.display().to_string(), cause: "it has no file name in UTF-8".into() }),
    }
}

/// The hub's cache keeps a repository as `models--OWNER--NAME`, with a folder for each revision.
fn cached_snapshot(repository: &Path) -> Option<PathBuf> {
    let revision = fs::read_to_string(repository.join("refs/main")).ok()?;
    Some(repository.join("snapshots").join(revision.trim())).filter(|snapshot| snapshot.is_dir())
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blob {
    media_type: String,
    digest: String,
    #[serde(default)]
    size: u64,
}

impl Manifest {
    const MAX_BYTES: u64 = 1 << 20;

    fn read(folder: &Folder, name: &str) -> Option<Self> {
        fs::metadata(folder.0.join(name)).ok().filter(|metadata| metadata.len() < Self::MAX_BYTES)?;
        json::read::<Self>(folder, name).ok().flatten().filter(|manifest| !manifest.layers.is_empty())
    }

    fn blob(&self, kind: &str) -> Option<&Blob> {
        self.layers.iter().find(|blob| blob.media_type.strip_prefix("application/vnd.ollama.image.") == Some(kind))
    }

    /// `path` is the manifest's own: `models/manifests/HOST/OWNER/NAME/TAG`, beside `models/blobs`.
    fn open(&self, path: &Path, quant: Option<&Quant>) -> Result<Model, Error> {
        let refuse = |cause: String| Error::Unsupported { file: path.display().to_string(), cause };
        let blob = self.blob("model").ok_or_else(|| refuse("this manifest lists no GGUF".into()))?;
        let name = blob.digest.replace([':', '/'], "-");
        let whole_path = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut folders = whole_path.ancestors().map(|above| above.join("blobs"));
        let Some(blobs) = folders.find(|blobs| blobs.join(&name).exists()) else {
            return Err(refuse(format!("no folder above this manifest has `blobs/{name}`. Run `ollama pull` again")));
        };
        let mut model = read(&Folder(blobs), &Pick::File(name), quant)?;
        let note = |blob: &Blob| format!("Its vision part is a blob of {} bytes, which is not counted.", blob.size);
        model.notes.extend(self.blob("projector").map(note));
        Ok(model)
    }
}
