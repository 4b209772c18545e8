//! How a run ended, in the terms that `notify` reports.

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::model::Severity;
use crate::report::headline;
use crate::results::record::{GateVerdict, Host, HostStatus};
use crate::run::runner::{Error, Finished};

/// A plan's state. Users' programs read these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanState {
    Passed,
    Failed,
    /// Nothing was measured, as the run could not start.
    Refused,
    /// It stopped early, and left steps for `resume`.
    Interrupted,
    /// It never reached its end, as after `kill -9` or a loss of power.
    Killed,
}

#[derive(Debug, Clone)]
pub struct Ending {
    pub verdict: PlanState,
    pub exit_code: Option<u8>,
    pub dir: Option<Utf8PathBuf>,
    pub gate: Option<GateVerdict>,
    /// The hosts of a fleet that are not `ok`, sorted. They are part of the state, so one sick host hides no other.
    pub failed_hosts: Vec<String>,
    /// What happened, the most important first.
    pub lines: Vec<String>,
}

impl Ending {
    fn new(verdict: PlanState, exit_code: Option<u8>, dir: Option<Utf8PathBuf>, lines: Vec<String>) -> Self {
        Self { verdict, exit_code, dir, gate: None, failed_hosts: Vec::new(), lines }
    }

    pub fn of_run(Finished { dir, stop_reason, summary }: &Finished, exit_code: u8) -> Self {
        let verdict = match stop_reason {
            Some(_) => PlanState::Interrupted,
            None if exit_code == 0 => PlanState::Passed,
            None => PlanState::Failed,
        };
        let mut lines = Vec::from_iter(stop_reason.iter().map(|why| format!("The run stopped early: {why}.")));
        match summary {
            Ok(summary) => {
                let (word, detail) = headline::verdict(summary);
                lines.push(format!("{word}: {detail}."));
                let grave = summary.findings.iter().filter(|finding| finding.severity != Severity::Note);
                lines.extend(grave.map(|finding| finding.message.clone()));
            }
            Err(why) => lines.push(format!("The report could not be made: {why}.")),
        }
        let gate = summary.as_ref().ok().and_then(|summary| Some(summary.about.gate.as_ref()?.verdict));
        Self { gate, ..Self::new(verdict, Some(exit_code), Some(dir.clone()), lines) }
    }

    /// `refused` says that no host could start.
    pub fn of_fleet(dir: Utf8PathBuf, hosts: &[Host], refused: bool, exit_code: u8) -> Self {
        use HostStatus::{CutOff, Interrupted, Preempted};
        let mut bad: Vec<&Host> = hosts.iter().filter(|host| host.status != HostStatus::Ok).collect();
        bad.sort_by_key(|host| &host.name);
        let verdict = match () {
            _ if bad.is_empty() => PlanState::Passed,
            _ if refused => PlanState::Refused,
            _ if bad.iter().all(|host| matches!(host.status, Interrupted | Preempted | CutOff)) => {
                PlanState::Interrupted
            }
            _ => PlanState::Failed,
        };
        let line = |host: &&Host| {
            let reason = host.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("{}: {}{reason}", host.name, host.status)
        };
        let count = format!("Hosts that passed: {} of {}.", hosts.len() - bad.len(), hosts.len());
        let lines = [count].into_iter().chain(bad.iter().map(line)).collect();
        let failed_hosts = bad.iter().map(|host| host.name.clone()).collect();
        Self { failed_hosts, ..Self::new(verdict, Some(exit_code), Some(dir), lines) }
    }

    /// Of a run that did not start.
    pub fn of_error(error: &Error, exit_code: u8) -> Self {
        let verdict = if matches!(error, Error::Interrupted(_)) { PlanState::Interrupted } else { PlanState::Refused };
        Self::new(verdict, Some(exit_code), None, vec![format!("The run did not start: {error}")])
    }

    pub(super) fn killed(started: Timestamp, dir: Option<Utf8PathBuf>) -> Self {
        let line = format!("The run that started at {started:.0} never ended: it was killed, or its host went down.");
        Self::new(PlanState::Killed, None, dir, vec![line])
    }
}
