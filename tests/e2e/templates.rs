//! The built-in templates by snapshot, and templates of a user's own.

use serde_json::json;

use crate::sandbox::Sandbox;
use crate::staged::{H100, Staged, normal};

/// A night with something for each part of a report. Its entries are of probes with no section of their own.
pub fn nightly(sandbox: &Sandbox, dir: &str, day: u32) -> Staged {
    let (mut run, mut rng) = (Staged::new(sandbox.path(dir), H100, day), fastrand::Rng::with_seed(day.into()));
    let expect = json!([{"metric": "read", "min": {"percent": 88}, "under": "idle", "select": {}}]);
    run.entry("dram", "memory", json!({"under": ["idle", "cpu50"], "expect": expect})).entry(
        "walk",
        "strides",
        json!({}),
    );
    run.manifest["not_watched"] = json!(["the fan: NVML does not support it"]);
    for repeat in 1..=3 {
        let mut around = |level: f64| (0..20).map(|_| level * (1.0 + 0.002 * normal(&mut rng))).collect::<Vec<_>>();
        for (condition, share) in [("idle", 1.0), ("cpu50", 0.93)] {
            run.step("dram", condition, repeat, |run| {
                run.series("read", "GB/s", &json!({"memory": "dram"}), &around(3200.0 * share));
                run.series("h2d_pinned", "GB/s", &json!({}), &around(55.0 * share));
                run.unmeasured("read_pageable", "unsupported", "the device cannot read pageable memory");
                let fields = json!({
                    "type": "feature", "feature": "compression", "requested": true, "granted": false, "evidence": "error 801",
                });
                run.record("probe", fields);
            });
        }
        run.step("walk", "idle", repeat, |run| {
            for (size, latency) in [(1, 20.0), (64, 143.0), (4096, 348.0)] {
                run.series("latency", "ns", &json!({"size": size}), &around(latency));
            }
            if repeat == 2 {
                run.record(
                    "kernel",
                    json!({"type": "kernel_event", "category": "pcie", "message": "AER: Corrected error"}),
                );
            }
        });
    }
    run
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    nightly(&sandbox, "a", 1).save();
    sandbox
}

#[test]
fn the_built_in_templates() {
    let sandbox = sandbox();
    nightly(&sandbox, "b", 2).save();
    for (name, line) in [
        ("report", "report a"),
        ("side_by_side", "report a b"),
        ("nightly", "report a --template nightly"),
        ("pr_comment", "report a b --template pr-comment"),
        ("datasheet", "report a --template datasheet"),
    ] {
        let page = sandbox.run(line).exits(0).stdout;
        for link in page.split("](").skip(1) {
            assert!(sandbox.read(&format!("a/{}", link.split(')').next().unwrap())).starts_with("<svg"));
        }
        insta::assert_snapshot!(name, page);
    }
    assert_eq!(sandbox.run("report a").stdout, sandbox.read("a/report.md"));
}

#[test]
fn a_template_extends_a_built_in_one_and_uses_the_filters() {
    let sandbox = sandbox();
    let source = "{% extends \"report.md.j2\" %}{% block title %}# Rack 4, v{{ context_version }}{% endblock %}\n\
                  {% block sections %}{% set r = results | only(metric='read', condition='idle') | first %}\
                  {{ r.median | convert(r.unit, 'TB/s') | round(1) }} TB/s {% include 'part.j2' %}\n\n\
                  {{ results | only(metric='latency') | table(across='size') }}\n\n\
                  {{ results | line_plot('size', title='Walk') }}{% endblock %}";
    sandbox.write("mine/rack.md.j2", format!("\u{feff}{}", source.replace('\n', "\r\n")));
    sandbox.write("mine/part.j2", "{{ 4294967296 | bytes }}");
    let ran = sandbox.run("report a --template mine/rack.md.j2").exits(0);
    ran.says("# Rack 4, v1\n")
        .says("## Headline")
        .says("3.2 TB/s 4 GiB")
        .says("| Metric | size=1 | size=64 | size=4096 |")
        .says("![Walk]");
}

#[test]
fn the_extension_of_out_chooses_the_format_unless_a_template_writes_it() {
    let sandbox = sandbox();
    for format in ["html", "json", "csv"] {
        sandbox.run(&format!("report a --out o.{format}")).exits(0);
        assert_eq!(sandbox.read(&format!("o.{format}")), sandbox.run(&format!("report a --format {format}")).stdout);
    }
    sandbox.write("t.json.j2", "{{ results | only(batch=8) | length }}");
    sandbox.run("report a --template t.json.j2 --out t.json").exits(0);
    assert_eq!(sandbox.read("t.json"), "0\n");
}

