//! The two hidden commands by which echolock runs itself as a child.

use super::exit::{Exit, OrExit, Outcome};
use crate::worker;

pub fn keep() -> Outcome {
    worker::keep().or_exit(Exit::Failed).map(|()| Exit::Ok)
}

pub fn work() -> Outcome {
    worker::work().or_exit(Exit::Failed).map(|()| Exit::Ok)
}
