//! What is profiled, and on which device.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use camino::{Utf8Path, Utf8PathBuf};

use super::{Cause, Error};
use crate::base::model::{Backend, DeviceInfo, DeviceSelector};
use crate::run::runner::{self, Stop};

const STARTER: &str = include_str!("starter.cu");

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    /// A `.cu` file with a `main`, to build and run.
    Source(Utf8PathBuf),
    Program(String),
    /// A plan with `kernel` entries.
    Plan(Utf8PathBuf),
    /// What ncu wrote earlier: CSV, or a `.ncu-rep`. It needs no GPU.
    Saved(Utf8PathBuf),
}

impl Target {
    /// By the file's extension.
    pub fn of_file(file: &Utf8Path) -> Result<Self, Error> {
        match file.extension() {
            Some("cu") => Ok(Self::Source(file.into())),
            Some("kdl" | "toml") => Ok(Self::Plan(file.into())),
            Some("csv" | "CSV" | "tsv" | "txt" | "log" | "ncu-rep") => Ok(Self::Saved(file.into())),
            _ => Err(Cause::Input.because(format!(
                "{file} is not a plan, nor a .cu, .csv or .ncu-rep file; for a program, write: echolock profile -- {file}"
            ))),
        }
    }

    /// The CUDA device to run on. Without a selector, a machine that has none gives `None`, and the tools then say
    /// what they lack.
    pub fn device(&self, selector: Option<&DeviceSelector>, stop: &Stop) -> Result<Option<DeviceInfo>, runner::Error> {
        if matches!(self, Self::Saved(_)) {
            return Ok(None);
        }
        let devices = match runner::discover(Backend::Cuda, stop) {
            Err(runner::Error::Unavailable(_)) if selector.is_none() => return Ok(None),
            found => found?.devices,
        };
        let chosen = devices.into_iter().find(|device| selector.is_none_or(|selector| selector.matches(device)));
        let missing =
            || runner::Error::Unavailable("there is no such CUDA device; `echolock devices` lists them".into());
        chosen.map(Some).ok_or_else(missing)
    }
}

/// Writes a small CUDA program to start from. It never overwrites a file.
pub fn write_starter(path: &Utf8Path) -> Result<(), Error> {
    if path.extension() != Some("cu") {
        return Err(Cause::Input.because(format!("nvcc knows CUDA by its extension: name it {path}.cu")));
    }
    let fill = |mut file: File| file.write_all(STARTER.as_bytes()).inspect_err(|_| _ = fs::remove_file(path));
    File::create_new(path).and_then(fill).map_err(|error| {
        Cause::Input.because(match error.kind() {
            ErrorKind::AlreadyExists => format!("{path} exists, and is left as it is; name another file"),
            _ => format!("cannot write {path}: {error}"),
        })
    })
}
