//! Finds a model's weight files, and opens them for reading only.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};
use tempfile::NamedTempFile;

use crate::base::units::MIB;
use crate::measure::harness::{Result, Stop};

/// A folder may hold the same weights in several formats. An engine loads one, and so does the probe: the first here.
const WEIGHT_EXTENSIONS: [&str; 5] = ["safetensors", "gguf", "bin", "pt", "pth"];

pub struct WeightFile {
    pub path: Utf8PathBuf,
    pub file: File,
    pub bytes: u64,
    /// Whether it is this user's. Linux keeps another user's access time up to date, and hides its page cache.
    pub is_owned: bool,
    modified: Option<SystemTime>,
}

/// The files that `model` stands for, in order. None is empty.
pub fn list(model: &Utf8Path) -> Result<Vec<(Utf8PathBuf, u64)>> {
    let paths = if model.is_dir() { in_folder(model)? } else { gguf_shards(model).unwrap_or(vec![model.into()]) };
    let mut files = Vec::new();
    for path in paths {
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, error))?;
        // A pipe or a device may never end.
        if !metadata.is_file() {
            return Err(unreadable(&path, "it is not a regular file"));
        }
        files.extend((metadata.len() > 0).then_some((path, metadata.len())));
    }
    if files.is_empty() {
        return Err(Stop::Failed(format!(
            "{model} is empty, so there is nothing to load: check that it was downloaded"
        )));
    }
    Ok(files)
}

pub fn total_bytes(model: &Utf8Path) -> Result<u64> {
    Ok(list(model)?.iter().fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes)))
}

fn unreadable(path: &Utf8Path, cause: impl std::fmt::Display) -> Stop {
    Stop::Failed(format!("{path} cannot be read: {cause}; set model to a file or a folder of weights"))
}

/// Every shard of a file that is named like `model-00002-of-00005.gguf`.
fn gguf_shards(path: &Utf8Path) -> Option<Vec<Utf8PathBuf>> {
    let (rest, count) = path.as_str().strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, index) = rest.rsplit_once('-')?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() == 5);
    let (index, last) = (number(index)?, number(count)?);
    let shards = (1..=last).map(|index| format!("{stem}-{index:05}-of-{count}.gguf").into());
    (1..=last).contains(&index).then(|| shards.collect())
}

/// The weights in the folder itself, or else in the folders just below it, as a diffusion pipeline keeps them.
fn in_folder(folder: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    folder.read_dir().map_err(|error| unreadable(folder, error))?;
    for depth in [1, 2] {
        let entries = walkdir::WalkDir::new(folder).min_depth(depth).max_depth(depth).sort_by_file_name();
        let paths = entries.into_iter().flatten().filter_map(|entry| Utf8PathBuf::try_from(entry.into_path()).ok());
        let paths: Vec<_> = paths.filter(|path| !path.is_dir()).collect();
        for extension in WEIGHT_EXTENSIONS {
            let found = paths.iter().filter(|path| path.extension() == Some(extension)).cloned();
            // Mistral's folders hold all of the weights twice: in shards, and in `consolidated.safetensors`.
            let is_copy = |path: &Utf8PathBuf| path.file_name().is_some_and(|name| name.starts_with("consolidated"));
            let (copies, shards): (Vec<_>, Vec<_>) = found.partition(is_copy);
            if let Some(files) = [shards, copies].into_iter().find(|files| !files.is_empty()) {
                return Ok(files);
            }
        }
    }
    let extensions = WEIGHT_EXTENSIONS.map(|extension| format!(".{extension}")).join(", ");
    Err(Stop::Failed(format!("{folder} holds no weights ({extensions}): set model to the file itself")))
}

