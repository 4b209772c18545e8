//! The loop behind `--watch`.

use super::exit::{Exit, OrExit, Outcome};
use super::output;
use crate::runner::Stop;
use crate::units::printable;
use crate::watch::Watch;

/// Calls `once` now and after each save of a file that it has added, until a signal comes. A failure is shown, and
/// ends nothing unless no save could mend it.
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
        output::progress(format_args!("watching {}; Ctrl-C ends it", crate::analysis::some_of(&files, ", ")));
        match watch.next_save(&stop) {
            Ok(file) => {
                let time = jiff::Zoned::now().strftime("%H:%M:%S");
                output::progress(format_args!("\n── {time}  {} changed", printable(file.as_str())));
            }
            Err(signal) => return Ok(Exit::Signal(signal)),
        }
    }
}
