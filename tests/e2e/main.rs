//! End-to-end tests, which drive the built command. They share one binary, since each takes long to link.

mod faults;
mod guard;
mod in_service;
mod kmsg;
mod loads;
mod machines;
mod rig;
mod running;
mod sandbox;
mod telemetry;
mod usage;
