//! Many hosts: the odd one out, and `compare` and `history` host by host.

use serde_json::{Value, json};

use crate::compare::{night, steady};
use crate::sandbox::Sandbox;
use crate::staged::{H100, Staged};

/// A fleet's folder, with each host's read bandwidth.
fn rack(sandbox: &Sandbox, folder: &str, day: u32, hosts: &[(&str, f64)]) {
    for (host, read) in hosts {
        let mut run = night(sandbox, &format!("{folder}/{host}"), day, *read, 10.0);
        run.env["host"]["hostname"] = json!(format!("{host}.example"));
        run.save();
    }
}

fn down(sandbox: &Sandbox, folder: &str, host: &str) {
    let hosts =
        json!({"hosts": [{"name": format!("me@{host}"), "folder": host, "status": "down", "reason": "no route"}]});
    sandbox.write(&format!("{folder}/hosts.json"), hosts.to_string());
}

fn hosts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["host"].as_str().unwrap()).collect()
}

#[test]
fn an_outlier_is_named_with_what_differs_on_it_and_unlike_devices_stay_apart() {
    let sandbox = Sandbox::new();
    rack(&sandbox, "rack", 1, &[("a", 3200.0), ("b", 3215.0), ("c", 3190.0)]);
    let mut slow = Staged::new(sandbox.path("rack/slow"), H100, 1);
    (slow.gpu["sm_clock_mhz"], slow.env["power_mode"]) = (json!(1410), json!("quiet"));
    slow.env["driver"]["nvidia"] = json!("570.1");
    slow.env["devices"][0]["driver"] = json!("570.1");
    slow.env["devices"][0]["pcie"]["wired"]["generation"] = json!(3);
    slow.results("dram", &[("read", "GB/s", steady(2870.0)), ("wait", "ms", steady(11.2))]).save();
    Staged::new(sandbox.path("rack/spark"), "NVIDIA GB10", 1)
        .results("dram", &[("read", "GB/s", steady(240.0))])
        .save();
    down(&sandbox, "rack", "dark");
    let json = sandbox.run("fleet rack --format json").exits(1).json();
    assert_eq!((hosts(&json["outliers"]), hosts(&json["absent"])), (vec!["slow"], vec!["dark"]));
    insta::assert_snapshot!("fleet_text", sandbox.run("fleet rack").exits(1).stdout);
    sandbox.run("fleet rack --format html").exits(1).says("<svg");
    sandbox.run("fleet rack/a rack/b rack/slow").exits(1).says("1 outlier: bench");
}

#[test]
fn a_host_that_is_faster_or_under_five_percent_slower_is_no_outlier() {
    let sandbox = Sandbox::new();
    rack(&sandbox, "rack", 1, &[("a", 3000.0), ("b", 3000.0), ("c", 3000.0), ("d", 2870.0), ("e", 3340.0)]);
    sandbox.run("fleet rack").exits(0).says("No outlier");
}

#[test]
fn two_hosts_can_only_differ_and_one_is_compared_with_nothing() {
    let sandbox = Sandbox::new();
    rack(&sandbox, "desk", 1, &[("a", 3000.0), ("b", 2000.0)]);
    let json = sandbox.run("fleet desk --format json").exits(0).json();
    assert_eq!((hosts(&json["outliers"]), hosts(&json["differing"])), (vec![], vec!["b"]));
    sandbox.run("fleet desk").exits(0).says("Hosts differ").says("-33.3%");
    sandbox.run("fleet desk/a").exits(0).says("Nothing to compare");
    sandbox.run("fleet nowhere").exits(2);
}

#[test]
fn a_wrong_answer_makes_an_outlier_and_a_damaged_run_costs_no_other_host() {
    let sandbox = Sandbox::new();
    rack(&sandbox, "rack", 1, &[("a", 3000.0), ("b", 3000.0), ("torn", 3000.0)]);
    sandbox.write("rack/torn/manifest.json", "{");
    let mut wrong = Staged::new(sandbox.path("rack/wrong"), H100, 1);
    wrong
        .entry("dram", "memory", json!({}))
        .step("dram", "idle", 1, |run| run.unmeasured("read", "wrong", "tile 7"))
        .save();
    sandbox.run("fleet rack").exits(1).says("1 outlier: wrong").says("WRONG").says("torn has no run");
}

