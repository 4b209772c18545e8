//! The files that are derived from a run's records, and live beside them.

use std::fs;
use std::sync::Arc;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::{Page, Plots, Template};
use crate::base::model::{Finding, Severity};
use crate::results::analysis::{self, Run};
use crate::results::record::{self, Summary};
use crate::results::store;

const OWN_FILES: [&str; 9] = [
    record::MANIFEST_FILE,
    record::ENV_FILE,
    record::PROBE_FILE,
    record::SAMPLES_FILE,
    record::KERNEL_FILE,
    record::STDERR_FILE,
    record::SUMMARY_FILE,
    record::REPORT_FILE,
    record::PLOTS_DIR,
];

/// `report.md`, the plan's reports and their plots, by their paths within the run's directory.
pub struct Derived(Vec<(Utf8PathBuf, String)>);

impl Derived {
    /// Renders them. The run comes back with a warning for each template that failed.
    pub fn of(run: Run) -> (Arc<Run>, Self) {
        let mut run = Arc::new(run);
        let mut files = Self(Vec::new());
        let mut problems = Vec::new();
        let failed = |file: &Utf8Path, why: &dyn std::fmt::Display| {
            let message = format!("{file} was not written: {why}. The run's data is whole.");
            Finding::new("template_failed", Severity::Warn, message)
        };
        for report in run.plan.iter().flat_map(|plan| &plan.reports) {
            // The plan was checked when it was loaded, but a manifest may have come from anywhere.
            let parts: Vec<_> = report.file.components().filter(|part| *part != Utf8Component::CurDir).collect();
            let inside = parts.iter().all(|part| matches!(part, Utf8Component::Normal(_)));
            if !inside || parts.first().is_none_or(|first| OWN_FILES.contains(&first.as_str())) {
                problems.push(failed(&report.file, &"it must be a file of its own inside the run directory"));
                continue;
            }
            let plots = Plots::linked(&format!("{}{}", "../".repeat(parts.len() - 1), record::PLOTS_DIR));
            match Template::of_plan(report).render(std::slice::from_ref(&run), plots.named_after(report.file.as_str()))
            {
                Ok(page) => {
                    problems.extend(page.warnings.iter().map(|it| Finding::new("unknown_metric", Severity::Warn, it)));
                    files.add(&report.file, page);
                }
                Err(error) => problems.push(failed(&report.file, &error)),
            }
        }
        add_findings(&mut Arc::make_mut(&mut run).summary, problems);
        let file = Utf8Path::new(record::REPORT_FILE);
        match Template::standard().render(std::slice::from_ref(&run), Plots::linked(record::PLOTS_DIR)) {
            Ok(page) => files.add(file, page),
            Err(error) => add_findings(&mut Arc::make_mut(&mut run).summary, vec![failed(file, &error)]),
        }
        (run, files)
    }

    /// The plots of a page that was printed, so that its links lead somewhere.
    pub fn plots_of(page: &Page) -> Self {
        Self(page.plots.iter().map(|(name, svg)| (Utf8Path::new(record::PLOTS_DIR).join(name), svg.clone())).collect())
    }

    fn add(&mut self, file: &Utf8Path, page: Page) {
        let plots = Self::plots_of(&page);
        self.0.push((file.to_owned(), page.text));
        self.0.extend(plots.0);
    }

    /// Writes the summary and then the rest, and gives a warning for the first file that could not be written.
    pub fn write(&self, dir: &Utf8Path, summary: &Summary) -> Vec<Finding> {
        let summary = store::write_json(&dir.join(record::SUMMARY_FILE), summary).map_err(|error| error.to_string());
        let rest = self.write_files(dir);
        let warning = |why| {
            let message = format!("A report is missing: {why}. \"echolock report\" makes it again from the records.");
            Finding::new("report_not_written", Severity::Warn, message)
        };
        summary.and(rest).err().map(warning).into_iter().collect()
    }

    /// Tries every file, and gives the first failure.
    pub fn write_files(&self, dir: &Utf8Path) -> Result<(), String> {
        let write = |(file, text): &(Utf8PathBuf, String)| {
            let path = dir.join(file);
            if file.ancestors().skip(1).any(|folder| !folder.as_str().is_empty() && dir.join(folder).is_symlink()) {
                return Err(format!("{path} lies behind a link, which may lead out of the run directory"));
            }
            fs::create_dir_all(path.parent().unwrap_or(dir))
                .map_err(|cause| format!("cannot write {path}: {cause}"))?;
            store::replace_file(&path, |out| out.write_all(text.as_bytes())).map_err(|error| error.to_string())
        };
        self.0.iter().map(write).collect::<Vec<_>>().into_iter().collect()
    }

    /// Whether a file is missing, or the records have grown since the summary was made.
    pub fn is_stale(&self, dir: &Utf8Path) -> bool {
        analysis::current_summary(dir, crate::probes::registry()).is_none()
            || self.0.iter().any(|(file, _)| !dir.join(file).exists())
    }
}

pub fn add_findings(summary: &mut Summary, findings: Vec<Finding>) {
    summary.findings.extend(findings);
    summary.findings.sort_by_key(|finding| finding.severity);
}
