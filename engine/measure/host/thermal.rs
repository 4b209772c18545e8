//! The host's temperature sensors.

use super::root::{Root, numbered, text};
use super::sensor::Sensor;

/// Each thermal zone by its type, then the CPU packages that have only an hwmon. Equal names get a number.
pub(super) fn zones(root: &Root) -> Vec<(String, Sensor)> {
    let mut all: Vec<(String, Sensor)> = Vec::new();
    let mut add = |name: String, number: u32, file| {
        let taken = all.iter().any(|(other, _)| *other == name);
        all.push((if taken { format!("{name}.{number}") } else { name }, Sensor::temperature(file)));
    };
    for (number, dir) in numbered(root.join("sys/class/thermal"), "thermal_zone") {
        add(text(dir.join("type")).unwrap_or_else(|| format!("thermal_zone{number}")), number, dir.join("temp"));
    }
    for (number, dir) in numbered(root.join("sys/class/hwmon"), "hwmon") {
        if let Some(name) = text(dir.join("name")).filter(|name| name == "k10temp") {
            add(name, number, dir.join("temp1_input"));
        }
    }
    all
}

/// The hottest CPU zone. GB10 names none, and has only ACPI zones.
pub(super) fn cpu(root: &Root) -> Sensor {
    const NAMES: [&str; 4] = ["cpu", "x86_pkg_temp", "k10temp", "acpitz"];
    let mut zones = zones(root);
    zones.retain(|(name, _)| NAMES.iter().any(|start| name.to_lowercase().starts_with(start)));
    Sensor::new(move || {
        let hottest = zones.iter().filter_map(|(_, zone)| zone.read().ok()).reduce(f64::max);
        hottest.ok_or_else(|| "no CPU thermal zone answers".into())
    })
}
