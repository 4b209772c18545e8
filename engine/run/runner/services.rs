//! The services that have been started and not yet stopped, and how each is doing.

use std::io;

use rustix::process::{Pid, kill_process};

use super::child::Child;
use super::worker_status::WorkerStatus;
use crate::base::model::ServicePoint;
use crate::results::record::Event;
use crate::run::worker::{Message, STOP_SIGNAL, ServiceTask, Task};

#[derive(Default)]
pub struct RunningServices(Vec<RunningService>);

pub struct RunningService {
    pub point: ServicePoint,
    name: String,
    pub is_local: bool,
    pub child: Child,
    pid: Option<Pid>,
    status: WorkerStatus,
    pub is_ready: bool,
    /// Why it is down, though nobody stopped it.
    pub failure: Option<String>,
    /// Some step has failed with that reason.
    pub is_blamed: bool,
    exit_expected: bool,
    /// What it has sent for the record. It waits for the service's own next step, so that it is not taken for another's.
    pub events: Vec<(u64, Event)>,
}

impl RunningServices {
    pub fn start(&mut self, point: ServicePoint, task: ServiceTask) -> io::Result<()> {
        self.0.push(RunningService::start(point, task)?);
        Ok(())
    }

    pub fn get(&mut self, point: &ServicePoint) -> Option<&mut RunningService> {
        self.0.iter_mut().find(|service| service.point == *point)
    }

    pub fn remove(&mut self, point: &ServicePoint) -> Option<RunningService> {
        Some(self.0.remove(self.0.iter().position(|service| service.point == *point)?))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut RunningService> {
        self.0.iter_mut()
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.0.iter().map(|service| &service.child)
    }

    /// Those that take this host's memory.
    pub fn local(&mut self) -> impl Iterator<Item = &mut RunningService> {
        self.0.iter_mut().filter(|service| service.is_local && !service.child.has_ended())
    }

    /// Why a step that names these services cannot run, if one is down.
    pub fn blame(&mut self, with: &[ServicePoint]) -> Option<String> {
        with.iter().find_map(|point| match self.get(point) {
            None => Some(format!("the service {} was not started", point.id)),
            Some(service) => {
                service.is_blamed |= service.failure.is_some();
                service.failure.clone()
            }
        })
    }
}

impl RunningService {
    pub fn start(point: ServicePoint, task: ServiceTask) -> io::Result<Self> {
        Ok(Self {
            point,
            name: task.service.name.clone(),
            is_local: task.service.host.is_none(),
            child: Child::spawn(&Task::Service(Box::new(task)))?,
            pid: None,
            status: WorkerStatus::default(),
            is_ready: false,
            failure: None,
            is_blamed: false,
            exit_expected: false,
            events: Vec::new(),
        })
    }

    pub fn update(&mut self, message: &Message) {
        self.status.update(message);
        match message {
            Message::Started { pid } => self.pid = Pid::from_raw(*pid as i32),
            Message::Event { t_ns, event } => self.events.push((*t_ns, event.clone())),
            Message::ServiceReady => self.is_ready = true,
            Message::Failed(why) => self.fail(why),
            Message::Exited(exit) if !self.exit_expected => {
                self.fail(&format!("was lost: its worker {exit}{}", self.status.last_output()));
            }
            _ => {}
        }
    }

    /// `why` continues a sentence that begins with its name. An earlier reason is kept.
    pub fn fail(&mut self, why: &str) {
        self.failure.get_or_insert_with(|| format!("the service {} {why}", self.name));
    }

    /// Has its worker send it SIGTERM, and wait for as long as it takes.
    pub fn ask_to_stop(&mut self) {
        self.exit_expected = true;
        match self.pid.filter(|_| self.is_ready && self.failure.is_none() && !self.child.has_ended()) {
            Some(worker) => _ = kill_process(worker, STOP_SIGNAL),
            None => self.kill(),
        }
    }

    /// Has its keeper end it, in a bounded time.
    pub fn kill(&mut self) {
        self.exit_expected = true;
        self.child.stop();
    }
}
