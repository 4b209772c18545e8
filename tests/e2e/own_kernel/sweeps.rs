//! Sweeps on lavapipe: what a failed configuration costs, loads, the roofline and `concurrency`.

use serde_json::json;

use super::{PLAIN, QUICK, SCALE, SCALE_KEYS};
use crate::sandbox::Sandbox;

#[test]
fn a_configuration_that_does_not_compile_launch_or_end_costs_only_itself() {
    let params = r#"params launches=3 seconds="1ms" evict-size="64KiB" launch-timeout="5s""#;
    let sweep = "sweep \"block\" 32 0 4096 33 64 65\nconstraint \"${block} != 65\"\ndefine \"BLOCK\" \"${block}\"";
    let keys =
        SCALE_KEYS.replace("ceil(1003 / 32)\"", "65535 if ${block} == 33 else 32, 65535 if ${block} == 33 else 1\"");
    let sandbox = Sandbox::with_kernel(&format!("{keys}{PLAIN}\n{params}\n{sweep}"));
    sandbox.run("plan plan.kdl").exits(1);
    assert_eq!(sandbox.verdicts(), "verified unsupported unsupported unsupported verified");
    assert!(
        sandbox
            .findings_of("kernel_not_compiled")
            .starts_with("warn: 1 configuration of mine did not compile (block=0)")
    );
    assert!(
        sandbox.findings_of("kernel_not_launched").contains("(block=4096). a block of scale has 1024 threads at most")
    );
    assert!(sandbox.findings_of("kernel_hung").starts_with("fail: 1 configuration of mine hung (block=33)"));
    let tuning = &sandbox.summary()["tunings"][0];
    assert_eq!([&tuning["measured"], &tuning["failed"]], [2, 3]);
    assert_eq!((sandbox.statuses(), sandbox.processes().len()), ("ok".into(), 0));
}

#[test]
fn each_size_has_its_own_winner_and_all_share_one_roof() {
    let keys = SCALE_KEYS.replace("count=1003", "count=\"${n}\"");
    let sweep = "sweep \"n\" 500 1000\nsweep \"block\" 32 64\ndefine \"BLOCK\" \"${block}\"\nbytes \"1e12 * ${n}\"\nrepeats 2\nunder \"idle\" \"cpu10\"";
    let sandbox = Sandbox::with_kernel(&format!("{keys}{PLAIN}\n{sweep}"));
    sandbox.run("plan plan.kdl").exits(0).says("mine at n=500: block=").says("mine at n=1000 under cpu10: block=");
    let summary = sandbox.summary();
    let idle = |metric: &'static str| {
        summary["results"]
            .as_array()
            .unwrap()
            .iter()
            .filter(move |it| it["metric"] == metric && it["condition"] == "idle")
    };
    let roof = idle("peak_bandwidth").next().unwrap()["median"].as_f64().unwrap();
    assert_eq!(idle("share_of_roofline").count(), 4);
    for (share, rate) in idle("share_of_roofline").zip(idle("bandwidth")) {
        let [share, rate] = [share, rate].map(|result| result["median"].as_f64().unwrap());
        assert!((share / (100.0 * rate / roof) - 1.0).abs() < 1e-9);
    }
    assert_eq!(
        Vec::from_iter(idle("best_duration").map(|it| it["case"].clone())),
        [json!({"n": 500}), json!({"n": 1000})]
    );
    assert!(sandbox.findings_of("above_roof").starts_with("warn: Above the measured roof: mine share_of_roofline"));
    assert!(sandbox.read("runs/latest/report.md").contains("plots/mine-duration-by-block.svg"));
}

#[test]
fn a_gate_judges_a_kernel_like_any_probe() {
    let sandbox = Sandbox::with_kernel("");
    sandbox.write("plan.kdl", format!("gate\nprobe \"kernel\" {{\nrepeats 1\n{QUICK}\n{SCALE_KEYS}{PLAIN}\n}}"));
    sandbox.run("plan plan.kdl").exits(0);
    sandbox.write("scale.wgsl", SCALE.replace("FAULT: u32 = 0", "FAULT: u32 = 6"));
    sandbox.run("plan plan.kdl").exits(1);
    assert!(
        sandbox.findings_of("regression").contains("the source scale.wgsl"),
        "{}",
        sandbox.findings_of("regression")
    );
}

#[test]
fn concurrency_takes_the_kernel_as_its_work_and_checks_it() {
    let sandbox = Sandbox::with_kernel("");
    for (fault, code) in [(0, 0), (2, 1)] {
        let params = r#"params seconds="5ms" size="1MiB" peer="false""#;
        let keys = format!("repeats 1\n{params}\n{SCALE_KEYS}{PLAIN}\nbytes 8024\ndefine \"FAULT\" {fault}");
        sandbox.write("plan.kdl", format!("probe \"concurrency\" {{\n{keys}\n}}"));
        let ran = sandbox.run("plan plan.kdl").exits(code);
        match fault {
            0 => assert!(sandbox.verified("aggregate", json!({"work": "kernel", "devices": "0"})) > 0.0),
            _ => _ = ran.says("y[1002] is NaN"),
        }
    }
    sandbox.run("run concurrency -- --work kernel").exits(2).says("needs the keys of a kernel");
}

#[test]
fn the_roof_is_that_of_the_memory_that_the_plan_names() {
    for roof in ["l2", "shared"] {
        let sandbox =
            Sandbox::with_kernel(&format!("{SCALE_KEYS}{PLAIN}\n{QUICK} roof=\"{roof}\"\nbytes 8024\nrepeats 1"));
        sandbox.run("plan plan.kdl").exits(0);
        let median = |metric| sandbox.result(metric, json!({}))["median"].as_f64().unwrap();
        assert!((median("share_of_roofline") * median("peak_bandwidth") / median("bandwidth") - 100.0).abs() < 1e-6);
        // Only the read of device memory reads the 64 KiB just once.
        let roofs = sandbox.records("measure").into_iter().filter(|it| it["name"] == "peak_bandwidth");
        assert!(roofs.filter_map(|it| it["series"]["work"].as_f64()).any(|bytes| bytes > 65_536.0), "{roof}");
    }
}
