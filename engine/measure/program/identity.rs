//! The identity of a file, in a time that does not grow with its size: a model may be 60 GB.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use camino::Utf8Path;
use sha2::{Digest, Sha256};

use crate::base::units::{KIB, MIB, hex};
use crate::results::record::FileIdentity;

/// A file of up to this size is read whole.
const WHOLE_BYTES: u64 = 32 * MIB;

/// Of a larger one, this much is read at its start, where a model has its description, and then evenly spread samples.
const HEAD_BYTES: u64 = 4 * MIB;
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 64 * KIB;

/// The most files that a tracked folder may hold.
const MAX_FILES: usize = 10_000;

pub fn identify(path: &Utf8Path, is_program: bool) -> FileIdentity {
    let path = path.to_owned();
    let unknown =
        FileIdentity { path, is_program, bytes: None, modified: None, sha256: None, sampled: false, error: None };
    let mut contents = Contents::default();
    match contents.add(unknown.path.as_std_path()) {
        Err(error) => FileIdentity { error: Some(error.to_string()), ..unknown },
        Ok(()) => FileIdentity {
            bytes: Some(contents.bytes),
            modified: contents.modified,
            sha256: Some(hex(&contents.digest.finalize())),
            sampled: contents.sampled,
            ..unknown
        },
    }
}

#[derive(Default)]
struct Contents {
    digest: Sha256,
    bytes: u64,
    modified: Option<jiff::Timestamp>,
    sampled: bool,
}

impl Contents {
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return self.add_folder(path);
        } else if !metadata.is_file() {
            return Err(io::Error::other("it is neither a file nor a folder"));
        }
        self.count(&metadata);
        let (file, size) = (File::open(path)?, metadata.len());
        self.sampled = size > WHOLE_BYTES;
        if !self.sampled {
            return self.read(&file, 0, size);
        }
        self.read(&file, 0, HEAD_BYTES)?;
        let stride = (size - SAMPLE_BYTES) / SAMPLES;
        (0..SAMPLES).rev().try_for_each(|back| self.read(&file, size - SAMPLE_BYTES - back * stride, SAMPLE_BYTES))
    }

    /// A folder, such as a model of many shards, is known by the names and sizes of its files, and its newest change.
    fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        self.sampled = true;
        for (count, entry) in
            walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().enumerate()
        {
            if count > MAX_FILES {
                return Err(io::Error::other("the folder holds more than the limit of 10,000 files"));
            }
            let entry = entry?;
            if entry.file_type().is_file() {
                let metadata = entry.metadata()?;
                self.count(&metadata);
                self.digest.update(entry.path().strip_prefix(folder).unwrap_or(folder).as_os_str().as_encoded_bytes());
                self.digest.update(metadata.len().to_le_bytes());
            }
        }
        Ok(())
    }

    fn count(&mut self, metadata: &Metadata) {
        self.bytes += metadata.len();
        self.modified = self.modified.max(metadata.modified().ok().and_then(|time| time.try_into().ok()));
    }

    fn read(&mut self, file: &File, offset: u64, length: u64) -> io::Result<()> {
        let mut block = vec![0; length.min(MIB) as usize];
        for done in (0..length).step_by(MIB as usize) {
            let block = &mut block[..(length - done).min(MIB) as usize];
            file.read_exact_at(block, offset + done)?;
            self.digest.update(block);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_has_its_usual_digest_and_a_huge_one_is_sampled() {
        let folder = tempfile::tempdir().unwrap();
        let path = Utf8Path::from_path(folder.path()).unwrap().join("model");
        fs::write(&path, "abc").unwrap();
        let small = identify(&path, false);
        assert!(small.sha256.unwrap().starts_with("ba7816bf8f01cfea") && !small.sampled);

        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(60 << 30).unwrap();
        let before = identify(&path, false);
        file.write_all_at(b"x", (60 << 30) - 1).unwrap();
        let after = identify(&path, false);
        assert!(before.sampled && before.bytes == after.bytes && before.sha256 != after.sha256);
        assert_eq!(identify(path.parent().unwrap(), false).bytes, Some(60 << 30));
        assert!(identify("/dev/zero".into(), false).error.is_some());
    }
}
