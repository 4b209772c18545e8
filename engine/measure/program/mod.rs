//! What every user's program needs, whether it is a probe, a load or a service: to be found, identified and quoted.

mod identity;
mod output;

use std::io;

use camino::Utf8PathBuf;

use crate::base::model::Program;
use crate::results::record::Event;
pub use identity::identify;
pub use output::{Excerpt, plain_text, read_until_ended};

/// The file that starting `program` would run, if there is one.
pub fn find(program: &Program) -> Option<Utf8PathBuf> {
    let folders = program.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let in_path = || which::which_in(program.name(), folders, &program.dir).ok()?.try_into().ok();
    program.path().map_or_else(in_path, |path| path.is_file().then_some(path))
}

/// The record that is written before a program starts.
pub fn command_event(program: &Program) -> Event {
    Event::Command { run: program.run.clone(), dir: program.dir.clone() }
}

/// The identity of a program's file.
pub fn file_event(program: &Program) -> Option<Event> {
    find(program).map(|path| Event::File(identify(&path, true)))
}

/// Why `program` did not start, and what to try.
pub fn cannot_start(program: &Program, error: &io::Error) -> String {
    let name = program.name();
    let is_here = program.dir.join(name).is_file();
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "; make it executable with chmod +x",
        io::ErrorKind::NotFound if is_here && name.contains('/') => {
            "; the file is there, so check its #! line, and that its lines do not end in CRLF"
        }
        io::ErrorKind::NotFound => &format!("; {}", how_to_name(program)),
        _ => "",
    };
    format!("cannot run {name:?} in {}: {error}{remedy}", program.dir)
}

/// The likely mistake in the name of a program that was not found.
pub fn how_to_name(program: &Program) -> &'static str {
    match program.name() {
        name if program.dir.join(name).is_file() => "write ./ before a program in the plan's folder",
        name if name.contains(' ') => "no shell splits it, so give each argument as a string of its own",
        _ => "a path is relative to the plan's folder, and a bare name is looked for in PATH",
    }
}
