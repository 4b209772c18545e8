//! `env` and `sample`, on fake machines and on this one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::machines::{add, answer, assert_holds, machine};
use crate::sandbox::{Ran, Sandbox};

/// One sample, every null of which must have its reason.
fn sample(sandbox: &Sandbox) -> Value {
    let sample = sandbox.run("sample --sysroot root --count 1").exits(0).json();
    for part in sample["gpu"].as_array().unwrap().iter().chain([&sample["host"]]) {
        for (field, value) in
            part.as_object().unwrap().iter().filter(|(field, _)| !["uuid", "pci"].contains(&field.as_str()))
        {
            assert_eq!(value.is_null(), part["unavailable"][field].is_string(), "{field} in {part}");
        }
    }
    sample
}

fn env(sandbox: &Sandbox) -> Value {
    sandbox.run("env --sysroot root").exits(0).json()
}

#[test]
fn a_gb10_replays() {
    let gb10 = machine("gb10");
    assert_holds(
        &sample(&gb10),
        json!({
            "v": 1, "src": "sampler", "type": "sample",
            "gpu": [{
                "source": "nvml", "sm_clock_mhz": 2385, "mem_clock_mhz": null, "temp_c": 41, "power_w": 5.2,
                "energy_mj": 81234567, "util_gpu_pct": 0, "util_mem_pct": null, "mem_total_bytes": null,
                "clock_event_names": [], "unavailable": {"mem_clock_mhz": "NVML: Not Supported"},
            }],
            "host": {
                "mem_available_bytes": 110u64 << 30, "pressure_memory_pct": 1.25, "pressure_io_pct": null,
                "cpu_clock_mhz": 3354, "cpu_clocks_mhz": {"cpu5": 3900}, "temps_c": {"acpitz": 44.8, "acpitz.1": 41},
            },
        }),
    );
    let env = env(&gb10);
    assert_holds(
        &env,
        json!({
            "host": {"hostname": "spark", "arch": "aarch64", "model": "NVIDIA_DGX_Spark"},
            "cpu": {
                "model": "10 × Cortex-A725 + 10 × Cortex-X925", "count": 20, "allowed": [0, 1, 2, 3, 10],
                "cores": [{"max_clock_mhz": 2808}, {"cpus": [5, 6, 7, 8, 9, 15, 16, 17, 18, 19]}],
            },
            "memory": {"page_size_bytes": 65536, "transparent_hugepages": "madvise"},
            "kernel": {"release": "6.14.0-1013-nvidia", "iommu": "translated"},
            "cgroup": {"memory_limit_bytes": 64u64 << 30},
            "driver": {"nvidia": "580.126.09"}, "firmware": {"bios": "5.36_0ACUM018"},
            "devices": [{"kind": "integrated", "pci": "000f:01:00.0", "pcie": null, "settings": {"default_sm_clock_mhz": 2418}}],
        }),
    );
    assert!(env["devices"][0]["unavailable"]["pcie"].as_str().unwrap().starts_with("not applicable"));
}

#[test]
fn an_orin_is_read_from_sysfs_though_its_nvml_loads() {
    let orin = machine("orin");
    assert_holds(
        &sample(&orin),
        json!({
            "gpu": [{
                "source": "jetson", "sm_clock_mhz": 612, "util_gpu_pct": 3.7, "temp_c": 43.25, "power_w": 3.2, "fan_pct": 40,
                "power_scope": "the GPU and the SoC (VDD_GPU_SOC)", "clock_event_names": [], "processes": null,
            }],
            "host": {"rails_w": {"VDD_CPU_CV": 0.8}},
        }),
    );
    assert_holds(
        &env(&orin),
        json!({
            "cpu": {"model": "Cortex-A78AE"}, "power_mode": "MODE_30W (2)", "driver": {"l4t": "36.4.3"},
            "devices": [{"settings": {"max_sm_clock_mhz": 1300.5}}],
        }),
    );
}

#[test]
fn a_thor_joins_sysfs_and_nvml() {
    let thor = machine("thor");
    assert_holds(
        &sample(&thor),
        json!({
            "gpu": [{
                "source": "jetson+nvml", "sm_clock_mhz": 1575, "mem_clock_mhz": 4266, "temp_c": 49.5, "power_w": 6,
                "util_gpu_pct": 2, "util_mem_pct": null, "processes": [],
            }],
            "host": {"rails_w": {"VIN": 24.5}},
        }),
    );
    assert_holds(&env(&thor), json!({"cpu": {"model": "Neoverse V3AE"}, "devices": [{"name": "NVIDIA Thor"}]}));

    std::fs::remove_file(thor.path("root/nvml.json")).unwrap();
    assert_holds(&sample(&thor), json!({"gpu": [{"source": "jetson", "sm_clock_mhz": 1575, "util_gpu_pct": null}]}));
}

