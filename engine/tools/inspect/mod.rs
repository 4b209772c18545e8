//! The GPU code in files and folders on disk, for `inspect`, `occupancy` and `mcp`. Only `extract` writes.

mod extract;
mod fit;
mod saved;
mod select;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use extract::extract;
pub use fit::{Fit, LaunchConfig, fit, only_arch};
pub use select::{Chosen, FileReport, Report, Selection, report, select};

use crate::base::sys::mapped;
use crate::tools::codeobj::{self, Contents, Format, Options};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {verb} {}: {cause}", path.display())]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is empty", .0.display())]
    Empty(PathBuf),
    #[error(
        "{} is in no format that holds GPU code: ELF, PE, a static archive, a wheel, a fatbin, a CUBIN, PTX, \
         an offload bundle, an AMDGPU code object, or a saved `inspect --format json`",
        .0.display()
    )]
    Unknown(PathBuf),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    fn io(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { verb, path: path.to_owned(), cause }
    }
}

pub struct Binary {
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
    pub contents: Contents,
    /// Null for a file that was read itself.
    pub saved: Option<saved::Saved>,
}

/// What could be read, and what could not. A bad file does not keep the others from being read.
#[derive(Default)]
pub struct Survey {
    pub binaries: Vec<Binary>,
    pub errors: Vec<Error>,
}

/// Reads each file, and from each folder those with GPU code.
pub fn read(paths: &[PathBuf], options: &Options) -> Survey {
    let mut survey = Survey::default();
    for path in paths {
        if path.is_dir() {
            survey.folder(path, options);
        } else {
            match named_file(path, options) {
                Ok(binaries) => survey.binaries.extend(binaries),
                Err(error) => survey.errors.push(error),
            }
        }
    }
    survey
}

/// The file itself, or those that it is a saved report of.
fn named_file(path: &Path, options: &Options) -> Result<Vec<Binary>, Error> {
    let bytes = mapped::map(path).map_err(Error::io("read", path))?;
    if saved::is_json(&bytes) {
        return saved::read(path, &bytes);
    }
    let unknown = || if bytes.is_empty() { Error::Empty(path.into()) } else { Error::Unknown(path.into()) };
    Format::of(&bytes).ok_or_else(unknown)?;
    let (sha256, contents) = codeobj::join(|| codeobj::sha256(&bytes), || codeobj::read(&bytes, options));
    let contents = contents.ok_or_else(unknown)?;
    Ok(vec![Binary { path: path.into(), bytes: bytes.len() as u64, sha256, contents, saved: None }])
}

fn found_file(path: &Path, options: &Options) -> Result<Option<Binary>, Error> {
    let bytes = mapped::map(path).map_err(Error::io("read", path))?;
    // Other data can begin as a COFF or PE file does, so damage alone is no sign of GPU code.
    let sure = || !matches!(Format::of(&bytes), Some(Format::Host)) || bytes.starts_with(b"\x7fELF");
    let contents = codeobj::read(&bytes, options)
        .filter(|contents| !contents.objects.is_empty() || !contents.problems.is_empty() && sure());
    let sha256 = || codeobj::sha256(&bytes);
    Ok(contents.map(|contents| Binary {
        path: path.into(),
        bytes: bytes.len() as u64,
        sha256: sha256(),
        contents,
        saved: None,
    }))
}

impl Survey {
    /// Links are followed to files, and not to folders. A file with several names is read under its first real one.
    fn folder(&mut self, root: &Path, options: &Options) {
        let cancelled = || options.cancelled.is_some_and(|cancelled| cancelled());
        let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
        while let Some(folder) = folders.pop().filter(|_| !cancelled()) {
            let listed = fs::read_dir(&folder).and_then(|mut entries| {
                entries.try_for_each(|entry| {
                    let entry = entry?;
                    match entry.file_type()? {
                        kind if kind.is_dir() => folders.push(entry.path()),
                        kind => files.push((kind.is_symlink(), entry.path())),
                    }
                    Ok(())
                })
            });
            self.errors.extend(listed.map_err(Error::io("read", &folder)).err());
        }
        files.sort();
        let mut seen = HashSet::new();
        for (_, path) in files.iter().take_while(|_| !cancelled()) {
            if path
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() > 0 && seen.insert((file.dev(), file.ino())))
            {
                match found_file(path, options) {
                    Ok(binary) => self.binaries.extend(binary),
                    Err(error) => self.errors.push(error),
                }
            }
        }
    }
}
