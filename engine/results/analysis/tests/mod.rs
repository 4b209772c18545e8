//! Runs made in memory, against a small probe of their own.

mod expectations;
mod imported;
mod repeats;
mod results;
mod streams;

use serde_json::{Value as Json, json};

use super::outline::Outline;
use super::summary::{Run, Streams, summarise};
use crate::base::model::{CaseRole, Kind, MetricRole, MetricSpec, ProbeSpec, Registry};
use crate::results::record::{Manifest, Record, RunResult, Summary};
use crate::results::store::Records;

const LAUNCH_NS: u64 = 100_000_000;

fn registry() -> Registry {
    let spec = ProbeSpec {
        defined_by: crate::probes::command::PROBE.spec.defined_by,
        metrics: vec![
            MetricSpec::higher("rate", "GB/s", "").headline().role(MetricRole::MemoryRead),
            MetricSpec::higher("transfer", "GB/s", ""),
            MetricSpec::lower("delay", "ns", ""),
            MetricSpec::lower("level", "ns", "").role(MetricRole::PerLevel),
        ],
        case_keys: vec![("size".into(), Kind::Bytes), ("place".into(), Kind::Text)],
        case_roles: &[(CaseRole::InCache, "place", "near")],
        implied_case: &[("sparsity", "dense")],
        ..ProbeSpec::named("sample")
    };
    [spec].into_iter().collect()
}

fn merged(mut into: Json, more: Json) -> Json {
    into.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    into
}

/// A finished run of one entry, `it`, on an H100.
struct Recording {
    manifest: Json,
    probe: Vec<Json>,
    samples: Vec<Json>,
    kernel: Vec<Json>,
    t_ns: u64,
}

impl Recording {
    /// `entry` holds the entry's fields that are not the usual ones.
    fn new(entry: Json) -> Self {
        let usual = json!({
            "id": "it", "probe": "sample", "points": [{"swept": {}, "params": {}}], "under": ["idle", "busy"],
            "settings": {"backend": "cuda", "devices": [], "repeats": 3, "pin_cpus": []},
            "after": [], "drop_caches": false, "declared": [], "expect": [],
        });
        let policy = crate::base::model::Policy::default();
        let manifest = json!({
            "v": 1, "run_id": "run", "status": "ok", "echolock": "0.1.0", "started": "2026-01-01T00:00:00Z", "seed": 1,
            "plan": {"name": "p", "version": 1, "policy": policy, "conditions": {}, "entries": [merged(usual, entry)], "reports": []},
            "devices": [{"backend": "cuda", "index": 0, "name": "NVIDIA H100 80GB HBM3", "kind": "discrete", "uuid": "0a", "limits": {}}],
            "boots": [{"id": "a", "t_ns": 0, "utc": "2026-01-01T00:00:00Z"}],
            "steps": [], "kernel_log": {"watched": true}, "not_watched": [],
        });
        Self { manifest, probe: Vec::new(), samples: Vec::new(), kernel: Vec::new(), t_ns: 0 }
    }

    /// Starts a step, which ends with `status`.
    fn step(&mut self, condition: &str, repeat: u32, status: &str) -> &mut Self {
        self.manifest["steps"].as_array_mut().unwrap().push(json!({
            "id": format!("{condition}/{repeat}"), "kind": "probe", "after": [], "entry": "it", "point": 0, "device": 0,
            "condition": condition, "repeat": repeat, "ran_on": 0, "status": status, "shared": false,
        }));
        self.record(json!({"type": "step_start", "src": "runner"}))
    }

    fn record(&mut self, fields: Json) -> &mut Self {
        self.t_ns += LAUNCH_NS;
        let step = &self.manifest["steps"].as_array().unwrap().last().unwrap()["id"];
        self.probe.push(merged(json!({"v": 1, "t_ns": self.t_ns, "src": "probe", "step": step}), fields));
        self
    }

    /// A verified summary, unless `more` says otherwise.
    fn measure(&mut self, metric: &str, value: f64, more: Json) -> &mut Self {
        let unit = registry().stored("sample").metric(metric).unwrap().unit.clone();
        self.record(merged(
            json!({"type": "measure", "name": metric, "value": value, "unit": unit, "verified": true}),
            more,
        ))
    }

    /// A step for each value of `rate`.
    fn repeats(&mut self, condition: &str, rates: &[f64]) -> &mut Self {
        for (rate, repeat) in rates.iter().zip(1..) {
            self.step(condition, repeat, "ok").measure("rate", *rate, json!({}));
        }
        self
    }

    fn sample(&mut self, gpu: Json) -> &mut Self {
        let gpu = merged(json!({"uuid": "0a"}), gpu);
        self.samples.push(json!({"v": 1, "t_ns": self.t_ns, "src": "sampler", "type": "sample", "gpu": [gpu]}));
        self
    }

    fn run(&self) -> Run {
        let mut manifest: Manifest = serde_json::from_value(self.manifest.clone()).unwrap();
        registry().restore(&mut manifest.plan);
        let end = |step: &Json| json!({"v": 1, "t_ns": 0, "src": "runner", "type": "step_end", "step": step["id"], "status": step["status"], "duration_s": 1});
        let ended =
            self.probe.iter().cloned().chain(self.manifest["steps"].as_array().unwrap().iter().map(end)).collect();
        let [probe, samples, kernel] = [&ended, &self.samples, &self.kernel]
            .map(|lines| Records::in_memory(serde_json::from_value::<Vec<Record>>(lines.clone().into()).unwrap(), 0));
        summarise(Outline::of(manifest), Streams { probe, samples, kernel }).unwrap()
    }

    fn summary(&self) -> Summary {
        self.run().summary
    }

    #[track_caller]
    fn only_result(&self) -> RunResult {
        let mut results = self.summary().results;
        assert_eq!(results.len(), 1, "{results:#?}");
        results.remove(0)
    }

    fn finding_kinds(&self) -> Vec<String> {
        self.summary().findings.into_iter().map(|finding| finding.kind).collect()
    }
}

#[test]
fn an_entry_read_back_has_the_metrics_that_its_command_defines() {
    let metric = json!({"name": "loss", "pattern": "(.*)", "stream": "stdout", "unit": "x/s", "better": "lower"});
    let command = json!({"program": {"run": ["x"], "env": {}, "dir": "/"}, "metrics": [metric], "verify": []});
    let mut run = Recording::new(json!({"points": [{"swept": {}, "params": {}, "command": command}]}));
    run.step("idle", 1, "ok").record(json!({"type": "measure", "name": "loss", "value": 2, "unit": "x/s"}));
    let result = run.only_result();
    assert_eq!((result.better, result.headline), (Some(crate::base::model::Better::Lower), true));
    assert!(result.spec.metric("rate").is_some());
}
