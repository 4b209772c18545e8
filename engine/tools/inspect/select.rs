//! The part of a survey that was asked for, in the form that `inspect --format json` prints.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use regex::Regex;
use serde::Serialize;

use super::Binary;
use crate::tools::codeobj::{Coverage, Gpu, Kernel, Kind, Loads, Object, Problem, Target, Verdict, Version, demangle};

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
    pub targets: Vec<TargetSummary<'a>>,
    #[serde(rename = "for")]
    pub verdict: Option<Verdict>,
}

/// A file's objects of one kind for one target.
#[derive(Serialize)]
pub struct TargetSummary<'a> {
    pub kind: Kind,
    pub target: Option<&'a Target>,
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

pub fn report<'a>(binaries: &'a [Binary], selection: &Selection, gpu: Option<&'a Gpu>) -> Report<'a> {
    let files: Vec<_> = binaries.iter().map(|binary| file_report(binary, gpu)).collect();
    let worst = files.iter().filter_map(|file| Some(file.verdict.as_ref()?.verdict)).max();
    let page = selection.offset..selection.limit.map_or(usize::MAX, |limit| selection.offset.saturating_add(limit));
    let by_kernel = selection.kernel.is_some() || page != (0..usize::MAX);
    let mut matches = matcher(selection.kernel.as_ref());
    let (mut objects, mut selected) = (Vec::new(), 0);
    let all = binaries.iter().flat_map(|binary| binary.contents.objects.iter().map(move |object| (binary, object)));
    for ((binary, object), number) in all.zip(1..) {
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
    Report {
        gpu,
        verdict: gpu.map(|_| worst.unwrap_or(Loads::WillNotLoad)),
        files,
        kernels: selected,
        next_offset: Some(page.end).filter(|end| *end < selected),
        objects,
    }
}

fn file_report<'a>(binary: &'a Binary, gpu: Option<&Gpu>) -> FileReport<'a> {
    let mut tallies = BTreeMap::new();
    for object in &binary.contents.objects {
        let (kind, target) = (object.kind, object.target.as_ref());
        let none = TargetSummary { kind, target, ptx_version: None, objects: 0, partial: 0, kernels: 0, bytes: 0 };
        let tally = tallies.entry((kind, target)).or_insert(none);
        tally.ptx_version = tally.ptx_version.max(object.ptx_version);
        tally.objects += 1;
        tally.partial += usize::from(object.coverage == Coverage::Partial);
        tally.kernels += object.kernels.len();
        tally.bytes += object.bytes.unwrap_or(0);
    }
    FileReport {
        path: binary.path.to_string_lossy(),
        bytes: binary.bytes,
        sha256: &binary.sha256,
        coverage: binary.contents.coverage(),
        problems: &binary.contents.problems,
        targets: tallies.into_values().collect(),
        verdict: gpu.and_then(|gpu| gpu.judge(&binary.contents)),
    }
}
