//! `doctor`: reads the machine's state, runs the built-in plan `doctor` on each GPU that is free, and says what the health
//! rules found. It measures and judges nothing itself.

mod examine;
mod load;
mod share;
mod verdict;

use camino::{Utf8Path, Utf8PathBuf};

pub use verdict::{Problem, Report, Verdict};

use crate::base::model::{Backend, DeviceSelector};
use crate::run::runner::{self, Error, NewRun, Observer, Options};

pub struct Request {
    /// With `kmsg` as a saved log to read whole.
    pub options: Options,
    pub backend: Backend,
    /// Empty for all.
    pub devices: Vec<DeviceSelector>,
    pub out: Utf8PathBuf,
}

pub fn doctor(request: &Request, observer: Observer) -> Result<Report, Error> {
    let mut examined = examine::examine(request)?;
    let mut plan = load::plan(&mut examined.gpus, request)?;
    let run = |plan: &crate::base::model::Plan, out: &Utf8Path, observer: Observer| {
        let new = NewRun { out: out.into(), condition: None, any_board: false, health: Some(examined.health.clone()) };
        // A saved log has been read already. With no load, there is nothing more to watch for.
        let kmsg = request.options.kmsg.clone().filter(|file| file.is_file() && !plan.entries.is_empty());
        runner::run(plan.clone(), &new, &Options { kmsg, ..request.options.clone() }, observer)
    };
    let mut ran = run(&plan, &request.out, observer);
    if let (Err(Error::Refused(why) | Error::Unavailable(why)), false) = (&ran, plan.entries.is_empty()) {
        // The GPU has turned busy, or its driver has failed, since it was examined.
        examined.gpus.iter_mut().for_each(|gpu| _ = gpu.not_loaded.get_or_insert_with(|| why.clone()));
        plan.entries.clear();
        ran = run(&plan, &request.out, observer);
    }
    let finished = ran?;
    if let Some(signal) = request.options.stop.signal() {
        return Err(Error::Interrupted(signal));
    }
    let summary = finished.summary.map_err(Error::Unavailable)?;
    Ok(verdict::report(&summary, &examined, finished.dir, !request.options.root.is_live()))
}
