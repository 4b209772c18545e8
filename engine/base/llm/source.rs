//! Where a model's files come from: a folder on this machine, or whatever else can give a range of a file's bytes.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use super::Error;

/// Part of a file.
pub struct Chunk {
    /// Fewer than were asked for only at the end of the file.
    pub bytes: Vec<u8>,
    pub file_size: u64,
}

/// A folder of files. Names are relative to it, with `/` between their parts.
pub trait Source: Sync {
    /// Every file that may belong to a model.
    fn names(&self) -> Result<Vec<String>, Error>;

    /// Up to `length` bytes from `offset`, or `None` if there is no such file.
    fn read(&self, name: &str, offset: u64, length: u64) -> Result<Option<Chunk>, Error>;

    /// The file as a user would name it. The empty name is the folder itself.
    fn locate(&self, name: &str) -> String;

    /// How many shards to read at once. More hide a network's latency, and take more memory.
    fn readers(&self) -> usize {
        1
    }
}

/// As [`Source::read`], for a file that must be there.
pub(super) fn read_existing(source: &dyn Source, name: &str, offset: u64, length: u64) -> Result<Chunk, Error> {
    let missing = || Error::Unreadable { file: source.locate(name), cause: "there is no such file".into() };
    source.read(name, offset, length)?.ok_or_else(missing)
}

/// `read` of each shard, in their order. A shard that is not there is named as one.
pub(super) fn read_shards<T: Send>(
    source: &dyn Source,
    names: &[String],
    read: impl Fn(&str) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    let read_one = |name: &String| {
        read(name).map_err(|error| match source.read(name, 0, 1) {
            Ok(None) => Error::Unreadable {
                file: source.locate(name),
                cause: "this shard is missing. Put all of the model's shards in one folder".into(),
            },
            _ => error,
        })
    };
    let read_some = |some: &[String]| some.iter().map(read_one).collect::<Result<Vec<T>, Error>>();
    std::thread::scope(|scope| {
        let shares = names.chunks(names.len().div_ceil(source.readers()).max(1));
        let readers: Vec<_> = shares.map(|share| scope.spawn(move || read_some(share))).collect();
        let mut all = Vec::new();
        for reader in readers {
            all.extend(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(all)
    })
}

/// For a name such as `m-00002-of-00003.gguf`, the names of all the shards.
pub(super) fn shard_names(name: &str) -> Option<Vec<String>> {
    let (start, end) = name.rsplit_once("-of-")?;
    let (stem, own) = start.rsplit_once('-')?;
    let count: u16 = end.split_once('.')?.0.parse().ok()?;
    let width = own.len();
    let numbered = (1..=count).contains(&own.parse().ok()?);
    numbered.then(|| (1..=count).map(|number| format!("{stem}-{number:0width$}-of-{end}")).collect())
}

/// A folder on this machine. Links are followed and keep their own names, which the hub's cache relies on.
pub(super) struct Folder(pub PathBuf);

impl Folder {
    fn unreadable(&self, name: &str, error: io::Error) -> Error {
        Error::Unreadable { file: self.locate(name), cause: error.to_string() }
    }

    fn read_range(&self, name: &str, offset: u64, length: u64) -> io::Result<Chunk> {
        let path = self.0.join(name);
        let metadata = fs::metadata(&path)?;
        // Opening a named pipe would wait for its writer.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::with_capacity(length.min(metadata.len().saturating_sub(offset)) as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(Chunk { bytes, file_size: metadata.len() })
    }
}

impl Source for Folder {
    fn names(&self) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(self.0.join(".")).map_err(|error| self.unreadable("", error))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn read(&self, name: &str, offset: u64, length: u64) -> Result<Option<Chunk>, Error> {
        match self.read_range(name, offset, length) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.unreadable(name, error)),
        }
    }

    fn locate(&self, name: &str) -> String {
        if name.is_empty() { self.0.display().to_string() } else { self.0.join(name).display().to_string() }
    }
}
