//! Keeps a service for a run on another machine. This host's memory is checked here, as that run checks its own.

use std::io;

use super::TICK;
use super::admission::FreeMemory;
use super::child::wait_for_any;
use super::services::RunningService;
use super::watchdog::memory_shortage;
use crate::base::model::{Needs, ServicePoint};
use crate::measure::host::Root;
use crate::run::worker::{Message, ProcessExit, ServiceTask};

pub enum ServiceControl {
    Keep,
    AskToStop,
    Kill,
}

/// Runs the service until it has ended, which its last message says. `control` is asked several times a second.
pub fn host_service(
    task: ServiceTask,
    mut control: impl FnMut() -> ServiceControl,
    mut send: impl FnMut(Message),
) -> io::Result<()> {
    let (root, floor) = (Root::live(), task.memory_floor);
    let needs = Needs { host_bytes: task.service.needs_memory_bytes.unwrap_or(0), ..Needs::default() };
    if let Err(why) = FreeMemory::of_host(&root, floor).and_then(|free| free.admit(&needs, &Needs::default())) {
        send(Message::Failed(format!("does not fit: {why}")));
        send(Message::Exited(ProcessExit::default()));
        return Ok(());
    }
    let mut service =
        RunningService::start(ServicePoint { id: task.service.name.clone(), label: String::new() }, task)?;
    while !service.child.has_ended() {
        wait_for_any([&service.child], TICK);
        if let Some(shortage) = memory_shortage(&root, floor) {
            send(Message::Failed(format!("was stopped, as {shortage}")));
            service.kill();
        }
        match control() {
            ServiceControl::Keep => {}
            ServiceControl::AskToStop => service.ask_to_stop(),
            ServiceControl::Kill => service.kill(),
        }
        for message in service.child.messages() {
            service.update(&message);
            send(message);
        }
    }
    Ok(())
}
