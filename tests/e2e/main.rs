//! End-to-end tests, which drive the built command. They share one binary, since each takes long to link.

mod guard;
mod kmsg;
mod machines;
mod sandbox;
mod telemetry;
mod usage;
