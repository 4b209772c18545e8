//! Compiles CUDA C++ to a CUBIN, with NVRTC or nvcc, from the text that the plan has kept. No host code is built.
//!
//! The compiler gets a small file of ours, which sets the defines, includes the user's, and instantiates an empty
//! template for each kernel's type. That template's mangled name then gives the types of the kernel's parameters, even
//! for one that is `extern "C"`.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};
use std::{fs, io};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use regex::Regex;

use super::Module;
use super::cache::{Compiled, CompiledCache};
use super::parameters::Signature;
use crate::base::lists::unique;
use crate::base::model::{Compiler, DeviceInfo, Job, KernelCode, Sources};
use crate::base::units::printable;
use crate::measure::backend::nvrtc::{Built, Nvrtc};
use crate::measure::backend::toolkit;
use crate::results::record::ToolVersion;

const TYPE_TEMPLATE: &str = "echolock_type_of";
/// How much of a compiler's output a reason quotes.
const QUOTED_LINES: usize = 30;
const QUOTED_LINE_BYTES: usize = 400;

/// A line of the PTX that nvcc makes from [`Compilers::with_nvcc`]'s variables.
static SYMBOL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\.u64 echolock_symbol_(\d+) = ([\w$]+);").expect("a fixed pattern"));
/// Only to list a file's kernels in a message.
static KERNEL_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"__global__\s+(?:(?:void|static|__\w+__\s*\([^)]*\))\s+)*(\w+)\s*\(").expect("a fixed pattern")
});
/// As NVRTC says it, and as GCC's and Clang's preprocessors do.
static REDEFINED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"redefinition of macro "(\w+)"|["'‘](\w+)["'’] (?:macro )?redefined"#).expect("a fixed pattern")
});

pub struct Compilers<'a> {
    sources: &'a Sources,
    device: &'a DeviceInfo,
    scratch: &'a Utf8Path,
    cache: CompiledCache<'a>,
    /// Each of these is made when it is first needed.
    written: OnceLock<Result<(), String>>,
    nvrtc: OnceLock<Option<Nvrtc>>,
    nvcc: OnceLock<Option<(Utf8PathBuf, String)>>,
}

impl<'a> Compilers<'a> {
    pub fn new(sources: &'a Sources, job: &'a Job) -> Self {
        let (written, nvrtc, nvcc) = Default::default();
        let cache = CompiledCache::new(job.cache_dir.as_deref(), sources);
        Self { sources, device: &job.device, scratch: &job.scratch_dir, cache, written, nvrtc, nvcc }
    }

    /// Where the kept copy of a file lies. The copies are laid out as the files were, so relative includes hold.
    fn copy_of(&self, path: &Utf8Path) -> Utf8PathBuf {
        let names = path.components().filter(|part| matches!(part, Utf8Component::Normal(_)));
        self.scratch.join("sources").join(names.collect::<Utf8PathBuf>())
    }

