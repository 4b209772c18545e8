//! The occupancy of kernels in a binary, using the resources of the code that the device would load.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use regex::Regex;
use serde::Serialize;

use super::select::matcher;
use super::{Binary, Error};
use crate::base::model::Arch;
use crate::tools::codeobj::{Gpu, Kernel, Kind, Linkage, Loads, Object, Target, demangle};
use crate::tools::occupancy::{self, Analysis, Demand, Limits};

/// The launch settings that the user gave. They override those in a binary.
#[derive(Debug, Clone, Copy, Default)]
pub struct LaunchConfig {
    /// By default, the size that fills an SM best.
    pub block: Option<u32>,
    pub registers: Option<u32>,
    /// Beyond a kernel's static shared memory.
    pub shared_bytes: u64,
    pub barriers: Option<u32>,
}

#[derive(Serialize)]
pub struct Fit<'a> {
    pub kernel: &'a str,
    pub target: Option<&'a Target>,
    /// The library of a wheel that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<&'a str>,
    /// The report that its figures were read from, in the place of the binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_in: Option<Cow<'a, str>>,
    #[serde(flatten)]
    pub analysis: Analysis,
}

impl LaunchConfig {
    /// For a kernel of a binary, or for the launch's own figures alone. `None` if a figure is in neither.
    pub fn analyse(&self, limits: &Limits, kernel: Option<&Kernel>) -> Option<Analysis> {
        let own_shared = |kernel: &Kernel| kernel.shared_bytes?.checked_sub(kernel.reserved_shared_bytes.into());
        let max_threads = kernel.and_then(|kernel| kernel.max_threads);
        let mut demand = Demand {
            block: 0,
            registers: self.registers.or_else(|| kernel.filter(|kernel| !kernel.registers_virtual)?.registers)?,
            shared_bytes: kernel.map_or(Some(0), own_shared)?.saturating_add(self.shared_bytes),
            barriers: self.barriers.or_else(|| kernel?.barriers).unwrap_or(1),
        };
        demand.block = self.block.unwrap_or_else(|| limits.best_block(&demand, max_threads));
        Some(occupancy::analyse(limits, &demand, max_threads))
    }
}

fn cubin_sms(binaries: &[Binary]) -> BTreeSet<u32> {
    let sm = |object: &Object| match object.target {
        Some(Target::Cuda(arch)) if object.kind == Kind::Cubin => Some(arch.sm),
        _ => None,
    };
    binaries.iter().flat_map(|binary| &binary.contents.objects).filter_map(sm).collect()
}

/// The architecture of all the CUBINs, if they all have the same one.
pub fn only_arch(binaries: &[Binary]) -> Option<Arch> {
    let sms = cubin_sms(binaries);
    sms.first().filter(|_| sms.len() == 1).map(|sm| Arch { sm: *sm, suffix: None })
}

/// Fails if a saved report has left out the CUBINs that this GPU would load, and would answer with those of an older one.
fn check_held(binary: &Binary, gpu: &Gpu) -> Result<(), Error> {
    let cubins =
        binary.saved_in_part().into_iter().flat_map(|whole| &whole.targets).filter(|it| it.kind == Kind::Cubin);
    let is_held = |best: &&Target| binary.contents.objects.iter().any(|object| object.target.as_ref() == Some(best));
    let best = cubins.filter_map(|it| it.target.as_ref()).filter(|it| it.runs_natively_on(&gpu.target)).max();
    best.filter(|best| !is_held(best)).map_or(Ok(()), |best| Err(binary.left_out(format_args!("the code for {best}"))))
}

/// Each kernel whose name has `pattern` in it, or just the one whose whole name that is. Never empty.
pub fn fit<'a>(
    binaries: &'a [Binary],
    limits: &Limits,
    pattern: Option<&Regex>,
    launch: &LaunchConfig,
) -> Result<Vec<Fit<'a>>, Error> {
    let gpu = Gpu { target: Target::Cuda(Arch { sm: limits.sm, suffix: None }), driver: None };
    binaries.iter().try_for_each(|binary| check_held(binary, &gpu))?;
    let modules = binaries.iter().flat_map(|binary| binary.contents.modules());
    let loaded: Vec<_> = modules.filter_map(|module| gpu.choose(module)).collect();
    let mut objects = binaries.iter().flat_map(|binary| &binary.contents.objects);
    if loaded.is_empty() && objects.any(|object| object.linkage == Linkage::Unlinked) {
        let why =
            "its code is not linked yet, and the linker decides what a kernel uses: give the result of nvcc -dlink";
        return Err(Error::Refused(why.into()));
    }
    if loaded.is_empty()
        && binaries.iter().filter_map(|it| gpu.judge(&it.contents)).any(|it| it.modules.contains_key(&Loads::Jit))
    {
        return Err(Error::Refused(format!(
            "for {gpu} the driver would link its parts anew, and only then is it known what a kernel uses: build it for \
             {gpu}, or give --registers without the binary"
        )));
    }
    if loaded.is_empty() {
        let has: Vec<_> = cubin_sms(binaries).iter().map(|sm| format!("sm_{sm}")).collect();
        let has = if has.is_empty() { "no CUBIN at all".to_owned() } else { format!("CUBINs for {}", has.join(", ")) };
        return Err(Error::Refused(format!("there is no code for {gpu}: it has {has}")));
    }
    let mut matches = matcher(pattern);
    let mut kernels: Vec<_> =
        loaded.iter().flat_map(|object| object.kernels.iter().map(move |kernel| (*object, kernel))).collect();
    kernels.retain(|(_, kernel)| matches(kernel));
    let is_named = |kernel: &Kernel| {
        pattern.is_some_and(|name| {
            name.as_str() == kernel.name || demangle(&kernel.name).split('(').next() == Some(name.as_str())
        })
    };
    if kernels.iter().any(|(_, kernel)| is_named(kernel)) {
        kernels.retain(|(_, kernel)| is_named(kernel));
    }
    let mut seen = HashSet::new();
    kernels
        .retain(|(object, kernel)| seen.insert((&object.member, &kernel.name, kernel.registers, kernel.shared_bytes)));
    let saved_in = binaries.first().and_then(|binary| Some(binary.saved.as_ref()?.path.to_string_lossy()));
    let fit = |(object, kernel): &(&'a Object, &'a Kernel)| {
        let mut analysis = launch.analyse(limits, Some(kernel))?;
        analysis.notes.extend(gpu.jetson_caveat(object).map(String::from));
        let (target, member) = (object.target.as_ref(), object.member.as_deref());
        Some(Fit { kernel: &kernel.name, target, member, saved_in: saved_in.clone(), analysis })
    };
    let fits: Vec<_> = kernels.iter().filter_map(fit).collect();
    Err(Error::Refused(match kernels.first() {
        _ if !fits.is_empty() => return Ok(fits),
        None if let Some(binary) = binaries.iter().find(|binary| binary.saved_in_part().is_some()) => {
            return Err(binary.left_out("such a kernel"));
        }
        None => format!("the code for {gpu} has no such kernel; `echolock inspect --kernel .` lists them"),
        Some((_, kernel)) if kernel.registers_virtual && launch.registers.is_none() => {
            format!("for {gpu} there is only PTX, whose registers are virtual: compile it, or give --registers")
        }
        Some((_, kernel)) => {
            format!("what {} uses is not known until it is compiled and linked", demangle(&kernel.name))
        }
    }))
}
