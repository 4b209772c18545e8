//! What the tests of runs share: a machine whose state they set, a run in the background, and ways to read one.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::sandbox::{CPU_LOCK_DIR, Ran, Sandbox};

/// Long enough for a loaded machine. A test that passes never waits it out.
const PATIENCE: Duration = Duration::from_secs(60);

/// A shell line that says it has started, and then waits to be released.
pub const HELD: &str = "touch held; while [ ! -e release ]; do sleep 0.05; done";

/// An entry that runs `script`, after noting its own id in the file `ran`.
pub fn entry(id: &str, script: &str, more: &str) -> String {
    format!("probe \"command\" id=\"{id}\" {{\nrun \"sh\" \"-c\" \"echo {id} >> ran; {script}\"\n{more}\n}}\n")
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A command in the background, which does not outlive its test.
pub struct Background<'a> {
    sandbox: &'a Sandbox,
    child: Child,
}

impl Background<'_> {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(mut self) -> Ran {
        until("the run ends", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Ran { code, stdout: self.sandbox.read("stdout"), stderr: self.sandbox.read("stderr") }
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Sandbox {
    /// One with `plan.kdl`, which runs `body` once on the CPU, with `defaults` besides.
    pub fn with_plan(defaults: &str, body: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("plan.kdl", format!("defaults {{\nbackend \"cpu\"\nrepeats 1\n{defaults}\n}}\n{body}"));
        sandbox
    }

    pub fn start(&self, line: &str) -> Background<'_> {
        self.start_command(&mut self.command(&line.split_whitespace().collect::<Vec<_>>()))
    }

    pub fn start_command(&self, command: &mut Command) -> Background<'_> {
        let file = |name| File::create(self.path(name)).unwrap();
        let child = command.current_dir(self.path("")).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Background { sandbox: self, child }
    }

    /// Starts a run, and waits until its step that runs [`HELD`] is in flight.
    pub fn start_held(&self, line: &str) -> Background<'_> {
        let run = self.start(line);
        self.wait_for("held");
        run
    }

    /// Runs `script` in a shell, where `$0` is echolock.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, env!("CARGO_BIN_EXE_echolock")]).current_dir(self.path(""));
        shell.env(CPU_LOCK_DIR, self.cpu_locks());
        shell
    }

    #[track_caller]
    pub fn wait_for(&self, file: &str) {
        until(&format!("{file} exists"), || self.path(file).exists());
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        until(&format!("stderr says {text:?}"), || self.read("stderr").contains(text));
    }

    /// Changes a file of the machine at one stroke, since a run may be reading it.
    pub fn set(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path("machine").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(self.write("draft", content), path).unwrap();
    }

    /// Gives the machine 120 GiB of memory, and so a floor of 12, most of the rest being page cache.
    pub fn set_available_gib(&self, gib: f64) {
        let kib = (gib * 1048576.0) as u64;
        let cached = kib - kib / 3;
        self.set("proc/meminfo", format!("MemTotal: 125829120 kB\nMemAvailable: {kib} kB\nCached: {cached} kB\n"));
    }

    /// Gives the machine a GB10, with a model server on it if `resident`.
    pub fn set_gpu(&self, util_pct: u32, resident: bool, temp_c: u32) {
        self.set_available_gib(100.0);
        self.set("proc/4242/comm", "vllm\n");
        let gpu = json!({
            "name": "NVIDIA GB10", "uuid": "GPU-0a0b0c0d-0000-0000-0000-000000000001", "pci": "0000000F:01:00.0",
            "temp_c": temp_c, "utilization": {"gpu": util_pct}, "graphics_processes": [],
            "compute_processes": if resident { json!([{"pid": 4242}]) } else { json!([]) },
        });
        self.set("nvml.json", json!({"devices": [gpu]}).to_string());
    }

    /// The entries whose commands have started, in order.
    pub fn ran(&self) -> String {
        fs::read_to_string(self.path("ran")).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn manifest(&self) -> Value {
        self.json("runs/latest/manifest.json")
    }

    pub fn summary(&self) -> Value {
        self.json("runs/latest/summary.json")
    }

    /// The status of each step in running order, with `-` for one that was not reached.
    pub fn statuses(&self) -> String {
        let manifest = self.manifest();
        let steps = manifest["steps"].as_array().unwrap().iter();
        steps.map(|step| step["status"].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        self.json_lines("runs/latest/probe.jsonl").into_iter().filter(|record| record["type"] == kind).collect()
    }

    /// The entries that have a number in the report.
    pub fn measured(&self) -> String {
        let summary = self.summary();
        let results = summary["results"].as_array().unwrap().iter().filter(|result| result["median"].is_number());
        results.map(|result| result["entry"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    /// The numbers that the report has for a metric.
    pub fn medians(&self, metric: &str) -> Vec<f64> {
        let summary = self.summary();
        let results = summary["results"].as_array().unwrap().iter().filter(|result| result["metric"] == metric);
        results.filter_map(|result| result["median"].as_f64()).collect()
    }

    /// The living processes that were started here. All of them keep it as their working directory.
    pub fn processes(&self) -> Vec<Pid> {
        let here = self.path("").canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().flatten();
        let ours = all.filter(|process| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == here));
        ours.filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// The one process here that the OOM killer would take first.
    pub fn load_process(&self) -> Pid {
        let score = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap_or_default();
        let loads: Vec<_> = self.processes().into_iter().filter(|pid| score(pid).trim() == "1000").collect();
        assert_eq!(loads.len(), 1);
        loads[0]
    }
}
