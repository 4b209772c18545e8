//! Reads what `inspect --format json` printed, in the place of the binaries that it describes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::select::TargetSummary;
use super::{Binary, Error};
use crate::base::units::{counted, decode};
use crate::tools::codeobj::{Contents, Coverage, Gpu, Linkage, Object, Problem, Verdict};

/// Enough to see how a file begins, in any encoding.
const HEAD_BYTES: usize = 256;

/// What a saved report has of one file, beside its objects.
pub struct Saved {
    /// The report's own path.
    pub path: PathBuf,
    /// Each object's number in the report.
    pub numbers: Vec<usize>,
    /// Null unless the report was made with a selection, which left some of the file out.
    pub whole: Option<WholeFile>,
}

pub struct WholeFile {
    pub targets: Vec<TargetSummary>,
    pub coverage: Coverage,
    pub link_inputs: usize,
    pub verdict: Option<(Gpu, Verdict)>,
}

#[derive(Deserialize)]
struct Report {
    #[serde(rename = "for")]
    gpu: Option<Gpu>,
    files: Vec<File>,
    objects: Vec<Listed>,
}

#[derive(Deserialize)]
struct File {
    path: PathBuf,
    bytes: u64,
    sha256: String,
    coverage: Coverage,
    problems: Vec<Problem>,
    targets: Vec<TargetSummary>,
    /// The first release had no such field, and told no linkage and no member of an object.
    link_inputs: Option<usize>,
    #[serde(rename = "for")]
    verdict: Option<Verdict>,
}

#[derive(Deserialize)]
struct Listed {
    file: PathBuf,
    number: usize,
    #[serde(flatten)]
    object: Object,
}

pub fn is_json(bytes: &[u8]) -> bool {
    let (Ok(head) | Err(head)) = decode(&bytes[..bytes.len().min(HEAD_BYTES)]);
    head.trim_start().starts_with('{')
}

/// Works out of an object of the first release what later ones record.
fn migrate(object: &mut Object) {
    if Object::is_in_unlinked_section(&object.place) {
        object.linkage = Linkage::Unlinked;
    }
    // Only a wheel's member and a compressed bundle are streams of their own.
    let stream = object.offset_in.as_deref().and_then(|stream| stream.split('!').next());
    let is_bundle = object.offset_in.as_deref().is_some_and(|stream| stream.contains("CCOB@"));
    object.member = stream.filter(|first| !is_bundle || first.contains('/')).map(Into::into);
}

pub fn read(path: &Path, bytes: &[u8]) -> Result<Vec<Binary>, Error> {
    let unfit = |why| Error::Refused(format!("{} is not what `inspect --format json` prints: {why}", path.display()));
    let text = decode(bytes).map_err(|_| unfit("it is not valid text".into()))?;
    let Report { gpu, mut files, objects } = serde_json::from_str(&text).map_err(|error| unfit(error.to_string()))?;
    // A file may have been named twice.
    let (mut of_file, mut seen) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
    for Listed { file, number, object } in objects {
        if seen.insert((file.clone(), object.module, object.offset, object.offset_in.clone())) {
            of_file.entry(file).or_default().push((number, object));
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.path.clone()));
    let binary = |file: File| {
        let (numbers, objects): (Vec<_>, Vec<Object>) = of_file.remove(&file.path).into_iter().flatten().unzip();
        let (link_inputs, targets) = (file.link_inputs.unwrap_or(0), file.targets);
        let sum = |count: fn(&TargetSummary) -> usize| targets.iter().map(count).fold(0, usize::saturating_add);
        let is_whole = objects.len().checked_sub(link_inputs) == Some(sum(|it| it.objects))
            && objects.iter().map(|object| object.kernels.len()).sum::<usize>() == sum(|it| it.kernels);
        let mut contents = Contents { objects, problems: file.problems };
        if file.link_inputs.is_none() {
            contents.objects.iter_mut().for_each(migrate);
            contents.resolve_links();
        }
        let whole = WholeFile { targets, coverage: file.coverage, link_inputs, verdict: gpu.clone().zip(file.verdict) };
        let saved = Saved { path: path.to_owned(), numbers, whole: (!is_whole).then_some(whole) };
        Binary { path: file.path, bytes: file.bytes, sha256: file.sha256, contents, saved: Some(saved) }
    };
    Ok(files.into_iter().map(binary).collect())
}

impl Binary {
    /// What the report has of the whole file, if it lists only a part of it.
    pub(super) fn saved_in_part(&self) -> Option<&WholeFile> {
        self.saved.as_ref()?.whole.as_ref()
    }

    /// For the reader of any answer that comes from a saved report.
    pub fn saved_note(&self) -> Option<String> {
        let (report, held) = (self.saved.as_ref()?.path.display(), self.contents.objects.iter());
        let part = self.saved_in_part().map(|whole| {
            let all = whole.targets.iter().map(|it| it.kernels).fold(0, usize::saturating_add);
            let held: usize = held.map(|object| object.kernels.len()).sum();
            format!(". It was made with a selection, and lists only {held} of the file's {}", counted(all, "kernel"))
        });
        Some(format!(
            "this is from the saved report {report}, and not from the file itself{}",
            part.unwrap_or_default()
        ))
    }

    /// The error for a question that needs what a selection left out.
    pub(super) fn left_out(&self, what: impl std::fmt::Display) -> Error {
        Error::Refused(format!(
            "the saved report of {} was made with a selection, and does not hold {what}; save one without --target, \
             --kernel, --offset and --limit",
            self.path.display()
        ))
    }
}
