//! What a run's records mean: its results, its findings, and how runs compare.
//!
//! Each stream is read once, and what is kept grows with the number of series, never with launches or samples.
//! Nothing here writes a file or prints. Each module imports only those listed before it.

// One run: its frame, then its streams, then what is concluded from them.
mod series;

mod outline;

mod kernel;
mod telemetry;

mod probe_stream;
mod programs;
mod results;

mod figures;

mod ceilings;
mod roofs;
mod tuning;

mod expect;
mod findings;
mod health;

mod summary;

mod python_import;

mod read;

// Many runs.
pub mod environment;
pub mod rounds;
mod scale;

mod program_changes;

pub mod baselines;
pub mod compare;
pub mod fleet;

pub mod history;

#[cfg(test)]
mod tests;

pub use ceilings::is_bandwidth;
pub use figures::{default_clock_mhz, describes};
pub use health::{NOT_LOADED, hardware_faults};
pub use read::{current_summary, read};
pub use series::LaunchValue;
pub use summary::Run;
pub use telemetry::SensorValues;
