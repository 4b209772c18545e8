//! The words that all layers share, as types. No I/O.

mod arch;
mod device;
mod finding;
mod job;
mod param;
mod plan;
mod spec;
mod step;
mod value;

pub use arch::*;
pub use device::*;
pub use finding::*;
pub use job::*;
pub use param::*;
pub use plan::*;
pub use spec::*;
pub use step::*;
pub use value::*;
