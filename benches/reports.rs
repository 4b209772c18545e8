//! How `report`, `fleet` and `history` grow with their input: `cargo bench --bench reports [-- records|fleet|history]`.
//!
//! `ECHOLOCK_BIN` names the binary. `records` writes 3 GB under `target/` and removes it.

#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "../tests/e2e/staged.rs"]
mod staged;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::json;
use staged::{H100, Staged, normal};

const TRIES: usize = 3;

/// Writes an input of this size into a folder.
type Stage = fn(&Path, usize);

/// Seconds on the CPU and on the wall, and the peak of resident megabytes.
fn cost(command: &str, dir: &Path) -> Result<[f64; 3]> {
    let binary = env::var_os("ECHOLOCK_BIN").unwrap_or(env!("CARGO_BIN_EXE_echolock").into());
    let began = Instant::now();
    let pid = Command::new(binary).arg(command).arg(dir).stdout(Stdio::null()).spawn()?.id() as libc::pid_t;
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, for which zero is valid, and both pointers outlive the call.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid && libc::WIFEXITED(status) && libc::WEXITSTATUS(status) <= 1, "{command} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    Ok([cpu, began.elapsed().as_secs_f64(), usage.ru_maxrss as f64 * 1024.0 / 1e6])
}

/// Series of 1,000 launches in 5 repeats, so that ten times the records is also ten times the results and the samples.
fn records(dir: &Path, count: usize) {
    let (mut run, mut rng) = (Staged::new(dir, H100, 0), fastrand::Rng::with_seed(1));
    let values: Vec<f64> = (0..1000).map(|_| (3200.0 + 5.0 * normal(&mut rng)).round()).collect();
    run.entry("dram", "memory", json!({}));
    for repeat in 1..=5 {
        run.step("dram", "idle", repeat, |run| {
            (1..=count / 5000).for_each(|size| run.series("read", "GB/s", &json!({"size": size << 20}), &values))
        });
    }
    run.save();
}

/// Runs of 20 metrics in 3 repeats with 1% noise, the last of them 10% slow.
fn runs(dir: &Path, count: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let names: Vec<String> = (0..20).map(|metric| format!("metric{metric}")).collect();
    for at in 0..count {
        let level = if at + 1 == count { 90.0 } else { 100.0 };
        let mut repeats = || (0..3).map(|_| level + normal(&mut rng)).collect();
        let results: Vec<_> = names.iter().map(|name| (name.as_str(), "GB/s", repeats())).collect();
        Staged::new(dir.join(format!("node{at}")), H100, at as u32).results("dram", &results).save();
    }
}

fn grow(name: &str, command: &str, stage: Stage, small: usize) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sizes = [small, 10 * small].map(|size| (size, folder.path().join(size.to_string())));
    sizes.iter().for_each(|(size, dir)| stage(dir, *size));
    let mut tries = [Vec::new(), Vec::new()];
    for _ in 0..TRIES {
        for ((_, dir), tries) in sizes.iter().zip(&mut tries) {
            let _ = fs::remove_file(dir.join("summary.json"));
            tries.push(cost(command, dir)?);
        }
    }
    let medians = tries.map(|mut tries| {
        tries.sort_by(|a, b| a[0].total_cmp(&b[0]));
        tries[TRIES / 2]
    });
    for ((size, _), [cpu, wall, peak]) in sizes.iter().zip(medians) {
        println!("{name} {size}: {cpu:.2} s of CPU, {wall:.2} s on the wall, {peak:.0} MB at the peak");
    }
    println!("{name}: ten times the input takes {:.1} times the CPU (target: 12)", medians[1][0] / medians[0][0]);
    Ok(())
}

fn main() -> Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let cases: [(&str, &str, Stage, usize); 3] =
        [("records", "report", records, 1_000_000), ("fleet", "fleet", runs, 100), ("history", "history", runs, 100)];
    let wanted = cases.into_iter().filter(|(name, ..)| chosen.is_empty() || chosen.iter().any(|it| it == name));
    wanted.into_iter().try_for_each(|(name, command, stage, small)| grow(name, command, stage, small))
}
