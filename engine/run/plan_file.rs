//! Finds and loads a plan, for every command and tool that takes one. `plan` does the reading; this gives it the probes
//! and the template checker, which it may not import itself.

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::assets;
use crate::base::model::{Plan, Room};
use crate::plan::{self, Diagnostics, Estimator, Loaded, Loader, Options};
use crate::{probes, report};

#[derive(Debug, thiserror::Error)]
#[error("{name:?} is neither a file nor a built-in plan: {suggestion}")]
pub struct NotFound {
    name: String,
    suggestion: String,
}

/// The file that `given` means: itself if it exists, or else the built-in plan of that name.
pub fn locate(given: &Utf8Path) -> Result<Utf8PathBuf, NotFound> {
    let name = given.as_str().trim_start_matches(plan::BUILTIN);
    let plans = assets::plans();
    let builtin = plans.iter().find(|(known, file)| name == *known || name == *file);
    match builtin.filter(|_| !given.is_file()) {
        Some((_, file)) => Ok(format!("{}{file}", plan::BUILTIN).into()),
        None if given.exists() || name.contains(['/', '.']) => Ok(given.to_owned()),
        None => {
            let suggestion = plan::suggestion(name, plans.iter().map(|(known, _)| *known));
            Err(NotFound { name: name.to_owned(), suggestion })
        }
    }
}

/// Reads and resolves the plan at a path from [`locate`], or finds everything that is wrong with it.
pub fn load(path: &Utf8Path, options: &Options, loader: &dyn Loader) -> Result<Plan, Diagnostics> {
    load_with_warnings(path, options, loader).map(|loaded| loaded.plan)
}

fn load_with_warnings(path: &Utf8Path, options: &Options, loader: &dyn Loader) -> Result<Loaded, Diagnostics> {
    let context = plan::Context { registry: probes::registry(), loader, check_template: &report::check_template };
    let loaded = plan::load(path, options, &context)?;
    // A diff is of two plans as they are written, whether or not their kernels compile.
    let entries = loaded.plan.entries.iter().filter(|_| !options.portable);
    let unfit = entries.filter_map(|entry| Some((&entry.id, probes::kernel::check(entry).err()?)));
    let fault =
        |(id, why): (_, String)| Diagnostics::of_file(path.as_str(), plan::Code::Kernel, format!("{id}: {why}")).0;
    match Vec::from_iter(unfit.flat_map(fault)) {
        faults if faults.is_empty() => Ok(loaded),
        faults => Err(Diagnostics(faults)),
    }
}

/// A valid plan, and how much it would run.
pub struct Checked {
    pub plan: Plan,
    pub steps: usize,
    pub estimated_s: f64,
    pub warnings: Vec<Warning>,
}

/// Something in a valid plan that its author should see.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Warning {
    /// A stable word for scripts.
    pub code: &'static str,
    pub message: String,
}

/// Validates a plan with these variables set. A file with no entries passes if other plans could include it.
pub fn check(path: &Utf8Path, set: &[(String, String)], loader: &dyn Loader) -> Result<Checked, Diagnostics> {
    check_with(path, &Options { set: set.to_vec(), may_be_empty: true, ..Options::default() }, loader)
}

pub fn check_with(path: &Utf8Path, options: &Options, loader: &dyn Loader) -> Result<Checked, Diagnostics> {
    let Loaded { plan, warnings } = load_with_warnings(path, options, loader)?;
    let steps = plan::schedule(&plan);
    let estimated_s = Estimator::new(&plan).total(&steps, &Room::NOMINAL).seconds;
    let of_text = warnings.into_iter().map(|found| {
        let line = found.file.zip(found.line).map(|(file, line)| format!(" ({file}:{line})")).unwrap_or_default();
        Warning { code: "if_is_true", message: found.message + &line }
    });
    let late = plan::past_deadline(&plan, estimated_s).map(|message| Warning { code: "past_deadline", message });
    Ok(Checked { warnings: of_text.chain(late).collect(), plan, steps: steps.len(), estimated_s })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::boards::BOARDS;
    use crate::base::model::WhenBusy;

    fn built_in(name: &str, set: &[(&str, &str)]) -> Plan {
        let options = Options {
            set: set.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..Options::default()
        };
        load(&locate(name.into()).unwrap(), &options, &plan::Disk).unwrap()
    }

    #[test]
    fn nightlies_are_fit_to_run_unattended() {
        for name in ["gb10-nightly", "jetson-orin", "rtx5090", "strix-halo"] {
            let plan = built_in(name, &[]);
            assert!(plan.policy.deadline_s.is_some() && plan.policy.when_busy == WhenBusy::Quiet, "{name}");
            assert!(plan.entries.iter().all(|entry| entry.settings.repeats == 7), "{name}");
            assert_eq!(built_in(name, &[("when-busy", "wait")]).policy.when_busy, WhenBusy::Wait);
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
