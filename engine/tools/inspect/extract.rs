//! Writes payloads to files. Their names are generated here, so no name in the input can point outside the folder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::{Chosen, Error};
use crate::base::sys::mapped;
use crate::tools::codeobj::{self, Kind, Limits, Object, Options};

fn file_name(chosen: &Chosen) -> String {
    let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c), "_");
    let mut source = plain(&chosen.binary.path.file_name().unwrap_or_default().to_string_lossy());
    source.truncate(120);
    let target = chosen.object.target.as_ref().map_or("unknown".to_owned(), |target| plain(&target.to_string()));
    let extension = match chosen.object.kind {
        Kind::Amdgpu => "hsaco".to_owned(),
        kind => kind.to_string(),
    };
    format!("{source}.{}.{target}.{extension}", chosen.number)
}

/// Never follows a link, and never replaces a file: one that is there must be the same already.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match File::create_new(path) {
        Ok(mut file) => file.write_all(bytes).inspect_err(|_| _ = fs::remove_file(path)),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if !path.is_symlink() && mapped::map(path).is_ok_and(|there| *there == *bytes) => Ok(()),
        Err(_) => Err(io::Error::other("something else has that name, and is left as it is; use an empty folder")),
    }
}

/// Writes each object that was decoded whole, and says how many. They are decoded again, as none is kept in memory.
pub fn extract(objects: &[Chosen], folder: &Path, limits: Limits) -> Result<usize, Error> {
    if let Some(saved) = objects.iter().find_map(|chosen| chosen.binary.saved.as_ref()) {
        return Err(Error::Refused(format!(
            "{} is a saved report, and holds no code to extract",
            saved.path.display()
        )));
    }
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    let mut written = 0;
    for of_file in objects.chunk_by(|one, next| std::ptr::eq(one.binary, next.binary)) {
        let mut wanted: HashMap<&str, Vec<PathBuf>> = HashMap::new();
        for (chosen, sha256) in of_file.iter().filter_map(|chosen| Some((chosen, chosen.object.sha256.as_ref()?))) {
            wanted.entry(sha256).or_default().push(folder.join(file_name(chosen)));
            written += 1;
        }
        let state = Mutex::new((wanted, Ok(())));
        let sink = |object: &Object, bytes: &[u8]| {
            let (wanted, outcome) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
            let paths = object.sha256.as_deref().and_then(|sha256| wanted.remove(sha256)).unwrap_or_default();
            if outcome.is_ok() {
                *outcome = paths.iter().try_for_each(|path| write(path, bytes).map_err(Error::io("write", path)));
            }
        };
        let source = &of_file[0].binary.path;
        let bytes = mapped::map(source).map_err(Error::io("read", source))?;
        codeobj::read(&bytes, &Options { limits, hash_objects: true, sink: Some(&sink), cancelled: None });
        let (missed, outcome) = state.into_inner().unwrap_or_else(PoisonError::into_inner);
        outcome?;
        if !missed.is_empty() {
            return Err(Error::Refused(format!(
                "{} did not read the same twice: is it being written?",
                source.display()
            )));
        }
    }
    Ok(written)
}
