//! The loop behind `--watch`.

use super::exit::{Exit, OrExit, Outcome};
use super::output;
use super::plan_args::PlanArgs;
use super::supervise::NewRunArgs;
use crate::base::units::printable;
use crate::report;
use crate::results::store;
use crate::run::plan_file;
use crate::run::runner::Stop;
use crate::tools::watch::{self, Watch};

/// Calls `once` now and after each save of a file that it has added, until a signal comes. A failure is printed
/// and the loop goes on, unless the first call finds no device or tool, which no edit would fix.
pub fn each_save(mut once: impl FnMut(&mut Watch, &Stop) -> Outcome) -> Outcome {
    let (mut watch, stop) = (Watch::default(), Stop::on_signals().or_exit(Exit::Unavailable)?);
    let mut first = true;
    loop {
        match once(&mut watch, &stop) {
            Ok(Exit::Signal(signal)) => return Ok(Exit::Signal(signal)),
            Ok(_) => {}
            Err(failure) if matches!(failure.exit, Exit::Signal(_)) => return Err(failure),
            Err(failure) if first && failure.exit == Exit::Unavailable => return Err(failure),
            Err(failure) => output::error(format_args!("{:#}", failure.error)),
        }
        first = false;
        let files: Vec<_> = watch.files().map(|file| printable(file.as_str())).collect();
        output::progress(format_args!("watching {}; Ctrl-C ends it", crate::base::lists::some_of(&files, ", ")));
        match watch.next_save(&stop) {
            Ok(file) => output::progress(format_args!("\n── {} changed", printable(file.as_str()))),
            Err(signal) => return Ok(Exit::Signal(signal)),
        }
    }
}

/// `plan --watch`: each save makes a run of its own. A plan that is being edited neither notifies nor prunes.
pub fn plan(args: &PlanArgs, new_run: &NewRunArgs) -> Outcome {
    if !plan_file::locate(&args.file).or_exit(Exit::Usage)?.is_file() {
        return Err(Exit::Usage.because("--watch needs a plan in a file; `echolock init` writes one"));
    }
    let mut last = None;
    each_save(|watch, _| {
        let plan = args.load_through(&watch.loader())?;
        watch.add_programs(&plan);
        if plan.notify.is_some() || plan.keep.is_some() {
            output::progress("note: notify and keep do nothing under --watch");
        }
        let exit = new_run.clone().run(plan, None, args.any_board)?;
        if let Ok(run) = report::read(&new_run.out.join(store::LATEST_LINK)) {
            last.iter().for_each(|last| _ = output::line(watch::changes(last, &run.summary)));
            last = Some(run.summary);
        }
        Ok(exit)
    })
}
