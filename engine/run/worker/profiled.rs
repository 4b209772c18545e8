//! The process that `profile` has Nsight Compute start for a plan's kernels.

use std::fs;
use std::io::{self, Write};

use camino::Utf8Path;

use crate::base::model::{Job, StepStatus};
use crate::measure::harness;
use crate::probes::kernel;
use crate::results::record::Event;

pub const PROFILED_COMMAND: &str = "__profiled";
/// In the folder that it is given: the jobs as JSON, and a line that it writes for each configuration that it launches.
pub const PROFILED_JOBS: &str = "jobs.json";
pub const PROFILED_LABELS: &str = "labels.txt";

/// Whether every configuration that could be launched was right. What was not goes to stderr.
pub fn launch_for_profiler(folder: &Utf8Path) -> io::Result<bool> {
    let jobs: Vec<Job> = serde_json::from_slice(&fs::read(folder.join(PROFILED_JOBS))?)?;
    let (mut labels, mut is_sound) = (fs::File::create(folder.join(PROFILED_LABELS))?, true);
    for job in &jobs {
        fs::create_dir_all(&job.scratch_dir)?;
        let mut tell = |_, event| {
            let _ = match event {
                Event::Note { message } => writeln!(labels, "{message}"),
                Event::Error { message } => writeln!(io::stderr(), "{message}"),
                Event::Unmeasured { tags, reason, .. } => {
                    writeln!(io::stderr(), "{} {reason}", kernel::SPEC.show_case(&tags))
                }
                _ => Ok(()),
            };
        };
        let status = harness::run(&kernel::SPEC, job, &mut tell, kernel::guest::profile);
        is_sound &= matches!(status, StepStatus::Ok | StepStatus::Unsupported);
        // Under sudo, these files are root's.
        fs::remove_dir_all(&job.scratch_dir)?;
    }
    Ok(is_sound)
}
