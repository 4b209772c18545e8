//! NVIDIA's assembler, where it is installed: proof that a module compiles for a GPU that is not at hand.

use std::fs;
use std::process::{Command, Stdio};

use super::{Error, Ptx, Result};
use crate::base::model::Arch;

/// The release of the `ptxas` on `PATH`, such as `13.0`.
pub fn release() -> Option<String> {
    let output = Command::new("ptxas").arg("--version").stdin(Stdio::null()).output().ok()?;
    super::toolkit::release_in(&String::from_utf8_lossy(&output.stdout))
}

/// `Unavailable` if this `ptxas` does not know the architecture, and `Unsupported` if it is too old for the module.
pub fn assemble(ptx: &Ptx, arch: Arch) -> Result<()> {
    // The driver gives a module the features that its own target names.
    let arch = Arch { suffix: ptx.target().and_then(|target| target.suffix).or(arch.suffix), ..arch };
    let run = || {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join(format!("{}.ptx", ptx.name));
        fs::write(&file, &*ptx.text)?;
        let cubin = file.with_extension("cubin");
        Command::new("ptxas").arg(format!("--gpu-name={arch}")).arg("-o").args([cubin, file]).output()
    };
    let output = run().map_err(|error| Error::Unavailable(format!("cannot run ptxas: {error}")))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(())
    } else if said.contains("is not defined for option") {
        Err(Error::Unavailable(format!("this ptxas does not know {arch}: check the name, or use a newer CUDA toolkit")))
    } else if said.contains("Unsupported .version") {
        Err(Error::Unsupported(format!("this ptxas is too old for PTX {}", ptx.version())))
    } else {
        Err(Error::Failed(said.lines().next().map_or_else(|| format!("ptxas: {}", output.status), str::to_owned)))
    }
}
