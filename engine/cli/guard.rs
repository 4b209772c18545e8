//! `echolock guard`: whether a run could start on a GPU now. Exit 3 if not.

use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::exit::{Exit, Outcome};
use super::machine::Machine;
use super::output::{self, Format};
use crate::base::model::{DeviceInfo, PciAddress, WhenBusy};
use crate::base::units::{format_bytes, format_seconds, parse_percent, parse_seconds};
use crate::measure::host::Root;
use crate::measure::host::guard::{Guard, Look, Refusal};

const LOOK_GAP: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: Machine,
    /// The utilisation over which the GPU counts as busy
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percent)]
    max_busy: f64,
    /// refuse; wait for other processes to leave; quiet, to wait only until they are idle; or share
    #[arg(long, value_name = "MODE", default_value = "refuse", value_parser = mode)]
    when_busy: WhenBusy,
    /// How long wait and quiet may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_seconds)]
    wait_limit: f64,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

fn percent(text: &str) -> Result<f64, String> {
    match text.trim().parse().or_else(|_| parse_percent(text)).map_err(|error| error.to_string())? {
        share @ 0.0..=100.0 => Ok(share),
        _ => Err("it must be from 0% to 100%".into()),
    }
}

fn mode(text: &str) -> Result<WhenBusy, &'static str> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|_| "use refuse, wait, quiet or share")
}

#[derive(Serialize)]
struct Judged {
    index: usize,
    name: String,
    uuid: Option<String>,
    pci: Option<PciAddress>,
    free: bool,
    reason: Option<String>,
    #[serde(flatten)]
    look: Look,
}

pub fn run(args: Args) -> Outcome {
    let root = args.machine.root()?;
    let mut devices = args.machine.devices(&root)?;
    if !args.machine.names_devices() {
        devices.truncate(1);
    }
    devices.retain(DeviceInfo::is_gpu);
    let deadline = Instant::now() + Duration::from_secs_f64(args.wait_limit);
    let judged: Vec<_> = devices.into_iter().map(|device| judge(&root, device, &args, deadline)).collect();
    match args.format {
        Format::Json => output::json(&serde_json::json!({ "devices": judged })),
        Format::Text if judged.is_empty() => drop(output::line("no GPU is in use here, so there is nothing to guard")),
        Format::Text => judged.iter().for_each(print),
    }
    Ok(if judged.iter().all(|device| device.free) { Exit::Ok } else { Exit::Refused })
}

fn judge(root: &Root, device: DeviceInfo, args: &Args, deadline: Instant) -> Judged {
    let mut guard = Guard::new(root, &device, args.max_busy);
    let patient = matches!(args.when_busy, WhenBusy::Wait | WhenBusy::Quiet);
    let mut announced = false;
    let (look, refusal) = loop {
        let look = guard.look();
        match guard.check_lock().err().or_else(|| look.refusal(args.when_busy)) {
            Some(refusal) if patient && Instant::now() < deadline => {
                if !std::mem::replace(&mut announced, true) {
                    let limit = format_seconds(args.wait_limit);
                    output::progress(format_args!("waiting up to {limit} for {}: {refusal}", device.name));
                }
                thread::sleep(LOOK_GAP);
            }
            refusal => break (look, refusal),
        }
    };
    look.not_watched.iter().for_each(|what| output::warning(format_args!("could not see {what}")));
    if let Some(refusal) = &refusal {
        output::error(format_args!("{} is not free: {refusal}; {}", device.name, refusal.remedy()));
    }
    let DeviceInfo { index, name, uuid, pci, .. } = device;
    Judged { index, name, uuid, pci, free: refusal.is_none(), reason: refusal.as_ref().map(Refusal::to_string), look }
}

fn print(Judged { index, name, reason, look, .. }: &Judged) {
    let verdict = match reason {
        Some(reason) => format!("refused, since {reason}"),
        None if !look.strangers.is_empty() => "may be shared".into(),
        None if !look.not_watched.is_empty() => "free, as far as can be seen".into(),
        None => "free".into(),
    };
    output::line(format_args!("GPU {index} ({name}): {verdict}"));
    let facts = (look.util_gpu_pct.iter().map(|util| format!("utilisation: {util}% (limit {}%)", look.limit_pct)))
        .chain(look.free_memory_bytes.map(|bytes| format!("free memory: {}", format_bytes(bytes))))
        .chain(look.strangers.iter().map(|process| format!("compute process: {process}")))
        .chain(look.notes.iter().map(|note| format!("note: {note}")));
    for fact in facts {
        output::line(format_args!("  {fact}"));
    }
}
