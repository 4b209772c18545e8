//! The part of a survey that was asked for, in the form that `inspect --format json` prints.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Binary, Error};
use crate::tools::codeobj::{
    Coverage, Gpu, Kernel, Kind, Linkage, Loads, Object, Problem, Target, Verdict, Version, demangle,
};

#[derive(Default)]
pub struct Selection {
    /// If empty, every target is selected.
    pub targets: Vec<Target>,
    /// Looked for in a kernel's name, mangled or not.
    pub kernel: Option<Regex>,
    /// How many of the selected kernels to skip.
    pub offset: usize,
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(rename = "for")]
    pub gpu: Option<&'a Gpu>,
    /// The worst verdict of any file. With no GPU code at all, nothing will load.
    pub verdict: Option<Loads>,
    pub files: Vec<FileReport<'a>>,
    /// How many are selected, on all pages.
    pub kernels: usize,
    /// Where the next page begins; null on the last.
    pub next_offset: Option<usize>,
    pub objects: Vec<Chosen<'a>>,
}

#[derive(Serialize)]
pub struct FileReport<'a> {
    pub path: Cow<'a, str>,
    pub bytes: u64,
    pub sha256: &'a str,
    pub coverage: Coverage,
    /// Problems in the containers. Each object has a list of its own.
    pub problems: &'a [Problem],
    /// Every target in the file, whatever is selected.
    pub targets: Vec<TargetSummary>,
    /// The objects that its linked code was made from. They are not in `targets`.
    pub link_inputs: usize,
    /// The report that this was read from, in the place of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_in: Option<Cow<'a, str>>,
    #[serde(rename = "for")]
    pub verdict: Option<Verdict>,
}

/// A file's objects of one kind for one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct TargetSummary {
    pub kind: Kind,
    pub target: Option<Target>,
    /// The newest PTX version among them.
    pub ptx_version: Option<Version>,
    pub objects: usize,
    pub partial: usize,
    pub kernels: usize,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Chosen<'a> {
    pub file: Cow<'a, str>,
    /// Its place among all the objects of the survey, from 1.
    pub number: usize,
    #[serde(flatten)]
    pub object: &'a Object,
    pub kernels: Vec<&'a Kernel>,
    #[serde(skip)]
    pub binary: &'a Binary,
}

/// Whether a pattern is in a name. Each name is demangled once, however many targets have it.
pub(super) fn matcher<'a>(pattern: Option<&Regex>) -> impl FnMut(&'a Kernel) -> bool {
    let mut known = HashMap::new();
    move |Kernel { name, .. }| {
        pattern.is_none_or(|pattern| {
            *known.entry(name).or_insert_with(|| pattern.is_match(name) || pattern.is_match(&demangle(name)))
        })
    }
}

/// It fails only for a verdict or a kernel that a saved report does not hold.
pub fn report<'a>(binaries: &'a [Binary], selection: &Selection, gpu: Option<&'a Gpu>) -> Result<Report<'a>, Error> {
    let files = binaries.iter().map(|binary| file_report(binary, gpu)).collect::<Result<Vec<_>, _>>()?;
    let worst = files.iter().filter_map(|file| Some(file.verdict.as_ref()?.verdict)).max();
    let selected = select(binaries, selection);
    let is_unanswered = selected.kernels == 0 && (selection.kernel.is_some() || !selection.targets.is_empty());
    match binaries.iter().find(|binary| is_unanswered && binary.saved_in_part().is_some()) {
        Some(binary) => Err(binary.left_out("such a kernel")),
        None => Ok(Report { gpu, verdict: gpu.map(|_| worst.unwrap_or(Loads::WillNotLoad)), files, ..selected }),
    }
}

/// A report of the selected objects alone, with no files and no verdict.
pub fn select<'a>(binaries: &'a [Binary], selection: &Selection) -> Report<'a> {
    let page = selection.offset..selection.limit.map_or(usize::MAX, |limit| selection.offset.saturating_add(limit));
    let by_kernel = selection.kernel.is_some() || page != (0..usize::MAX);
    let mut matches = matcher(selection.kernel.as_ref());
    let (mut objects, mut selected) = (Vec::new(), 0);
    let all = binaries.iter().flat_map(|binary| binary.contents.objects.iter().zip(0..).map(move |it| (binary, it)));
    for ((binary, (object, at)), number) in all.zip(1..) {
        let number = binary.saved.as_ref().map_or(number, |saved| saved.numbers[at]);
        let is_for = |wanted: &Target| object.target.as_ref().is_some_and(|target| wanted.selects(target));
        if !selection.targets.is_empty() && !selection.targets.iter().any(is_for) {
            continue;
        }
        let mut kernels = Vec::new();
        for kernel in object.kernels.iter().filter(|kernel| matches(kernel)) {
            kernels.extend(page.contains(&selected).then_some(kernel));
            selected += 1;
        }
        // An object that could not be read might hold the kernel that is looked for.
        if !by_kernel || !kernels.is_empty() || page.start == 0 && object.coverage == Coverage::Partial {
            objects.push(Chosen { file: binary.path.to_string_lossy(), number, object, kernels, binary });
        }
    }
    let next_offset = Some(page.end).filter(|end| *end < selected);
    Report { gpu: None, verdict: None, files: Vec::new(), kernels: selected, next_offset, objects }
}

fn targets<'a>(objects: impl Iterator<Item = &'a Object>) -> Vec<TargetSummary> {
    let mut tallies = BTreeMap::new();
    for object @ Object { kind, target, .. } in objects {
        let tally = tallies.entry((kind, target)).or_insert_with(|| {
            let (kind, target) = (*kind, target.clone());
            TargetSummary { kind, target, ptx_version: None, objects: 0, partial: 0, kernels: 0, bytes: 0 }
        });
        tally.ptx_version = tally.ptx_version.max(object.ptx_version);
        tally.objects += 1;
        tally.partial += usize::from(object.coverage == Coverage::Partial);
        tally.kernels += object.kernels.len();
        tally.bytes = tally.bytes.saturating_add(object.bytes.unwrap_or(0));
    }
    tallies.into_values().collect()
}

fn file_report<'a>(binary: &'a Binary, gpu: Option<&Gpu>) -> Result<FileReport<'a>, Error> {
    let is_input = |object: &&Object| object.linkage == Linkage::LinkInput;
    let (contents, whole) = (&binary.contents, binary.saved_in_part());
    let verdict = match (gpu, whole.map(|whole| &whole.verdict)) {
        (None, _) => None,
        (Some(gpu), None) => gpu.judge(contents),
        (Some(gpu), Some(Some((judged, verdict)))) if gpu == judged => Some(verdict.clone()),
        (Some(gpu), Some(_)) => return Err(binary.left_out(format_args!("whether it loads on {gpu}"))),
    };
    Ok(FileReport {
        path: binary.path.to_string_lossy(),
        bytes: binary.bytes,
        sha256: &binary.sha256,
        coverage: whole.map_or_else(|| contents.coverage(), |whole| whole.coverage),
        problems: &contents.problems,
        targets: whole
            .map_or_else(|| targets(contents.objects.iter().filter(|it| !is_input(it))), |it| it.targets.clone()),
        link_inputs: whole.map_or_else(|| contents.objects.iter().filter(is_input).count(), |whole| whole.link_inputs),
        saved_in: binary.saved.as_ref().map(|saved| saved.path.to_string_lossy()),
        verdict,
    })
}
