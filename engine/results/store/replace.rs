//! Replaces a file whole. A reader sees the old file or the new, and a failure leaves the old and nothing else.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use camino::{Utf8Path, Utf8PathBuf};

use super::Error;

/// The longest chain of links that Linux follows.
const MAX_LINKS: usize = 40;

/// A file's new content, written beside it under a temporary name. It is removed if it is dropped.
struct Replacement {
    path: Utf8PathBuf,
    draft: Utf8PathBuf,
}

impl Replacement {
    fn write(path: &Utf8Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self, Error> {
        let name = format!(".{}.{}.tmp", path.file_name().unwrap_or_default(), std::process::id());
        let replacement = Self { path: path.to_owned(), draft: path.with_file_name(name) };
        let write = || {
            let mut file = BufWriter::new(File::create(&replacement.draft)?);
            if let Ok(old) = fs::metadata(path) {
                // Some file systems have no permissions to keep.
                let _ = file.get_ref().set_permissions(old.permissions());
            }
            fill(&mut file)?;
            file.into_inner()?.sync_data()
        };
        write().map_err(Error::io("write", path))?;
        Ok(replacement)
    }

    /// Puts it in the place of the old file.
    fn commit(self) -> Result<(), Error> {
        fs::rename(&self.draft, &self.path).map_err(Error::io("write", &self.path))
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

/// Replaces `path` with what `fill` writes.
pub fn replace_file(path: &Utf8Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    Replacement::write(path, fill)?.commit()
}

/// [`replace_file`] with `value` as indented JSON.
pub fn write_json(path: &Utf8Path, value: &impl serde::Serialize) -> Result<(), Error> {
    replace_file(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        file.write_all(b"\n")
    })
}

/// Writes files that the user has named, and their folders. It replaces none until all are written, so that a full disk
/// cannot leave an old page with new plots.
pub fn replace_all<'a>(files: impl IntoIterator<Item = (Utf8PathBuf, &'a str)>) -> Result<(), Error> {
    let mut replacements = Vec::new();
    for (path, text) in files {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::io("write", &path))?;
        match file_to_replace(&path) {
            Some(file) => replacements.push(Replacement::write(&file, |out| out.write_all(text.as_bytes()))?),
            None => match fs::write(&path, text) {
                Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                    return Err(Error::io("write", &path)(cause));
                }
                _ => {}
            },
        }
    }
    replacements.into_iter().try_for_each(Replacement::commit)
}

/// Where `path` leads through any links. `None` for what must be written in place: a pipe, a device, or an open
/// descriptor such as /dev/stdout.
fn file_to_replace(path: &Utf8Path) -> Option<Utf8PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link_utf8() else {
            return (path.is_file() || !path.exists()).then_some(path);
        };
        let folder = camino::absolute_utf8(&path).ok()?.parent()?.canonicalize_utf8().ok()?;
        path = (!folder.starts_with("/proc")).then(|| folder.join(target))?;
    }
    None
}
