//! Running a plan: loading it, the supervisor, its worker processes and loads, other machines, and what follows a run.

pub mod load;
pub mod missing_programs;
pub mod notify;
pub mod plan_file;
pub mod prune;
pub mod remote;
pub mod runner;
pub mod ssh;
pub mod worker;
