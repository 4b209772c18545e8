//! `top`: the GPU, a run and a kernel, live in a terminal.
//!
//! Whatever can be slow runs on a thread of its own and sends [`Update`]s, so no sensor, disk or profiler holds up a
//! key. However it ends, the terminal is put back as it was.

mod feeds;
mod meters;
mod panes;
mod screen;
mod state;
mod view;
mod warps;

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use camino::Utf8PathBuf;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::SIGINT;

use crate::base::model::DeviceInfo;
use crate::measure::host::kmsg::Watcher;
use crate::measure::host::sampler::Sampler;
use crate::measure::host::{self, Root};
use crate::run::runner::Stop;
use crate::tools::profile;
use feeds::Profiler;
use screen::Screen;
use state::{State, Update};

/// How soon a signal is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Watched {
    pub root: Root,
    pub devices: Vec<DeviceInfo>,
    /// About the choice of those devices.
    pub warnings: Vec<String>,
    pub sample_every: Duration,
    /// A file to follow in the place of the kernel log.
    pub kmsg: Option<Utf8PathBuf>,
    pub subject: Option<Subject>,
}

/// What is shown below the meters.
pub enum Subject {
    /// A run directory. If it is a link, such as `runs/latest`, each run that it leads to in turn.
    Run(Utf8PathBuf),
    Kernel {
        request: Box<profile::Request>,
        every: Duration,
    },
}

/// Takes over the terminal until the user leaves, or `stop` is set.
pub fn show(watched: Watched, stop: &Stop) -> io::Result<()> {
    let Watched { root, devices, warnings, sample_every, kmsg, subject } = watched;
    let (sender, updates) = mpsc::channel();
    let records = || {
        let sender = sender.clone();
        move |record: crate::results::record::Record| _ = sender.send(Update::Record(Box::new(record.event)))
    };
    let mut state = State { warnings, ..State::new(host::env::read(&root, &devices)) };
    let _sampler = Sampler::new(&root, &devices, sample_every).start(records())?;
    let watcher = Watcher::start(kmsg.as_deref().map(AsRef::as_ref), records());
    // Made before the screen, so that it is dropped later: the terminal is restored before we wait for ncu to end.
    let mut profiler = None;
    match subject {
        Some(Subject::Run(path)) => feeds::follow_run(path, sender.clone())?,
        Some(Subject::Kernel { request, every }) => profiler = Some(Profiler::start(*request, every, sender.clone())?),
        None => {}
    }
    let mut screen = Screen::open()?;
    feeds::read_input(sender)?;

    while stop.signal().is_none() {
        let Ok(first) = updates.recv_timeout(POLL_INTERVAL) else { continue };
        for update in std::iter::once(first).chain(updates.try_iter()) {
            let Update::Input(input) = update else {
                state.apply(update);
                continue;
            };
            let Event::Key(KeyEvent { code, modifiers, .. }) = input? else { continue };
            match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _) => return Ok(()),
                // In raw mode these are keys, and the terminal sends no signal.
                (KeyCode::Char('c'), true) => signal_hook::low_level::raise(SIGINT)?,
                (KeyCode::Char('z'), true) => screen.suspend()?,
                (KeyCode::Char('l'), true) => screen.redraw_all()?,
                (KeyCode::Char('p'), _) => profiler.iter().for_each(Profiler::run_now),
                (code, _) => state.press(code),
            }
        }
        state.kernel_log = watcher.state();
        screen.draw(|frame| view::draw(frame, &mut state))?;
    }
    Ok(())
}
