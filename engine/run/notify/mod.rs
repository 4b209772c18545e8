//! A plan's `notify`: runs the user's program when the plan's state changes.
//!
//! A message is stored before it is sent, and stays until the program has exited with 0. Nothing here can fail a run:
//! every problem is a warning.

mod ending;
mod message;
mod program;
mod state;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;

pub use self::ending::{Ending, PlanState};
use self::message::Message;
use self::program::Failure;
pub use self::program::{EXEC_COMMAND, exec};
use self::state::{Marker, State, StateFolder};
use crate::base::model::{Plan, Program};
use crate::probes;
use crate::results::record::{HOSTS_FILE, Hosts, RunStatus};
use crate::results::store;
use crate::run::runner::Stop;

/// Of more undelivered messages than this, the oldest are dropped.
const MAX_UNDELIVERED: usize = 20;

pub type Warn<'a> = &'a mut dyn FnMut(String);

/// What a run can say of its plan's state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunKind {
    Whole,
    /// Some entries are left out, so a pass does not show that those have recovered.
    Partial,
    /// It says nothing if a later run has set the state since.
    Resumed {
        started: Timestamp,
    },
    /// It was resumed with nothing left to do, and so says nothing.
    AlreadyFinished,
}

/// The stored plan of the run or fleet in `dir`, the folder of its runs, and what resuming it can say. `None` if the
/// plan cannot be read, or if it is one host's run.
pub fn resumed(dir: &Utf8Path) -> Option<(Plan, Utf8PathBuf, RunKind)> {
    let dir = dir.canonicalize_utf8().ok()?;
    let out = dir.parent().filter(|out| !out.join(HOSTS_FILE).exists())?;
    let (plan, started, is_finished) = match store::read_json::<Hosts>(&dir.join(HOSTS_FILE)) {
        Ok(fleet) => (fleet.plan, fleet.started, fleet.hosts.iter().all(|host| host.status.is_finished())),
        Err(_) => {
            let manifest = store::read_manifest(&dir, probes::registry()).ok()?;
            (manifest.plan, manifest.started, manifest.status == RunStatus::Ok)
        }
    };
    Some((plan, out.to_owned(), if is_finished { RunKind::AlreadyFinished } else { RunKind::Resumed { started } }))
}

/// Follows one run of a plan that has a `notify`.
pub struct Notifier {
    plan: String,
    entries: Vec<String>,
    program: Program,
    kind: RunKind,
    started: Timestamp,
    folder: StateFolder,
    marker: Option<Marker>,
}

impl Notifier {
    /// `None` for a plan without `notify`.
    pub fn new(plan: &Plan, out: &Utf8Path, kind: RunKind) -> Option<Self> {
        Some(Self {
            program: plan.notify.clone()?,
            plan: plan.name.clone(),
            entries: plan.entries.iter().map(|entry| entry.id.clone()).collect(),
            kind,
            started: if let RunKind::Resumed { started } = kind { started } else { Timestamp::now() },
            folder: StateFolder::new(out, &plan.name),
            marker: None,
        })
    }

    /// Marks this run as in flight. Earlier runs that were killed are reported now, as this one may be killed too.
    pub fn begin(&mut self, stop: &Stop, warn: Warn) {
        let mut stored = self.folder.open(stop, warn);
        let killed = stored.killed_runs();
        for run in &killed {
            self.record(&mut stored.state, Ending::killed(run.started, run.dir.clone()), run.started);
        }
        if !killed.is_empty() && stored.save(warn) {
            killed.iter().for_each(|run| run.forget());
        }
        if self.kind != RunKind::AlreadyFinished {
            self.marker = stored.mark_running(self.started, warn);
        }
        if !killed.is_empty() {
            self.deliver(&mut stored, stop, warn);
        }
    }

    /// The run has got its directory.
    pub fn started(&mut self, dir: &Utf8Path) {
        self.marker.iter_mut().for_each(|marker| marker.set_dir(dir));
    }

    /// Sends a message if `ending` changes the state, and any that earlier runs could not send. `ending` is `None` if
    /// the command says nothing of the plan, as when another process is still running what it was to resume.
    pub fn end(mut self, ending: Option<Ending>, stop: &Stop, warn: Warn) {
        let mut stored = self.folder.open(stop, warn);
        if let Some(ending) = ending.filter(|ending| self.counts(&stored.state, ending)) {
            self.record(&mut stored.state, ending, self.started);
            stored.save(warn);
        }
        self.marker.take().into_iter().for_each(Marker::remove);
        self.deliver(&mut stored, stop, warn);
    }

    fn counts(&self, state: &State, ending: &Ending) -> bool {
        match self.kind {
            RunKind::Whole => true,
            RunKind::Partial if ending.verdict != PlanState::Passed => true,
            RunKind::Partial => state.unproven_entries.iter().all(|entry| self.entries.contains(entry)),
            RunKind::Resumed { started } => state.last_run_started.is_none_or(|last| last <= started),
            RunKind::AlreadyFinished => false,
        }
    }

    fn record(&self, state: &mut State, ending: Ending, started: Timestamp) {
        let is_change =
            (state.verdict.unwrap_or(PlanState::Passed), &state.failed_hosts) != (ending.verdict, &ending.failed_hosts);
        if is_change {
            state.undelivered.push(Message::new(&self.plan, state.verdict, &ending));
            state.undelivered.drain(..state.undelivered.len().saturating_sub(MAX_UNDELIVERED));
        }
        if ending.verdict == PlanState::Passed {
            state.unproven_entries.clear();
        } else {
            state.unproven_entries.extend(self.entries.iter().cloned());
        }
        if ending.dir.is_some() {
            state.last_run_started = Some(started);
        }
        (state.verdict, state.failed_hosts) = (Some(ending.verdict), ending.failed_hosts);
    }

    /// Sends the messages in order. If an old one fails, the newest is still tried, and lists those before it: a
    /// program that rejects one kind of message must not hold up all later ones.
    fn deliver(&self, stored: &mut state::Stored, stop: &Stop, warn: Warn) {
        let mut count = 1;
        while let Some([missed @ .., message]) = stored.state.undelivered.get(..count) {
            match program::run(&self.program, message.variables(), message.text(missed), stop) {
                Ok(()) => {
                    stored.state.undelivered.drain(..count);
                    stored.save(warn);
                }
                Err(Failure::Failed(_)) if count < stored.state.undelivered.len() => {
                    count = stored.state.undelivered.len();
                }
                Err(why) => {
                    let (name, title) = (self.program.run.first().map_or("", String::as_str), message.title());
                    return warn(format!("notify failed: {name} {why}. The next run tries again to send \"{title}\""));
                }
            }
        }
    }
}
