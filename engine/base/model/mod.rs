//! The types that all layers share. No I/O.

mod arch;
mod device;
mod finding;
mod job;
mod metric;
mod param;
mod plan;
mod registry;
mod spec;
mod step;
mod value;
mod work;

pub use arch::*;
pub use device::*;
pub use finding::*;
pub use job::*;
pub use metric::*;
pub use param::*;
pub use plan::*;
pub use registry::*;
pub use spec::*;
pub use step::*;
pub use value::*;
pub use work::*;
