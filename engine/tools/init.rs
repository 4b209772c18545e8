//! Drafts a plan for `init`: one for a board, or one whose limits come from a healthy run. It never overwrites a file.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Error, Result, anyhow, bail};
use camino::{Utf8Path, Utf8PathBuf};

use crate::base::boards;
use crate::base::model::{
    Backend, Bound, Declared, DeviceInfo, DeviceSelector, Expectation, Finding, Gate, IDLE, Plan, Severity,
};
use crate::base::units::{format_quantity, printable};
use crate::plan::{self, Disk, Loader, Options};
use crate::report;
use crate::results::record::{ACCEPTED_FILE, RunStatus, Summary};
use crate::run::plan_file;

/// With fewer repeats, a run shows too little of its own noise to set limits by.
const ENOUGH_REPEATS: u32 = 3;

/// A plan that is not yet in a file.
pub struct Draft {
    pub plan: Plan,
    /// What the user should know of it.
    pub warnings: Vec<String>,
    /// The comment that opens the file.
    heading: String,
}

impl Draft {
    /// A survey of `device`. If `named` is not empty, the plan runs on each of those, and not on the default device.
    pub fn for_board(device: &DeviceInfo, named: &[DeviceInfo], margin_pct: f64) -> Result<Self> {
        let mut warnings = Vec::new();
        let own = boards::lookup(device).and_then(|board| board.plan).map(built_in).transpose()?;
        // A board's limits hold for the backend that its plan names.
        let mut plan = match own
            .filter(|plan| plan.entries.iter().all(|entry| entry.settings.backend == device.backend))
        {
            Some(plan) => plan,
            None if device.is_gpu() => with_usual_figures(built_in("builtin:common/nightly.kdl")?, device, margin_pct),
            None => {
                warnings.push(format!("{} is not a GPU, so the plan measures the host", printable(&device.name)));
                built_in("builtin:quick.kdl")?
            }
        };
        if device.is_gpu() && !(plan.board.is_some() && plan.fits(device)) {
            plan.board = Some(device.name.clone());
        }
        plan.gate = plan.gate.or(device.is_gpu().then_some(Gate::DEFAULT));
        plan.entries.retain(|entry| entry.spec.backends.contains(&device.backend));
        for settings in plan.entries.iter_mut().map(|entry| &mut entry.settings) {
            (settings.backend, settings.repeats) = (device.backend, settings.repeats.max(ENOUGH_REPEATS));
            if !named.is_empty() {
                settings.devices = named.iter().map(|device| DeviceSelector::Index(device.index)).collect();
            }
        }
        let next = "After a healthy run, `echolock init --from runs/latest NEW_FILE` sets limits from it";
        plan.description = Some(format!("A survey of {}", device.name));
        Ok(Self { plan, warnings, heading: format!("A plan for {}. {next}.", device.name) })
    }

    /// The plan of the run at `path`, with expectations taken from its results.
    pub fn from_run(path: &Utf8Path, margin_pct: f64) -> Result<Self> {
        let run = report::read(path)?;
        let summary = &run.summary;
        if let Some(why) = unhealthy(summary, path.join(ACCEPTED_FILE).exists()) {
            bail!("{path} cannot set expectations: {}", printable(&why));
        }
        let mut plan = run
            .plan
            .with_context(|| format!("{path} holds no plan: name a run directory that has its manifest.json"))?;
        let warned = summary.findings.iter().filter(|finding| finding.severity == Severity::Warn);
        let mut warnings: Vec<_> = warned.map(|finding| printable(&finding.message)).collect();
        if plan.probes().any(|entry| entry.settings.repeats < ENOUGH_REPEATS) {
            warnings.push(format!("with under {ENOUGH_REPEATS} repeats, the limits allow for little of the noise"));
        }
        plan::baseline(&mut plan, summary, margin_pct);

        // The limits hold for this device and backend alone.
        let devices = &summary.about.devices;
        if let Some(first) = devices.first() {
            if plan.board.is_none() && devices.iter().all(|device| device.name == first.name) {
                plan.board = Some(first.name.clone());
            }
            for settings in plan.entries.iter_mut().map(|entry| &mut entry.settings) {
                if settings.backend == Backend::Auto && devices.iter().all(|device| device.backend == first.backend) {
                    settings.backend = first.backend;
                }
            }
        }
        plan.reports.retain(|report| {
            let is_there = report.template.as_str().starts_with(plan::BUILTIN) || report.template.is_file();
            if !is_there {
                warnings.push(format!("{} is left out, since {} is gone", report.file, report.template));
            }
            is_there
        });
        let rule = format!("each is {margin_pct}% past its worst repeat, plus the spread of its repeats");
        Ok(Self { plan, warnings, heading: format!("The limits come from the run {}: {rule}.", summary.run_id) })
    }

