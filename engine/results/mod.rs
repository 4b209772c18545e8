//! What a run leaves behind: the format of its records, the directory that holds them, and what they mean.

pub mod analysis;
pub mod record;
pub mod store;
