//! `echolock mcp`: a read-only server for coding assistants, on stdio.

use super::exit::{Exit, OrExit, Outcome};
use crate::tools::mcp;

pub fn run() -> Outcome {
    mcp::serve().or_exit(Exit::Usage)?;
    Ok(Exit::Ok)
}
