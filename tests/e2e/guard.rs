//! `guard`, on fake machines.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::machines::{add, answer, assert_holds, machine};
use crate::sandbox::Ran;

#[test]
fn a_compute_process_is_named_and_blocks_only_its_own_gpu() {
    let server = machine("server");
    server.run("guard --sysroot root").exits(3).says("held by vllm (pid 4194301, 70 GiB)");
    let idle = server.run("guard --sysroot root --device 1 --device 3 --format json").exits(0).json();
    assert_holds(&idle, json!({"devices": [{"free": true, "free_memory_bytes": 79u64 << 30}, {"free": true}]}));
}

#[test]
fn a_mig_instance_is_not_blocked_by_its_sibling() {
    let server = machine("server");
    let on = |instance| Ran::of(server.command(&["guard", "--sysroot", "root"]).env("CUDA_VISIBLE_DEVICES", instance));
    on("MIG-aaaaaaaa").exits(3).says("trainer");
    on("MIG-bbbbbbbb").exits(0).says("free memory: 39 GiB").says("could not see utilisation");
}

#[test]
fn a_busy_gpu_is_refused_though_no_process_shows() {
    let orin = machine("orin");
    orin.run("guard --sysroot root").exits(0).says("could not see other processes");
    add(&orin, "sys/class/devfreq/17000000.gpu/device/load = 420");
    orin.run("guard --sysroot root").exits(3).says("42% busy, over the limit of 5%");
    orin.run("guard --sysroot root --max-busy 50%").exits(0);
    orin.run("guard --sysroot root --max-busy 150").exits(2).says("from 0% to 100%");
}

#[test]
fn a_desktop_is_background_and_a_game_is_not() {
    let gb10 = machine("gb10");
    add(&gb10, "proc/1500/comm = gnome-shell");
    answer(&gb10, 0, json!({"utilization": {"gpu": 10}, "graphics_processes": [{"pid": 1500}]}));
    let ran = gb10.run("guard --sysroot root").exits(0).says("background of 10% from graphics clients: gnome-shell");
    ran.says("free memory: 64 GiB");
    answer(&gb10, 0, json!({"utilization": {"gpu": 90}}));
    gb10.run("guard --sysroot root").exits(3).says("90% busy");
}

#[test]
fn a_resident_server_is_judged_by_the_mode() {
    let server = machine("server");
    server.run("guard --sysroot root --when-busy share").exits(0).says("may be shared");
    server.run("guard --sysroot root --when-busy quiet --wait-limit 0").exits(3).says("97% busy");
    answer(&server, 0, json!({"utilization": {"gpu": 0}}));
    server.run("guard --sysroot root --when-busy quiet").exits(0).says("vllm");
    server.run("guard --sysroot root --when-busy wait --wait-limit 0").exits(3).says("vllm");

    let mut command = server.command(&["guard", "--sysroot", "root", "--when-busy", "wait", "--wait-limit", "1m"]);
    let mut waiting = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(waiting.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    answer(&server, 0, json!({"compute_processes": []}));
    assert!(waiting.wait().unwrap().success() && said.starts_with("waiting up to 1 min"), "{said}");
}

#[test]
fn a_rocm_process_is_found_through_kfd() {
    let card = machine("amd-card");
    card.run("guard --sysroot root").exits(0);
    add(&card, "proc/700/comm = llama\x1b[2J\n proc/700/fd/5 -> /dev/kfd");
    card.run("guard --sysroot root").exits(3).says("llama?[2J (pid 700)");

    add(
        &card,
        "[sys/class/kfd/kfd]
        topology/nodes/2/gpu_id = 99
        topology/nodes/2/properties = location_id 1024
        proc/700/vram_99 = 4096
        proc/700/vram_4660 = 0",
    );
    card.run("guard --sysroot root").exits(0);
    add(&card, "sys/class/kfd/kfd/proc/700/vram_4660 = 1048576");
    card.run("guard --sysroot root").exits(3).says("(pid 700, 1 MiB)");
}

#[test]
fn another_runs_lock_holds_in_every_mode() {
    let server = machine("server");
    let lock = File::open(server.write("root/tmp/echolock-11111111-aaaa-bbbb-cccc-000000000001.lock", "")).unwrap();
    server.run("guard --sysroot root --device 1").exits(0);
    lock.lock().unwrap();
    let holder = format!("another echolock run (pid {})", std::process::id());
    server.run("guard --sysroot root --device 1 --when-busy share").exits(3).says(&holder);
    server.run("guard --sysroot root --device 3").exits(0);
}
