//! Printing. Results go to stdout and all else to stderr. Unlike `println!`, these do not panic on a closed stream.

use std::fmt::Display;
use std::io::{self, Write};

/// The `--format` of a command that prints only text or JSON.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Prints one line of results, and says whether anyone is still reading.
pub fn line(text: impl Display) -> bool {
    writeln!(io::stdout().lock(), "{text}").is_ok()
}

pub fn json(value: &impl serde::Serialize) {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let _ = serde_json::to_writer_pretty(&mut out, value).map(|()| writeln!(out));
}

pub fn progress(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

pub fn warning(text: impl Display) {
    progress(format_args!("warning: {text}"));
}

pub fn error(text: impl Display) {
    progress(format_args!("error: {text}"));
}
