//! The tools `inspect` and `occupancy`.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Error, Result, bail, ensure};
use camino::Utf8Path;
use regex::Regex;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Page, short};
use super::{Call, ToolArgs};
use crate::base::model::Arch;
use crate::tools::codeobj::{Gpu, Options, Version, demangle};
use crate::tools::inspect::{self, LaunchConfig, Selection, Survey};
use crate::tools::occupancy::{Analysis, Limits};
use crate::tools::target_gpu::TargetGpu;

const MAX_WARNINGS: usize = 5;

/// Identifies one version of one file: its path; its device, inode and size; and its change time.
type Stamp = (PathBuf, [u64; 3], [i64; 2]);

/// The file that was read last, so that its next page needs no second read. The lock also lets only one call read at a
/// time, which bounds the memory in use.
#[derive(Default)]
pub struct SurveyCache(Mutex<Option<(Stamp, Arc<Survey>)>>);

fn read(path: &Path, call: &Call) -> Result<Arc<Survey>> {
    let stamp =
        |file: Metadata| (path.to_owned(), [file.dev(), file.ino(), file.len()], [file.ctime(), file.ctime_nsec()]);
    let stamp = path.metadata().ok().filter(Metadata::is_file).map(stamp);
    let mut last = call.cache.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, survey)) = last.as_ref().filter(|(of, _)| Some(of) == stamp.as_ref()) {
        return Ok(survey.clone());
    }
    *last = None;
    let options = Options { hash_objects: true, cancelled: Some(call.cancelled), ..Options::default() };
    let survey = inspect::read(&[path.to_owned()], &options);
    ensure!(!(call.cancelled)(), "cancelled");
    if let ([], [error, ..]) = (&survey.binaries[..], &survey.errors[..]) {
        bail!("{error}");
    }
    let survey = Arc::new(survey);
    *last = stamp.map(|stamp| (stamp, survey.clone()));
    Ok(survey)
}

fn warnings(survey: &Survey) -> Vec<String> {
    let of_files = survey.binaries.iter().flat_map(|binary| {
        let all = binary.saved_note().into_iter().chain(binary.contents.warnings());
        all.map(|warning| format!("{}: {warning}", binary.path.display()))
    });
    survey.errors.iter().map(ToString::to_string).chain(of_files).take(MAX_WARNINGS).collect()
}

fn pattern(text: Option<&str>) -> Result<Option<Regex>> {
    text.map(Regex::new).transpose().context("kernel is not a regular expression")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    /// A library, program, archive, wheel, fatbin, CUBIN, PTX or AMD code object, a folder of them, or a saved `inspect --format json`.
    path: PathBuf,
    /// List the kernels for this target, such as sm_121 or gfx1151.
    target: Option<String>,
    /// List the kernels with this regular expression in their name, mangled or not. "." lists all.
    kernel: Option<String>,
    /// Say whether it loads on this target: "native", "jit" or "will_not_load", and why.
    #[serde(rename = "for")]
    gpu: Option<String>,
    /// The NVIDIA driver that "for" judges by, such as "13.0" or "580.65".
    driver: Option<String>,
    /// How many kernels to pass over; in the summary of a folder, how many files.
    offset: Option<usize>,
    /// The most to list. By default 20.
    limit: Option<usize>,
}

impl ToolArgs for Inspect {
    const NAME: &str = "inspect";
    const DESCRIPTION: &str = "The GPU code in a binary, read without running it. With only a path, a summary by \
        target. With target, kernel, offset or limit, a page of kernels with their registers, shared memory, stack, \
        spills and parameters.";

