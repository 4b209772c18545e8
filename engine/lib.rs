//! echolock measures what a GPU really does, and checks every launch against an independent oracle.
//!
//! The supported interface is the `echolock` command and the files that it writes. `docs/architecture.md` maps the
//! modules; each imports only from the groups above its own.

pub mod assets;
pub mod stats;
pub mod sys;
pub mod units;

pub mod model;

pub mod boards;
pub mod codeobj;
pub mod occupancy;
pub mod record;

pub mod backend;

pub mod host;
pub mod store;
pub mod survey;

pub mod analysis;
pub mod harness;
pub mod plan;

#[path = "../probes/mod.rs"]
pub mod probes;

pub mod load;
pub mod report;

pub mod worker;

pub mod runner;

pub mod profile;
pub mod remote;
pub mod watch;

pub mod dashboard;
pub mod lab;
pub mod mcp;

pub mod cli;
