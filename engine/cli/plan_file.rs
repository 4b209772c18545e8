//! From a command line to a resolved plan, for every command that takes one.

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure};
use super::output;
use crate::base::assets;
use crate::base::model::{Backend, DeviceSelector, Plan};
use crate::base::units::counted;
use crate::plan::{self, Diagnostics, Loader, Options};
use crate::{probes, report};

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
        load(&locate(&self.file)?, &options, loader).map_err(refuse)
    }
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// The file that `given` means: itself if it exists, or else the built-in plan of that name.
pub fn locate(given: &Utf8Path) -> Result<Utf8PathBuf, Failure> {
    let name = given.as_str().trim_start_matches(plan::BUILTIN);
    let plans = assets::plans();
    let builtin = plans.iter().find(|(known, file)| name == *known || name == *file);
    match builtin.filter(|_| !given.is_file()) {
        Some((_, file)) => Ok(format!("{}{file}", plan::BUILTIN).into()),
        None if given.exists() || name.contains(['/', '.']) => Ok(given.to_owned()),
        None => {
            let near = plan::suggestion(name, plans.iter().map(|(known, _)| *known));
            Err(Exit::Usage.because(format!("{name:?} is neither a file nor a built-in plan: {near}")))
        }
    }
}

pub fn load(path: &Utf8Path, options: &Options, loader: &dyn Loader) -> Result<Plan, Diagnostics> {
    plan::load(
        path,
        options,
        &plan::Context { registry: probes::registry(), loader, check_template: &report::check_template },
    )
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::boards::BOARDS;
    use crate::base::model::WhenBusy;

    fn built_in(name: &str, set: &[&str]) -> Plan {
        let options = Options { set: set.iter().map(|text| assignment(text).unwrap()).collect(), ..Options::default() };
        load(&locate(name.into()).unwrap(), &options, &plan::Disk).unwrap()
    }

    #[test]
    fn nightlies_are_fit_to_run_unattended() {
        for name in ["gb10-nightly", "jetson-orin", "rtx5090", "strix-halo"] {
            let plan = built_in(name, &[]);
            assert!(plan.policy.deadline_s.is_some() && plan.policy.when_busy == WhenBusy::Quiet, "{name}");
            assert!(plan.entries.iter().all(|entry| entry.settings.repeats == 7), "{name}");
            assert_eq!(built_in(name, &["when-busy=wait"]).policy.when_busy, WhenBusy::Wait);
        }
    }

    #[test]
    fn every_built_in_figure_and_limit_names_its_source() {
        for (name, _) in assets::plans() {
            for entry in built_in(name, &[]).entries {
                let limits = entry.expect.iter().map(|limit| &limit.source);
                assert!(limits.chain(entry.declared.iter().map(|it| &it.source)).all(Option::is_some), "{name}");
            }
        }
    }

    #[test]
    fn every_typical_figure_is_of_a_result_that_its_probe_gives() {
        for typical in BOARDS.iter().flat_map(|board| board.typical) {
            let spec = probes::registry().find(typical.probe).expect(typical.probe);
            let is_case =
                |(key, text): &(&str, &str)| spec.kind_of(key).is_some_and(|kind| kind.read(&(*text).into()).is_ok());
            assert!(spec.metric(typical.metric).is_some() && typical.select.iter().all(is_case), "{typical:?}");
        }
    }
}
