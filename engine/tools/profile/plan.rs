//! A plan's kernels under Nsight Compute. This program is what ncu starts: it turns the profiler on for one
//! checked launch of each configuration.

use std::cell::RefCell;
use std::{fs, io};

use camino::{Utf8Path, Utf8PathBuf};

use super::{Cause, Error, Request};
use crate::base::model::{DeviceInfo, Entry, Job, Point, Room, SourceKind, Sweep};
use crate::plan::{Disk, Loader};
use crate::run::{plan_file, worker};

/// Notes each file that is read, or looked for.
struct Noting<'a>(&'a RefCell<Vec<Utf8PathBuf>>);

impl Loader for Noting<'_> {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        self.0.borrow_mut().push(path.to_owned());
        Disk.read(path)
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        Disk.identity(path)
    }
}

/// The entries that have a CUDA kernel. `files` gets all that they are made from.
pub(super) fn load(file: &Utf8Path, request: &Request, files: &RefCell<Vec<Utf8PathBuf>>) -> Result<Vec<Entry>, Error> {
    let plan = plan_file::load(file, &request.plan_options, &Noting(files)).map_err(|faults| Error {
        printed: faults.to_string().lines().map(str::to_owned).collect(),
        ..Cause::Input.because(format!("{file} is not a valid plan"))
    })?;
    let is_cuda = |point: &Point| point.work.kernel().is_some_and(|kernel| kernel.code.kind() != SourceKind::Wgsl);
    let entries = Vec::from_iter(plan.entries.into_iter().filter(|entry| entry.points.iter().any(is_cuda)));
    if entries.is_empty() {
        let advice = "Nsight Compute profiles a `kernel` entry whose source is .cu, .ptx or .cubin";
        return Err(Cause::Input.because(format!("{file} has no CUDA kernel: {advice}")));
    }
    Ok(entries)
}

/// Writes the jobs in `scratch`, and gives the program for ncu to start, and its arguments.
pub(super) fn command(
    entries: Vec<Entry>,
    request: &Request,
    scratch: &Utf8Path,
) -> Result<(String, Vec<String>), Error> {
    let device =
        request.device.as_ref().ok_or_else(|| Cause::Unavailable.because("there is no CUDA device to profile on"))?;
    // ncu is shown only the chosen device, which is then the first.
    let device = DeviceInfo { index: if request.only_device { 0 } else { device.index }, ..device.clone() };
    let (many, mut left) = (entries.len() > 1, request.skip.saturating_add(request.launches) as usize);
    let job = |mut entry: Entry| {
        // A filter on names may pass over any number of them.
        entry.points.truncate(if request.kernel.is_some() { usize::MAX } else { left });
        left = left.saturating_sub(entry.points.len());
        entry
            .points
            .iter_mut()
            .filter(|_| many)
            .for_each(|it| it.label = format!("{} {}", entry.id, it.label).trim().into());
        let sweep = Sweep { points: entry.points, ..Sweep::default() };
        let job = Job::built_in("kernel", Default::default(), &device, Room::NOMINAL);
        Job { sweep, sources: entry.sources, scratch_dir: scratch.join("work"), ..job }
    };
    let write = || {
        fs::write(
            scratch.join(worker::PROFILED_JOBS),
            serde_json::to_vec(&Vec::from_iter(entries.into_iter().map(job)))?,
        )?;
        // Made first, so that it is ours to read whatever root's umask.
        fs::write(scratch.join(worker::PROFILED_LABELS), "")?;
        std::env::current_exe()
    };
    let program =
        write().map_err(|error| Cause::Unavailable.because(format!("cannot prepare the launches: {error}")))?;
    Ok((program.to_string_lossy().into(), vec![worker::PROFILED_COMMAND.into(), scratch.to_string()]))
}

/// The configuration of each launch that ncu counted, in order; none if a filter on names has left some out.
pub(super) fn labels(request: &Request, scratch: &Utf8Path) -> Vec<String> {
    let text = fs::read_to_string(scratch.join(worker::PROFILED_LABELS)).unwrap_or_default();
    text.lines().skip(request.skip as usize).filter(|_| request.kernel.is_none()).map(str::to_owned).collect()
}
