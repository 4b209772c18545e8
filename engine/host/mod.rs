//! The machine around a measurement: what it is, what its sensors say, and who else is using it.
//!
//! Everything is read through a [`Root`], so a captured machine replays like a live one. Nothing here changes a
//! setting, stops a process or creates a GPU context, and what cannot be read is reported with its reason.

pub mod cgroup;
pub mod memory;
mod root;

pub use root::Root;