    fn answer(self, call: &Call) -> Result<Value> {
        ensure!(self.gpu.is_some() || self.driver.is_none(), "driver goes with \"for\"");
        let driver = self.driver.as_deref().map(Version::of_driver).transpose().map_err(Error::msg)?;
        let target = |text: Option<String>| text.map(|text| text.parse()).transpose().map_err(Error::msg);
        let gpu = target(self.gpu)?.map(|target| Gpu { target, driver });
        let (targets, kernel) = (Vec::from_iter(target(self.target)?), pattern(self.kernel.as_deref())?);
        let pages_a_file = (self.offset.is_some() || self.limit.is_some()) && !self.path.is_dir();
        let (survey, page) = (read(&self.path, call)?, Page::new(self.offset, self.limit));

        let whole =
            inspect::report(&survey.binaries, &Selection { limit: Some(0), ..Selection::default() }, gpu.as_ref())?;
        let rest = json!({"verdict": whole.verdict, "kernels": whole.kernels, "warnings": warnings(&survey)});
        if targets.is_empty() && kernel.is_none() && !pages_a_file {
            return Ok(page.of("files", &whole.files, &rest));
        }
        Ok(page.fill(|limit| {
            let (targets, kernel) = (targets.clone(), kernel.clone());
            let selection = Selection { targets, kernel, offset: page.offset, limit: Some(limit) };
            let mut report = inspect::select(&survey.binaries, &selection);
            // The warnings tell of those that could not be read.
            report.objects.retain(|chosen| !chosen.kernels.is_empty());
            let mut reply = rest.clone();
            (reply["objects"], reply["kernels"]) = (json!(report.objects), report.kernels.into());
            reply["next_offset"] = report.next_offset.into();
            for (at, chosen) in report.objects.iter().enumerate() {
                for (index, kernel) in chosen.kernels.iter().enumerate() {
                    reply["objects"][at]["kernels"][index]["demangled"] = short(&demangle(&kernel.name)).into();
                }
            }
            reply
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Occupancy {
    /// From sm_75 to sm_121. A binary with CUBINs for one architecture needs none.
    arch: Option<String>,
    /// In place of arch: an env.json or a run directory, whose first CUDA device gives the limits.
    env: Option<String>,
    /// Threads in a block. By default the size that fills an SM best.
    block: Option<u32>,
    /// Registers of each thread. Needed without a binary.
    registers: Option<u32>,
    /// Bytes of shared memory for a block; with a binary, the dynamic part.
    #[serde(alias = "shared_bytes")]
    shared: Option<u64>,
    /// Named barriers that a block uses. By default 1.
    barriers: Option<u32>,
    /// A binary, or its saved `inspect --format json`, whose kernels give the registers, shared memory and launch bounds.
    path: Option<PathBuf>,
    /// A kernel's name in that binary, or a regular expression for several.
    kernel: Option<String>,
    /// Whether to add the occupancy at every block size.
    sweep: Option<bool>,
    /// How many kernels to pass over.
    offset: Option<usize>,
    /// The most kernels to list. By default 20.
    limit: Option<usize>,
}

impl Occupancy {
    fn limits(&self, its_own: Option<Arch>) -> Result<Limits> {
        Ok(match (&self.arch, &self.env) {
            (Some(_), Some(_)) => bail!("give arch or env, and not both"),
            (Some(arch), None) => Limits::of_sm(arch.parse::<Arch>().map_err(Error::msg)?.sm)?,
            (None, Some(path)) => {
                let env = Some(super::runs::on_disk(Utf8Path::new(path))?);
                Limits::of_device(&TargetGpu { device: None, env }.cuda_device()?)?
            }
            (None, None) => Limits::of_sm(its_own.context("give arch, such as sm_121, or env")?.sm)?,
        })
    }

    fn brief(&self, analysis: &Analysis) -> Value {
        let mut brief = json!(analysis);
        if let Some(fields) = brief.as_object_mut() {
            fields.retain(|key, _| key != "limits" && (key != "sweep" || self.sweep == Some(true)));
        }
        brief
    }
}

impl ToolArgs for Occupancy {
    const NAME: &str = "occupancy";
    const DESCRIPTION: &str = "How many blocks of a CUDA kernel one SM holds, what limits them, and the smallest \
        change that would raise that. From figures, or from the kernels of a binary.";

    fn answer(self, call: &Call) -> Result<Value> {
        ensure!(self.block != Some(0), "a block has at least one thread");
        let (block, registers, barriers) = (self.block, self.registers, self.barriers);
        let launch = LaunchConfig { block, registers, shared_bytes: self.shared.unwrap_or(0), barriers };
        let Some(path) = &self.path else {
            ensure!(self.kernel.is_none(), "kernel goes with path");
            return Ok(self.brief(&launch.analyse(&self.limits(None)?, None).context("give registers, or a path")?));
        };
        let survey = read(path, call)?;
        let limits = self.limits(inspect::only_arch(&survey.binaries))?;
        let fits = inspect::fit(&survey.binaries, &limits, pattern(self.kernel.as_deref())?.as_ref(), &launch)?;
        let brief = |fit: &inspect::Fit| {
            let mut brief = self.brief(&fit.analysis);
            (brief["kernel"], brief["target"]) = (fit.kernel.into(), json!(fit.target));
            fit.member.iter().for_each(|member| brief["member"] = json!(member));
            fit.saved_in.iter().for_each(|report| brief["saved_in"] = json!(report));
            brief
        };
        Ok(match &fits[..] {
            [only] => brief(only),
            all => {
                let kernels: Vec<_> = all.iter().map(brief).collect();
                Page::new(self.offset, self.limit).of("kernels", &kernels, &json!({"warnings": warnings(&survey)}))
            }
        })
    }
}