/// Writes pseudo-random bytes to a file that is removed when it is dropped.
pub fn scratch(folder: &Utf8Path, bytes: u64, seed: u64) -> Result<(NamedTempFile, Utf8PathBuf)> {
    let write = || -> io::Result<_> {
        fs::create_dir_all(folder)?;
        let (mut file, mut piece) = (NamedTempFile::new_in(folder)?, vec![0; MIB.min(bytes) as usize]);
        let mut random = fastrand::Rng::with_seed(seed);
        for offset in (0..bytes).step_by(piece.len()) {
            random.fill(&mut piece);
            file.write_all(&piece[..MIB.min(bytes - offset) as usize])?;
        }
        let path = Utf8PathBuf::try_from(file.path().to_owned()).map_err(io::Error::other)?;
        Ok((file, path))
    };
    let shown = folder.parent().unwrap_or(folder);
    write().map_err(|error| Stop::Failed(format!("cannot write a scratch file in {shown}: {error}")))
}

fn open(path: &Utf8Path, flags: i32) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(flags).open(path)
}

impl WeightFile {
    pub fn open(path: Utf8PathBuf) -> Result<Self> {
        let opened = match open(&path, libc::O_NOATIME) {
            Ok(file) => Ok((file, true)),
            Err(_) => open(&path, 0).map(|file| (file, false)),
        };
        let (file, is_owned) = opened.map_err(|error| unreadable(&path, error))?;
        let metadata = file.metadata().map_err(|error| unreadable(&path, error))?;
        Ok(Self { path, file, bytes: metadata.len(), is_owned, modified: metadata.modified().ok() })
    }

    /// Opens it again, for reads that pass the page cache by.
    pub fn open_direct(&self) -> Result<File> {
        open(&self.path, libc::O_DIRECT | if self.is_owned { libc::O_NOATIME } else { 0 }).map_err(|error| {
            Stop::Unsupported(format!("the file system of {} does not allow O_DIRECT: {error}", self.path))
        })
    }

    /// Reads at `offset` through `handle`, which is this file's. What lies past its end is filled with zeros.
    pub fn read(&self, handle: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let (wanted, mut read) = ((self.bytes - offset).min(into.len() as u64) as usize, 0);
        // O_DIRECT takes only whole blocks, so the last read asks for more than there is.
        while read < wanted {
            match handle.read_at(&mut into[read..], offset + read as u64) {
                Ok(0) => return Err(io::Error::other("it has become shorter")),
                Ok(count) => read += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        into[wanted..].fill(0);
        Ok(())
    }

    pub fn failed(&self, verb: &str, error: io::Error) -> Stop {
        Stop::Failed(format!("cannot {verb} {}: {error}", self.path))
    }

    pub fn has_changed(&self) -> bool {
        self.file.metadata().is_ok_and(|now| (now.len(), now.modified().ok()) != (self.bytes, self.modified))
    }

    /// What it takes on the disk, which is less than its length if it has holes or is compressed.
    pub fn stored_bytes(&self) -> u64 {
        self.file.metadata().map_or(self.bytes, |metadata| 512 * metadata.blocks())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that `model` stands for, in a folder that holds `names`.
    fn listed(names: &[&str], model: &str) -> Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let root = Utf8Path::from_path(folder.path()).unwrap();
        for name in names {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), "x").unwrap();
        }
        Ok(list(&root.join(model))?.iter().map(|(path, _)| path.strip_prefix(root).unwrap().to_string()).collect())
    }

    #[test]
    fn a_folder_stands_for_its_weights_in_one_format() {
        let names = ["b.safetensors", "a.safetensors", "consolidated.safetensors", "model.bin", "old/x.safetensors"];
        assert_eq!(listed(&names, "").unwrap(), ["a.safetensors", "b.safetensors"]);
        assert_eq!(listed(&["config.json", "unet/a.bin", "vae/a.bin"], "").unwrap(), ["unet/a.bin", "vae/a.bin"]);
        assert!(listed(&["config.json"], "").unwrap_err().to_string().contains("holds no weights"));
    }

    #[test]
    fn one_shard_stands_for_all_and_a_missing_one_is_named() {
        let shards = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
        assert_eq!(listed(&shards, shards[1]).unwrap(), shards);
        assert!(listed(&shards[..1], shards[0]).unwrap_err().to_string().contains(shards[1]));
        assert_eq!(listed(&["best-1-of-2.gguf"], "best-1-of-2.gguf").unwrap(), ["best-1-of-2.gguf"]);
    }
}