#[test]
fn a_fault_in_a_template_is_an_error_with_its_line() {
    let sandbox = sandbox();
    sandbox.write("secret.txt", "hidden");
    for (source, says) in [
        ("{{ run_idd }}", "run_idd"),
        ("{% for r in results %}{{ r.medain | number }}{% endfor %}", "medain"),
        ("{{ results | only(metrc='read') | table }}", "did you mean \"metric\""),
        ("{{ results | without(conditon='idle') | table }}", "did you mean \"condition\""),
        ("{{ results | line_plot('sise') }}", "did you mean \"size\""),
        ("{{ results | table(across='sise') }}", "did you mean \"size\""),
        ("{{ results | map(attribute='medain') | join(',') }}", "undefined"),
        ("{% if statsu %}{% endif %}", "statsu"),
        ("{% for %}", "syntax error"),
        ("{% include '../secret.txt' %}", "only its own folder"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
    ] {
        sandbox.write("mine/t.md.j2", format!("one\ntwo\n{source}\n"));
        let ran = sandbox.run("report a --template mine/t.md.j2").exits(2).says("mine/t.md.j2:3:").says(says);
        assert_eq!(ran.stdout, "");
    }
    sandbox.run("report a --template nightyl").exits(2).says("nightyl").says("nightly");
}

#[test]
fn a_plan_s_reports_are_written_and_one_that_fails_costs_nothing_else() {
    let reports = "report \"bad.md\" template=\"bad.md.j2\"\nreport \"out/good.md\" template=\"good.md.j2\"";
    let sandbox = Sandbox::with_plan("", &format!("probe \"command\" {{ run \"true\"; }}\n{reports}"));
    sandbox.write("bad.md.j2", "\n{{ nonsense }}");
    sandbox.write("good.md.j2", "{{ results | length }} {{ status }}");
    sandbox.run("plan plan.kdl").exits(0).says("bad.md.j2:2").says("Passed with warnings");
    assert_eq!(sandbox.read("runs/latest/out/good.md"), "1 ok\n");
    assert_eq!(sandbox.summary()["findings"][0]["kind"], "template_failed");
    assert!(sandbox.read("runs/latest/report.md").contains("bad.md was not written"));
}

#[test]
fn a_template_has_the_variables_and_the_baseline_and_is_warned_of_an_unknown_metric() {
    let body = r#"var "rack" "row-${row}"
        var "row" 1
        gate
        probe "command" id="net" { run "cat" "rate"; repeats 2; metric "rate" pattern="([0-9]+)" unit="B/s"; }
        report "own.md" template="own.md.j2""#;
    let sandbox = Sandbox::with_plan("", body);
    let own = "{% set r = results | only(metric='rate') | first %}{{ variables.rack }} {{ r.median | scaled(r.unit) }} \
               {{ r.baseline.median if r.baseline else 'first' }}\n{{ results | only(metric=['read', 'rtae']) | table }}";
    sandbox.write("own.md.j2", own);
    sandbox.write("rate", "64161594");
    sandbox.run("plan plan.kdl --set row=4").exits(0).says("\"rtae\", which no probe has; did you mean \"rate\"?");
    assert_eq!(sandbox.read("runs/latest/own.md"), "row-4 64.16 MB/s first\n");
    sandbox.write("rate", "32000000");
    sandbox.run("plan plan.kdl").exits(1);
    assert_eq!(sandbox.read("runs/latest/own.md"), "row-1 32 MB/s 64161594.0\n");

    let page = sandbox.run("report runs/latest").exits(0).says("**Since last time:** Regression in net rate (-50.1%)");
    let page = page.says("**Health:** No GPU was measured").says("| 64.16 MB/s | 32 MB/s |").stdout;
    let section = page.split_once("## net (command)").unwrap().1;
    assert!(section.contains("| cat rate |") && section.matches("unverified").count() == 1, "{section}");
    sandbox.write("rate", "128323188");
    sandbox.run("plan plan.kdl").exits(0);
    sandbox.run("report runs/latest").exits(0).says("Better: net rate (+100.0%)");
    sandbox.run("report runs/latest --template own.md.j2").exits(0).says("warning: own.md.j2 names the metric");
}

#[test]
fn a_bar_plot_has_a_group_for_each_value_and_a_readable_unit() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    run.results("one", &[("wait", "ns", vec![154_624.0])]).results("two", &[("wait", "ns", vec![90_000.0])]).save();
    sandbox.write("t.html.j2", "{{ results | bar_plot('entry') }}");
    let svg = sandbox.run("report a --template t.html.j2").exits(0).says("wait by entry").stdout;
    let labels = Vec::from_iter(svg.lines().filter(|line| !line.starts_with('<')));
    assert!(["one", "two", "µs", "150"].iter().all(|label| labels.contains(label)), "{labels:?}");
    assert_eq!(svg.matches("<rect").count(), 2);
}

#[test]
fn the_opening_blames_the_gpu_only_for_its_own_work() {
    let opening = |probe: &str| {
        let sandbox = Sandbox::new();
        let mut run = Staged::new(sandbox.path("a"), H100, 1);
        run.entry("e", probe, json!({})).step("e", "idle", 1, |run| run.unmeasured("read", "wrong", "tile 7")).save();
        sandbox.run("report a").exits(0).says("| 1 | e read | tile 7 |").stdout
    };
    assert!(opening("memory").contains("**Health:** Not healthy: the GPU gave a wrong answer."));
    assert!(opening("command").contains("**Health:** This run cannot tell"));

    let sandbox = Sandbox::new();
    Staged::new(sandbox.path("a"), H100, 1).results("dram", &[("read", "GB/s", vec![1200.0])]).save();
    sandbox.run("report a").exits(0).says("**Health:** In doubt").says("**What to do:** Unless you have capped");
}

