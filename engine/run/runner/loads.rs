//! The load processes that are running, and what each last reported.

use std::io;
use std::time::{Duration, Instant};

use super::child::Child;
use super::secrets::Secrets;
use super::worker_status::WorkerStatus;
use crate::base::model::LoadName;
use crate::base::units::format_seconds;
use crate::results::record::Event;
use crate::run::load::{LoadReport, LoadTask};
use crate::run::worker::{Message, Task};

/// A load reports four times a second. One that is silent for this long is stopped or stuck.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct RunningLoads(Vec<RunningLoad>);

struct RunningLoad {
    name: LoadName,
    child: Child,
    pid: Option<u32>,
    report: Option<LoadReport>,
    reported_at: Instant,
    status: WorkerStatus,
    /// We have stopped it, or have already said that it failed, so its exit is not a new failure.
    exit_expected: bool,
}

impl RunningLoads {
    pub fn start(&mut self, task: LoadTask) -> io::Result<()> {
        let name = LoadName::from(&task.load.kind);
        self.0.push(RunningLoad {
            name,
            child: Child::spawn(&Task::Load(Box::new(task)))?,
            pid: None,
            report: None,
            reported_at: Instant::now(),
            status: WorkerStatus::default(),
            exit_expected: false,
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.0.iter().map(|load| &load.child)
    }

    pub fn has_pid(&self, pid: u32) -> bool {
        self.0.iter().any(|load| load.pid == Some(pid))
    }

    /// The messages since the last call. One that shows a load to have failed comes with the reason.
    pub fn poll(&mut self, secrets: &Secrets) -> Vec<(Message, Option<String>)> {
        let mut messages = Vec::new();
        for load in &mut self.0 {
            for message in load.child.messages().into_iter().map(|message| secrets.hide_in(message)) {
                let failure = load.update(&message);
                messages.push((message, failure));
            }
        }
        messages
    }

    pub fn all_on_target(&self) -> bool {
        self.0.iter().all(|load| load.shortfall().is_none())
    }

    /// How the first load that is off its target misses it. Loads that we have stopped do not count.
    pub fn shortfall(&self) -> Option<String> {
        self.0.iter().filter(|load| !load.exit_expected).find_map(RunningLoad::shortfall)
    }

    /// A `load` record for each load that has reported.
    pub fn events(&self) -> Vec<Event> {
        let event = |load: &RunningLoad| {
            let LoadReport { achieved, target, unit, on_target, detail } = load.report.clone()?;
            let on_target = on_target && (load.exit_expected || load.shortfall().is_none()) && !load.child.has_ended();
            Some(Event::Load { load: load.name.to_string(), achieved, target, unit, on_target, detail })
        };
        self.0.iter().filter_map(event).collect()
    }

    /// Tells each load to stop, without waiting.
    pub fn stop(&mut self) {
        for load in &mut self.0 {
            load.exit_expected = true;
            load.child.stop();
        }
    }

    /// Forgets the loads whose processes have all ended.
    pub fn remove_ended(&mut self) {
        self.0.retain(|load| !load.child.has_ended());
    }
}

impl RunningLoad {
    /// Returns why the load failed, if this message is the first sign of it.
    fn update(&mut self, message: &Message) -> Option<String> {
        self.status.update(message);
        let mut failure = None;
        match message {
            Message::Started { pid } => self.pid = Some(*pid),
            Message::LoadReport(report) => (self.report, self.reported_at) = (Some(report.clone()), Instant::now()),
            Message::Failed(why) => failure = Some(format!("the {} load failed: {why}", self.name)),
            Message::Exited(exit) => {
                failure = Some(format!("the {} load died: it {exit}{}", self.name, self.status.last_output()));
            }
            _ => {}
        }
        failure.filter(|_| !std::mem::replace(&mut self.exit_expected, true))
    }

    /// How it misses its target, if it does.
    fn shortfall(&self) -> Option<String> {
        let silent = self.reported_at.elapsed();
        let how = match &self.report {
            _ if silent > SILENCE_LIMIT => format!("it has not reported for {}", format_seconds(silent.as_secs_f64())),
            None => "it has not reported".into(),
            Some(report) if report.on_target => return None,
            Some(report) => report.detail.clone(),
        };
        Some(format!("the {} load missed its target: {how}", self.name))
    }
}
