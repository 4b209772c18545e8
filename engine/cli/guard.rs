//! `echolock guard`: whether a run could start on a GPU now. Exit 3 if not.

use std::time::Instant;

use serde::Serialize;

use super::exit::{Exit, Failure, Outcome};
use super::machine::MachineArgs;
use super::output::{self, Format};
use super::supervise::{percent, refusal, when_busy};
use crate::base::model::{DeviceInfo, PciAddress, Policy, WhenBusy};
use crate::base::units::{format_bytes, format_seconds, parse_seconds};
use crate::measure::host::Root;
use crate::measure::host::guard::GpuActivity;
use crate::run::runner::{GuardedDevices, Locking, Stop};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// The utilisation over which the GPU counts as busy
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percent)]
    max_busy: f64,
    /// refuse; wait for other processes to leave; quiet, to wait only until they are idle; or share
    #[arg(long, value_name = "MODE", default_value = "refuse", value_parser = when_busy)]
    when_busy: WhenBusy,
    /// How long wait and quiet may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_seconds)]
    wait_limit: f64,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Serialize)]
struct DeviceStatus {
    index: usize,
    name: String,
    uuid: Option<String>,
    pci: Option<PciAddress>,
    free: bool,
    reason: Option<String>,
    #[serde(flatten)]
    activity: GpuActivity,
}

pub fn run(args: Args) -> Outcome {
    let root = args.machine.root()?;
    let mut devices = args.machine.devices(&root)?;
    if !args.machine.names_devices() {
        devices.truncate(1);
    }
    devices.retain(DeviceInfo::is_gpu);
    let began = Instant::now();
    let statuses: Vec<_> =
        devices.into_iter().map(|device| check(&root, device, &args, began)).collect::<Result<_, _>>()?;
    match args.format {
        Format::Json => output::json(&serde_json::json!({ "devices": statuses })),
        Format::Text if statuses.is_empty() => _ = output::line("no GPU is in use here, so there is nothing to guard"),
        Format::Text => statuses.iter().for_each(print),
    }
    Ok(if statuses.iter().all(|device| device.free) { Exit::Ok } else { Exit::Refused })
}

/// All devices share one wait limit, which counts from `began`.
fn check(root: &Root, device: DeviceInfo, args: &Args, began: Instant) -> Result<DeviceStatus, Failure> {
    let wait_limit_s = args.wait_limit - began.elapsed().as_secs_f64();
    let policy = Policy { when_busy: args.when_busy, max_busy_pct: args.max_busy, wait_limit_s, ..Policy::default() };
    let mut guard = GuardedDevices::new(root, std::slice::from_ref(&device), &policy);
    let DeviceInfo { index, name, uuid, pci, .. } = device;
    let busy = guard.check(Locking::Test, &Stop::default(), |busy| {
        output::progress(format_args!("waiting up to {} for {name}: {}", format_seconds(args.wait_limit), busy.refusal))
    });
    let why = busy.map_err(refusal)?.map(|busy| busy.refusal);
    let activity = guard.activities().first().cloned().unwrap_or_default();
    activity.not_watched.iter().for_each(|what| output::warning(format_args!("could not see {what}")));
    if let Some(why) = &why {
        output::error(format_args!("{name} is not free: {why}; {}", why.remedy()));
    }
    Ok(DeviceStatus { index, name, uuid, pci, free: why.is_none(), reason: why.map(|why| why.to_string()), activity })
}

fn print(DeviceStatus { index, name, reason, activity, .. }: &DeviceStatus) {
    let verdict = match reason {
        Some(reason) => format!("refused, since {reason}"),
        None if !activity.other_compute.is_empty() => "may be shared".into(),
        None if !activity.not_watched.is_empty() => "free, as far as can be seen".into(),
        None => "free".into(),
    };
    output::line(format_args!("GPU {index} ({name}): {verdict}"));
    let facts =
        (activity.util_gpu_pct.iter().map(|util| format!("utilisation: {util}% (limit {}%)", activity.limit_pct)))
            .chain(activity.free_memory_bytes.map(|bytes| format!("free memory: {}", format_bytes(bytes))))
            .chain(activity.other_compute.iter().map(|process| format!("compute process: {process}")))
            .chain(activity.notes.iter().map(|note| format!("note: {note}")));
    for fact in facts {
        output::line(format_args!("  {fact}"));
    }
}