#[test]
fn an_amd_card_replays_and_is_left_asleep() {
    let card = machine("amd-card");
    assert_holds(
        &sample(&card),
        json!({"gpu": [{
            "source": "amdgpu", "sm_clock_mhz": 1812, "mem_clock_mhz": 1249, "temp_c": 52, "power_w": 61, "fan_pct": 20,
            "util_gpu_pct": 3, "util_mem_pct": 1, "mem_used_bytes": 1 << 30, "energy_mj": null,
        }]}),
    );
    assert_holds(
        &env(&card),
        json!({"devices": [{
            "kind": "discrete", "settings": {"power_limit_w": 303, "max_sm_clock_mhz": 2482, "vbios": "113-D7020100-102"},
            "pcie": {
                "trained": {"generation": 3, "width": 8}, "wired": {"generation": 4, "width": 16},
                "links": [{"device": "0000:01:00.0", "port": "0000:00:01.1", "aer": {"correctable": 7, "nonfatal": 1}}],
                "numa_node": null, "local_cpus": [0, 1], "iommu": "passthrough",
            },
        }]}),
    );

    add(&card, "sys/class/drm/card1/device/power/runtime_status = suspended");
    assert_holds(&sample(&card), json!({"gpu": [{"unavailable": {"temp_c": "the card is asleep"}}]}));
}

#[test]
fn an_amd_apu_replays() {
    let apu = machine("amd-apu");
    assert_holds(
        &sample(&apu),
        json!({"gpu": [{
            "sm_clock_mhz": 19, "mem_clock_mhz": 1000, "power_w": 14.05, "power_scope": "the whole APU, with its CPU",
            "util_mem_pct": null, "mem_used_bytes": 5 << 28,
        }]}),
    );
    assert_holds(&env(&apu), json!({"power_mode": "balanced", "devices": [{"kind": "integrated", "pcie": null}]}));
}

#[test]
fn both_intel_drivers_replay() {
    let intel = machine("intel");
    assert_holds(
        &sample(&intel),
        json!({"gpu": [
            {
                "source": "i915", "sm_clock_mhz": 650, "power_w": null, "util_gpu_pct": 0, "clock_event_names": ["pl1"],
                "processes": [{"pid": 812, "name": "gnome-shell", "kind": "graphics"}],
            },
            // Its idle counter stands still.
            {"source": "xe", "sm_clock_mhz": 2400, "energy_mj": 987654, "temp_c": 56, "util_gpu_pct": 100, "processes": []},
        ]}),
    );
    assert_holds(
        &env(&intel),
        json!({"devices": [
            {"kind": "integrated"},
            {"kind": "discrete", "pcie": {"trained": {"generation": 4, "width": 8}}},
        ]}),
    );
}

#[test]
fn a_zero_or_failed_answer_is_null_and_costs_no_other() {
    let server = machine("server");
    answer(
        &server,
        1,
        json!({
            "memory": {"total": 0, "used": 0, "free": 0}, "mem_clock_mhz": 0, "memory_bus_bits": 0,
            "energy_mj": {"error": "GPU is lost"},
        }),
    );
    assert_holds(
        &sample(&server)["gpu"][1],
        json!({
            "sm_clock_mhz": 1965, "power_w": 70.5, "mem_total_bytes": null, "mem_clock_mhz": null,
            "unavailable": {"mem_clock_mhz": "the driver answers 0", "energy_mj": "NVML: GPU is lost"},
        }),
    );
    assert_holds(
        &env(&server)["devices"][1],
        json!({
            "memory_bytes": null, "unavailable": {"memory_bus_bits": "the driver answers 0"},
            "pcie": {"trained": {"generation": 5, "width": 16}, "links": []},
        }),
    );
}

#[test]
fn a_zone_that_never_answers_holds_up_neither_the_samples_nor_the_exit() {
    let orin = machine("orin");
    // Opening a pipe that has no writer blocks for ever.
    let zone = orin.path("root/sys/class/thermal/thermal_zone3/temp");
    std::fs::remove_file(&zone).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &zone, rustix::fs::Mode::RUSR).unwrap();

    let ran = orin.run("sample --sysroot root --count 3").exits(0);
    let samples: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for sample in &samples {
        assert_holds(
            &sample["host"],
            json!({
                "temps_c": {"cpu-thermal": 48.5, "cv0-thermal": null, "cv1-thermal": null},
                "rails_w": {"VDD_GPU_SOC": 3.2},
                "unavailable": {
                    "temps_c.cv0-thermal": "reads -256 °C, so the sensor is offline",
                    "temps_c.cv1-thermal": "no answer within 800 ms",
                },
            }),
        );
    }
    let span_s = (samples[2]["t_ns"].as_f64().unwrap() - samples[0]["t_ns"].as_f64().unwrap()) / 1e9;
    assert!((1.99..2.79).contains(&span_s), "the 800 ms wait must not shift the beat: {span_s}");
    orin.run("env --sysroot root").exits(0);
}

