//! The format of a run directory, and nothing else. No I/O. Fields may be added, and never renamed.

mod env;
mod event;
mod gate;
mod health;
mod hosts;
mod kernel;
mod manifest;
mod program;
mod sample;
mod summary;

pub use env::*;
pub use event::*;
pub use gate::*;
pub use health::*;
pub use hosts::*;
pub use kernel::*;
pub use manifest::*;
pub use program::*;
pub use sample::*;
pub use summary::*;

/// The `v` of every record and file.
pub const VERSION: u32 = 1;

pub const MANIFEST_FILE: &str = "manifest.json";
/// In a folder of runs on many hosts, in the place of a manifest.
pub const HOSTS_FILE: &str = "hosts.json";
pub const ENV_FILE: &str = "env.json";
/// Probe and runner records.
pub const PROBE_FILE: &str = "probe.jsonl";
pub const SAMPLES_FILE: &str = "samples.jsonl";
pub const KERNEL_FILE: &str = "kernel.jsonl";
pub const STREAM_FILES: [&str; 3] = [PROBE_FILE, SAMPLES_FILE, KERNEL_FILE];
pub const STDERR_FILE: &str = "stderr.log";
pub const SUMMARY_FILE: &str = "summary.json";
pub const GATE_FILE: &str = "gate.json";
pub const ACCEPTED_FILE: &str = "accepted.json";
/// Marks a run whose streams were removed on purpose.
pub const PRUNED_FILE: &str = "pruned.json";
pub const REPORT_FILE: &str = "report.md";
pub const PLOTS_DIR: &str = "plots";
