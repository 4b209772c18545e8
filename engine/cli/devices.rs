//! `echolock devices`: what each backend can reach, and which device `auto` takes.

use serde_json::json;

use super::exit::{Exit, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use crate::base::model::{Backend, DeviceInfo, DeviceKind};
use crate::base::units::{format_bytes, printable};
use crate::report::Table;
use crate::run::runner::{self, Error, Inventory, Stop};

#[derive(clap::Args)]
pub struct Args {
    /// Only this backend's: auto, cuda, wgpu (or vulkan) or cpu
    #[arg(long, value_name = "B")]
    backend: Option<Backend>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let Inventory { devices, unavailable, auto, warnings } = match runner::inventory(args.backend, &stop) {
        Err(Error::Interrupted(signal)) => return Ok(Exit::Signal(signal)),
        inventory => inventory.map_err(refusal)?,
    };
    let chosen = auto.as_ref().and_then(|auto| auto.as_ref().ok());
    match args.format {
        Format::Json => output::json(&json!({
            "devices": devices,
            "unavailable": unavailable.iter().map(|(backend, why)| json!({ "backend": backend, "reason": why })).collect::<Vec<_>>(),
            "auto": chosen.map(|chosen| json!({ "backend": chosen.backend, "why": chosen.why })),
        })),
        Format::Text => {
            output::line(table(&devices).text().trim_end());
            let why =
                chosen.and_then(|chosen| Some(format!("auto takes {}: {}", chosen.backend, chosen.why.as_ref()?)));
            let notes = unavailable.iter().map(|(backend, why)| format!("no {backend} device: {why}")).chain(why);
            let notes: String = notes.map(|note| format!("\n{}", printable(&note))).collect();
            if !notes.is_empty() {
                output::line(notes);
            }
        }
    }
    warnings.iter().for_each(|warning| output::warning(printable(warning)));
    // A backend that is not installed is no error. A driver that is installed and fails is one, as it is for a run.
    auto.transpose().map(|_| Exit::Ok).map_err(refusal)
}

fn table(devices: &[DeviceInfo]) -> Table {
    let mut table =
        Table::new(["Backend", "Index", "Name", "Kind", "Arch", "Memory", "Driver", "PCI", "UUID"], [""; 0]);
    for device in devices {
        let kind = match device.kind {
            DeviceKind::Discrete => "discrete",
            DeviceKind::Integrated => "unified",
            DeviceKind::Software => "software",
            DeviceKind::Host => "host",
        };
        let cells = [
            Some(device.backend.to_string()),
            Some(device.index.to_string()),
            Some(device.name.clone()),
            Some(kind.into()),
            device.sm.map(|sm| format!("sm_{sm}")),
            device.memory_bytes.map(format_bytes),
            device.driver.clone(),
            device.pci.map(String::from),
            device.uuid.as_ref().filter(|_| device.is_gpu()).map(|uuid| format!("GPU-{uuid}")),
        ];
        table.row(cells.map(Option::unwrap_or_default));
    }
    table
}
