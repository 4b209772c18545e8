//! Whether a file's code loads on a GPU. A driver loads each module separately: its machine code if any fits, else its
//! PTX.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::codec::Codec;
use super::driver::{FIRST_WITH_ZSTD, first_for_gpu};
use super::problem::Cause;
use super::{Contents, Kind, Object, Target, Version};

/// The architectures of Jetson boards. NVIDIA does not promise that they run a desktop chip's machine code.
const TEGRA: [u32; 5] = [53, 62, 72, 87, 101];
/// The most reasons that are listed for each verdict.
const MAX_REASONS: usize = 4;
/// A large library may hold modules that are meant only for other GPUs. They are not counted as failures if the modules
/// that load outnumber the rest by this many. In a small file, such a module was more likely built for too few targets.
const MIN_LEAD: i32 = 16;

#[derive(Debug, Clone, PartialEq, Serialize)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Loads {
    #[strum(to_string = "native code")]
    Native,
    #[strum(to_string = "JIT from PTX")]
    Jit,
    #[strum(to_string = "will not load")]
    WillNotLoad,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Verdict {
    /// That of its worst module.
    pub verdict: Loads,
    pub modules: BTreeMap<Loads, usize>,
    /// Modules with no code for the GPU, in a large library of which most have some. They are not in `modules`.
    pub for_other_gpus: usize,
    pub reasons: Vec<String>,
}

impl Gpu {
    /// The object of a module that the driver would take.
    pub fn choose<'a>(&self, module: &'a [Object]) -> Option<&'a Object> {
        let usable = module.iter().filter(|object| self.fits(object) && self.obstacle(object).is_none());
        usable.max_by_key(|object| (object.kind != Kind::Ptx, &object.target))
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
        let what = object.label();
        if object.kind == Kind::Ir {
            return Some(format!("the {what} must be linked first"));
        }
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
            let offered = offered.iter().take(40).map(|(kind, target)| match (kind, target) {
                (Kind::Cubin | Kind::Amdgpu, Some(target)) => target.to_string(),
                (_, Some(target)) => format!("{kind} for {target}"),
                (_, None) => "code that could not be read".to_owned(),
            });
            let why = match obstacles.into_iter().next() {
                Some(obstacle) => obstacle,
                None => format!("no code for {}, only {}", self.target, offered.collect::<Vec<_>>().join(", ")),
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
        if let (Kind::Cubin, Target::Cuda(device), Some(Target::Cuda(code))) =
            (chosen.kind, &self.target, &chosen.target)
            && TEGRA.contains(&device.sm)
            && code.sm != device.sm
        {
            why += " (NVIDIA does not promise that a Jetson runs a desktop chip's code)";
        }
        (if chosen.kind == Kind::Ptx { Loads::Jit } else { Loads::Native }, why)
    }

    /// `None` for a file with no GPU code and no damage.
    pub fn judge(&self, contents: &Contents) -> Option<Verdict> {
        let modules: Vec<_> = contents.modules().map(|module| (module, self.judge_module(module))).collect();
        let loaded = modules.iter().filter_map(|(module, _)| self.choose(module));
        let loaded: HashSet<_> = loaded.flat_map(|object| &object.kernels).map(|kernel| &kernel.name).collect();
        // A module does not count if it has no kernel, or only ones that another module brings for this GPU.
        let counts = |(module, (loads, _)): &&(&[Object], (Loads, String))| {
            let mut kernels = module.iter().flat_map(|object| &object.kernels);
            let unread = module.iter().any(|object| !object.problems.is_empty());
            unread || kernels.any(|kernel| *loads != Loads::WillNotLoad || !loaded.contains(&kernel.name))
        };
        let any_counts = modules.iter().any(|module| counts(&module));
        let modules: Vec<_> = modules.iter().filter(|module| !any_counts || counts(module)).collect();
        // For each library, by how many its modules that load outnumber the others.
        let mut lead = HashMap::new();
        for (module, (loads, _)) in &modules {
            *lead.entry(&module[0].offset_in).or_insert(0) += if *loads == Loads::WillNotLoad { -1 } else { 1 };
        }
        let (mut tally, mut reasons, mut for_other_gpus) = (BTreeMap::new(), BTreeMap::new(), 0);
        for (module, (loads, why)) in &modules {
            // A library that is built for this GPU may keep modules for others too, as cuBLAS does, and pick among
            // them.
            let elsewhere = |object: &Object| object.target.is_some() && !self.fits(object);
            if lead[&module[0].offset_in] >= MIN_LEAD && module.iter().all(elsewhere) {
                for_other_gpus += 1;
            } else {
                *tally.entry(*loads).or_insert(0) += 1;
                *reasons.entry((*loads, why)).or_insert(0) += 1;
            }
        }
        let all = modules.len();
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|((loads, _), count)| Reverse((*loads, *count)));
        let commonest = reasons.chunk_by(|one, next| one.0.0 == next.0.0).flat_map(|of| of.iter().take(MAX_REASONS));
        let mut reasons = Vec::from_iter(commonest.map(|((loads, why), count)| match all {
            1 => (*why).clone(),
            _ => format!("{loads}, {count} of {all} modules: {why}"),
        }));
        if for_other_gpus > 0 {
            reasons.push(format!(
                "{for_other_gpus} of {all} modules are for other GPUs only: if one of their kernels is launched, it fails"
            ));
        }
        let mut verdict = tally.keys().last().copied();
        if let Some(problem) = contents.problems.first() {
            reasons.insert(0, format!("not all of the file could be read: {problem}"));
            verdict = Some(Loads::WillNotLoad);
        }
        verdict.map(|verdict| Verdict { verdict, modules: tally, for_other_gpus, reasons })
    }
}

/// PTX needs a driver as new as its toolkit, and machine code one of the same major version.
fn first_driver(object: &Object) -> Option<Version> {
    let zstd = object.kind != Kind::Amdgpu && object.compression == Some(Codec::Zstd);
    let by_code = object.ptx_version.map(Version::first_driver).or(object.toolkit.map(|toolkit| Version(toolkit.0, 0)));
    by_code.max(zstd.then_some(FIRST_WITH_ZSTD))
}