#[test]
fn each_gpu_of_a_host_stands_for_itself() {
    let sandbox = Sandbox::new();
    for (host, reads) in [("a", [3000.0, 3010.0]), ("b", [3005.0, 2500.0])] {
        let mut run = Staged::new(sandbox.path(format!("rack/{host}")), H100, 1);
        run.entry("dram", "memory", json!({})).manifest["plan"]["entries"][0]["settings"]["devices"] =
            json!(["0", "1"]);
        for (device, read) in reads.into_iter().enumerate() {
            run.step("dram", "idle", device + 1, |run| {
                run.step["device"] = json!(device);
                run.series("read", "GB/s", &json!({}), &[read]);
            });
        }
        run.save();
    }
    assert_eq!(hosts(&sandbox.run("fleet rack --format json").exits(1).json()["outliers"]), ["b device 1"]);
}

#[test]
fn compare_pairs_by_host() {
    let sandbox = Sandbox::new();
    rack(&sandbox, "old", 1, &[("a", 3000.0), ("b", 2000.0)]);
    rack(&sandbox, "same", 2, &[("a", 3000.0), ("b", 2000.0), ("c", 1000.0)]);
    rack(&sandbox, "swapped", 2, &[("a", 2000.0), ("b", 3000.0)]);
    rack(&sandbox, "fewer", 2, &[("a", 3000.0)]);
    down(&sandbox, "fewer", "b");
    sandbox.run("compare old same").exits(0).says("c: No baseline has this host");
    let rows = sandbox.run("compare old swapped --format json").exits(1).json()["comparisons"].take();
    assert_eq!(hosts(&rows), ["a", "a", "b", "b"]);
    assert_eq!([&rows[0]["verdict"], &rows[2]["verdict"]], ["worse", "better"]);
    sandbox.run("compare old fewer").exits(1).says("vanished: down: no route");
    assert_eq!(hosts(&sandbox.run("compare old same/b --format json").exits(0).json()["comparisons"]), ["b", "b"]);
}

#[test]
fn history_follows_each_host() {
    let sandbox = Sandbox::new();
    for day in 0..8 {
        rack(&sandbox, &format!("runs/day{day}"), day, &[("a", 3000.0), ("b", if day < 5 { 2000.0 } else { 1800.0 })]);
    }
    let series = sandbox.run("history runs --only read --format json").exits(0).json()["series"].take();
    assert_eq!(hosts(&series), ["a", "b"]);
    assert_eq!((&series[0]["steps"], &series[1]["steps"][0]["run"]), (&json!([]), &json!("day5")));
}

#[test]
fn an_export_keeps_the_hosts_apart_even_if_they_started_in_one_second() {
    let sandbox = Sandbox::new();
    for (folder, day) in [("monday", 1), ("tuesday", 2)] {
        for host in ["a", "b"] {
            let mut run = night(&sandbox, &format!("{folder}/{host}"), day, 3000.0, 10.0);
            run.manifest["run_id"] = json!(folder);
            if host == "b" {
                run.step("dram", "idle", 9, |run| run.unmeasured("write", "wrong", "tile 7"));
            }
            run.save();
        }
        let hosts = [("a", "ok"), ("b", "failed"), ("dark", "down")];
        let hosts = hosts.map(|(name, status)| json!({"name": name, "folder": name, "status": status}));
        sandbox
            .write(&format!("{folder}/hosts.json"), json!({"hosts": hosts, "plan": {"name": "nightly"}}).to_string());
    }
    let ok = |runs: &str| {
        let gauges = sandbox.run(&format!("report {runs} --format prometheus")).exits(0).stdout;
        Vec::from_iter(gauges.lines().filter_map(|line| line.strip_prefix("echolock_run_ok")))
            .join(" ")
            .replace('"', "")
    };
    assert_eq!(ok("monday"), "{host=a,plan=nightly} 1 {host=b,plan=nightly} 0 {host=dark,plan=nightly} 0");
    assert_eq!(ok("monday/a monday/b").replace("run_id=monday,", ""), ok("monday"));
    assert_eq!(ok("monday/b"), "{host=b,plan=nightly} 0");
    sandbox.run("report monday --format junit").exits(0).says("dark has no run: down");
    sandbox.run("report monday --format csv").exits(0).says(",b\n");
    let twice = sandbox.run("report monday/a monday/a --format prometheus").exits(0).stdout;
    assert_eq!(twice.matches("\necholock_run_ok{").count(), 2);

    let names = |night: &str| {
        let xml = sandbox.run(&format!("report {night}/a {night}/b --format junit")).exits(0).stdout;
        let name = regex::Regex::new(r#"<testsuite name="[^"]*"|<testcase name="[^"]*" classname="[^"]*""#).unwrap();
        Vec::from_iter(name.find_iter(&xml).map(|found| found.as_str().to_owned()))
    };
    let monday = names("monday");
    assert_eq!(monday, names("tuesday"));
    assert!(
        monday.len() >= 6 && std::collections::HashSet::<_>::from_iter(&monday).len() == monday.len(),
        "{monday:?}"
    );
}
