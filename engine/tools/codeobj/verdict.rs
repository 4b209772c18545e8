//! Whether a file's code loads on a GPU. A driver loads each module separately: its machine code if any fits, else its
//! PTX.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::contents::modules;
use super::driver::{FIRST_WITH_ZSTD, first_for_gpu};
use super::problem::Cause;
use super::{Contents, Kind, Linkage, Object, Problem, Target, Version};

/// The architectures of Jetson boards. NVIDIA does not promise that they and desktop chips run each other's machine code.
const TEGRA: [u32; 5] = [53, 62, 72, 87, 101];
/// The most reasons that are listed for each verdict.
const MAX_REASONS: usize = 4;
const MAX_TARGETS: usize = 40;
/// A large library may hold modules that are meant only for other GPUs. They are not counted as failures if the modules
/// that load outnumber the rest by this many. In a small file, such a module was more likely built for too few targets.
const MIN_LEAD: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub target: Target,
    /// As a version of CUDA. Without it, the driver is taken to be new enough.
    pub driver: Option<Version>,
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)?;
        self.driver.iter().try_for_each(|driver| write!(f, " with a CUDA {driver} driver"))
    }
}

/// Best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Loads {
    #[strum(to_string = "native code")]
    Native,
    #[strum(to_string = "JIT from PTX")]
    Jit,
    #[strum(to_string = "will not load")]
    WillNotLoad,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// That of its worst module.
    pub verdict: Loads,
    pub modules: BTreeMap<Loads, usize>,
    /// Modules with no code for the GPU, in a large library of which most have some. They are not in `modules`.
    pub for_other_gpus: usize,
    /// Modules with no kernel that only they would bring. They are not in `modules` either.
    #[serde(default)]
    pub not_counted: usize,
    pub reasons: Vec<String>,
    /// Of a wheel: each of its libraries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberVerdict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MemberVerdict {
    pub path: Arc<str>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Verdict {
    fn with_problem(mut self, problem: Option<&Problem>) -> Self {
        if let Some(problem) = problem {
            self.reasons.insert(0, format!("not all of the file could be read: {problem}"));
            self.verdict = Loads::WillNotLoad;
        }
        self
    }

    /// Of a wheel, or of a file that has no module.
    fn of_members(members: Vec<MemberVerdict>) -> Self {
        let (mut modules, mut reasons) = (BTreeMap::new(), Vec::new());
        let mut worst_first = Vec::from_iter(&members);
        worst_first.sort_by_key(|member| Reverse(member.verdict.verdict));
        for MemberVerdict { path, verdict } in worst_first {
            verdict.modules.iter().for_each(|(loads, count)| *modules.entry(*loads).or_default() += count);
            reasons.extend(verdict.reasons.iter().map(|reason| format!("{path}: {reason}")));
        }
        let verdicts = members.iter().map(|member| &member.verdict);
        Self {
            verdict: verdicts.clone().map(|it| it.verdict).max().unwrap_or(Loads::WillNotLoad),
            for_other_gpus: verdicts.clone().map(|it| it.for_other_gpus).sum(),
            not_counted: verdicts.map(|it| it.not_counted).sum(),
            modules,
            reasons,
            members,
        }
    }
}

fn is_tegra(target: &Target) -> bool {
    matches!(target, Target::Cuda(arch) if TEGRA.contains(&arch.sm))
}

