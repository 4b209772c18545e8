//! echolock measures what a GPU really does, and checks every launch against an independent oracle.
//!
//! The supported interface is the `echolock` command and the files that it writes. `docs/architecture.md` maps the
//! modules; each imports only from the groups above its own.

mod assets;
mod stats;
mod sys;
mod units;

mod model;

mod boards;
mod codeobj;
mod occupancy;
mod record;

mod backend;

mod host;
mod store;
mod survey;

mod analysis;
mod harness;
mod plan;

#[path = "../probes/mod.rs"]
mod probes;

mod load;
mod report;

mod worker;

mod runner;

mod profile;
mod remote;
mod watch;

mod dashboard;
mod lab;
mod mcp;

mod cli;

pub use cli::main;
