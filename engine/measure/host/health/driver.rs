//! The GPUs on the PCI bus with their drivers, and whether the parts of NVIDIA's driver are of one version.

use std::time::Duration;

use crate::measure::host::nvml;
use crate::measure::host::root::{Root, entries, field, text};
use crate::measure::host::sensor::Sensor;
use crate::results::record::{BusGpu, DriverHealth};

const VENDORS: [&str; 3] = ["10de", "1002", "8086"];
const GB10: &str = "10de:2e12";
const LIBRARY_FOLDERS: [&str; 5] =
    ["usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64", "usr/lib", "usr/local/nvidia/lib64"];
const NVML_LIMIT: Duration = Duration::from_secs(2);

pub fn on_bus(root: &Root) -> Vec<BusGpu> {
    let gpu = |(address, dir): (String, std::path::PathBuf)| {
        let uevent = text(dir.join("uevent")).unwrap_or_default();
        let hex = |name| Some(text(dir.join(name))?.trim_start_matches("0x").to_owned());
        let id = format!("{}:{}", hex("vendor")?, hex("device").unwrap_or_default());
        let is_gpu = hex("class").map_or(id == GB10, |class| class.starts_with("03"));
        let linked = dir.join("driver").read_link().ok().and_then(|to| Some(to.file_name()?.to_str()?.to_owned()));
        let driver = linked.or_else(|| field(&uevent, "DRIVER").map(str::to_owned));
        (is_gpu && VENDORS.iter().any(|vendor| id.starts_with(vendor))).then_some(BusGpu { address, id, driver })
    };
    entries(root.join("sys/bus/pci/devices")).into_iter().filter_map(gpu).collect()
}

/// Whether `word` is like `580.95.05`. A Jetson's libraries end in `1.1`.
fn is_version(word: &str) -> bool {
    let (major, rest) = word.split_once('.').unwrap_or_default();
    major.len() >= 3 && major.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// Each library's file is named for its version, and the loader's link leads to the one in use.
fn libraries(root: &Root) -> Option<String> {
    let mut places =
        ["libnvidia-ml.so.", "libcuda.so."].into_iter().flat_map(|stem| LIBRARY_FOLDERS.map(|it| (stem, it)));
    places.find_map(|(stem, folder)| {
        let version = |name: &str| name.strip_prefix(stem).filter(|rest| is_version(rest)).map(str::to_owned);
        let linked = root.join(folder).join(format!("{stem}1")).read_link().ok();
        let linked = linked.and_then(|to| version(to.file_name()?.to_str()?));
        linked.or_else(|| entries(root.join(folder)).iter().filter_map(|(name, _)| version(name)).max())
    })
}

/// With `is_whole_machine`, also the GPUs that NVML cannot open.
pub(super) fn read(root: &Root, is_whole_machine: bool) -> DriverHealth {
    let banner = root.text("proc/driver/nvidia/version").unwrap_or_default();
    let in_banner = banner.split_whitespace().find(|word| is_version(word)).map(str::to_owned);
    let module = root.text("sys/module/nvidia/version").or(in_banner).filter(|version| is_version(version));
    let of_root = root.clone();
    let nvml = Sensor::new(move || Ok((nvml::versions(&of_root), nvml::errors(&of_root))));
    let ([started, _], errors) = nvml.with_timeout(NVML_LIMIT).read().unwrap_or_default();
    // A Jetson's NVML is of no use, and of another version than its module.
    if root.join("etc/nv_tegra_release").exists() {
        return DriverHealth::default();
    }
    // NVML starts only beside a module of its own version, whatever older files lie about.
    let libraries = if root.is_live() { started.or_else(|| libraries(root)) } else { libraries(root).or(started) };
    DriverHealth { module, libraries, errors: if is_whole_machine { errors } else { Vec::new() }, hangs: Vec::new() }
}
