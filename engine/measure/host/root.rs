//! Where `/sys` and `/proc` are: this machine's, or a captured tree's.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::base::sys::cpus;

/// The most that is read of a file. No kernel file comes near it; `/proc/cpuinfo` of a large server is the longest.
const LONGEST_FILE: u64 = 8 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Root(Option<PathBuf>);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a captured machine: {why}", dir.display())]
pub struct RootError {
    dir: PathBuf,
    why: String,
}

impl Root {
    pub fn live() -> Self {
        Self(None)
    }

    /// The tree under `dir`, or this machine without one.
    pub fn new(dir: Option<&Path>) -> Result<Self, RootError> {
        let Some(given) = dir else { return Ok(Self::live()) };
        let error = |why: String| RootError { dir: given.to_owned(), why };
        let dir = given.canonicalize().map_err(|cause| error(cause.to_string()))?;
        if !["sys", "proc", "nvml.json"].iter().any(|name| dir.join(name).exists()) {
            return Err(error("it has no sys, proc or nvml.json; name the folder that holds them".into()));
        }
        let root = Self(dir.parent().is_some().then_some(dir));
        super::nvml::check(&root).map_err(error)?;
        Ok(root)
    }

    pub fn is_live(&self) -> bool {
        self.0.is_none()
    }

    /// The full path of a file such as `proc/meminfo`.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.as_deref().unwrap_or(Path::new("/")).join(path)
    }

    pub(super) fn text(&self, path: &str) -> Option<String> {
        text(self.join(path))
    }
}

/// A file's text, trimmed. It is tried once: an offline Jetson sensor answers `EAGAIN` for ever.
pub(super) fn read(path: &Path) -> Result<String, String> {
    let attempt = || -> io::Result<String> {
        let mut bytes = Vec::with_capacity(4096);
        File::open(path)?.take(LONGEST_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned())
    };
    attempt().map_err(|error| format!("{}: {error}", path.display()))
}

/// A file's text, or `None` if it is empty or cannot be read. Use [`read`] where the reason matters.
pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    read(path.as_ref()).ok().filter(|text| !text.is_empty())
}

pub(super) fn integer(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The rest of the line whose first word is `key`, in files such as `meminfo`, `memory.stat` and `uevent`.
pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    const SEPARATORS: [char; 4] = [' ', '\t', ':', '='];
    let rest = text.lines().find_map(|line| line.strip_prefix(key).filter(|rest| rest.starts_with(SEPARATORS)))?;
    Some(rest.trim_start_matches(SEPARATORS).trim_end())
}

/// The number at the start of [`field`].
pub(super) fn integer_field(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.split_whitespace().next()?.parse().ok()
}

/// A folder's entries by name, in order; none if it cannot be listed.
pub(super) fn entries(dir: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let listed = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut all: Vec<_> =
        listed.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect();
    all.sort();
    all
}

/// The entries named `prefix` and a number, in the order of their numbers.
pub(super) fn numbered(dir: impl AsRef<Path>, prefix: &str) -> Vec<(u32, PathBuf)> {
    let number = |name: &str| name.strip_prefix(prefix)?.parse().ok();
    let mut all: Vec<_> = entries(dir).into_iter().filter_map(|(name, path)| Some((number(&name)?, path))).collect();
    all.sort();
    all
}

/// The CPUs in a file such as `cpulist`. A file that is missing, empty or malformed gives none.
pub(super) fn cpu_list(path: impl AsRef<Path>) -> Vec<usize> {
    text(path).and_then(|list| cpus::parse_list(&list).ok()).unwrap_or_default()
}

#[cfg(test)]
pub(super) fn tree(files: &[(&str, &str)]) -> (tempfile::TempDir, Root) {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let root = Root::new(Some(dir.path())).unwrap();
    (dir, root)
}
