//! End-to-end tests, which drive the built command. They share one binary, since each takes long to link.

mod guard;
mod kmsg;
mod machines;
mod faults;
mod in_service;
mod loads;
mod rig;
mod running;
mod sandbox;
mod telemetry;
mod usage;
