//! What every other folder builds on: the shared types, units, statistics and system calls.

pub mod assets;
pub mod boards;
pub mod lists;
pub mod llm;
pub mod model;
pub mod stats;
pub mod sys;
pub mod units;