    fn write_sources(&self) -> Result<(), String> {
        let write = |(path, content): (&Utf8PathBuf, &crate::base::model::SourceFile)| {
            let copy = self.copy_of(path);
            copy.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&copy, content.bytes()))
        };
        let unwritten = |error| format!("cannot write the sources in {}: {error}", self.scratch);
        self.written.get_or_init(|| self.sources.iter().try_for_each(write).map_err(unwritten)).clone()
    }

    fn nvrtc(&self) -> Option<&Nvrtc> {
        let major = || self.device.driver.as_ref()?.strip_prefix("CUDA ")?.split('.').next()?.parse().ok();
        self.nvrtc.get_or_init(|| Nvrtc::load(major().unwrap_or(u32::MAX))).as_ref()
    }

    fn nvcc(&self) -> Option<&(Utf8PathBuf, String)> {
        let find = || {
            let path = toolkit::find("nvcc")?;
            let printed = Command::new(&path).arg("--version").stdin(Stdio::null()).output().ok()?.stdout;
            Some((path, toolkit::release_in(&String::from_utf8_lossy(&printed)).unwrap_or_default()))
        };
        self.nvcc.get_or_init(find).as_ref()
    }

    /// `codes` are all in one file, with the same options. The error has the compiler's first message on its first line.
    pub(super) fn compile(&self, codes: &[&KernelCode], defines: &BTreeMap<String, String>) -> Result<Module, String> {
        let (file, options) = (&codes[0].file, &codes[0].build);
        let macros: String = defines.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        let text = format!(
            "#line 1 \"the plan's defines\"\n{macros}#include \"{}\"\n#line 1 \"the plan's entry\"\n\
             template <class Type> __global__ void {TYPE_TEMPLATE}() {{}}\n",
            self.copy_of(file)
        );
        let names =
            codes.iter().flat_map(|code| [code.entry.clone(), format!("{TYPE_TEMPLATE}<decltype({})>", code.entry)]);
        let names = Vec::from_iter(names);
        // The suffix `a` allows the instructions that only this architecture has.
        let arch = self.device.sm.map(|sm| format!("-arch=sm_{sm}{}", if sm >= 90 { "a" } else { "" }));
        let names_arch = options.flags.iter().any(|flag| flag.starts_with("-arch") || flag.starts_with("--gpu-arch"));
        let folders = options.include_dirs.iter().map(|folder| format!("-I{}", self.copy_of(folder)));
        let flags =
            Vec::from_iter(arch.filter(|_| !names_arch).into_iter().chain(folders).chain(options.flags.clone()));

        let request = format!("{:?}", (&text, &names, &flags, options.compiler));
        let Compiled { built: Built { cubin, symbols, log }, compiler } = self
            .cache
            .get(&request, || self.run(options.compiler, &text, &names, &flags))
            .map_err(|log| self.of_entry(log, file))?;
        let redefined = REDEFINED.captures_iter(&log).filter_map(|found| found.get(1).or(found.get(2)));
        if let Some(name) = redefined.map(|name| name.as_str()).find(|name| defines.contains_key(*name)) {
            return Err(format!(
                "{file} defines {name} again, so the plan's value is lost: put that line inside #ifndef {name}"
            ));
        }
        let signatures = symbols.as_chunks().0.iter().map(|[own, typed]| Signature::of_symbol(&cubin, own, typed));
        Ok(Module { signatures: signatures.collect::<Result<_, _>>()?, image: cubin.into(), compiler: Some(compiler) })
    }

    fn run(
        &self,
        chosen: Option<Compiler>,
        text: &str,
        names: &[String],
        flags: &[String],
    ) -> Result<Compiled, String> {
        self.write_sources()?;
        let may_use = |compiler| chosen.is_none_or(|own| own == compiler);
        let by_nvrtc = may_use(Compiler::Nvrtc).then(|| self.nvrtc()).flatten();
        let by_nvrtc = by_nvrtc.map(|nvrtc| ("NVRTC", &nvrtc.release, nvrtc.compile(text, names, flags.into())));
        let is_left = may_use(Compiler::Nvcc) && !matches!(by_nvrtc, Some((.., Ok(_))));
        let by_nvcc = is_left.then(|| self.nvcc()).flatten().map(|(path, release)| {
            let built = self.with_nvcc(path, text, names, flags);
            ("nvcc", release, built.unwrap_or_else(|error| Err(format!("cannot run {path}: {error}"))))
        });
        // nvcc takes more of C++, so its complaint is the telling one, unless it never got as far as the source.
        let got_far = |log: &String| log.contains(self.scratch.as_str()) || log.contains("the plan's");
        let (tool, release, built) = match (by_nvrtc, by_nvcc) {
            (Some(first), Some((.., Err(log)))) if !got_far(&log) => first,
            (_, Some(attempt)) | (Some(attempt), None) => attempt,
            (None, None) => return Err(missing(chosen)),
        };
        let built = built.map_err(|log| self.quoted(&log, tool))?;
        Ok(Compiled { built, compiler: ToolVersion { tool: tool.into(), version: release.clone() } })
    }

    /// nvcc cannot be asked for a name's symbol, so a variable is given its address, and the PTX then shows it.
    fn with_nvcc(
        &self,
        nvcc: &Utf8Path,
        text: &str,
        names: &[String],
        flags: &[String],
    ) -> io::Result<Result<Built, String>> {
        let folder = tempfile::tempdir_in(self.scratch)?;
        let variable = |(at, name)| format!("__device__ const void *echolock_symbol_{at} = (const void *)&{name};");
        let variables: String = names.iter().enumerate().map(variable).collect();
        fs::write(folder.path().join("main.cu"), format!("{text}extern \"C\" {{ {variables} }}\n"))?;
        let mut command = Command::new(nvcc);
        command.args(["-cubin", "--keep", "-o", "main.cubin", "main.cu"]).args(flags);
        let ran = command.current_dir(&folder).env("TMPDIR", folder.path()).stdin(Stdio::null()).output()?;
        let log = String::from_utf8_lossy(&[ran.stderr, ran.stdout].concat()).into_owned();
        if !ran.status.success() {
            return Ok(Err(log));
        }
        let ptx = String::from_utf8_lossy(&fs::read(folder.path().join("main.ptx"))?).into_owned();
        let found = SYMBOL.captures_iter(&ptx).filter_map(|it| Some((it[1].parse::<usize>().ok()?, it[2].to_owned())));
        let symbols = Vec::from_iter(BTreeMap::from_iter(found).into_values());
        if symbols.len() != names.len() {
            return Ok(Err(format!("nvcc gave no symbol for {}: is it a __global__ function?", names[0])));
        }
        Ok(Ok(Built { cubin: fs::read(folder.path().join("main.cubin"))?, symbols, log }))
    }

    /// An error in our own lines is about an entry's name. Those lines mean nothing to a user, and are left out.
    fn of_entry(&self, log: String, file: &Utf8Path) -> String {
        let first = log.lines().next().and_then(|line| line.split_once("the plan's entry")?.1.split_once("error"));
        let Some((_, complaint)) = first else { return log };
        let texts =
            Vec::from_iter(self.sources.values().map(|source| String::from_utf8_lossy(&source.bytes()).into_owned()));
        let kernels =
            unique(texts.iter().flat_map(|text| KERNEL_NAME.captures_iter(text).map(|found| found[1].to_owned())));
        format!(
            "an entry names no kernel of {}: {}. It has {}; a template needs its arguments, and a kernel in a \
             namespace its full name",
            file.file_name().unwrap_or_default(),
            complaint.trim_start_matches([':', ' ']),
            if kernels.is_empty() { "no __global__ function".into() } else { kernels.join(", ") }
        )
    }

    /// The first error, and under it the start of the log, with the user's own paths.
    fn quoted(&self, log: &str, tool: &str) -> String {
        let log = log.replace(self.scratch.join("sources").as_str(), "").replace("__nv_name_map", "the plan's entry");
        let shown = |line: &str| printable(&line[..line.floor_char_boundary(QUOTED_LINE_BYTES)].replace('\t', " "));
        let lines = Vec::from_iter(log.lines().filter(|line| !line.trim().is_empty()).map(shown));
        let first = lines.iter().position(|line| line.contains("error") || line.contains("fatal")).unwrap_or(0);
        let quoted = lines.iter().skip(first).take(QUOTED_LINES).fold(String::new(), |all, line| all + "\n" + line);
        format!("{tool}: {}{quoted}", lines.get(first).map_or("it failed, and printed nothing", String::as_str))
    }
}

fn missing(chosen: Option<Compiler>) -> String {
    let what = match chosen {
        Some(Compiler::Nvrtc) => "NVRTC, which was not found",
        Some(Compiler::Nvcc) => "nvcc, which was not found",
        None => "NVRTC or nvcc, and neither was found",
    };
    format!(
        "a .cu file needs {what}. Install the CUDA toolkit or set CUDA_HOME, or `pip install nvidia-cuda-nvrtc` in the \
         active environment; a .ptx or .cubin file needs only the driver"
    )
}
