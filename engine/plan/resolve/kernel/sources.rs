//! Reads a kernel's files with the plan, so that a run, its resumption and every host of a fleet compile the same text.

use std::collections::HashSet;
use std::sync::LazyLock;

use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;

use crate::base::model::{SourceFile, SourceKind, Sources};
use crate::plan::Loader;
use crate::plan::diagnostic::{At, Code};
use crate::plan::resolve::reader::Reader;
use crate::plan::source::{self, Source};

const MAX_FILE_BYTES: usize = 2 << 20;
const MAX_FILES: usize = 1000;
/// Each header looked for counts as this many bytes of the plan's size limit, which bounds their number.
const LOOK_BYTES: usize = 256;

static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*#\s*include\s*(["<])([^">/\n][^">\n]*)[">]"#).expect("a fixed pattern"));

/// A file or a folder, as the loader is asked for it and as the plan keeps it.
#[derive(Clone)]
struct Place {
    read: Utf8PathBuf,
    kept: Utf8PathBuf,
}

impl Place {
    fn join(&self, name: &str) -> Self {
        Self { read: self.read.join(name), kept: source::tidy(&self.kept.join(name)) }
    }

    fn folder(&self) -> Self {
        let parent = |path: &Utf8Path| path.parent().unwrap_or(path).to_owned();
        Self { read: parent(&self.read), kept: parent(&self.kept) }
    }
}

pub(in crate::plan::resolve) struct SourceReader<'a> {
    loader: &'a dyn Loader,
    plan_files: Vec<Utf8PathBuf>,
    /// The current entry's.
    sources: Sources,
    /// Each source, with the folders in which its headers have been looked for.
    searched: HashSet<(Utf8PathBuf, Vec<String>)>,
}

impl<'a> SourceReader<'a> {
    pub fn new(loader: &'a dyn Loader, plan_files: &[Source]) -> Self {
        let plan_files = plan_files.iter().map(|file| file.path.clone()).collect();
        Self { loader, plan_files, sources: Sources::new(), searched: HashSet::new() }
    }

    /// The files that were added since the last call.
    pub fn take(&mut self) -> Sources {
        self.searched.clear();
        std::mem::take(&mut self.sources)
    }

    /// Keeps the source that the plan names at `at`, and its headers. Gives its key.
    pub fn add(&mut self, name: &str, include_dirs: &[String], at: At, reader: &mut Reader) -> Option<Utf8PathBuf> {
        let plan_file = self.plan_files.get(at.file).cloned().unwrap_or_default();
        let place = |name: &str| Place { read: source::beside(&plan_file, name), kept: reader.path(at, name) };
        let (file, folders) = (place(name), Vec::from_iter(include_dirs.iter().map(|folder| place(folder))));
        if self.searched.insert((file.kept.clone(), include_dirs.into())) {
            match self.loader.read(&file.read) {
                Ok(bytes) => self.keep(&file, &bytes, at, reader)?,
                Err(error) => return reader.fail(at, Code::Unreadable, format!("cannot read {}: {error}", file.read)),
            }
            if SourceKind::of(&file.kept) == Some(SourceKind::Cuda) {
                self.add_headers(file.clone(), &folders, at, reader)?;
            }
        }
        self.sources.contains_key(&file.kept).then_some(file.kept)
    }

    fn keep(&mut self, file: &Place, bytes: &[u8], at: At, reader: &mut Reader) -> Option<()> {
        let path = &file.read;
        if bytes.len() > MAX_FILE_BYTES {
            return reader.fail(at, Code::Limit, format!("{path} is over the limit of 2 MiB"));
        } else if self.sources.len() >= MAX_FILES {
            let advice = "give a library's folder with flags \"-I/PATH\", whose files are not kept with the run";
            return reader.fail(at, Code::Limit, format!("the kernel has over {MAX_FILES} files: {advice}"));
        }
        reader.vars.spend(bytes.len(), at, &mut reader.problems)?;
        self.sources.insert(file.kept.clone(), source::kernel_content(path, bytes));
        Some(())
    }

    /// A header that is not found is left to the compiler: it is the toolkit's, or the preprocessor skips it.
    fn add_headers(&mut self, first: Place, folders: &[Place], at: At, reader: &mut Reader) -> Option<()> {
        let (mut seen, mut pending) = (HashSet::from([first.kept.clone()]), vec![first]);
        while let Some(file) = pending.pop() {
            let Some(SourceFile::Text(text)) = self.sources.get(&file.kept).cloned() else { continue };
            for (_, [bracket, name]) in INCLUDE.captures_iter(&text).map(|found| found.extract()) {
                reader.vars.spend(LOOK_BYTES, at, &mut reader.problems)?;
                let beside = (bracket == "\"").then(|| file.folder());
                for header in beside.iter().chain(folders).map(|folder| folder.join(name)) {
                    if seen.contains(&header.kept) {
                        break;
                    } else if let Ok(bytes) = self.loader.read(&header.read) {
                        self.keep(&header, &bytes, at, reader)?;
                        seen.insert(header.kept.clone());
                        pending.push(header);
                        break;
                    }
                }
            }
        }
        Some(())
    }
}
