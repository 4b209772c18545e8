//! The `workload` probe, and `plan --watch`.

use rustix::process::Signal;
use serde_json::json;

use crate::rig::until;
use crate::sandbox::Sandbox;

const SMALL: &str = "elements=40003 peak_size=\"128KiB\" seconds=\"1ms\"";

#[test]
fn every_width_stride_and_grid_is_verified_and_counts_only_useful_bytes() {
    let sandbox = Sandbox::with_plan(
        "",
        &format!(
            "probe \"workload\" id=\"wide\" {{\nparams {SMALL} stride=3 block=96 grid=5\nsweep \"width\" 4 8 16\n}}\n\
             probe \"workload\" id=\"plain\" {{\nparams {SMALL}\n}}\n"
        ),
    );
    for (backend, occupancy) in [("cpu", "verified"), ("wgpu", "unsupported")] {
        sandbox.run(&format!("plan plan.kdl --backend {backend}")).exits(0).says("A stride of 3 with 8 bytes");
        let measures = sandbox.records("measure");
        let series = measures.iter().filter(|it| it["name"] == "bandwidth" && it["series"].is_object());
        let counted: Vec<_> =
            series.map(|it| (it["series"]["work"].as_f64().unwrap(), it["verified"] == true)).collect();
        // Of 40,000 floats, every third access is made, to x and twice to y.
        let useful = [13_334.0 * 4.0, 6667.0 * 8.0, 3334.0 * 16.0, 160_000.0];
        assert_eq!(counted, useful.map(|bytes| (3.0 * bytes, true)), "{backend}");

        let summary = sandbox.summary();
        let results = summary["results"].as_array().unwrap();
        let plain = |metric: &str| results.iter().find(|it| it["entry"] == "plain" && it["metric"] == metric).unwrap();
        let [share, bandwidth, peak] =
            ["share_of_peak", "bandwidth", "peak"].map(|it| plain(it)["median"].as_f64().unwrap());
        assert!((share - 100.0 * bandwidth / peak).abs() < 1e-6);
        assert_eq!(plain("achieved_occupancy")["verdict"], occupancy);
        let findings = summary["findings"].as_array().unwrap().iter();
        assert_eq!(findings.filter(|it| it["kind"].as_str().unwrap().starts_with("bound_by_")).count(), 4);
        assert!(sandbox.read("runs/latest/report.md").contains("| Case | Bandwidth | Of peak |"));
    }
}

#[test]
fn the_points_of_a_sweep_share_one_roof_and_each_has_one_reading() {
    let entry = format!("probe \"workload\" {{\nparams {SMALL}\nsweep \"block\" 32 64 256\nrepeats 3\n}}\n");
    let sandbox = Sandbox::with_plan("", &entry);
    sandbox.run("plan plan.kdl").exits(0);
    let measures = sandbox.records("measure");
    assert_eq!(measures.iter().filter(|it| it["name"] == "peak" && it["series"].is_object()).count(), 3);
    let roof = |block: u32| {
        let [bandwidth, share] = ["bandwidth", "share_of_peak"].map(|it| sandbox.verified(it, json!({"block": block})));
        bandwidth / share
    };
    assert!([64, 256].into_iter().all(|block| (roof(block) / roof(32) - 1.0).abs() < 1e-9));
    let summary = sandbox.summary();
    let findings = summary["findings"].as_array().unwrap().iter();
    assert_eq!(findings.filter(|it| it["kind"].as_str().unwrap().starts_with("bound_by_")).count(), 3);
}

#[test]
fn a_watched_plan_runs_again_on_each_save_and_outlives_a_mistake() {
    let entry = |score: u32| {
        format!(
            "probe \"command\" id=\"mine\" {{\nrun \"echo\" \"score {score}\"\n\
             metric \"score\" pattern=\"score (.*)\" unit=\"GB/s\" better=\"higher\"\n}}\n"
        )
    };
    let sandbox = Sandbox::with_plan("", "include \"part.kdl\"\n");
    sandbox.write("part.kdl", entry(100));
    let watch = sandbox.start("plan plan.kdl --watch");
    let rests =
        |times| until("it waits for a save", || sandbox.read("stderr").matches("Ctrl-C ends it").count() == times);
    rests(1);
    sandbox.write("part.kdl", "probe \"comand\"\n");
    rests(2);
    std::fs::rename(sandbox.write("part.kdl~", entry(125)), sandbox.path("part.kdl")).unwrap();
    rests(3);
    watch.signal(Signal::INT);
    let ended = watch.finish().exits(130).says("the plan has 1 error");
    let change = ended.stdout.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(change, "mine score 100 GB/s 125 GB/s +25.0%");

    sandbox.run("plan smoke --watch").exits(2).says("needs a plan in a file");
}
