//! The kernel log: followed during a run, or read from a saved file.
//!
//! A log that could not be read is "not watched" and one that overran has "lost" lines. Neither is reported as clean.

mod attribution;
mod boots;
mod classify;
mod line;
mod rules;
mod saved;
mod scanner;
mod source;
mod watch;
mod xid;

pub use attribution::Attribution;
pub use boots::history;
pub use saved::{LoggedEvent, SavedError, read_live, read_saved};
pub use watch::Watcher;

use crate::results::record::KernelEvent;
use line::Line;

fn event(line: &Line) -> Option<KernelEvent> {
    if line.is_user_space {
        return None;
    }
    Some(KernelEvent { seq: line.seq, ..classify::classify(&line.message, line.priority)? })
}
