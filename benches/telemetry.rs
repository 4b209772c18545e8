//! What the sampler and the kernel-log watcher cost: `cargo bench --bench telemetry [-- cpu|read]`.
//!
//! `cpu` is their share of one core. `read` is how far they move the `memory` probe's read bandwidth on the default
//! device. `ECHOLOCK_BIN` names the binary, `BENCH_SECONDS` the length of `cpu`, and `BENCH_PAIRS` that of `read`.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

fn echolock(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("ECHOLOCK_BIN").unwrap_or(env!("CARGO_BIN_EXE_echolock").into()));
    command.args(args);
    command
}

fn setting(name: &str, default: u64) -> Result<u64> {
    env::var(name).map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} must be a whole number")))
}

/// User and system time, of the threads that have ended too.
fn cpu_seconds(child: &mut Child) -> Result<f64> {
    ensure!(child.try_wait()?.is_none(), "it ended early, so there is nothing to measure");
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
    let fields = stat.rsplit_once(')').context("no name in stat")?.1.split_whitespace();
    let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

fn cpu_share() -> Result<()> {
    let length = Duration::from_secs(setting("BENCH_SECONDS", 60)?);
    let start = |args| echolock(args).stdout(Stdio::null()).spawn();
    let mut children = [start(&["sample"][..])?, start(&["kmsg", "--follow"])?];
    let mut measure = || -> Result<()> {
        // Loading NVML and reading the log's backlog happen once, before the first step.
        thread::sleep(Duration::from_secs(5));
        let [sampler, watcher] = &mut children;
        let (began, before) = (Instant::now(), [cpu_seconds(sampler)?, cpu_seconds(watcher)?]);
        thread::sleep(length);
        let spent = [cpu_seconds(sampler)? - before[0], cpu_seconds(watcher)? - before[1]];
        let percent = |seconds: f64| 100.0 * seconds / began.elapsed().as_secs_f64();
        let [sampler, watcher] = spent.map(percent);
        let tick = percent(1.0 / rustix::param::clock_ticks_per_second() as f64);
        println!(
            "sampler {sampler:.3}% + watcher {watcher:.3}% = {:.3}% of one core over {length:?}, in steps of {tick:.3}% (target: under 1%)",
            sampler + watcher
        );
        Ok(())
    };
    let outcome = measure();
    for child in &mut children {
        child.kill().and_then(|()| child.wait())?;
    }
    outcome
}

fn read_bandwidth(telemetry: bool) -> Result<f64> {
    let out = tempfile::tempdir()?;
    let mut command = echolock(&["run", "memory"]);
    command.args((!telemetry).then_some("--no-telemetry")).arg("--out").arg(out.path());
    let ran = command.args(["--", "--metrics", "read", "--seconds", "3"]).output()?;
    ensure!(ran.status.success(), "the run failed: {}", String::from_utf8_lossy(&ran.stderr));
    let summary: serde_json::Value = serde_json::from_slice(&fs::read(out.path().join("latest/summary.json"))?)?;
    let mut results = summary["results"].as_array().into_iter().flatten();
    results.find(|result| result["metric"] == "read").and_then(|read| read["median"].as_f64()).context("no read result")
}

fn read_shift() -> Result<()> {
    let mut changes = Vec::new();
    for pair in 0..setting("BENCH_PAIRS", 7)?.max(1) {
        // Each goes first in turn, so that heat favours neither.
        let with_first = pair % 2 == 0;
        let (first, second) = (read_bandwidth(with_first)?, read_bandwidth(!with_first)?);
        let (with, without) = if with_first { (first, second) } else { (second, first) };
        println!("read: {with:.2} GB/s with telemetry, {without:.2} without");
        changes.push(100.0 * (with / without - 1.0));
    }
    changes.sort_by(f64::total_cmp);
    let count = changes.len();
    let median = (changes[(count - 1) / 2] + changes[count / 2]) / 2.0;
    let (least, most) = (changes[0], changes[count - 1]);
    println!(
        "telemetry moves read by {median:+.3}%: the median of {count} pairs, from {least:+.3}% to {most:+.3}% (target: under 0.2%)"
    );
    Ok(())
}

fn main() -> Result<()> {
    let named: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if wanted("cpu") {
        cpu_share()?;
    }
    if wanted("read") {
        read_shift()?;
    }
    Ok(())
}
