//! Run directories written by hand, so that a test or a benchmark can say what a machine measured.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub const H100: &str = "NVIDIA H100 80GB HBM3";
const LAUNCH_NS: u64 = 50_000_000;
const SECOND_NS: u64 = 1_000_000_000;

pub struct Staged {
    dir: PathBuf,
    pub manifest: Value,
    pub env: Value,
    /// What the GPU answers each second, from now on.
    pub gpu: Value,
    /// The fields of the step in progress, which its manifest entry ends with.
    pub step: Value,
    probe: BufWriter<File>,
    samples: BufWriter<File>,
    kernel: String,
    t_ns: u64,
}

/// Normal noise that is the same on every machine.
pub fn normal(rng: &mut fastrand::Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}

fn merge(into: &mut Value, more: Value) {
    into.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
}

impl Staged {
    /// A run of the plan `nightly`, so many days into 2026.
    pub fn new(dir: impl AsRef<Path>, device: &str, day: u32) -> Self {
        let dir = dir.as_ref().to_owned();
        fs::create_dir_all(&dir).unwrap();
        let started = jiff::Timestamp::from_second(1_767_232_800 + 86_400 * i64::from(day)).unwrap();
        let device = json!({
            "backend": "cuda", "index": 0, "name": device, "kind": "discrete", "uuid": "0a0b", "pci": "0000:01:00.0",
            "driver": "580.65", "units": 132, "memory_bytes": 80u64 << 30, "cache_bytes": 50 << 20, "clock_mhz": 1980,
            "limits": {},
        });
        let policy = json!({
            "order": "interleaved", "when_busy": "refuse", "max_busy_pct": 5, "wait_limit_s": 600,
            "on_failure": "continue", "sample_every_s": 1,
        });
        let manifest = json!({
            "v": 1, "run_id": format!("{}-nightly", started.strftime("%Y%m%dT%H%M%SZ")), "status": "ok",
            "echolock": "0.1.0", "started": started, "seed": 1, "devices": [device], "steps": [], "not_watched": [],
            "plan": {"name": "nightly", "version": 1, "policy": policy, "conditions": {}, "entries": [], "reports": []},
            "boots": [{"id": "a", "t_ns": 0, "utc": started}], "kernel_log": {"watched": true, "lost": 0},
        });
        let link = json!({"generation": 5, "width": 16});
        let mut env = json!({
            "v": 1, "host": {"hostname": "bench"}, "kernel": {"release": "6.8.0"}, "driver": {"nvidia": "580.65"},
            "firmware": {"bios": "1.4"}, "power_mode": "performance", "memory": {"available_bytes": day},
            "devices": [device],
        });
        merge(
            &mut env["devices"][0],
            json!({"settings": {"power_limit_w": 700}, "pcie": {"wired": link, "trained": link}}),
        );
        let gpu = json!({
            "uuid": "0a0b", "sm_clock_mhz": 1980, "temp_c": 45, "power_w": 420, "util_gpu_pct": 100,
            "clock_event_names": [], "processes": [],
        });
        let [probe, samples] =
            ["probe.jsonl", "samples.jsonl"].map(|name| BufWriter::new(File::create(dir.join(name)).unwrap()));
        Self { dir, manifest, env, gpu, step: Value::Null, probe, samples, kernel: String::new(), t_ns: 0 }
    }

    /// Adds an entry to the plan, with `more` in the place of its defaults.
    pub fn entry(&mut self, id: &str, probe: &str, more: Value) -> &mut Self {
        let mut entry = json!({
            "id": id, "probe": probe, "points": [{"swept": {}, "params": {}}], "under": ["idle"], "after": [],
            "settings": {"backend": "cuda", "devices": [], "repeats": 3, "pin_cpus": []},
            "drop_caches": false, "declared": [], "expect": [],
        });
        merge(&mut entry, more);
        self.manifest["plan"]["entries"].as_array_mut().unwrap().push(entry);
        self
    }

