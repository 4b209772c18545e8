//! `echolock kmsg`: the lines of the kernel log that bear on a measurement, as JSON Lines.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;

use super::exit::{Exit, OrExit, Outcome};
use super::output;
use crate::base::units::counted;
use crate::measure::host::kmsg::{self, LoggedEvent, Watcher};
use crate::results::record::{Event, Record, Source};

#[derive(clap::Args)]
pub struct Args {
    /// Read a saved log (raw records, dmesg, dmesg -T, journalctl or bare messages); - is standard input
    #[arg(long, value_name = "LOG")]
    file: Option<PathBuf>,
    /// Print only new events, as they come
    #[arg(long, short)]
    follow: bool,
}

pub fn run(args: Args) -> Outcome {
    if args.follow {
        return follow(args.file);
    }
    let mut events = 0u64;
    let mut print = |entry| {
        events += 1;
        output::line(as_json(entry));
    };
    let tally = match &args.file {
        None => kmsg::read_live(&mut print).or_exit(Exit::Unavailable)?,
        Some(path) => match path.to_str() {
            Some("-") => kmsg::read_saved(io::stdin().lock(), &mut print),
            _ => File::open(path).map_err(Into::into).and_then(|file| kmsg::read_saved(file, &mut print)),
        }
        .with_context(|| format!("cannot read {}", path.display()))
        .or_exit(Exit::Usage)?,
    };
    if tally.lost > 0 {
        let at_least = if tally.lost_more { "at least " } else { "" };
        output::warning(format_args!("{at_least}{} lost, so a fault may be missing", counted(tally.lost, "line")));
    }
    match tally.lines {
        0 => output::warning("the log is empty, which says nothing about the machine"),
        lines => output::progress(format_args!("{} in {}", counted(events, "event"), counted(lines, "line"))),
    }
    Ok(Exit::Ok)
}

/// A `kernel_event` record, with the log's own time, which it may lack.
fn as_json(entry: LoggedEvent) -> serde_json::Value {
    let mut record = serde_json::json!(Record::new(0, Source::Kernel, Event::KernelEvent(entry.event)));
    record["t_ns"] = entry.t_ns.into();
    record["line"] = entry.line.into();
    if let Some(logged_at) = entry.logged_at {
        record["logged_at"] = logged_at.into();
    }
    record
}

fn follow(file: Option<PathBuf>) -> Outcome {
    let (sender, records) = mpsc::channel();
    let watcher = Watcher::start(file.as_deref(), move |record| drop(sender.send(record)));
    if let Some(source) = watcher.state().source {
        output::progress(format_args!("following {source}"));
    }
    let mut reported = 0;
    loop {
        let state = watcher.state();
        if let Some(lost) = state.lost.filter(|&lost| lost > reported) {
            output::warning(format_args!("{} lost", counted(lost - reported, "line")));
            reported = lost;
        }
        match records.recv_timeout(if state.watched { Duration::from_secs(1) } else { Duration::ZERO }) {
            Ok(record) if !output::line(serde_json::json!(record)) => return Ok(Exit::Ok),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) if !state.watched => {
                let exit = if file.is_some() { Exit::Usage } else { Exit::Unavailable };
                return Err(exit.because(kmsg::SavedError::NotWatched(state.reason.unwrap_or_default())));
            }
            _ => {}
        }
    }
}
