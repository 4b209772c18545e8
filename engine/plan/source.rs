//! A plan's files: where their bytes come from, and how those become text whichever editor saved them.

use std::fs::File;
use std::io::{self, Read};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use crate::base::assets;
use crate::base::model::{SourceFile, SourceKind};
pub use crate::base::units::decode;

/// A plan with its includes, and each template, as UTF-8.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// A file of this length is over the limit in any encoding.
pub const MAX_READ_BYTES: u64 = 2 * MAX_BYTES as u64 + 4;
/// Starts the path of a plan that is built into the program: `builtin:quick.kdl`.
pub const BUILTIN: &str = "builtin:";

/// Reads the files that a plan names.
pub trait Loader {
    /// A file's bytes. It may stop at [`MAX_READ_BYTES`].
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>>;

    /// An absolute path that is the same for every spelling of one file or folder.
    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf;
}

/// The file system.
pub struct Disk;

impl Loader for Disk {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        path.canonicalize_utf8().or_else(|_| camino::absolute_utf8(path)).unwrap_or_else(|_| path.to_owned())
    }
}

pub(super) fn builtin_name(path: &Utf8Path) -> Option<&str> {
    path.as_str().strip_prefix(BUILTIN)
}

pub(super) fn read(loader: &dyn Loader, path: &Utf8Path) -> io::Result<Vec<u8>> {
    match builtin_name(path) {
        Some(name) => assets::plan(name).map(Into::into).ok_or_else(|| io::Error::other("no such built-in plan")),
        None => loader.read(path),
    }
}

/// The path of the file that the file `from` includes as `name`.
pub(super) fn beside(from: &Utf8Path, name: &str) -> Utf8PathBuf {
    let join = |from: &Utf8Path| from.parent().unwrap_or(from).join(name);
    match builtin_name(from) {
        _ if name.starts_with(BUILTIN) || name.starts_with('/') => name.into(),
        Some(from) => format!("{BUILTIN}{}", tidy(&join(from.into()))).into(),
        None => join(from).components().filter(|part| *part != Utf8Component::CurDir).collect(),
    }
}

/// `path` without `.` and `..`, as far as its text allows.
pub fn tidy(path: &Utf8Path) -> Utf8PathBuf {
    let mut tidy = Utf8PathBuf::new();
    for part in path.components() {
        match (part, tidy.components().next_back()) {
            (Utf8Component::CurDir, _) | (Utf8Component::ParentDir, Some(Utf8Component::RootDir)) => {}
            (Utf8Component::ParentDir, Some(Utf8Component::Normal(_))) => drop(tidy.pop()),
            _ => tidy.push(part),
        }
    }
    if tidy == "" { ".".into() } else { tidy }
}

/// The relative path from the folder `from` to `to`, both absolute.
pub fn relative(from: &Utf8Path, to: &Utf8Path) -> Utf8PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(one, other)| one == other).count();
    let up = from.components().skip(shared).map(|_| Utf8Component::ParentDir);
    tidy(&up.chain(to.components().skip(shared)).collect::<Utf8PathBuf>())
}

/// One of a kernel's files as a plan keeps it.
pub(super) fn kernel_content(path: &Utf8Path, bytes: &[u8]) -> SourceFile {
    match SourceKind::of(path) {
        Some(SourceKind::Cubin) => SourceFile::binary(bytes),
        // A compiler does not mind a comment in an old encoding, and shows any other such byte at its line.
        _ => SourceFile::Text(decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())),
    }
}

/// The same, of a file as it is on the disk now.
pub fn kernel_source(path: &Utf8Path) -> io::Result<SourceFile> {
    Disk.read(path).map(|bytes| kernel_content(path, &bytes))
}

pub(super) struct Source {
    pub path: Utf8PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(path: Utf8PathBuf, text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
        Self { path, text, line_starts }
    }

    /// The number of the line that holds `offset`, and its text before and after that place.
    pub fn split_line(&self, offset: usize) -> (usize, &str, &str) {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        (line, &self.text[self.line_starts[line - 1]..offset], &self.text[offset..end])
    }

    pub fn offset_of_line(&self, line: usize) -> usize {
        self.line_starts.get(line.saturating_sub(1)).copied().unwrap_or(self.text.len())
    }

    /// By the extension; without a known one, as for a pipe, by the first line that is not blank.
    pub fn is_toml(&self) -> bool {
        match self.path.extension().map(str::to_lowercase).as_deref() {
            Some("toml") => true,
            Some("kdl") => false,
            _ => self.text.lines().map(str::trim).find(|line| !line.is_empty()).is_some_and(|line| {
                let assigns = line.split_once('=').is_some_and(|(key, _)| !key.trim().contains([' ', '\t', '/']));
                assigns || line.starts_with(['[', '#'])
            }),
        }
    }
}