impl Gpu {
    /// The object of a module that the driver would take.
    pub fn choose<'a>(&self, module: &'a [Object]) -> Option<&'a Object> {
        let usable = module.iter().filter(|object| self.fits(object) && self.obstacle(object).is_none());
        let is_same_family = |object: &Object| object.target.as_ref().is_some_and(is_tegra) == is_tegra(&self.target);
        usable.max_by_key(|object| (object.kind != Kind::Ptx, is_same_family(object), &object.target))
    }

    pub fn jetson_caveat(&self, object: &Object) -> Option<&'static str> {
        match (is_tegra(&self.target), is_tegra(object.target.as_ref().filter(|_| object.kind == Kind::Cubin)?)) {
            (true, false) => Some("NVIDIA does not promise that a Jetson runs a desktop chip's code"),
            (false, true) => Some("NVIDIA does not promise that a desktop chip runs a Jetson's code"),
            _ => None,
        }
    }

    fn fits(&self, object: &Object) -> bool {
        let fits = |target: &Target| match (object.kind, target, &self.target) {
            (Kind::Ptx | Kind::Ir, Target::Cuda(code), Target::Cuda(device)) => code.runs_on(device.sm),
            _ => target.runs_natively_on(&self.target),
        };
        object.target.as_ref().is_some_and(fits) || object.target_mismatch.as_ref().is_some_and(fits)
    }

    /// Why an object that is meant for this GPU would not load all the same.
    fn obstacle(&self, object: &Object) -> Option<String> {
        match (object.kind, object.linkage) {
            (Kind::Ir, _) | (_, Linkage::Unlinked | Linkage::LinkInput) => {
                Some(format!("the {} must be linked first", object.label()))
            }
            _ => self.obstacle_once_linked(object),
        }
    }

    fn obstacle_once_linked(&self, object: &Object) -> Option<String> {
        let what = object.label();
        if object.problems.iter().any(|problem| problem.cause == Cause::Damaged) {
            return Some(format!("the {what} is damaged"));
        }
        if let Some(outer) = &object.target_mismatch {
            return Some(format!("the {what} is marked as {outer} in its container"));
        }
        let needed = self.oldest_driver(object).filter(|needed| self.driver.is_some_and(|driver| driver < *needed))?;
        Some(match first_driver(object) == Some(needed) {
            true => format!("the {what} needs a CUDA {needed} driver or later"),
            false => format!("{} itself needs a CUDA {needed} driver or later", self.target),
        })
    }

    /// A driver must know both the code and the GPU.
    fn oldest_driver(&self, object: &Object) -> Option<Version> {
        let Target::Cuda(device) = &self.target else { return first_driver(object) };
        first_driver(object).max(first_for_gpu(device.sm))
    }

    fn judge_module(&self, module: &[Object]) -> (Loads, String) {
        let Some(chosen) = self.choose(module) else {
            let obstacles: BTreeSet<_> =
                module.iter().filter(|object| self.fits(object)).filter_map(|object| self.obstacle(object)).collect();
            let offered: BTreeSet<_> = module.iter().map(|object| (object.kind, &object.target)).collect();
            let more = offered.len().checked_sub(MAX_TARGETS + 1).map(|more| format!("and {} more", more + 1));
            let offered = offered.iter().take(MAX_TARGETS).map(|(kind, target)| match (kind, target) {
                (Kind::Cubin | Kind::Amdgpu, Some(target)) => target.to_string(),
                (_, Some(target)) => format!("{kind} for {target}"),
                (_, None) => "code that could not be read".to_owned(),
            });
            let why = match obstacles.into_iter().next() {
                Some(obstacle) => obstacle,
                None => {
                    format!("no code for {}, only {}", self.target, offered.chain(more).collect::<Vec<_>>().join(", "))
                }
            };
            return (Loads::WillNotLoad, why);
        };
        let mut why = chosen.label();
        if self.driver.is_some() && chosen.problems.iter().any(|problem| problem.cause == Cause::Limit) {
            let why = format!("cannot tell, as the {why} was not read: raise --max-payload or --max-total");
            return (Loads::WillNotLoad, why);
        }
        if let Some(needed) = self.oldest_driver(chosen).filter(|_| self.driver.is_none()) {
            why += &format!(", given a CUDA {needed} driver or later");
        }
        why.extend(self.jetson_caveat(chosen).map(|caveat| format!(" ({caveat})")));
        (if chosen.kind == Kind::Ptx { Loads::Jit } else { Loads::Native }, why)
    }

    /// Whether a driver could link these inputs again for this GPU. Each needs code of its own for that.
    fn relink(&self, inputs: &[&[Object]]) -> Result<String, String> {
        let is_usable = |it: &&Object| it.kind != Kind::Ir && self.fits(it) && self.obstacle_once_linked(it).is_none();
        let usable = Vec::from_iter(inputs.iter().filter_map(|input| input.iter().find(is_usable)));
        let parts = format!("the {} parts that it was linked from", inputs.len());
        match usable.iter().max_by_key(|object| self.oldest_driver(object)) {
            Some(newest) if usable.len() == inputs.len() => {
                let needed = self.oldest_driver(newest).filter(|_| self.driver.is_none());
                let given = needed.map(|needed| format!(", given a CUDA {needed} driver or later")).unwrap_or_default();
                Ok(format!("{} of {parts}{given}", newest.label()))
            }
            _ => Err(format!("{} of {parts} have no PTX that would do", inputs.len() - usable.len())),
        }
    }

    fn judge_library(&self, objects: &[Object]) -> Verdict {
        let (inputs, own): (Vec<_>, Vec<_>) = modules(objects).partition(|it| it[0].linkage == Linkage::LinkInput);
        let relinked = self.relink(&inputs);
        let judge = |module: &[Object]| match (self.judge_module(module), module[0].linkage, &relinked) {
            ((Loads::WillNotLoad, _), Linkage::LinkOutput, Ok(how)) => (Loads::Jit, how.clone()),
            ((Loads::WillNotLoad, why), Linkage::LinkOutput, Err(lack)) if matches!(self.target, Target::Cuda(_)) => {
                (Loads::WillNotLoad, format!("{why}; {lack}"))
            }
            (judged, ..) => judged,
        };
        let mut modules = Vec::from_iter(own.iter().map(|module| (*module, judge(module))));
        let loaded = own.iter().filter_map(|module| self.choose(module));
        let loaded: HashSet<_> = loaded.flat_map(|object| &object.kernels).map(|kernel| &kernel.name).collect();
        // A module does not count if it has no kernel, or only ones that another module brings for this GPU.
        let counts = |(module, (loads, _)): &(&[Object], (Loads, String))| {
            let mut kernels = module.iter().flat_map(|object| &object.kernels);
            let unread = module.iter().any(|object| !object.problems.is_empty());
            unread || kernels.any(|kernel| *loads != Loads::WillNotLoad || !loaded.contains(&kernel.name))
        };
        if modules.iter().any(counts) {
            modules.retain(counts);
        }
        let (all, not_counted) = (modules.len(), own.len() + inputs.len() - modules.len());

        // A library that is built for this GPU may keep modules for others too, as cuBLAS does, and pick among them.
        let failing = modules.iter().filter(|(_, (loads, _))| *loads == Loads::WillNotLoad).count();
        let is_elsewhere = |object: &Object| object.target.is_some() && !self.fits(object);
        if all - failing >= failing + MIN_LEAD {
            modules.retain(|(module, (loads, _))| *loads != Loads::WillNotLoad || !module.iter().all(is_elsewhere));
        }
        let for_other_gpus = all - modules.len();
        let mut tally = BTreeMap::new();
        modules.iter().for_each(|(_, (loads, _))| *tally.entry(*loads).or_insert(0) += 1);

        let mut reasons = reasons(modules.into_iter().map(|(_, judged)| judged), all);
        if for_other_gpus > 0 {
            reasons.push(format!(
                "{for_other_gpus} of {all} modules are for other GPUs only: if one of their kernels is launched, it fails"
            ));
        }
        if not_counted > 0 {
            reasons.push(format!("not counted: {not_counted} more, which would add no kernel"));
        }
        let verdict = tally.keys().last().copied().unwrap_or(Loads::WillNotLoad);
        Verdict { verdict, modules: tally, for_other_gpus, not_counted, reasons, members: Vec::new() }
    }

    /// `None` for a file with no GPU code and no damage.
    pub fn judge(&self, contents: &Contents) -> Option<Verdict> {
        let member = |objects: &[Object]| {
            let path = objects[0].member.clone().unwrap_or_default();
            let problem = contents.problems.iter().find(|problem| problem.offset_in.as_ref() == Some(&path));
            MemberVerdict { verdict: self.judge_library(objects).with_problem(problem), path }
        };
        let verdict = match &contents.objects[..] {
            [] if contents.problems.is_empty() => return None,
            all @ [_, ..] if all.iter().all(|object| object.member.is_none()) => self.judge_library(all),
            _ => Verdict::of_members(contents.libraries().map(member).collect()),
        };
        Some(verdict.with_problem(contents.problems.first()))
    }
}

