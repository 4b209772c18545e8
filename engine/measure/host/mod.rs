//! The machine around a measurement: what it is, what its sensors say, and who else is using it.
//!
//! Everything is read through a [`Root`], so a captured machine replays like a live one. Nothing here changes a
//! setting, stops a process or creates a GPU context, and what cannot be read is reported with its reason.

pub mod cgroup;
pub mod env;
mod gpu;
pub mod guard;
pub mod health;
pub mod kmsg;
pub mod memory;
pub mod meter;
pub mod nvml;
pub mod pcie;
mod processes;
mod root;
pub mod sampler;
mod sensor;
mod thermal;

pub use gpu::{ApuMemory, amd_processor, cuda_order_is_unknown, devices, devices_within, watched};
pub use root::Root;
