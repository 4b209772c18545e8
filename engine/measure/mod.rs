//! Measuring a device: the backends that drive it, the host around it, and the harness that times and checks work.

pub mod backend;
pub mod endpoint;
pub mod harness;
pub mod host;
pub mod http;
pub mod program;