#[test]
fn a_manifest_cannot_send_a_report_out_of_its_run() {
    let sandbox = Sandbox::new();
    let mut run = nightly(&sandbox, "a", 1);
    let report = |file: &str| json!({"file": file, "template": "t.j2", "source": "text"});
    let outside = sandbox.path("absolute.md");
    run.manifest["plan"]["reports"] = ["../up.md", outside.to_str().unwrap(), "probe.jsonl"].map(report).into();
    run.save();
    sandbox.run("report a").exits(0).says("../up.md was not written");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
    assert!(sandbox.read("a/probe.jsonl").starts_with('{'));
}

#[test]
fn the_built_in_templates_are_copied_out_over_nothing_and_work_from_there() {
    let sandbox = sandbox();
    sandbox.write("mine/nightly.md.j2", "kept");
    sandbox.run("report --copy-templates mine").exits(0).says("nightly.md.j2 exists");
    assert_eq!(sandbox.read("mine/nightly.md.j2"), "kept");
    let copied = sandbox.run("report a --template mine/pr-comment.md.j2").exits(0).stdout;
    assert_eq!(copied, sandbox.run("report a --template pr-comment").stdout);
}

#[test]
fn the_headline_and_the_roofline_have_each_format_s_sustained_rate() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    run.results("dram", &[("read", "GB/s", vec![2700.0])]).entry("mma", "mma", json!({}));
    run.step("mma", "idle", 1, |run| {
        for (format, peak) in [("fp16", 1000.0), ("int8", 2000.0)] {
            for (instruction, window, share) in
                [("wgmma", "burst", 1.0), ("wgmma", "sustained", 0.9), ("mma.sync", "burst", 0.6)]
            {
                let tags = json!({"format": format, "instruction": instruction, "window": window});
                run.series("throughput", "TFLOPS", &tags, &[peak * share]);
            }
        }
    });
    run.save();
    sandbox.run("report a --format html").exits(0).says("read 2,700 GB/s").says("fp16 900 from 333 op/B");
    let first_screen = sandbox.run("report a --template pr-comment").says("| 900 TFLOPS |").says("| 1,800 TOPS |");
    assert_eq!(first_screen.says("| worse than typical |").stdout.matches("throughput").count(), 2);
}

#[test]
fn a_run_of_many_results_keeps_a_short_first_screen_and_folds_its_long_tables() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    for entry in (0..10).map(|entry| format!("walk{entry}")) {
        run.entry(&entry, "strides", json!({})).step(&entry, "idle", 1, |run| {
            (1..=20).for_each(|size| run.series("latency", "ns", &json!({"size": size}), &[f64::from(size)]))
        });
    }
    run.save();
    let page = sandbox.run("report a").exits(0).says("20 of 200 results").stdout;
    assert_eq!(page.matches("<summary>latency: 20 rows</summary>").count(), 10);
}

#[test]
fn near_figures_of_a_metric_share_a_unit() {
    let body = r#"probe "command" id="a" {
        run "printf" "a 7685\nb 10160\nc 12\n"
        metric "time" pattern="(?P<size>[abc]) (?P<value>[0-9]+)" unit="µs"
    }"#;
    let sandbox = Sandbox::with_plan("", body);
    sandbox.run("plan plan.kdl").exits(0).says("7.685 ms").says("10.16 ms").says("12 µs");
    assert!(!sandbox.read("runs/latest/report.md").contains("| 7,685 µs"));
}

#[test]
fn the_peers_table_pairs_dense_rates_beside_an_unsupported_sparse_one() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    run.entry("mma", "mma", json!({})).entry("wgpu-mma", "mma", json!({}));
    let dense = |instruction| json!({"format": "fp16", "instruction": instruction, "window": "burst"});
    run.step("mma", "idle", 1, |run| run.series("throughput", "TFLOPS", &dense("mma.sync"), &[640.0]));
    run.step("wgpu-mma", "idle", 1, |run| {
        let tags = json!({"format": "fp16", "sparsity": "2:4"});
        let sparse = json!({
            "type": "unmeasured", "name": "throughput", "unit": "TFLOPS", "tags": tags, "verdict": "unsupported",
            "reason": "no such instruction",
        });
        run.record("probe", sparse);
        run.series("throughput", "TFLOPS", &dense("cooperative_matrix"), &[480.0]);
    });
    run.save();
    sandbox.write("peers.md.j2", include_str!("../../plans/peers/peers.md.j2"));
    let table = sandbox.run("report a --template peers.md.j2").exits(0);
    table.says("| fp16 through wgpu | 480 TFLOPS | our mma.sync | 640 | 0.75 |");
}
