//! Results for other programs: CSV for a spreadsheet, and gauges for Prometheus.

use std::collections::HashMap;
use std::fmt::Write;

use strum::VariantArray;

use super::escape::{cell, plain};
use super::export_hosts::{Export, Exported};
use crate::base::model::{Severity, Verdict};
use crate::results::record::{Flag, GateVerdict, RunResult, RunStatus, Summary};

/// Exact, unlike the case as it is shown: `format=fp16;size=4294967296`.
pub(super) fn case(result: &RunResult) -> String {
    result.case.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(";")
}

pub fn csv(export: &Export) -> String {
    let number = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let text = |text: &Option<String>| cell(text.as_deref().unwrap_or_default());
    type Read<'a> = &'a dyn Fn(&Exported, &RunResult) -> String;
    let columns: [(&str, Read); 26] = [
        ("run_id", &|it, _| cell(&it.run.run_id)),
        ("started", &|it, _| it.run.started.map(|time| time.to_string()).unwrap_or_default()),
        ("host", &|it, _| text(&it.run.about.host)),
        ("device", &|_, it| text(&it.device)),
        ("entry", &|_, it| cell(&it.entry)),
        ("probe", &|_, it| cell(&it.spec.name)),
        ("backend", &|_, it| cell(&it.backend)),
        ("metric", &|_, it| cell(&it.metric)),
        ("case", &|_, it| cell(&case(it))),
        ("condition", &|_, it| cell(&it.condition)),
        ("unit", &|_, it| cell(&it.unit)),
        ("median", &|_, it| number(it.median)),
        ("ci_low", &|_, it| number(it.ci.map(|ci| ci[0]))),
        ("ci_high", &|_, it| number(it.ci.map(|ci| ci[1]))),
        ("repeats", &|_, it| it.repeats.to_string()),
        ("samples", &|_, it| it.samples.to_string()),
        ("declared", &|_, it| number(it.declared)),
        ("vs_idle", &|_, it| number(it.vs_idle.map(|it| it.ratio))),
        ("expectation_held", &|_, it| it.expect.as_ref().map(|it| it.held.to_string()).unwrap_or_default()),
        ("shared", &|_, it| it.shared.to_string()),
        ("flags", &|_, it| cell(&Vec::from_iter(it.flags.iter().map(Flag::to_string)).join(";"))),
        ("verdict", &|_, it| it.verdict.to_string()),
        ("reason", &|_, it| text(&it.reason)),
        ("sustained", &|_, it| number(it.sustained)),
        ("p99", &|_, it| number(it.p99)),
        ("fleet_host", &|it, _| text(&it.fleet_host)),
    ];
    let mut writer = csv::Writer::from_writer(Vec::new());
    let rows =
        export.runs.iter().flat_map(|it| it.run.results.iter().map(|result| columns.map(|(_, read)| read(it, result))));
    for row in std::iter::once(columns.map(|(name, _)| name.to_owned())).chain(rows) {
        // Rows of one length, written to memory, cannot fail.
        let _ = writer.write_record(row);
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

type PrometheusGauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const RUN_GAUGES: [PrometheusGauge<Summary>; 5] = [
    ("run_ok", "1 if the run ended with no failure.", |run| Some(f64::from(run.status == RunStatus::Ok))),
    ("run_start_time_seconds", "When the run started, in Unix time.", |run| Some(run.started?.as_second() as f64)),
    ("run_duration_seconds", "How long the run took.", |run| run.about.duration_s),
    ("run_gate_ok", "1 unless the plan's gate found a regression.", |run| {
        Some(f64::from(run.about.gate.as_ref()?.verdict != GateVerdict::Regression))
    }),
    ("run_gate_regressions", "How many results the gate found worse.", |run| {
        Some(run.about.gate.as_ref()?.worse.len() as f64)
    }),
];

const RESULT_GAUGES: [PrometheusGauge<RunResult>; 9] = [
    ("result", "The median over repeats, in the unit that the label names.", |it| it.median),
    ("result_ci_low", "The low end of the 95% interval.", |it| Some(it.ci?[0])),
    ("result_ci_high", "The high end of the 95% interval.", |it| Some(it.ci?[1])),
    ("result_sustained", "What held over wall time.", |it| it.sustained),
    ("result_p99", "The launch at the 99th percentile of time.", |it| it.p99),
    ("result_declared", "The declared figure.", |it| it.declared),
    ("result_vs_idle_ratio", "The result under load over the idle one.", |it| Some(it.vs_idle?.ratio)),
    ("result_expectation_held", "1 if the plan's expectations held.", |it| Some(f64::from(it.expect.as_ref()?.held))),
    ("result_wrong", "1 if the oracle rejected the work.", |it| Some(f64::from(it.verdict == Verdict::Wrong))),
];

/// The text format, with no timestamps, as node_exporter's textfile collector wants it.
pub fn prometheus(Export { runs, absent, needs_run_id }: &Export) -> String {
    let join = |all: &mut dyn Iterator<Item = (&str, &str)>| {
        let quoted = |(name, value)| format!("{name}=\"{}\"", plain(value).replace('\\', "\\\\").replace('"', "\\\""));
        all.map(quoted).collect::<Vec<_>>().join(",")
    };
    let labels = |Exported { run, host, .. }: &Exported, own: &[(&str, &str)]| {
        let id = [("run_id", run.run_id.as_str())].into_iter().filter(|_| *needs_run_id);
        let host = host.as_deref().map(|host| ("host", host));
        join(&mut id.chain(host).chain([("plan", run.plan.as_str())]).chain(own.iter().copied()))
    };
    let mut text = String::new();
    let mut family = |name: &str, help: &str, mut samples: Vec<(String, f64)>| {
        // Prometheus refuses a file in which two samples have the same labels.
        let mut seen = HashMap::new();
        for (labels, _) in &mut samples {
            if let copy @ 2.. = *seen.entry(labels.clone()).and_modify(|count| *count += 1).or_insert(1) {
                *labels += &format!(",copy=\"{copy}\"");
            }
        }
        if !samples.is_empty() {
            let _ = writeln!(text, "# HELP echolock_{name} {help}\n# TYPE echolock_{name} gauge");
        }
        text.extend(samples.iter().map(|(labels, value)| format!("echolock_{name}{{{labels}}} {value}\n")));
    };
    for (name, help, read) in RUN_GAUGES {
        let failed = absent.iter().filter(|_| name == "run_ok");
        let failed = failed.map(|it| (join(&mut [("host", &*it.host), ("plan", &it.plan)].into_iter()), 0.0));
        family(name, help, runs.iter().filter_map(|it| Some((labels(it, &[]), read(it.run)?))).chain(failed).collect());
    }
    let findings = runs.iter().flat_map(|run| {
        [Severity::Fail, Severity::Warn, Severity::Note].map(|severity| {
            let count = run.run.findings.iter().filter(|finding| finding.severity == severity).count();
            (labels(run, &[("severity", &severity.to_string())]), count as f64)
        })
    });
    family("run_findings", "How many findings have this severity.", findings.collect());
    let gates = runs.iter().filter_map(|run| Some((run, run.run.about.gate.as_ref()?))).flat_map(|(run, gate)| {
        GateVerdict::VARIANTS
            .iter()
            .map(|verdict| (labels(run, &[("verdict", &verdict.to_string())]), f64::from(gate.verdict == *verdict)))
    });
    family("run_gate", "1 for the gate's verdict, and 0 for the others.", gates.collect());
    for (name, help, read) in RESULT_GAUGES {
        let sample = |(run, it): (&Exported, &RunResult)| {
            let own = [
                ("entry", it.entry.as_str()),
                ("probe", &it.spec.name),
                ("backend", &it.backend),
                ("device", it.device.as_deref().unwrap_or_default()),
                ("metric", &it.metric),
                ("case", &case(it)),
                ("condition", &it.condition),
                ("unit", &it.unit),
            ];
            Some((labels(run, &own), read(it)?))
        };
        let results = runs.iter().flat_map(|run| run.run.results.iter().map(move |result| (run, result)));
        family(name, help, results.filter_map(sample).collect());
    }
    text
}
