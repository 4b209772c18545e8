//! The formats of a report, and the runs of the Python echolock.

use serde_json::json;

use crate::sandbox::{Ran, Sandbox};
use crate::staged::{H100, Staged};
use crate::templates::nightly;

const AWKWARD: &str = "=a|b <script>x</script> \"q\", ]]> \\ [l](u) \x1b[31m\n# end";

/// A run in which every name and message from outside is [`AWKWARD`].
fn awkward() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), AWKWARD, 1);
    (run.manifest["plan"]["name"], run.env["host"]["hostname"]) = (json!(AWKWARD), json!(AWKWARD));
    run.entry(AWKWARD, "command", json!({})).step(AWKWARD, "idle", 1, |run| {
        run.series(AWKWARD, AWKWARD, &json!({AWKWARD: AWKWARD}), &[5.0; 30]);
        run.unmeasured("other", "wrong", AWKWARD);
        run.record("probe", json!({"type": "note", "message": AWKWARD}));
        run.record("kernel", json!({"type": "kernel_event", "category": "oom", "message": AWKWARD}));
    });
    run.save();
    sandbox
}

#[test]
fn outside_text_stays_text_in_a_page() {
    let sandbox = awkward();
    for command in ["report a", "report a a", "compare a a", "history .", "fleet a"] {
        let html = sandbox.run(&format!("{command} --format html")).stdout;
        assert!(html.contains("=a|b &lt;script&gt;x&lt;/script&gt;") || command.starts_with("compare"), "{html}");
        assert!(html.starts_with("<!DOCTYPE html>"));
        for markup in ["<script", "href=", "src=", "<h1>end", "\x1b"] {
            assert!(!html.contains(markup), "{command}: {markup} in {html}");
        }
    }
    let markdown = sandbox.run("report a").exits(0).stdout;
    let bars = |line: &str| line.replace("\\\\", "").replace("\\|", "").matches('|').count();
    for table in markdown.split("\n\n").filter(|block| block.starts_with('|')) {
        assert!(table.lines().all(|line| bars(line) == bars(table.lines().next().unwrap())), "{table}");
    }
}

#[test]
fn outside_text_stays_text_for_other_programs() {
    let sandbox = awkward();
    let plain = "=a|b <script>x</script> \"q\", ]]> \\ [l](u)  # end";
    assert_eq!(sandbox.run("report a --format json").json()["results"][0]["entry"], AWKWARD);
    let csv = sandbox.run("report a --format csv").stdout;
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][4], &rows[0][11]), (2, &*format!("'{plain}"), "5"));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));

    sandbox.run("report a --format junit --out junit.xml").exits(0);
    let parse = "import sys, glob, xml.etree.ElementTree as x; print(len([x.parse(f) for f in glob.glob('a/plots/*')]));\
                 print(x.parse('junit.xml').find('.//testcase').get('classname'))";
    let parsed = Ran::of(std::process::Command::new("python3").args(["-c", parse]).current_dir(sandbox.path("")));
    assert_eq!(parsed.exits(0).stdout, format!("2\n{plain}\n"));

    let sample = regex::Regex::new(r#"^(# .*|echolock_\w+\{(\w+="([^"\\]|\\["\\])*",?)+\} [\d.]+)$"#).unwrap();
    let gauges = sandbox.run("report a --format prometheus").exits(0).says("echolock_result_wrong").stdout;
    gauges.lines().for_each(|line| assert!(sample.is_match(line), "{line}"));
}

#[test]
fn the_formats_for_other_programs() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    run.results("dram", &[("read", "GB/s", vec![3000.0; 2])]).manifest["plan"]["entries"][0]["expect"] =
        json!([{"metric": "read", "min": {"value": 3100}, "select": {}}]);
    run.step("dram", "idle", 3, |run| run.unmeasured("write", "unsupported", "no room")).save();
    for format in ["csv", "junit", "prometheus"] {
        insta::assert_snapshot!(format, sandbox.run(&format!("report a --format {format}")).exits(0).stdout);
    }
    assert_eq!(sandbox.run("report a --format json").json(), sandbox.json("a/summary.json"));
}

#[test]
fn junit_tells_apart_sizes_that_are_shown_alike() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), H100, 1);
    run.entry("walk", "pointer_chase", json!({})).step("walk", "idle", 1, |run| {
        for size in [1u64 << 30, (1 << 30) + 4096] {
            run.series("latency", "ns", &json!({"size": size}), &[500.0]);
        }
    });
    run.save();
    let junit = sandbox.run("report a --format junit").exits(0);
    junit.says("latency (size=1 GiB) under idle").says("latency (size=1073745920) under idle");
}

#[test]
fn a_report_leaves_its_run_only_where_out_says() {
    let sandbox = Sandbox::new();
    nightly(&sandbox, "a", 1).save();
    nightly(&sandbox, "b", 2).save();
    assert!(sandbox.run("report a --format html").exits(0).stdout.matches("<svg").count() >= 3);
    sandbox.run("report a b").exits(0);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 2);
    sandbox.run("report a b --out both.md").exits(0);
    assert!(sandbox.read("both.md").contains("](both-plots/walk-latency-by-size.svg)"));
    assert!(sandbox.path("both-plots/walk-latency-by-size.svg").is_file());
}

#[test]
fn a_run_of_the_python_echolock_is_read_compared_and_left_as_it_is() {
    let sandbox = Sandbox::new();
    for (dir, rate, driver) in [("old", 240.0, "580.1"), ("new", 200.0, "590.1")] {
        let step = |step: u32| {
            let measure = |rep: Option<u32>| {
                let mut record = json!({"type": "measure", "name": "read", "unit": "GB/s", "tags": {"gib": 2}});
                (record["value"], record["verified"]) = (json!(rate + f64::from(step) / 10.0), json!(true));
                rep.into_iter().for_each(|rep| record["rep"] = json!(rep));
                record
            };
            let end = json!({"type": "probe_end", "status": "ok", "failed_checks": 0});
            let records = [json!({"type": "probe_start", "params": {}}), measure(Some(0)), measure(None), end];
            records.map(|mut record| {
                let shared = json!({"v": 1, "t_ns": step, "src": "probe", "probe": "memory", "backend": "cuda"});
                record.as_object_mut().unwrap().extend(shared.as_object().unwrap().clone());
                record["step"] = json!(step);
                format!("{record}\n")
            })
        };
        sandbox.write(&format!("{dir}/probe.jsonl"), (0..3).flat_map(step).collect::<String>());
        sandbox.write(&format!("{dir}/manifest.json"), json!({"run_id": dir, "status": "ok"}).to_string());
        sandbox
            .write(&format!("{dir}/env.json"), json!({"gpu": [{"name": "NVIDIA GB10", "driver": driver}]}).to_string());
    }
    let result = sandbox.run("report old --format json").exits(0).json()["results"][0].take();
    assert_eq!([&result["median"], &result["repeats"], &result["declared"]], [&json!(240.1), &json!(3), &json!(273.0)]);
    nightly(&sandbox, "ours", 1).save();
    sandbox.run("report old ours").exits(0).says("240.1 GB/s").says("2 runs side by side");
    sandbox.run("compare old new").exits(1).says("-16.7%").says("gpu.driver: 580.1 → 590.1");
    assert_eq!(std::fs::read_dir(sandbox.path("old")).unwrap().count(), 3);
}
