//! Plans: from KDL or TOML to a resolved plan, its schedule, and the difference between two.
//!
//! This module is given the registry of probes, a file loader and a template checker. It needs no device, and executes
//! nothing that a plan names. Text goes through `kdl` or `toml` to a `tree`, is held to the `grammar` by `shape`, is
//! joined with its includes by `gather`, and gets its meaning in `resolve`.

mod baseline;
mod caveats;
mod diagnostic;
mod diff;
mod estimate;
mod gather;
#[rustfmt::skip]
mod grammar;
mod detect;
mod format;
mod graph;
mod kdl;
mod pasted;
mod resolve;
mod schema;
mod service_steps;
mod shape;
mod single;
mod source;
#[cfg(test)]
mod tests;
mod toml;
mod tree;
mod vars;
mod write;

use camino::Utf8Path;

pub use baseline::baseline;
pub use caveats::{caveats, past_deadline};
pub use detect::{Role, role};
pub use diagnostic::{Code, Diagnostic, Diagnostics, suggestion};
pub use diff::{Change, ChangeKind, Effect, diff, file_change};
pub use estimate::Estimator;
pub use graph::schedule;
pub use resolve::stem;
pub use schema::schema;
pub use single::{Single, single};
pub use source::{BUILTIN, Disk, Loader, MAX_READ_BYTES, decode, kernel_source, relative, tidy};
pub use write::write;

use crate::base::model::{Backend, DeviceSelector, Plan, Registry};

/// How deep blocks, comments, includes and variables may nest.
const MAX_DEPTH: usize = 16;
const MAX_STEPS: u64 = 100_000;

/// What the command line changes about a plan.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub set: Vec<(String, String)>,
    /// The ids of the entries to keep. Empty keeps all.
    pub only: Vec<String>,
    /// These two override every entry's own.
    pub backend: Option<Backend>,
    pub devices: Vec<DeviceSelector>,
    /// Accept a file that is only meant to be included: one that is not empty, and has no entries and no `plan` node.
    pub may_be_empty: bool,
    /// For comparing plans wherever they lie: paths stay relative to the plan's folder, a plan that gives itself no
    /// name has an empty one, and any may be without entries.
    pub portable: bool,
}

/// Checks a template's syntax. The error is a line, from 1, and what is wrong there.
pub type TemplateChecker<'a> = &'a dyn Fn(&str) -> Result<(), (usize, String)>;

/// What this module is told of the rest of the program.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub registry: &'a Registry,
    pub loader: &'a dyn Loader,
    pub check_template: TemplateChecker<'a>,
}

pub struct Loaded {
    pub plan: Plan,
    /// What is valid in its text, and probably not what was meant.
    pub warnings: Vec<Diagnostic>,
}

/// Reads and resolves the plan at `path`, or finds everything that is wrong with it.
pub fn load(path: &Utf8Path, options: &Options, context: &Context) -> Result<Loaded, Diagnostics> {
    resolve::resolve(gather::gather(path, &options.set, context.loader)?, options, context)
}
