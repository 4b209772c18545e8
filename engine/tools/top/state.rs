//! The dashboard's state. Its size is bounded, however long it runs.

use std::collections::VecDeque;
use std::io;

use jiff::ZonedDateTime;
use ratatui::crossterm::event::{self, KeyCode};

use crate::results::record::{DeviceEnv, Env, Event, GpuSample, KernelEvent, KernelLogState, Sample, Summary};
use crate::tools::profile::{self, Profile};

/// A sparkline shows one sample in each column.
const KEPT_SAMPLES: usize = 400;
const KEPT_EVENTS: usize = 100;
const PAGE_ROWS: usize = 10;

pub enum Update {
    Input(io::Result<event::Event>),
    Record(Box<Event>),
    Run(Result<Box<Summary>, String>),
    Profiling,
    Profiled(Box<Result<Profile, profile::Error>>),
}

#[derive(Default)]
pub struct Profiles {
    pub running: bool,
    /// The last profile that succeeded, and its time. It stays in view while later ones fail, as they do during an
    /// edit.
    pub last_good: Option<(Profile, String)>,
    pub error: Option<profile::Error>,
}

#[derive(Default)]
pub struct State {
    pub env: Env,
    pub warnings: Vec<String>,
    /// Oldest first.
    pub samples: VecDeque<Sample>,
    /// Which of a sample's GPUs is shown.
    pub shown: usize,
    pub kernel_log: KernelLogState,
    /// Newest first, each with the time of its arrival.
    pub events: VecDeque<(String, KernelEvent)>,
    pub event_count: u64,
    pub run: Option<Result<Box<Summary>, String>>,
    pub profiles: Option<Profiles>,
    /// The first result, or the kernel, that is shown. Drawing keeps it in range.
    pub scroll: usize,
}

fn time_of_day() -> String {
    ZonedDateTime::now().strftime("%H:%M:%S").to_string()
}

impl State {
    pub fn new(env: Env) -> Self {
        Self { env, ..Self::default() }
    }

    pub fn gpus(&self) -> &[GpuSample] {
        self.samples.back().map_or(&[], |sample| &sample.gpu)
    }

    pub fn gpu(&self) -> Option<&GpuSample> {
        self.gpus().get(self.shown)
    }

    /// What the shown GPU declares of itself.
    pub fn device(&self) -> Option<&DeviceEnv> {
        let gpu = self.gpu()?;
        self.env.devices.iter().find(|device| (&device.info.uuid, device.info.pci) == (&gpu.uuid, gpu.pci))
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Input(_) => {}
            Update::Record(event) => self.record(*event),
            Update::Run(summary) => {
                let id = |run: &Result<Box<Summary>, _>| Some(run.as_ref().ok()?.run_id.clone());
                let is_new = self.run.as_ref().and_then(id) != id(&summary);
                self.run = Some(summary);
                if is_new {
                    self.select_gpu_of_run();
                }
            }
            Update::Profiling => self.profiles.get_or_insert_default().running = true,
            Update::Profiled(profiled) => {
                let profiles = self.profiles.get_or_insert_default();
                (profiles.running, profiles.error) = (false, None);
                match *profiled {
                    Ok(profile) => profiles.last_good = Some((profile, time_of_day())),
                    Err(error) => profiles.error = Some(error),
                }
            }
        }
    }

    fn record(&mut self, event: Event) {
        match event {
            Event::Sample(sample) => {
                self.samples.push_back(*sample);
                match self.samples.len() {
                    1 => self.select_gpu_of_run(),
                    KEPT_SAMPLES.. => _ = self.samples.pop_front(),
                    _ => {}
                }
            }
            Event::KernelEvent(event) => {
                self.event_count += 1;
                self.events.push_front((time_of_day(), event));
                self.events.truncate(KEPT_EVENTS);
            }
            _ => {}
        }
    }

    /// Shows the GPU that the run measures, and the first of its results.
    fn select_gpu_of_run(&mut self) {
        let Some(Ok(run)) = &self.run else { return };
        let measured = |gpu: &GpuSample| {
            let mut gpus = run.about.devices.iter().filter(|device| device.is_gpu());
            gpus.any(|device| {
                device.uuid.is_some() && device.uuid == gpu.uuid || device.pci.is_some() && device.pci == gpu.pci
            })
        };
        (self.shown, self.scroll) = (self.gpus().iter().position(measured).unwrap_or(self.shown), 0);
    }

    pub fn press(&mut self, key: KeyCode) {
        let gpus = self.gpus().len().max(1);
        match key {
            KeyCode::Right | KeyCode::Tab => self.shown = (self.shown + 1) % gpus,
            KeyCode::Left | KeyCode::BackTab => self.shown = (self.shown + gpus - 1) % gpus,
            KeyCode::Down => self.scroll = self.scroll.saturating_add(1),
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::PageDown => self.scroll = self.scroll.saturating_add(PAGE_ROWS),
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(PAGE_ROWS),
            KeyCode::Home => self.scroll = 0,
            KeyCode::End => self.scroll = usize::MAX,
            _ => {}
        }
    }
}