/// The commonest reasons for each verdict, the worst first, and how many modules have another. `all` counts the modules.
fn reasons(judged: impl Iterator<Item = (Loads, String)>, all: usize) -> Vec<String> {
    let mut counts = BTreeMap::new();
    judged.for_each(|judged| *counts.entry(judged).or_insert(0) += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|((loads, _), count)| Reverse((*loads, *count)));
    let mut reasons = Vec::new();
    for alike in counts.chunk_by(|one, next| one.0.0 == next.0.0) {
        let (listed, rest) = alike.split_at(if alike.len() > MAX_REASONS + 1 { MAX_REASONS } else { alike.len() });
        let line = |count: usize, why: &str| match all {
            1 => why.to_owned(),
            _ => format!("{}, {count} of {all} modules: {why}", alike[0].0.0),
        };
        reasons.extend(listed.iter().map(|((_, why), count)| line(*count, why)));
        let left_out = rest.iter().map(|(_, count)| count).sum();
        reasons.extend((left_out > 0).then(|| line(left_out, &format!("for {} other reasons", rest.len()))));
    }
    reasons
}

/// PTX needs a driver as new as its toolkit, and machine code one of the same major version.
fn first_driver(object: &Object) -> Option<Version> {
    let zstd = object.kind != Kind::Amdgpu && object.compression == Some(Codec::Zstd);
    let by_code = object.ptx_version.map(Version::first_driver).or(object.toolkit.map(|toolkit| Version(toolkit.0, 0)));
    by_code.max(zstd.then_some(FIRST_WITH_ZSTD))
}
