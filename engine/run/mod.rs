//! Running a plan: the supervisor, its worker processes and loads, and other machines.

pub mod load;
pub mod remote;
pub mod runner;
pub mod worker;
