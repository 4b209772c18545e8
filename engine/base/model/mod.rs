//! The types that all layers share. No I/O.

mod arch;
mod command;
mod device;
mod endpoint;
mod finding;
mod job;
mod metric;
mod param;
mod plan;
mod program;
mod registry;
mod served;
mod service;
mod spec;
mod step;
mod value;
mod work;

pub use arch::*;
pub use command::*;
pub use device::*;
pub use endpoint::*;
pub use finding::*;
pub use job::*;
pub use metric::*;
pub use param::*;
pub use plan::*;
pub use program::*;
pub use registry::*;
pub use served::*;
pub use service::*;
pub use spec::*;
pub use step::*;
pub use value::*;
pub use work::*;