#[test]
fn telemetry_follows_cuda_visible_devices_by_uuid() {
    let server = machine("server");
    let under = |visible: &str, device: &str| {
        let mut command = server.command(&["sample", "--sysroot", "root", "--count", "1", "--device", device]);
        Ran::of(command.env("CUDA_VISIBLE_DEVICES", visible))
    };
    let third = json!({"gpu": [{"uuid": "33333333-aaaa-bbbb-cccc-000000000003", "sm_clock_mhz": 1935, "temp_c": 33}]});
    assert_holds(&under("3,1", "0").exits(0).json(), third.clone());
    assert_holds(&under("1,GPU-3333", "0000:48:00.0").exits(0).json(), third);
    assert_holds(&under("3,1", "1").exits(0).json(), json!({"gpu": [{"temp_c": 31}]}));
    under("3,1", "2").exits(4).says("there is no device 2");
    under("3,x,1", "1").exits(4);
}

#[test]
fn each_sample_asks_again_and_a_closed_pipe_ends_them() {
    let gb10 = machine("gb10");
    let mut child =
        gb10.command(&["sample", "--sysroot", "root", "--every", "100ms"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    answer(&gb10, 0, json!({"sm_clock_mhz": 799}));
    let slowed = lines.take(300).any(|line| line.contains(r#""sm_clock_mhz":799"#));
    assert!(child.wait().unwrap().success() && slowed);
}

#[test]
fn recorded_answers_replay_as_they_were() {
    let server = machine("server");
    let (before, recorded) = (env(&server), server.run("env --sysroot root --nvml").exits(0));
    server.write("root/nvml.json", recorded.stdout);
    assert_eq!(env(&server), before);
}

#[test]
fn this_machine_is_described_without_its_secrets() {
    let sandbox = Sandbox::new();
    let ran = Ran::of(sandbox.command(&["env", "--backend", "cpu"]).env("HF_TOKEN", "hunter2")).exits(0);
    assert_holds(
        &ran.json(),
        json!({"memory": {"page_size_bytes": rustix::param::page_size()}, "devices": [{"kind": "host"}]}),
    );
    assert!(!ran.stdout.contains("hunter2"));
    let host = &sandbox.run("sample --count 1").exits(0).json()["host"];
    assert_eq!(host["mem_total_bytes"], ran.json()["memory"]["total_bytes"]);
}

#[test]
fn a_bad_sysroot_or_option_is_named() {
    let gb10 = machine("gb10");
    gb10.run("env --sysroot nowhere").exits(2).says("nowhere");
    gb10.run("guard --sysroot root/sys").exits(2).says("no sys, proc or nvml.json");
    gb10.run("sample --every 1ms").exits(2).says("the shortest is 10 ms");
    answer(&gb10, 0, json!({"sm_clock": 1}));
    gb10.run("sample --sysroot root").exits(2).says("\"sm_clock\" is not a query");
    gb10.write("root/nvml.json", "{\"devices\": [");
    gb10.run("guard --sysroot root").exits(2).says("nvml.json: EOF");
}

#[test]
fn the_library_is_found_on_the_loaders_path_and_each_call_fails_alone() {
    let sandbox = Sandbox::new();
    sandbox.build_library("libnvidia-ml.so.1", include_str!("../fixtures/nvml.c"));
    let run = |args: &[&str]| {
        Ran::of(sandbox.command(args).env("LD_LIBRARY_PATH", sandbox.path("")).env_remove("CUDA_VISIBLE_DEVICES"))
            .exits(0)
            .json()
    };
    assert_holds(
        &run(&["sample", "--count", "1"])["gpu"][0],
        json!({
            "uuid": "abcdef01-2222", "pci": "000f:c5:00.0", "sm_clock_mhz": 1980, "mem_clock_mhz": 2619, "power_w": 70.125,
            "util_gpu_pct": 7, "util_mem_pct": 2, "mem_used_bytes": 90, "clock_event_names": ["sw_power_cap", "0x1000"],
            "processes": [{"pid": 1, "kind": "compute", "memory_bytes": 4096}],
            "unavailable": {"energy_mj": "NVML: this driver lacks the call", "fan_pct": "NVML: Not Supported"},
        }),
    );
    assert_holds(&run(&["env", "--nvml"]), json!({"driver": "580.95.05", "cuda": "12.8", "devices": [{"temp_c": 33}]}));
}
