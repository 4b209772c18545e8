//! Finding nvcc and ncu, and their command lines. Each is an argument list, and never passes through a shell.

use std::process::Command;
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};

use super::{Cause, Error, Figure, Request, Target};
use crate::measure::backend::toolkit;
use crate::run::runner::{self, Stop, ToolRun};

/// Environment variables that sudo would remove, and that the program may need.
const KEPT_UNDER_SUDO: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];

pub struct Tool<'a> {
    path: Utf8PathBuf,
    stop: &'a Stop,
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// ncu groups digits with the locale's own space, which need not be UTF-8.
pub fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::REPLACEMENT_CHARACTER, " ")
}

impl<'a> Tool<'a> {
    fn find(name: &str, package: &str, stop: &'a Stop) -> Result<Self, Error> {
        let path = toolkit::find(name).ok_or_else(|| {
            Cause::Unavailable.because(format!(
                "{name} is neither on PATH nor in the toolkit's folder. Install {package}, or set CUDA_HOME; \
                 `echolock run workload` needs only the driver"
            ))
        })?;
        Ok(Self { path, stop })
    }

    pub fn nvcc(stop: &'a Stop) -> Result<Self, Error> {
        Self::find("nvcc", "the CUDA toolkit", stop)
    }

    fn run_with_prefix(&self, before: Vec<String>, args: Vec<String>) -> Result<ToolRun, Error> {
        let ran = runner::run_tool([before, vec![self.path.to_string()], args].concat(), self.stop);
        match self.stop.signal() {
            Some(signal) => Err(Cause::Interrupted(signal).because("interrupted")),
            None => ran.map_err(|why| Cause::Unavailable.because(why)),
        }
    }

    fn run(&self, args: Vec<String>) -> Result<ToolRun, Error> {
        self.run_with_prefix(Vec::new(), args)
    }

    /// The release of nvcc, such as `13.0`.
    pub fn release(&self) -> Option<String> {
        let ran = self.run(words(["--version"])).ok()?;
        ran.printed.iter().find_map(|line| toolkit::release_in(line))
    }
}

pub struct Built {
    pub program: Utf8PathBuf,
    pub headers: Vec<Utf8PathBuf>,
    /// The compiler's warnings.
    pub printed: Vec<String>,
}

/// The path in a form that cannot be mistaken for an option.
fn operand(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.to_owned() }
}

/// The files after the colon of a make rule.
fn prerequisites(rule: &str) -> Vec<Utf8PathBuf> {
    let listed = rule.split_once(": ").map_or("", |(_, listed)| listed).replace("\\\n", " ").replace("\\ ", "\0");
    listed.split_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

pub fn build(nvcc: &Tool, source: &Utf8Path, request: &Request, scratch: &Utf8Path) -> Result<Built, Error> {
    let (program, rule) = (scratch.join("kernel"), scratch.join("kernel.d"));
    // No PTX is built, since a driver runs machine code whatever the toolkit's minor version. The suffix `a` allows the
    // instructions that only this architecture has.
    let own = request.device.as_ref().and_then(|device| device.sm).map(|sm| {
        let arch = format!("{sm}{}", if sm >= 90 { "a" } else { "" });
        format!("-gencode=arch=compute_{arch},code=sm_{arch}")
    });
    let names_arch =
        |flag: &String| ["-arch", "-gencode", "--gpu-arch", "--generate-code"].iter().any(|it| flag.starts_with(it));
    let arch = (!request.nvcc_flags.iter().any(names_arch)).then(|| own.unwrap_or("-arch=native".into()));
    let fixed = words(["-lineinfo", "-MMD", "-MF", rule.as_str(), "-o", program.as_str(), &operand(source.as_str())]);
    let ran = nvcc.run(arch.into_iter().chain(fixed).chain(request.nvcc_flags.clone()).collect())?;
    let mut headers = prerequisites(&fs::read_to_string(rule).unwrap_or_default());
    headers.retain(|header| header != source);
    if ran.succeeded() {
        return Ok(Built { program, headers, printed: ran.printed });
    }
    let printed = |text| ran.printed.iter().any(|line| line.contains(text));
    let error = if printed("Unsupported gpu architecture") {
        Cause::Unavailable
            .because(format!("{} does not know this GPU's architecture: install a newer CUDA toolkit", nvcc.path))
    } else if printed("undefined reference to `main'") {
        Cause::Input
            .because(format!("{source} has no main to launch its kernels; `echolock profile --new` writes an example"))
    } else {
        Cause::Input.because(format!("{source} does not compile"))
    };
    Err(Error { printed: ran.printed, headers, ..error })
}

pub struct Ncu<'a>(Tool<'a>);

