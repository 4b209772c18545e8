//! Runs on a remote host: keeps one service for a run on the controller, and passes its messages back.

use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use camino::Utf8Path;

use super::localise::Homes;
use crate::run::runner::{self, ServiceControl, Stop};
use crate::run::ssh::wire;
use crate::run::worker::{Message, RemoteService, STOP_LINE};

/// The controller sends a line every few seconds. Without this limit, a controller that lost its power or its cable
/// would leave the service running for hours, until TCP gave up.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub fn serve(RemoteService { mut task, home }: RemoteService, here: &Utf8Path, stop: &Stop) -> io::Result<()> {
    let homes = Homes { controller: home.as_deref(), here };
    homes.move_program(&mut task.service.program);
    task.track.iter_mut().for_each(|path| homes.move_path(path));
    task.service.host = None;

    let (sender, lines) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut heard_at = Instant::now();
    let control = || match lines.try_recv() {
        _ if stop.signal().is_some() => ServiceControl::Kill,
        Ok(line) => {
            heard_at = Instant::now();
            if line == STOP_LINE { ServiceControl::AskToStop } else { ServiceControl::Keep }
        }
        Err(mpsc::TryRecvError::Empty) if heard_at.elapsed() < SILENCE_LIMIT => ServiceControl::Keep,
        Err(_) => ServiceControl::Kill,
    };
    // A write fails once the controller has gone, and `control` then ends the service.
    runner::host_service(task, control, |message: Message| _ = wire::send(&message, &mut io::stdout()))
}
