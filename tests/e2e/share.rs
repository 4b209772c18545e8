//! `share`: a run with nothing personal left in it.

use serde_json::json;

use crate::sandbox::{Ran, Sandbox};
use crate::templates::nightly;

#[test]
fn a_packed_run_has_its_results_and_no_personal_detail() {
    let sandbox = Sandbox::new();
    let mut run = nightly(&sandbox, "a", 1);
    let (uuid, pci) = ("7ef01d99-3d11-e20d-b7d3-0ad9551199e9", "0000:c1:00.0");
    for device in [&mut run.manifest["devices"][0], &mut run.env["devices"][0], &mut run.gpu] {
        (device["uuid"], device["pci"]) = (json!(uuid), json!(pci));
    }
    run.env["host"]["hostname"] = json!("rack-seven.corp.example");
    run.env["health"] = json!({"rdma": [{"device": "mlx5_0", "subnets": ["10.20.30.0/24"]}]});
    run.manifest["plan"]["description"] = json!("secret project");
    run.manifest["plan"]["variables"] = json!({"token": "secret"});
    run.manifest["plan"]["entries"][0]["settings"]["scratch_dir"] = json!("/home/dana/scratch");
    run.manifest["plan"]["entries"][0]["expect"][0]["source"] = json!("a secret mail");
    run.gpu["processes"] = json!([{"pid": 7, "name": "secret-server", "kind": "graphics", "own": false}]);
    run.step("dram", "idle", 4, |run| {
        run.series("read", "GB/s", &json!({"memory": "dram"}), &[3200.0; 20]);
        run.record("probe", json!({"type": "note", "message": format!("dana01, Dana_dana_x and my_DANA on Rack-Seven have GPU-{uuid} at {pci}")}));
        let line = json!({"type": "kernel_event", "category": "oom", "message": "Killed secret", "process": "secret"});
        run.record("kernel", line);
    });
    run.save();
    sandbox.write("a/stderr.log", "secret");

    Ran::of(sandbox.command(&["share", "a"]).envs([("USER", "dana"), ("SUDO_USER", "chase"), ("LOGNAME", "start")]))
        .exits(0)
        .says("Wrote echolock-run.zip");
    let all =
        Ran::of(&mut sandbox.shell("python3 -m zipfile -e echolock-run.zip . && find run -type f -exec cat {} +"));
    let all = all.exits(0).says("NVIDIA H100").stdout.to_lowercase();
    for detail in ["secret", "dana", "rack-seven", "corp.example", "10.20.30", uuid, pci] {
        assert!(!all.contains(detail), "{:?}", all.lines().find(|line| line.contains(detail)));
    }
    let [own, packed] = ["a", "run"].map(|dir| sandbox.run(&format!("report {dir} --format json")).exits(0).json());
    assert_eq!((&packed["results"], &packed["under_load"]), (&own["results"], &own["under_load"]));
    sandbox.run("share a").exits(2).says("exists already");
}

#[test]
fn a_run_of_the_users_own_program_is_refused() {
    let sandbox = Sandbox::with_plan("", "probe \"command\" id=\"mine\" { run \"true\"; }");
    sandbox.run("plan plan.kdl").exits(0);
    sandbox.run("share").exits(2).says("the entry mine uses a program");
    assert!(!sandbox.path("echolock-run.zip").exists());
    sandbox.run("run memory --backend cpu -- --size 1MiB --seconds 1ms").exits(0);
    sandbox.run("share").exits(0);
}

#[test]
fn a_run_whose_entries_differ_only_in_a_name_is_refused() {
    let entry =
        |id| format!("probe \"memory\" id=\"{id}\" {{ params size=\"1MiB\" seconds=0.001 metrics=\"read\"; }}\n");
    let sandbox = Sandbox::with_plan("", &(entry("dana_a") + &entry("Dana_a")));
    sandbox.run("plan plan.kdl").exits(0);
    Ran::of(sandbox.command(&["share"]).env("USER", "dana")).exits(2).says("would change the results");
}
