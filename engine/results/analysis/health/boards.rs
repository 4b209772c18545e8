//! The rules on how particular boards are set up.

use super::outcome::{Fault, Outcome};
use super::rates;
use super::subject::Gpu;
use crate::base::model::Severity;
use crate::base::units::{KIB, format_bytes, format_number};

const STRIX_HALO: &str = "kyuz0/amd-strix-halo-toolboxes; ROCm/legacy-rocm-build#5724";

const OLD_FIRMWARE: Fault = Fault {
    code: "old_firmware",
    cure: "Update the firmware with \"fwupdmgr upgrade\". Then shut down and unplug the mains for a minute, which may be \
           the real cure.",
    source: "Entrpi/ds4-on-spark#16",
};
const LARGE_PAGES: Fault = Fault {
    code: "large_pages_bug",
    cure: "Boot a kernel with 4 KiB pages, or go back to driver 580. echolock keeps its own buffers under that size.",
    source: "NVIDIA/open-gpu-kernel-modules#1269",
};
const OLD_KERNEL: Fault = Fault { code: "old_kernel", cure: "Install Linux 6.18.4 or later.", source: STRIX_HALO };
const BAD_FIRMWARE: Fault = Fault {
    code: "bad_firmware",
    cure: "Install a linux-firmware from 2026, or go back to 20251111, and reboot.",
    source: STRIX_HALO,
};
const SMALL_GTT: Fault = Fault {
    code: "small_gpu_memory",
    cure: "Raise ttm.pages_limit on the kernel's command line. It counts pages of 4 KiB, so 120 GiB is 31457280.",
    source: STRIX_HALO,
};
const JETSON_CAPPED: Fault = Fault {
    code: "jetson_capped",
    cure: "Flash the board with its Super configuration, which has the device tree that unlocks the higher clocks.",
    source: "balena-os/balena-jetson-orin#605",
};

/// The numbers that a version starts with: 6, 18 and 4 of `6.18.4-arch1`.
fn numbers(version: &str) -> Vec<u32> {
    let end = version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len());
    version[..end].split('.').map_while(|number| number.parse().ok()).collect()
}

pub fn gb10_firmware(gpu: &Gpu) -> Outcome {
    if !gpu.is_board("gb10") || gpu.state.is_none() {
        return Outcome::NotApplicable;
    }
    let (bios, vbios) =
        (gpu.env.firmware.get("bios").map(String::as_str), gpu.setting("vbios").and_then(|it| it.as_str()));
    let seen = [("BIOS", bios), ("VBIOS", vbios)].map(|(name, version)| Some(format!("{name} {}", version?)));
    let seen = Vec::from_iter(seen.into_iter().flatten()).join(" and ");
    let release = bios.and_then(|bios| numbers(bios.strip_prefix("GX10DGX.")?).first().copied());
    let is_old =
        release.is_some_and(|it| it <= 104) || vbios.is_some_and(|it| it.to_uppercase().starts_with("9A.0B.1E"));
    let summary = format!("{} has old firmware", gpu.name);
    match is_old {
        _ if seen.is_empty() => Outcome::unchecked("its version cannot be read"),
        false => Outcome::Passed(seen),
        true if rates::are_normal(gpu) => OLD_FIRMWARE
            .found(Severity::Note, summary, format!("It has {seen}, and runs at its usual speed now."))
            .into(),
        true => OLD_FIRMWARE
            .found(Severity::Warn, summary, format!("It has {seen}, with which a board has run at half speed."))
            .into(),
    }
}

pub fn page_size(gpu: &Gpu) -> Outcome {
    let driver = gpu.env.driver.get("nvidia").filter(|_| gpu.is_read_through("nvml"));
    let Some((page, driver)) = gpu.env.memory.page_size_bytes.zip(driver) else { return Outcome::NotApplicable };
    let seen = format!("{} pages, with driver {driver}", format_bytes(page));
    match (page == 64 * KIB && numbers(driver).first() >= Some(&590), gpu.is_board("gb10")) {
        (true, is_gb10) => {
            let evidence =
                format!("The kernel has {seen}. A mapping of 4 GiB or more then has a bad page, and gives Xid 31.");
            let severity = if is_gb10 { Severity::Warn } else { Severity::Note };
            LARGE_PAGES.found(severity, "this driver has a bug with the kernel's 64 KiB pages", evidence).into()
        }
        (false, true) => Outcome::Passed(seen),
        (false, false) => Outcome::NotApplicable,
    }
}

