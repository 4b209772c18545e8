//! End-to-end tests, which drive the built command. They share one binary, since each takes long to link.

mod drivers;
mod faults;
mod field_reports;
mod guard;
mod in_service;
mod kernels;
mod checking;
mod command;
mod diffs;
mod faults;
mod guard;
mod in_service;
mod init;
mod kmsg;
mod layers;
mod loads;
mod machines;
mod memory;
mod release;
mod rig;
mod running;
mod sandbox;
mod telemetry;
mod usage;
