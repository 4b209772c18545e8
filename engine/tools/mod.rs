//! The side tools. They use the engine, and nothing in the engine uses them.

mod anonymise;
pub mod build;
pub mod codeobj;
pub mod diff;
pub mod doctor;
pub mod hub;
pub mod init;
pub mod inspect;
pub mod lab;
pub mod mcp;
pub mod model;
pub mod occupancy;
pub mod occupancy_check;
pub mod profile;
pub mod share;
pub mod target_gpu;
pub mod top;
pub mod watch;