fn is_strix_halo(gpu: &Gpu) -> bool {
    gpu.is_board("strix-halo") && gpu.state.is_some()
}

pub fn strix_halo_kernel(gpu: &Gpu) -> Outcome {
    match &gpu.env.kernel.release {
        _ if !is_strix_halo(gpu) => Outcome::NotApplicable,
        None => Outcome::unchecked("it cannot be read"),
        Some(release) if numbers(release)[..] >= [6, 18, 4][..] => Outcome::Passed(release.clone()),
        Some(release) => {
            let evidence = format!("The kernel is {release}, and compute work on this GPU is unstable before 6.18.4.");
            OLD_KERNEL.found(Severity::Warn, format!("the kernel is too old for {}", gpu.name), evidence).into()
        }
    }
}

pub fn strix_halo_firmware(gpu: &Gpu) -> Outcome {
    let package = gpu.env.health.as_ref().and_then(|health| health.linux_firmware.as_ref());
    let loaded =
        gpu.setting("mes_firmware").and_then(|it| u32::from_str_radix(it.as_str()?.trim_start_matches("0x"), 16).ok());
    // What is loaded counts, since some distributions have mended the package and kept its date.
    let (is_bad, seen) = match (loaded, package) {
        _ if !is_strix_halo(gpu) => return Outcome::NotApplicable,
        (Some(version), _) => (version & 0xfff == 0x83, format!("MES firmware {version:#x}")),
        (None, Some(package)) => (package.contains("20251125"), format!("linux-firmware {package}")),
        (None, None) => return Outcome::unchecked("its version cannot be read"),
    };
    let evidence = format!("It has {seen}. The firmware of linux-firmware 20251125 makes compute work hang or fault.");
    Outcome::of(
        is_bad.then(|| BAD_FIRMWARE.found(Severity::Warn, format!("{} has a broken firmware", gpu.name), evidence)),
        seen,
    )
}

pub fn strix_halo_memory(gpu: &Gpu) -> Outcome {
    let limit = gpu.env.health.as_ref().and_then(|health| health.ttm_limit_bytes);
    let mapped = gpu.number("gtt_bytes").map(|bytes| bytes as u64).into_iter().chain(limit).min();
    let (mapped, host) = match mapped.zip(gpu.env.memory.total_bytes) {
        _ if !is_strix_halo(gpu) => return Outcome::NotApplicable,
        None => return Outcome::unchecked("the limit cannot be read"),
        Some(known) => known,
    };
    let own = gpu.number("vram_bytes").unwrap_or_default() as u64;
    let (usable, all) = (own + mapped.min(host), own + host);
    let seen = format!("{} of the board's {}", format_bytes(usable), format_bytes(all));
    // Half is the kernel's default, with which the board is sound but cannot hold a large model.
    let severity = match usable as f64 / all as f64 {
        ..0.45 => Severity::Warn,
        ..0.75 => Severity::Note,
        _ => return Outcome::Passed(seen),
    };
    let evidence = format!("ttm.pages_limit and the carve-out give it {seen}.");
    SMALL_GTT.found(severity, format!("{} can use only part of the memory", gpu.name), evidence).into()
}

pub fn jetson_power_mode(gpu: &Gpu) -> Outcome {
    let (mode, highest) = match (&gpu.env.power_mode, gpu.number("highest_sm_clock_mhz")) {
        _ if !gpu.is_read_through("jetson") => return Outcome::NotApplicable,
        (Some(mode), Some(highest)) => (mode, highest),
        (None, _) => return Outcome::unchecked("nvpmodel's status cannot be read"),
        (_, None) => return Outcome::unchecked("the GPU's available_frequencies cannot be read"),
    };
    let seen = format!("{mode}, with clocks up to {} MHz", format_number(highest));
    let is_capped = mode.starts_with("MAXN_SUPER") && highest < 1000.0;
    let evidence = format!("The mode is {seen} in available_frequencies, where it should offer 1,020 or more.");
    let summary = format!("{} is capped below its power mode", gpu.name);
    Outcome::of(is_capped.then(|| JETSON_CAPPED.found(Severity::Warn, summary, evidence)), seen)
}
