//! Healthy boards as their owners run them: beside a large model, with a desktop, or with an APU's odd memory.

use std::fs;

use serde_json::{Value, json};

use crate::cuda::{on, with_stand_in};
use crate::machines::{add, answer, assert_holds, machine};
use crate::rig::{HELD, entry};
use crate::sandbox::{Ran, Sandbox};

const GIB: f64 = (1u64 << 30) as f64;

fn gb10_with(available_gib: f64) -> Sandbox {
    let board = machine("gb10");
    let kib = (available_gib * 1048576.0) as u64;
    add(&board, &format!("[proc]\nmeminfo = MemTotal: 127600000 kB\\nMemAvailable: {kib} kB\nself/cgroup = 0::/"));
    board
}

fn dry_run(board: &Sandbox, plan: &str) -> Value {
    board.run(&format!("plan {plan} --dry-run --sysroot root --format json")).exits(0).json()
}

#[test]
fn a_nightly_is_sized_to_fit_beside_a_large_model() {
    let board = gb10_with(8.3);
    let fitted = dry_run(&board, "gb10-nightly");
    assert!(fitted["refused"].is_null(), "{}", fitted["refused"]);
    assert!(fitted["peak_device_bytes"].as_f64().unwrap() < 4.3 * GIB);
    board.run("plan gb10-nightly --dry-run --sysroot root").exits(0).says("It fits here: 8.3 GiB is available");
    let refused = board.run("plan gb10-nightly --dry-run --sysroot root --set memory-floor=auto").exits(0);
    refused.says("It would be refused here").says("lower memory-floor to 4GiB");
    assert!(dry_run(&board, "smoke")["refused"].is_null());
    assert!(dry_run(&gb10_with(3.0), "gb10-nightly")["refused"].as_str().unwrap().contains("risks freezing"));
    assert!(!board.path("runs").exists());
}

#[test]
fn a_dry_run_for_another_machine_assumes_its_memory() {
    let board = gb10_with(1.0);
    for plan in ["rtx5090", "gb10-nightly --ssh a,b"] {
        let ran = board.run(&format!("plan {plan} --dry-run --sysroot root")).exits(0).says("assume 64 GiB free");
        assert!(!ran.stdout.contains("refused here"));
    }
}

#[test]
fn a_step_that_needs_next_to_nothing_runs_under_the_default_floor_and_is_still_watched() {
    let sandbox = Sandbox::with_plan("", &entry("a", HELD, ""));
    sandbox.set_available_gib(8.3);
    let small = "run memory --backend cpu --sysroot machine -- seconds=5ms metrics=read";
    sandbox.run(&format!("{small} size=1MiB")).exits(0);
    sandbox.run(&format!("{small} size=1GiB")).exits(3).says("lower memory-floor to 4GiB");
    sandbox.run("plan plan.kdl --sysroot machine --memory-floor 10%").exits(3);
    let run = sandbox.start_held("plan plan.kdl --sysroot machine");
    sandbox.set_available_gib(7.0);
    run.finish().exits(1).says("fell to 7 GiB, under the memory floor of 7.3 GiB");
}

#[test]
fn memory_that_the_driver_keeps_from_one_step_is_there_for_the_next() {
    let read = |id: &str, after: &str| {
        format!(
            "probe \"memory\" id=\"{id}\" {{\n{after}\nparams size=\"256MiB\" seconds=\"1ms\" metrics=\"read\"\n}}\n"
        )
    };
    let body = read("first", "") + &entry("held", HELD, "after \"first\"") + &read("second", "after \"held\"");
    for (pools, statuses) in [(529, "ok ok ok"), (0, "ok ok skipped")] {
        let sandbox = Sandbox::with_plan("", &body);
        sandbox.set_gpu(0, false, 40);
        sandbox.set("proc/driver/nvidia/params", format!("EnableSystemMemoryPools: {pools}\n"));
        sandbox.set_available_gib(12.4);
        let run = sandbox.start_held("plan plan.kdl --sysroot machine");
        sandbox.set_available_gib(12.15);
        sandbox.write("release", "");
        run.finish();
        assert_eq!(sandbox.statuses(), statuses);
    }
}

#[test]
fn a_desktop_beside_an_idle_server_is_quiet_and_a_working_server_is_not() {
    let board = machine("gb10");
    for (utilisation, code) in [(10, 0), (60, 3)] {
        let processes = json!({"graphics_processes": [{"pid": 7}], "compute_processes": [{"pid": 8}]});
        answer(&board, 0, processes);
        answer(&board, 0, json!({"utilization": {"gpu": utilisation}}));
        board.run("guard --sysroot root --when-busy quiet --wait-limit 1ms").exits(code);
    }
}

