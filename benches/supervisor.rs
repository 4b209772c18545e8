//! What a long plan costs the supervisor, and how near a `cpu` load lands:
//! `cargo bench --bench supervisor [-- memory|load]`. `ECHOLOCK_BIN` names the binary.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

fn echolock(folder: &Path) -> Command {
    let mut command = Command::new(env::var_os("ECHOLOCK_BIN").unwrap_or(env!("CARGO_BIN_EXE_echolock").into()));
    command.current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Resident and peak memory in MiB, and the CPU seconds of the process without its children.
fn usage(pid: u32) -> Option<[f64; 3]> {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let (status, stat) = (read("status")?, read("stat")?);
    let mib = |key| Some(status.split_once(key)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0);
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).filter_map(|it| it.parse::<f64>().ok());
    Some([mib("VmRSS:")?, mib("VmHWM:")?, ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64])
}

fn long_plan(steps: u32) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let plan = format!("defaults {{ backend \"cpu\"; repeats {steps}; }}\nprobe \"command\" {{ run \"true\"; }}\n");
    fs::write(folder.path().join("plan.kdl"), plan)?;
    let (began, mut seen) = (Instant::now(), Vec::new());
    let mut run = echolock(folder.path()).args(["plan", "plan.kdl"]).spawn()?;
    while run.try_wait()?.is_none() {
        seen.extend(usage(run.id()));
        thread::sleep(Duration::from_millis(5));
    }
    ensure!(run.wait()?.success(), "the plan of {steps} steps failed");
    let [_, peak, cpu_s] = *seen.last().context("it was never seen")?;
    let [early, late] = [seen.len() / 4, seen.len() * 3 / 4].map(|at| seen[at][0]);
    println!(
        "{steps:>6} steps: {early:.1} MiB a quarter through, {late:.1} at three quarters, {peak:.1} at the peak; \
         {:.2} ms of its CPU and {:.1} ms in all a step",
        1e3 * cpu_s / f64::from(steps),
        1e3 * began.elapsed().as_secs_f64() / f64::from(steps)
    );
    Ok(())
}

fn cpu_load(percent: u32) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let line = format!("grid command --backend cpu --conditions cpu{percent} -- sleep 5");
    // A load that misses its target fails the run, and is still a figure to print.
    echolock(folder.path()).args(line.split(' ')).status()?;
    let records = fs::read_to_string(folder.path().join("runs/latest/probe.jsonl"))?;
    let mut records = records.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let load = records.find(|record| record["type"] == "load").context("the load reported nothing")?;
    println!("cpu{percent}: {} (target: within 5 points)", load["detail"].as_str().unwrap_or_default());
    Ok(())
}

fn main() -> Result<()> {
    let named: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if wanted("load") {
        [10, 25, 50, 80].into_iter().try_for_each(cpu_load)?;
    }
    if wanted("memory") {
        [100, 1000, 10_000].into_iter().try_for_each(long_plan)?;
    }
    Ok(())
}
