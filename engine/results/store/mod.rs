//! The run directory on disk: one process writes it, and any number may read it meanwhile.
//!
//! A stream is only ever appended to and any other file is replaced whole, so a crash, a full disk or a loss of power
//! costs at most the record in flight.

mod hosts;
mod read;
mod replace;
mod write;

use std::io;

use camino::{Utf8Path, Utf8PathBuf};

pub use hosts::HostsDir;
pub use read::{Records, catch_up, is_live, read_env, read_json, read_manifest, records};
pub use replace::{replace_all, replace_file, write_json};
pub use write::RunDir;

/// The link, beside the runs, to the one that started last.
pub const LATEST_LINK: &str = "latest";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: Utf8PathBuf, cause: io::Error },
    #[error("{0} is not a run directory, as it holds no manifest.json; name one such as runs/latest")]
    NotARun(Utf8PathBuf),
    #[error("{0} has lost its manifest.json, without which its records cannot be read; restore it from a copy")]
    NoManifest(Utf8PathBuf),
    #[error("{path} is damaged: {cause}")]
    Damaged { path: Utf8PathBuf, cause: serde_json::Error },
    #[error(
        "{path} is in format {found}, and this echolock reads up to {}; update echolock",
        crate::results::record::VERSION
    )]
    TooNew { path: Utf8PathBuf, found: u32 },
    #[error("{0} is still being written by another echolock process; wait for it, or stop it first")]
    InUse(Utf8PathBuf),
}

impl Error {
    fn io(action: &'static str, path: &Utf8Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