#[test]
fn an_apu_has_its_carve_out_and_no_more_of_the_host_than_its_driver_maps() {
    let room = |host_gib: u64, vram_gib: u64, gtt_gib: u64| {
        let (board, [host, vram, gtt]) = (machine("amd-apu"), [host_gib << 20, vram_gib << 30, gtt_gib << 30]);
        let memory = format!("mem_info_vram_total = {}\nmem_info_gtt_total = {gtt}", vram + (256 << 20));
        add(&board, &format!("[proc]\nmeminfo = MemTotal: {host} kB\\nMemAvailable: {host} kB"));
        add(&board, &format!("[sys/bus/pci/devices/0000:c5:00.0]\n{memory}\nmem_info_gtt_used = 0"));
        board.write("plan.kdl", "probe \"memory\" { params size=\"100%\" metrics=\"read\"; }");
        let schedule = dry_run(&board, "plan.kdl");
        assert!(schedule["refused"].is_null(), "{schedule}");
        (schedule["peak_device_bytes"].as_f64().unwrap() / GIB).ceil()
    };
    assert_eq!((room(32, 0, 16), room(32, 96, 16)), (16.0, 112.0));
}

fn sample(board: &Sandbox) -> Value {
    let ran = board.run("sample --sysroot root --count 2 --every 100ms").exits(0);
    serde_json::from_str::<Value>(ran.stdout.lines().last().unwrap()).unwrap()["gpu"].take()
}

#[test]
fn a_strix_apu_gives_its_memory_clock_and_its_own_power() {
    let (board, mut metrics) = (machine("amd-apu"), vec![0u8; 264]);
    metrics[..4].copy_from_slice(&[8, 1, 3, 0]);
    metrics[124..128].copy_from_slice(&3500u32.to_le_bytes());
    metrics[186..188].copy_from_slice(&937u16.to_le_bytes());
    board.write("root/sys/bus/pci/devices/0000:c5:00.0/gpu_metrics", metrics);
    fs::remove_file(board.path("root/sys/bus/pci/devices/0000:c5:00.0/pp_dpm_mclk")).unwrap();
    assert_holds(&sample(&board), json!([{"mem_clock_mhz": 937, "power_w": 3.5, "clock_event_names": []}]));
}

#[test]
fn a_busy_figure_that_is_stuck_and_a_clock_of_zero_are_not_readings() {
    let apu = machine("amd-apu");
    add(&apu, "[sys/bus/pci/devices/0000:c5:00.0]\ngpu_busy_percent = 100");
    assert_holds(&sample(&apu), json!([{"util_gpu_pct": null}]));
    apu.run("guard --sysroot root").exits(0);

    let arc = machine("intel");
    let files = "tile0/gt0/freq0/act_freq = 0\nhwmon/hwmon3/energy1_input = 0\nhwmon/hwmon3/energy2_input = 5000\n\
                 hwmon/hwmon3/power1_max = 0\nhwmon/hwmon3/power1_cap = 200000000";
    add(&arc, &format!("[sys/bus/pci/devices/0000:03:00.0]\n{files}"));
    assert_holds(&sample(&arc)[1], json!({"sm_clock_mhz": null, "energy_mj": 5}));
    assert_holds(&arc.run("env --sysroot root").json()["devices"][1], json!({"settings": {"power_limit_w": 200}}));
}

#[test]
fn an_index_among_mixed_gpus_is_cudas_or_comes_with_a_warning() {
    let board = machine("mixed");
    let with = |variables: &str| Ran::of(&mut board.shell(&format!("{variables} $0 sample --sysroot root --count 1")));
    with("CUDA_VISIBLE_DEVICES=0").exits(0).says("only CUDA knows");
    for variables in ["CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=GPU-1111"] {
        assert_eq!(with(variables).exits(0).says("H100").stderr, "");
    }
}

#[test]
fn the_board_plans_ask_no_matrix_rate_that_a_cap_or_a_smaller_module_would_miss() {
    for plan in ["gb10-nightly", "jetson-orin", "rtx5090", "h100"] {
        let text = fs::read_to_string(format!("{}/plans/{plan}.kdl", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(text.contains("expect \"per_clock\"") && !text.contains("expect \"throughput\""), "{plan}");
    }
}

#[test]
fn driver_570_loads_the_fp4_kernels() {
    let ptx = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/mma_sm120a.ptx")).unwrap();
    assert!(ptx.contains(".version 8.7\n"), "driver 570 reads PTX up to 8.7");
    on(&with_stand_in(), "gb10", "", "build --backend cuda").exits(0);
}
