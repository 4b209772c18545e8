//! The supervisor's side of the loads. A probe starts only once each load is on target, and counts only if each stayed so.

use std::time::{Duration, Instant};

use super::cells::CellPlan;
use super::child::Child;
use super::journal::Outcome;
use super::probe::Account;
use super::supervisor::{Supervisor, duration};
use super::{TURN, start};
use crate::base::model::{LoadKind, StepStatus};
use crate::base::sys;
use crate::base::units::format_seconds;
use crate::results::record::{Event, Source};
use crate::run::load::{self, Order, Reading};
use crate::run::worker::{Message, Task};

/// How long a load has to reach its target, where it has nothing to set up.
const RAMP_S: f64 = 10.0;

/// The same where it opens a device or waits for a disk.
const SLOW_RAMP_S: f64 = 60.0;

/// A fill gets this much more time for each byte: reclaiming page cache is slow.
const FILL_S_PER_BYTE: f64 = 1e-8;

/// A load reports four times a second. One that is silent for this long is stopped or stuck.
const SILENCE: Duration = Duration::from_secs(5);

pub struct RunningLoad {
    pub child: Child,
    pub pid: Option<u32>,
    name: &'static str,
    reading: Option<Reading>,
    heard_at: Instant,
    account: Account,
    /// It has been told to stop, so its end is no failure.
    dismissed: bool,
}

impl RunningLoad {
    pub fn stop(&mut self) {
        self.dismissed = true;
        self.child.stop();
    }

    /// How it falls short of its target, if it does.
    fn shortfall(&self) -> Option<String> {
        let silent = self.heard_at.elapsed();
        let how = match &self.reading {
            _ if silent > SILENCE => format!("it has not reported for {}", format_seconds(silent.as_secs_f64())),
            None => "it has not reported".into(),
            Some(reading) if reading.on_target => return None,
            Some(reading) => reading.detail.clone(),
        };
        Some(format!("the {} load missed its target: {how}", self.name))
    }
}

impl Supervisor<'_> {
    pub(super) fn warm_up_loads(&mut self, cell: &CellPlan) -> Outcome {
        let condition = &cell.probe.cell.condition;
        let mut ramp_s = RAMP_S;
        for (place, (load, &fill_bytes)) in
            start::loads(self.plan, condition).iter().zip(&cell.burden.fills).enumerate()
        {
            let slow = matches!(load.kind, LoadKind::Gpu { .. } | LoadKind::Io { .. });
            ramp_s = ramp_s.max(if slow { SLOW_RAMP_S } else { RAMP_S + fill_bytes as f64 * FILL_S_PER_BYTE });
            let (device, scratch_dir) = (cell.device.clone(), cell.scratch_dir.clone());
            let order = Order {
                load: load.clone(),
                fill_bytes,
                device,
                scratch_dir,
                seed: cell.seed ^ (place as u64 + 1) << 56,
            };
            let name = load::name(&load.kind);
            match Child::spawn(&Task::Load(Box::new(order))) {
                Ok(child) => {
                    let (pid, reading, account, dismissed) = Default::default();
                    self.loads.push(RunningLoad {
                        child,
                        pid,
                        name,
                        reading,
                        heard_at: Instant::now(),
                        account,
                        dismissed,
                    });
                }
                Err(error) => return Outcome::new(StepStatus::Error, format!("cannot start the {name} load: {error}")),
            }
        }
        if self.wait_until(duration(ramp_s), |this| this.loads.iter().all(|load| load.shortfall().is_none())) {
            let warmup_s = self.plan.conditions.get(condition).map_or(0.0, |condition| condition.warmup_s);
            self.wait_until(duration(warmup_s), |_| false);
        }
        if self.must_stop() {
            return Outcome::CUT_SHORT;
        }
        self.judge_loads();
        Outcome::OK
    }

    /// Records what each load has achieved, and fails the step in flight if one is off its target.
    pub(super) fn judge_loads(&mut self) {
        self.hear_loads();
        for place in 0..self.loads.len() {
            let load = &self.loads[place];
            let (name, reading, shortfall) = (load.name, load.reading.clone(), load.shortfall());
            let shortfall = shortfall.filter(|_| !load.dismissed);
            if let Some(Reading { achieved, target, unit, on_target, detail }) = reading {
                let on_target = on_target && shortfall.is_none() && !load.child.has_ended();
                let event = Event::Load { load: name.into(), achieved, target, unit, on_target, detail };
                self.record(sys::now_ns(), Source::Runner, event);
            }
            shortfall.into_iter().for_each(|why| self.abort_step(why));
        }
    }

    pub(super) fn hear_loads(&mut self) {
        for place in 0..self.loads.len() {
            for message in self.loads[place].child.messages() {
                self.notice_child(&message);
                let load = &mut self.loads[place];
                load.account.hear(&message);
                let death = match message {
                    Message::Started { pid } => {
                        load.pid = Some(pid);
                        continue;
                    }
                    Message::Reading(reading) => {
                        (load.reading, load.heard_at) = (Some(reading), Instant::now());
                        continue;
                    }
                    Message::Failed(why) => format!("the {} load failed: {why}", load.name),
                    Message::Ended(ending) => {
                        format!("the {} load died: it {ending}{}", load.name, load.account.last_words())
                    }
                    _ => continue,
                };
                if !std::mem::replace(&mut load.dismissed, true) && self.halt.is_none() {
                    self.abort_step(death);
                }
            }
        }
    }

    /// Returns once no load is left. Each keeper bounds its own stop.
    pub(super) fn stop_loads(&mut self) -> Outcome {
        self.loads.iter_mut().for_each(RunningLoad::stop);
        while self.loads.iter().any(|load| !load.child.has_ended()) {
            self.turn(None, TURN);
        }
        self.loads.clear();
        Outcome::OK
    }
}
