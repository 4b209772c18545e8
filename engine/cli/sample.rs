//! `echolock sample`: the sampler's records, as JSON Lines.

use std::num::NonZeroU64;
use std::thread;
use std::time::Duration;

use super::exit::{Exit, OrExit, Outcome};
use super::machine::MachineArgs;
use super::output;
use crate::base::units::{format_seconds, parse_seconds};
use crate::measure::host::sampler::{SHORTEST_PERIOD, Sampler};

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many samples [default: go on until interrupted]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = period)]
    every: Duration,
    #[command(flatten)]
    machine: MachineArgs,
}

pub fn period(text: &str) -> Result<Duration, String> {
    match Duration::from_secs_f64(parse_seconds(text).map_err(|error| error.to_string())?) {
        period if period >= SHORTEST_PERIOD => Ok(period),
        _ => Err(format!("the shortest is {}", format_seconds(SHORTEST_PERIOD.as_secs_f64()))),
    }
}

pub fn run(Args { count, every, machine }: Args) -> Outcome {
    let root = machine.root()?;
    let mut sampler = Sampler::new(&root, &machine.to_watch(&root, output::warning)?, every);
    for _ in 0..count.map_or(u64::MAX, NonZeroU64::get) {
        thread::sleep(sampler.time_left());
        if !output::line(serde_json::to_string(&sampler.sample()).or_exit(Exit::Failed)?) {
            break;
        }
    }
    Ok(Exit::Ok)
}
