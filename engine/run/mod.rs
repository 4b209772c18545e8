//! Running a plan: loading it, the supervisor, its worker processes and loads, and other machines.

pub mod load;
pub mod plan_file;
pub mod remote;
pub mod runner;
pub mod worker;