pub struct Collected {
    /// What ncu wrote, kept apart from what the program printed.
    pub log: String,
    pub ran: ToolRun,
}

impl<'a> Ncu<'a> {
    pub fn find(stop: &'a Stop) -> Result<Self, Error> {
        Tool::find("ncu", "Nsight Compute, which comes with the CUDA toolkit", stop).map(Self)
    }

    fn run_logged(&self, before: Vec<String>, args: Vec<String>, scratch: &Utf8Path) -> Result<Collected, Error> {
        let file = scratch.join("ncu.csv");
        // Made first, so that it is ours to read whatever root's umask.
        let _ = fs::write(&file, "");
        let format = words(["--csv", "--page", "raw", "--print-units", "base", "--log-file", file.as_str()]);
        let mut ran = self.0.run_with_prefix(before, [format, args].concat())?;
        let log = text_of(&fs::read(&file).unwrap_or_default());
        // A site's wrapper around ncu may drop --log-file.
        let log = if log.is_empty() && ran.succeeded() { std::mem::take(&mut ran.printed).join("\n") } else { log };
        Ok(Collected { log, ran })
    }

    pub fn import(&self, report: &Utf8Path, scratch: &Utf8Path) -> Result<Collected, Error> {
        self.run_logged(Vec::new(), words(["--import", &operand(report.as_str())]), scratch)
    }

    pub fn collect(&self, request: &Request, program: &str, scratch: &Utf8Path) -> Result<Collected, Error> {
        let mut args = words(["--clock-control", "none", "--target-processes", "all"]);
        // Where ncu has this option, it fixes the tensor cores' boost state by default, and we leave clocks alone.
        if self.0.run(words(["--help"]))?.printed.iter().any(|line| line.contains("--pipeline-boost-state")) {
            args.extend(words(["--pipeline-boost-state", "dynamic"]));
        }
        if matches!(request.target, Target::Plan(_)) {
            args.extend(words(["--profile-from-start", "off"]));
        }
        // A section leaves out what a board lacks. A metric that is asked for by name is an error there.
        args.extend(words(["--section", "SpeedOfLight", "--section", "LaunchStats", "--section", "Occupancy"]));
        let has_dram = request.device.as_ref().is_some_and(|device| !device.is_unified());
        let figures = [Figure::UsefulBytesPct].into_iter().chain(has_dram.then_some(Figure::DramBytesPerS));
        let metrics: Vec<_> = figures.map(Figure::metric).collect();
        args.extend(words(["--metrics", &metrics.join(",")]));
        args.extend(words([
            "--launch-skip",
            &request.skip.to_string(),
            "--launch-count",
            &request.launches.to_string(),
        ]));
        args.extend(request.kernel.iter().flat_map(|kernel| words(["--kernel-name", &format!("regex:{kernel}")])));
        args.push(operand(program));
        args.extend(request.args.iter().cloned());
        self.run_logged(launcher(request), args, scratch)
    }
}

/// What comes before ncu on its command line.
fn launcher(request: &Request) -> Vec<String> {
    let kept = KEPT_UNDER_SUDO.iter().filter(|_| request.sudo);
    let mut settings: Vec<_> = kept.filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?))).collect();
    let alone = request.device.as_ref().filter(|_| request.only_device).and_then(|device| device.uuid.as_ref());
    settings.extend(alone.map(|uuid| format!("CUDA_VISIBLE_DEVICES=GPU-{uuid}")));
    let sudo = if request.sudo { words(["sudo", "-n"]) } else { Vec::new() };
    if settings.is_empty() { sudo } else { [sudo, words(["env"]), settings].concat() }
}

/// Lets sudo ask for its password on the terminal now, since it cannot once it runs ncu in the background.
pub fn ask_sudo() -> Result<(), Error> {
    // `sudo -v` would ask even a user whose commands need no password.
    match Command::new("sudo").arg("true").status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => {
            Err(Cause::Unavailable.because("sudo refused; ask an administrator to open the counters to all users"))
        }
        Err(error) => Err(Cause::Unavailable.because(format!("cannot start sudo: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_make_rule_gives_its_files_with_their_spaces() {
        let files = prerequisites("/tmp/kernel : kernel.cu \\\n    my\\ tiles.cuh \\\n    ../b.h\n");
        assert_eq!(files, ["kernel.cu", "my tiles.cuh", "../b.h"]);
    }
}
