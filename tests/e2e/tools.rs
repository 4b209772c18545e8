//! A program's structured output, the real fio, iperf3 and perftest, and the record of what ran.

use serde_json::json;

use crate::lan::on_own_network;
use crate::sandbox::Sandbox;

/// A plan whose one entry prints `output`.
fn printing(output: &str, keys: &str) -> Sandbox {
    let sandbox = Sandbox::with_plan("", &format!("probe \"command\" {{\nrun \"cat\" \"output\"\n{keys}\n}}"));
    sandbox.write("output", output);
    sandbox
}

#[test]
fn a_json_pointer_finds_its_number_in_json_and_in_json_lines() {
    let metric = r#"metric "iops" json="/jobs/0/read/iops" unit="IOPS""#;
    for output in [
        "{\n \"jobs\": [{\"read\": {\"iops\": 2.5e3}}]\r\n}",
        "note\n{\"a\":1}\n{\"jobs\":[{\"read\":{\"iops\":2500}}]}",
    ] {
        let sandbox = printing(output, metric);
        sandbox.run("plan plan.kdl").exits(0);
        assert_eq!(sandbox.medians("iops"), [2500.0]);
    }
    printing(r#"{"jobs": [{"write": 1}]}"#, metric)
        .run("plan plan.kdl")
        .exits(1)
        .says("/jobs/0 is an object with write");
}

#[test]
fn named_groups_make_a_result_of_each_row_which_a_limit_can_select() {
    let keys = r#"metric "rate" pattern="size (?P<size>\\d+): (?P<value>[0-9.]+)" unit="x/s"; expect "rate" size=16 min="7 x/s""#;
    let sandbox = printing("size 1: 5\nsize 16: 7.5\n", keys);
    sandbox.run("plan plan.kdl").exits(0);
    assert_eq!([1, 16].map(|size| sandbox.result("rate", json!({"size": size}))["median"].clone()), [5.0, 7.5]);
}

#[test]
fn no_unit_or_multiplier_is_dropped_and_differing_matches_are_named() {
    let keys = r#"metric "iops" pattern="IOPS=([0-9.]+)" unit="IOPS"; metric "bw" pattern="BW=([0-9.]+)" unit="MiB/s""#;
    let sandbox = printing("  read: IOPS=12.5k, BW=8400KiB/s (8602kB/s)(492MiB/60001msec)", keys);
    sandbox.run("plan plan.kdl").exits(0);
    assert_eq!([sandbox.medians("iops"), sandbox.medians("bw")], [[12_500.0], [8400.0 / 1024.0]]);
    printing("IOPS=5, BW=3ms", keys).run("plan plan.kdl").exits(1);
    let sandbox = printing("\"iops\" : 2100.5\n\"iops\" : 0.000000", r#"metric "iops" pattern="\"iops\" : ([0-9.]+)""#);
    sandbox.run("plan plan.kdl").says("the last, 0, was taken, and not 2100.5");
}

#[test]
fn fio_s_text_and_json_give_the_same_results_and_its_check_counts() {
    let sandbox =
        Sandbox::with_plan("", r#"probe "command" { run "cat" "${form}"; sweep "form" "text" "json"; read "fio"; }"#);
    let job = "fio --name=disk --filename=data --size=4M --rw=randrw";
    let both = sandbox.tool(&format!("{job} --output-format=normal,json")).exits(0).stdout;
    let (start, end) = (both.find("\n{").unwrap(), both.rfind("\n}").unwrap() + 2);
    sandbox.write("json", &both[start..end]);
    sandbox.write("text", [&both[..start], &both[end..]].concat());
    sandbox.run("plan plan.kdl").exits(0);
    for (metric, direction) in
        ["iops", "bandwidth", "latency", "latency_p99"].into_iter().flat_map(|it| [(it, "read"), (it, "write")])
    {
        let value = |form| {
            sandbox.result(metric, json!({"form": form, "job": "disk", "direction": direction}))["median"]
                .as_f64()
                .unwrap()
        };
        // Its text gives a percentile in whole microseconds.
        assert!(
            (value("text") - value("json")).abs() <= 0.01 * value("json") + 1.0,
            "{metric} of {direction}:\n{both}"
        );
    }
    assert!(sandbox.read("runs/latest/report.md").contains("fio 3."));

    let checks = r#"probe "command" { run "fio" "--name=disk" "--filename=data" "--size=1M" "--rw=read" "--verify=crc32c"; read "fio"; }"#;
    sandbox.write("checks.kdl", format!("defaults backend=\"cpu\" repeats=1\n{checks}"));
    sandbox.run("plan checks.kdl").exits(1).says("found wrong data");
    assert_eq!(sandbox.statuses(), "verify_failed");
}

#[test]
fn iperf3_is_read_as_text_and_json_and_its_errors_count_whatever_its_exit_code() {
    on_own_network(|| {
        let client = |id: &str, more: &str| {
            format!(
                "probe \"command\" id=\"{id}\" {{ with \"server\"; settle \"500ms\"; read \"iperf3\"; run \"iperf3\" \"-c\" \"127.0.0.1\" \"-t1\" \"-b20M\" \"-l4K\" \"-P2\" {more}; }}\n"
            )
        };
        let server = "service \"server\" { run \"iperf3\" \"-s\"; ready log=\"Server listening\"; }\n".to_owned();
        let clients =
            [("text", ""), ("bytes", "\"-fK\""), ("json", "\"-J\""), ("udp", "\"-u\""), ("refused", "\"-J\" \"-p9\"")];
        let sandbox = Sandbox::with_plan("", &(server + &clients.map(|(id, more)| client(id, more)).concat()));
        sandbox.run("plan plan.kdl").exits(1).says("unable to connect");
        let rates = sandbox.medians("bandwidth");
        // Two streams of 20 Mb/s. The bounds leave out one stream, and each wrong multiplier.
        assert!(rates.len() == 4 && rates.iter().all(|gbps| (0.025..0.05).contains(gbps)), "{rates:?}");
        assert_eq!(sandbox.medians("jitter").len(), 1);
    });
}

#[test]
fn perftest_without_a_card_fails_with_its_own_words() {
    let sandbox = Sandbox::with_plan(
        "",
        r#"probe "command" { run "ib_write_bw" "-d" "no-such-card" "127.0.0.1"; read "perftest"; }"#,
    );
    sandbox.run("plan plan.kdl").exits(1).says("Unable to find the Infiniband");
}

#[test]
fn compare_names_the_build_and_the_file_that_changed_beside_a_regression() {
    let sandbox = Sandbox::with_plan(
        "",
        "gate\nprobe \"command\" { repeats 3; run \"./bench\"; read \"llama-bench\"; track \"model\"; }",
    );
    for (build, rate, exit) in [(9000, 50, 0), (9222, 40, 1)] {
        let row = format!(
            r#"{{"build_commit": "abc1234", "build_number": {build}, "n_prompt": 0, "n_gen": 128, "avg_ts": {rate}.0'$(($$ % 10))'}}"#
        );
        sandbox.program("bench", &format!("echo '{row}'"));
        sandbox.write("model", format!("weights {build}"));
        sandbox.run("plan plan.kdl").exits(exit);
    }
    let change = "llama.cpp changed from build 9000 (abc1234) to build 9222 (abc1234)";
    let compared = sandbox.run("compare runs runs/latest").exits(1).says(change).says("model");
    assert!(
        !compared.stdout.contains("o change is on record") && sandbox.read("runs/latest/report.md").contains(change)
    );
    let program = sandbox.summary()["programs"][0].take();
    assert_eq!((&program["run"], program["files"].as_array().unwrap().len()), (&json!(["./bench"]), 2));
    assert!(sandbox.records("output")[0]["text"].as_str().unwrap().contains("avg_ts"));
}

#[test]
fn a_damaged_line_a_printed_key_that_is_swept_and_a_missing_tracked_file_are_not_passed_over() {
    let damaged = printing("{\"a\":1}\n{\"a\":2,\"b\":NaN}\n", r#"metric "a" json="/a""#);
    damaged.run("plan plan.kdl").exits(1).says("not valid JSON");
    let keys = r#"sweep "size" 10 20; track "typo"; metric "a" pattern="size (?P<size>\\d+): (?P<value>\\d+)""#;
    let sandbox = printing("size 10: 5", keys);
    sandbox.run("plan plan.kdl").exits(0).says("typo could not be read");
    assert_eq!(sandbox.result("a", json!({"size": 10}))["case"], json!({"size": 10}));
    assert_eq!(sandbox.result("a", json!({"size": 20}))["case"], json!({"size": 20, "printed_size": 10}));
}
