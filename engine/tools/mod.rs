//! The side tools. They use the engine, and nothing in the engine uses them.

pub mod codeobj;
pub mod inspect;
pub mod lab;
pub mod mcp;
pub mod occupancy;
pub mod profile;
pub mod top;
pub mod watch;
