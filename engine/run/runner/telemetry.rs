//! The sampler and the kernel-log watcher. They run on threads of their own and hand their records to the event loop,
//! which alone writes.

use std::sync::mpsc::{self, Receiver};

use super::{Error, Notice, Observer, Options, duration};
use crate::measure::host::kmsg::{Attribution, Watcher};
use crate::measure::host::sampler::{Running, Sampler};
use crate::results::record::{Event, KernelLogState, Manifest, Record};

const TURNED_OFF: &str = "turned off by --no-telemetry";

pub struct Telemetry {
    sampler: Option<Running>,
    watcher: Option<Watcher>,
    records: Receiver<Record>,
    /// How the log was watched in the earlier invocations of a resumed run.
    earlier: Option<KernelLogState>,
}

impl Telemetry {
    /// Starts both, and notes in `manifest` what cannot be watched.
    pub fn start(options: &Options, manifest: &mut Manifest, observer: Observer) -> Result<Self, Error> {
        let (sender, records) = mpsc::channel();
        let sink = || {
            let sender = sender.clone();
            move |record| _ = sender.send(record)
        };
        let earlier = Some(manifest.kernel_log.clone()).filter(|state| *state != KernelLogState::default());
        let mut telemetry = Self { sampler: None, watcher: None, records, earlier };
        if options.telemetry {
            let (attribution, send) = (Attribution::new(&options.root), sink());
            let watcher = Watcher::start(options.kmsg.as_deref().map(AsRef::as_ref), move |mut record: Record| {
                if let Event::KernelEvent(event) = &mut record.event {
                    attribution.apply(event);
                }
                send(record)
            });
            match watcher.state().reason {
                Some(why) if options.kmsg.is_some() => {
                    return Err(Error::Invalid(format!("cannot follow --kmsg {why}")));
                }
                Some(why) => observer(Notice::Note(&format!("the kernel log is not watched: {why}"))),
                None => {}
            }
            telemetry.watcher = Some(watcher);
            let period = duration(manifest.plan.policy.sample_every_s);
            match Sampler::new(&options.root, &manifest.devices, period).start(sink()) {
                Ok(sampler) => telemetry.sampler = Some(sampler),
                Err(error) => manifest.not_watched.push(format!("sensors: cannot start the sampler: {error}")),
            }
        } else {
            manifest.not_watched.push(format!("sensors: {TURNED_OFF}"));
        }
        manifest.kernel_log = telemetry.kernel_log();
        Ok(telemetry)
    }

    /// For the whole run: the log counts as watched only if every invocation watched it.
    pub fn kernel_log(&self) -> KernelLogState {
        let off = || KernelLogState { reason: Some(TURNED_OFF.into()), ..KernelLogState::default() };
        let now = self.watcher.as_ref().map_or_else(off, Watcher::state);
        match &self.earlier {
            Some(earlier) if !earlier.watched => earlier.clone(),
            Some(earlier) => {
                KernelLogState { lost: now.lost.zip(earlier.lost).map(|(a, b)| a.saturating_add(b)), ..now }
            }
            None => now,
        }
    }

    /// Has the watcher read all that the kernel has logged so far.
    pub fn catch_up(&self) {
        self.watcher.iter().for_each(Watcher::flush);
    }

    /// The records that have come since the last call.
    pub fn take(&self) -> Vec<Record> {
        self.records.try_iter().collect()
    }

    /// Waits for the sample that is being taken, so that even the shortest run has one.
    pub fn stop_sampler(&mut self) {
        self.sampler = None;
    }
}
