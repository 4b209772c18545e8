//! `echolock mcp`: a read-only server for coding assistants, on stdio.

use super::exit::{Exit, OrExit, Outcome};
use super::{diff, plan_file};
use crate::tools::mcp::{self, Plans};

pub fn run() -> Outcome {
    let plans = Plans {
        locate: |given| plan_file::locate(given).map_err(|failure| failure.error),
        load: plan_file::load,
        compare: diff::between,
    };
    mcp::serve(plans).or_exit(Exit::Usage)?;
    Ok(Exit::Ok)
}