    pub fn step(&mut self, entry: &str, condition: &str, repeat: usize, work: impl FnOnce(&mut Self)) -> &mut Self {
        self.step = json!({
            "id": format!("{entry}/{condition}/{repeat}"), "kind": "probe", "after": [], "entry": entry, "point": 0,
            "device": 0, "condition": condition, "repeat": repeat, "ran_on": 0, "status": "ok", "shared": false,
        });
        self.record("runner", json!({"type": "step_start"}));
        work(self);
        self.pass(LAUNCH_NS);
        self.record("runner", json!({"type": "step_end", "status": self.step["status"], "duration_s": 1}));
        self.manifest["steps"].as_array_mut().unwrap().push(self.step.take());
        self
    }

    pub fn record(&mut self, src: &str, mut fields: Value) {
        merge(&mut fields, json!({"v": 1, "t_ns": self.t_ns, "src": src, "step": self.step["id"]}));
        match src {
            "kernel" => self.kernel += &format!("{fields}\n"),
            _ => writeln!(self.probe, "{fields}").unwrap(),
        }
    }

    fn pass(&mut self, ns: u64) {
        for second in self.t_ns / SECOND_NS + 1..=(self.t_ns + ns) / SECOND_NS {
            let sample =
                json!({"v": 1, "t_ns": second * SECOND_NS, "src": "sampler", "type": "sample", "gpu": [self.gpu]});
            writeln!(self.samples, "{sample}").unwrap();
        }
        self.t_ns += ns;
    }

    /// Verified launches of 50 ms each, numbered from `first`.
    pub fn launches(&mut self, metric: &str, unit: &str, tags: &Value, first: usize, values: &[f64]) {
        let fixed = json!({
            "v": 1, "src": "probe", "type": "measure", "name": metric, "unit": unit, "tags": tags, "verified": true,
            "elapsed_ns": LAUNCH_NS, "backend": "cuda", "run_id": self.manifest["run_id"], "step": self.step["id"],
        });
        let fixed = fixed.to_string();
        for (rep, value) in (first..).zip(values) {
            self.pass(LAUNCH_NS);
            writeln!(self.probe, r#"{{"t_ns":{},"rep":{rep},"value":{value},{}"#, self.t_ns, &fixed[1..]).unwrap();
        }
    }

    /// The summary that closes a series of these launches.
    pub fn summarise(&mut self, metric: &str, unit: &str, tags: &Value, values: &[f64]) {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let series = json!({"launches": values.len(), "clock": "device", "loaded": true, "sm_clock_mhz": self.gpu["sm_clock_mhz"]});
        let value = sorted[sorted.len() / 2];
        let mut summary = json!({"type": "measure", "name": metric, "unit": unit, "tags": tags, "value": value});
        merge(&mut summary, json!({"verified": true, "series": series}));
        self.record("probe", summary);
    }

    pub fn series(&mut self, metric: &str, unit: &str, tags: &Value, values: &[f64]) {
        self.launches(metric, unit, tags, 0, values);
        self.summarise(metric, unit, tags, values);
    }

    /// `verdict` is `wrong` or `unsupported`.
    pub fn unmeasured(&mut self, metric: &str, verdict: &str, reason: &str) {
        let fields = json!({"name": metric, "unit": "GB/s", "tags": {}, "verdict": verdict, "reason": reason});
        let mut record = json!({"type": "unmeasured"});
        merge(&mut record, fields);
        self.record("probe", record);
    }

    /// An entry `id` of `memory`, where each metric has a unit, and a value for each repeat.
    pub fn results(&mut self, id: &str, results: &[(&str, &str, Vec<f64>)]) -> &mut Self {
        self.entry(id, "memory", json!({}));
        for repeat in 0..results[0].2.len() {
            self.step(id, "idle", repeat + 1, |run| {
                results
                    .iter()
                    .for_each(|(metric, unit, values)| run.series(metric, unit, &json!({}), &[values[repeat]]))
            });
        }
        self
    }

    pub fn save(&mut self) {
        self.probe.flush().and(self.samples.flush()).unwrap();
        let files = [
            ("manifest.json", self.manifest.to_string()),
            ("env.json", self.env.to_string()),
            ("kernel.jsonl", self.kernel.clone()),
        ];
        files.into_iter().for_each(|(name, text)| fs::write(self.dir.join(name), text).unwrap());
    }
}
