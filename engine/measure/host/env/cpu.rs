//! The CPU, core by core. Arm's `/proc/cpuinfo` has no useful model name, and a GB10 mixes two kinds of core.

use crate::base::sys::cpus;
use crate::measure::host::root::{Root, cpu_list, integer, numbered, text};
use crate::results::record::{CoreGroup, CpuEnv};

/// By implementer and part, as in Linux's `cputype.h`.
const ARM_CORES: &[(u32, u32, &str)] = &[
    (0x41, 0xd03, "Cortex-A53"),
    (0x41, 0xd05, "Cortex-A55"),
    (0x41, 0xd07, "Cortex-A57"),
    (0x41, 0xd08, "Cortex-A72"),
    (0x41, 0xd0b, "Cortex-A76"),
    (0x41, 0xd0c, "Neoverse N1"),
    (0x41, 0xd40, "Neoverse V1"),
    (0x41, 0xd41, "Cortex-A78"),
    (0x41, 0xd42, "Cortex-A78AE"),
    (0x41, 0xd49, "Neoverse N2"),
    (0x41, 0xd4f, "Neoverse V2"),
    (0x41, 0xd81, "Cortex-A720"),
    (0x41, 0xd83, "Neoverse V3AE"),
    (0x41, 0xd84, "Neoverse V3"),
    (0x41, 0xd85, "Cortex-X925"),
    (0x41, 0xd87, "Cortex-A725"),
    (0x4e, 0x004, "Carmel"),
];

fn value<'a>(block: &'a str, key: &str) -> Option<&'a str> {
    block
        .lines()
        .find_map(|line| line.split_once(':').filter(|(name, _)| name.trim() == key))
        .map(|(_, rest)| rest.trim())
}

fn model(block: &str) -> String {
    let hex = |key| u32::from_str_radix(value(block, key)?.trim_start_matches("0x"), 16).ok();
    let Some((implementer, part)) = hex("CPU implementer").zip(hex("CPU part")) else {
        return value(block, "model name").unwrap_or("unknown").to_owned();
    };
    match ARM_CORES.iter().find(|core| (core.0, core.1) == (implementer, part)) {
        Some((_, _, name)) => (*name).to_owned(),
        None => format!("Arm core {part:#05x} by implementer {implementer:#04x}"),
    }
}

pub(super) fn describe(root: &Root) -> CpuEnv {
    let cpufreq = |cpu: usize, file: &str| root.join(format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/{file}"));
    let mut cores: Vec<CoreGroup> = Vec::new();
    for block in root.text("proc/cpuinfo").unwrap_or_default().split("\n\n") {
        let Some(cpu) = value(block, "processor").and_then(|number| number.parse().ok()) else { continue };
        let model = model(block);
        let place = cores.iter().position(|group| group.model == model).unwrap_or_else(|| {
            cores.push(CoreGroup { model, ..CoreGroup::default() });
            cores.len() - 1
        });
        let group = &mut cores[place];
        let clock = integer(cpufreq(cpu, "cpuinfo_max_freq")).map(|kilohertz| kilohertz as f64 / 1e3);
        group.max_clock_mhz = group.max_clock_mhz.into_iter().chain(clock).reduce(f64::max);
        group.cpus.push(cpu);
    }
    let counted = |group: &CoreGroup| format!("{} × {}", group.cpus.len(), group.model);
    let status = root.text("proc/self/status").unwrap_or_default();
    let nodes = numbered(root.join("sys/devices/system/node"), "node").into_iter();
    CpuEnv {
        model: match &cores[..] {
            [] => None,
            [only] => Some(only.model.clone()),
            mixed => Some(mixed.iter().map(counted).collect::<Vec<_>>().join(" + ")),
        },
        count: cores.iter().map(|group| group.cpus.len()).sum(),
        allowed: match root.is_live() {
            true => cpus::allowed().unwrap_or_default(),
            false => {
                value(&status, "Cpus_allowed_list").and_then(|list| cpus::parse_list(list).ok()).unwrap_or_default()
            }
        },
        governor: cores.first().and_then(|group| text(cpufreq(group.cpus[0], "scaling_governor"))),
        numa_nodes: nodes.map(|(node, dir)| (node.to_string(), cpu_list(dir.join("cpulist")))).collect(),
        cores,
    }
}
