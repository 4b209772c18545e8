//! The options that name a plan and override parts of it, and how a plan's faults are printed.

use camino::Utf8PathBuf;

use super::exit::{Exit, Failure, OrExit};
use super::output;
use crate::base::model::{Backend, DeviceSelector, Plan};
use crate::base::units::counted;
use crate::plan::{self, Diagnostics, Loader, Options};
use crate::run::plan_file;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A plan in KDL or TOML, or the name of a built-in one; `echolock check` lists those
    pub file: Utf8PathBuf,
    /// Set one of the plan's variables
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Run only these entries, without waiting for any other
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Override the plan's backend: auto, cuda, wgpu (or vulkan) or cpu
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Override the plan's device: an index, a UUID or a PCI address. Repeat it for one after another
    #[arg(long)]
    pub device: Vec<DeviceSelector>,
    /// Run on a device that is not the plan's board, without its declared figures and expectations
    #[arg(long)]
    pub any_board: bool,
}

impl PlanArgs {
    /// The resolved plan. If it is invalid, every fault is printed.
    pub fn load(&self) -> Result<Plan, Failure> {
        self.load_through(&plan::Disk)
    }

    pub fn load_through(&self, loader: &dyn Loader) -> Result<Plan, Failure> {
        let (set, only, devices) = (self.set.clone(), self.only.clone(), self.device.clone());
        let options = Options { set, only, backend: self.backend, devices, ..Options::default() };
        plan_file::load(&plan_file::locate(&self.file).or_exit(Exit::Usage)?, &options, loader).map_err(refuse)
    }
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Prints the faults of a plan, from a file or from [`plan::single`], and ends the command as bad usage.
pub fn refuse(diagnostics: Diagnostics) -> Failure {
    match &diagnostics.0[..] {
        [only] if only.file.is_none() => Exit::Usage.because(crate::base::units::printable(&only.message)),
        all => {
            output::progress(&diagnostics);
            Exit::Usage.because(format!("the plan has {}", counted(all.len(), "error")))
        }
    }
}
