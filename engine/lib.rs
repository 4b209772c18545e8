//! echolock measures what a GPU really does, and checks every launch against an independent oracle.
//!
//! The supported interface is the `echolock` command and the files that it writes. A plan is read by `plan`, carried
//! out by `run`, measured by `measure` and `probes`, stored and analysed by `results`, and rendered by `report`.
//! `docs/architecture.md` follows one run through the code, and says which module may import which.

mod base;
mod cli;
mod measure;
mod plan;
#[path = "../probes/mod.rs"]
mod probes;
mod report;
mod results;
mod run;
mod tools;

pub use cli::main;
