//! An Intel GPU, from i915's or xe's sysfs files. Only discrete cards have an hwmon.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::drm::{self, Card, Driver, Usage};
use super::{Gpu, TelemetrySource, running, setting};
use crate::measure::host::root::{self, Root, entries, integer};
use crate::measure::host::sensor::Sensor;

pub(super) fn open(root: &Root, card: &Card) -> Gpu {
    let usage = drm::usage(root, card);
    let megahertz = |file| Sensor::file(file, 1.0);
    let (source, actual, highest, util_gpu_pct, clock_events) = if card.driver == Driver::Xe {
        let gt = card.file("tile0/gt0");
        let idle_ms_per_s = Sensor::file(gt.join("gtidle/idle_residency_ms"), 1.0).rate();
        let awake = idle_ms_per_s.and_then(|idle| Ok((100.0 - idle / 10.0).max(0.0)));
        let reasons = throttling(gt.join("freq0/throttle"), "status", "reason_");
        (TelemetrySource::Xe, gt.join("freq0/act_freq"), gt.join("freq0/rp0_freq"), awake, reasons)
    } else {
        let reasons = throttling(card.dir.join("gt/gt0"), "throttle_reason_status", "throttle_reason_");
        let busy = usage.clone().change(|before, now, seconds| Ok(busiest_engine_pct(&before, &now, seconds)));
        (TelemetrySource::I915, card.dir.join("gt_act_freq_mhz"), card.dir.join("gt_RP0_freq_mhz"), busy, reasons)
    };
    let hwmon = |name, per_unit| Sensor::file(card.hwmon(&[name]), per_unit).nonzero();
    // xe numbers its channels from the card (1) to the package (2). On an Arc B580 the first may stay at 0.
    let energy_mj = hwmon("energy1_input", 1e3).or(hwmon("energy2_input", 1e3));
    let limits_w = ["power2_max", "power1_cap", "power2_cap"].map(|name| hwmon(name, 1e6));
    Gpu {
        sm_clock_mhz: running(megahertz(actual)),
        temp_c: Sensor::temperature(card.hwmon(&["temp1_input", "temp2_input"])),
        power_w: energy_mj.clone().rate().and_then(|milliwatts| Ok(milliwatts / 1e3)),
        energy_mj,
        util_gpu_pct,
        clock_events,
        clients: drm::clients(usage),
        settings: vec![
            ("max_sm_clock_mhz", setting(megahertz(highest))),
            ("power_limit_w", setting(limits_w.into_iter().fold(hwmon("power1_max", 1e6), Sensor::or))),
        ],
        ..Gpu::without(source, &format!("{source} does not report it in sysfs"))
    }
}

fn throttling(dir: PathBuf, status: &'static str, prefix: &'static str) -> Sensor<Vec<String>> {
    Sensor::new(move || {
        if root::read(&dir.join(status))? == "0" {
            return Ok(Vec::new());
        }
        let raised = entries(&dir).into_iter().filter(|(name, _)| name != status).filter_map(|(name, file)| {
            name.strip_prefix(prefix).filter(|_| integer(file) == Some(1)).map(str::to_owned)
        });
        Ok(raised.collect())
    })
}

fn busiest_engine_pct(before: &BTreeMap<u64, Usage>, now: &BTreeMap<u64, Usage>, seconds: f64) -> f64 {
    let mut busy_ns: BTreeMap<&str, f64> = BTreeMap::new();
    for (id, context) in now {
        for (class, total) in &context.busy_ns {
            let earlier = before.get(id).and_then(|context| context.busy_ns.get(class)).unwrap_or(total);
            *busy_ns.entry(class).or_default() += (total - earlier).max(0.0);
        }
    }
    (busy_ns.into_values().fold(0.0, f64::max) / 1e7 / seconds).min(100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utilisation_is_that_of_the_busiest_class_of_engine() {
        let context = |render: u64, video: u64| {
            let info = format!(
                "drm-engine-render:\t{render} ns\ndrm-engine-video:\t{video} ns\ndrm-engine-capacity-video:\t2"
            );
            drm::parse_usage(1, &info)
        };
        let before = [(1, context(0, 0)), (2, context(0, 0))].into();
        let now =
            [(1, context(300_000_000, 800_000_000)), (2, context(200_000_000, 0)), (3, context(9 << 40, 0))].into();
        assert_eq!(busiest_engine_pct(&before, &now, 1.0), 50.0);
    }
}
