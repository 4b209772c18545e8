//! How `check`, `--dry-run` and `diff` grow with a plan, and how soon a limit is refused: `cargo bench --bench plans`.
//!
//! Each figure is the least CPU time and peak memory of five runs. `ECHOLOCK_BIN` names the binary.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};

const STEPS: [usize; 2] = [10_000, 100_000];
const COMMANDS: [(&str, &str); 4] = [
    ("check", "check new"),
    ("dry run", "plan new --dry-run"),
    ("dry run, JSON", "plan new --dry-run --format json"),
    ("diff", "diff old new --format json"),
];

/// The text of a plan with this many steps. Each of its entries changes with `seconds`.
type Shape = fn(steps: usize, seconds: u32) -> String;

fn sweeps(steps: usize, seconds: u32) -> String {
    let sizes = |count| (1..=count).map(|mib| format!(" \"{mib}MiB\"")).collect::<String>();
    let sweeps = format!("sweep \"size\"{}; sweep \"host-size\"{};", sizes(steps / 100), sizes(100));
    format!("probe \"memory\" {{ repeats 1; params seconds={seconds}; {sweeps} }}")
}

fn entries(steps: usize, seconds: u32, entry: fn(usize, usize) -> String, head: &str) -> String {
    head.replace('S', &seconds.to_string()) + &(1..steps / 10).map(|id| entry(id, id - 1)).collect::<String>()
}

fn kdl_entries(steps: usize, seconds: u32) -> String {
    let entry =
        |id, after| format!("probe \"memory\" id=\"e{id}\" {{ after \"e{after}\"; params seconds=\"${{s}}\"; }}\n");
    entries(steps, seconds, entry, "var s=S\ndefaults repeats=10\nprobe \"memory\" id=\"e0\"\n")
}

fn kdl_v2_entries(steps: usize, seconds: u32) -> String {
    kdl_entries(steps, seconds).replace("\"memory\"", "memory")
}

fn toml_entries(steps: usize, seconds: u32) -> String {
    let entry =
        |id, after| format!("[[probe]]\nname='memory'\nid='e{id}'\nafter='e{after}'\nparams.seconds='${{s}}'\n");
    entries(steps, seconds, entry, "var.s=S\ndefaults.repeats=10\n[[probe]]\nname='memory'\nid='e0'\n")
}

/// Seconds and MiB of one run, which must end with `exit`.
#[allow(unsafe_code)]
fn once(folder: &Path, line: &str, exit: i32) -> Result<[f64; 2]> {
    let mut command = Command::new(env::var_os("ECHOLOCK_BIN").unwrap_or(env!("CARGO_BIN_EXE_echolock").into()));
    command.args(line.split(' ')).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
    let (pid, mut status) = (command.spawn()?.id() as libc::pid_t, 0);
    // SAFETY: `rusage` is plain numbers, and both pointers outlive the call.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid && libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == exit, "{line}: status {status}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok([seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as f64 / 1024.0])
}

fn least(folder: &Path, line: &str, exit: i32) -> Result<[f64; 2]> {
    (0..5).try_fold([f64::INFINITY; 2], |[seconds, mib], _| {
        once(folder, line, exit).map(|run| [seconds.min(run[0]), mib.min(run[1])])
    })
}

fn growth() -> Result<()> {
    println!("| Plan | Command | 10,000 steps | 100,000 steps | Time | Memory |\n|---|---|--:|--:|--:|--:|");
    let shapes: [(&str, Shape); 4] = [
        ("sweeps", sweeps),
        ("entries, KDL v1", kdl_entries),
        ("entries, KDL v2", kdl_v2_entries),
        ("entries, TOML", toml_entries),
    ];
    for (name, shape) in shapes {
        let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
        for (folder, steps) in folders.iter().zip(STEPS) {
            fs::write(folder.path().join("old"), shape(steps, 1))?;
            fs::write(folder.path().join("new"), shape(steps, 2))?;
        }
        for (command, line) in COMMANDS {
            let (small, large) = (least(folders[0].path(), line, 0)?, least(folders[1].path(), line, 0)?);
            let [few, many] = [small, large].map(|[seconds, mib]| format!("{:.0} ms, {mib:.0} MiB", seconds * 1e3));
            let [time, memory] = [0, 1].map(|index| large[index] / small[index]);
            println!("| {name} | {command} | {few} | {many} | {time:.1}× | {memory:.1}× |");
        }
    }
    Ok(())
}

fn refusals() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for level in 0..40 {
        fs::write(folder.path().join(format!("{level}.kdl")), format!("include \"{0}.kdl\" \"./{0}.kdl\"", level + 1))?;
    }
    let sweeps: String = (0..12).map(|key| format!("sweep \"k{key}\" 0 1 2 3 4 5 6 7 8 9\n")).collect();
    println!("\n| Refused | After |\n|---|--:|");
    for (name, plan) in [
        ("10,000 nested braces", "a {".repeat(10_000) + &"}".repeat(10_000)),
        ("10,000 nested comments", "/*".repeat(10_000) + &"*/".repeat(10_000)),
        ("24 nested `/-{`", "a /-{".repeat(24) + &"}".repeat(24)),
        ("a 200 KB comment, and no entry", format!("/* {} */", "* ".repeat(100_000))),
        ("includes that double 40 times", "include \"0.kdl\"".into()),
        ("sweeps of 10^12 points", format!("probe \"command\" run=\"x\" {{\n{sweeps}}}")),
        ("110,000 steps in 11,000 entries", kdl_v2_entries(110_000, 1)),
    ] {
        fs::write(folder.path().join("plan.kdl"), plan)?;
        let [seconds, mib] = least(folder.path(), "plan plan.kdl --dry-run", 2)?;
        println!("| {name} | {:.0} ms, {mib:.0} MiB |", seconds * 1e3);
    }
    Ok(())
}

fn main() -> Result<()> {
    growth()?;
    refusals()
}
