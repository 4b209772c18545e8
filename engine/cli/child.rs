//! The hidden commands by which echolock runs itself: as a child, or on another host.

use super::display::Display;
use super::exit::{Exit, OrExit, Outcome};
use crate::run::runner::Stop;
use crate::run::{remote, worker};

pub fn reap() -> Outcome {
    worker::reap().or_exit(Exit::Failed).map(|()| Exit::Ok)
}

pub fn keep() -> Outcome {
    worker::keep().or_exit(Exit::Failed).map(|()| Exit::Ok)
}

pub fn work() -> Outcome {
    worker::work().or_exit(Exit::Failed).map(|()| Exit::Ok)
}

pub fn profiled(folder: &camino::Utf8Path) -> Outcome {
    worker::launch_for_profiler(folder)
        .or_exit(Exit::Failed)
        .map(|is_sound| if is_sound { Exit::Ok } else { Exit::Failed })
}

pub fn serve() -> Outcome {
    let (stop, mut display) = (Stop::on_signals().or_exit(Exit::Unavailable)?, Display::default());
    remote::serve(stop, &mut |notice| display.show(notice)).or_exit(Exit::Failed).map(|()| Exit::Ok)
}