    /// The plan as it would be in `file`: TOML if the name says so and otherwise KDL, with paths relative to its folder.
    pub fn text(&self, file: &Utf8Path) -> String {
        let as_toml = file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
        let comment = |line: &str| format!("{} {}\n", if as_toml { "#" } else { "//" }, printable(line));
        let usage = "`echolock plan FILE` runs it; with --dry-run it shows the schedule and how long that takes.";
        comment(&self.heading) + &comment(usage) + &plan::write(&self.plan, as_toml, &real_path(folder_of(file)))
    }

    /// Writes a new `file`, which appears whole and valid or not at all.
    pub fn save(&self, file: &Utf8Path) -> Result<()> {
        let (folder, text) = (folder_of(file), self.text(file));
        let failure = |cause: io::Error| match cause.kind() {
            io::ErrorKind::AlreadyExists if file.symlink_metadata().is_ok() => already_exists(file),
            _ => anyhow!("cannot write {file}: {cause}"),
        };
        std::fs::create_dir_all(folder).map_err(failure)?;
        let mut temporary = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)
            .map_err(failure)?;
        temporary.write_all(text.as_bytes()).map_err(failure)?;
        let path = Utf8Path::from_path(temporary.path()).unwrap_or(file);
        if let Err(faults) = plan_file::load(path, &Options::default(), &Disk) {
            bail!("the plan would not be valid: {}", faults.0[0].message);
        }
        temporary.persist_noclobber(file).map(drop).map_err(|error| failure(error.error))
    }
}

/// Fails as [`Draft::save`] would if `file` exists, so that a caller can find that out before any slow work.
pub fn check_absent(file: &Utf8Path) -> Result<()> {
    if file.symlink_metadata().is_ok() { Err(already_exists(file)) } else { Ok(()) }
}

fn already_exists(file: &Utf8Path) -> Error {
    anyhow!("{file} exists, and init never overwrites a file: give another name")
}

fn folder_of(file: &Utf8Path) -> &Utf8Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(".".into())
}

/// `folder` with its symbolic links followed, since `..` in a plan starts from there. It need not exist yet.
fn real_path(folder: &Utf8Path) -> Utf8PathBuf {
    let folder = Disk.identity(folder);
    let existing = folder.ancestors().find(|above| above.is_dir()).unwrap_or(&folder);
    plan::tidy(&Disk.identity(existing).join(folder.strip_prefix(existing).unwrap_or(&folder)))
}

fn built_in(name: &str) -> Result<Plan> {
    plan_file::load(&plan_file::locate(name.into())?, &Options::default(), &Disk).map_err(Error::msg)
}

/// Gives the `dram` entry the device's peak bandwidth, and a limit on `read` if the table of boards has a usual figure.
fn with_usual_figures(mut plan: Plan, device: &DeviceInfo, margin_pct: f64) -> Plan {
    let (metric, select) = ("read".to_owned(), crate::base::model::Case::new());
    let usual = boards::lookup(device).and_then(|board| board.memory_figure(&metric));
    if let Some(entry) = plan.entries.iter_mut().find(|entry| entry.id == "dram") {
        entry.declared.extend(boards::peak_bandwidth(device).map(|peak| Declared {
            metric: metric.clone(),
            value: peak.value,
            source: Some(peak.source.to_owned()),
            select: select.clone(),
        }));
        entry.expect.extend(usual.map(|usual| Expectation {
            min: Some(Bound::Value((usual.low * (1.0 - margin_pct / 100.0)).floor())),
            max: None,
            of: None,
            of_entry: None,
            under: Some(IDLE.to_owned()),
            source: Some(format!("{}, {}", format_quantity(usual.low, "GB/s"), usual.source)),
            metric,
            select,
        }));
    }
    plan
}

/// Why the run's figures must not be used as limits.
fn unhealthy(summary: &Summary, is_accepted: bool) -> Option<String> {
    let is_intended = |finding: &Finding| is_accepted && finding.kind == Finding::REGRESSION;
    let failure = summary.findings.iter().find(|finding| finding.severity == Severity::Fail && !is_intended(finding));
    let stuck = summary.findings.iter().find(|finding| finding.kind == Finding::CLOCK_STUCK_LOW);
    match (summary.status, stuck, failure) {
        (_, Some(stuck), _) => Some(format!("its clock was stuck low. {}", stuck.message)),
        (RunStatus::Running, ..) => Some("it is still running. Wait for its end.".into()),
        (RunStatus::Interrupted, ..) => Some("it was interrupted. Finish it with `echolock resume`.".into()),
        (_, _, Some(failure)) => Some(format!("it failed. {} Mend that, and run it again.", failure.message)),
        (RunStatus::Failed, ..) if !summary.failed() => Some("it failed.".into()),
        (RunStatus::Ok | RunStatus::Failed, None, None) => None,
    }
}
