//! Results over a folder of runs.

use serde_json::json;

use crate::compare::night;
use crate::sandbox::Sandbox;
use crate::staged::normal;

/// Sixteen nights, in folders whose names are not in order of time. The driver changes on the tenth.
fn nights() -> Sandbox {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    for day in 0..16 {
        let read = if day < 9 { 3200.0 } else { 2990.0 } * (1.0 + 0.003 * normal(&mut rng));
        let mut run = night(&sandbox, &format!("runs/night{day}"), day, read, 10.0 + 0.05 * normal(&mut rng));
        run.env["driver"]["nvidia"] = json!(if day < 9 { "580.65" } else { "590.10" });
        run.env["devices"][0]["driver"] = run.env["driver"]["nvidia"].clone();
        run.env["kernel"]["release"] = json!(if day < 4 { "6.8.0" } else { "6.8.1" });
        run.save();
    }
    sandbox
}

#[test]
fn it_names_the_run_at_which_a_result_stepped_and_what_changed_there() {
    let sandbox = nights();
    std::os::unix::fs::symlink("night15", sandbox.path("runs/latest")).unwrap();
    let json = sandbox.run("history runs --format json").exits(0).json();
    assert_eq!(json["runs"].as_array().unwrap().len(), 16);
    let [read, wait] = [0, 1].map(|at| json["series"][at]["steps"].as_array().unwrap());
    assert_eq!((read.len(), wait.len()), (1, 0));
    assert_eq!((&read[0]["run"], &read[0]["verdict"]), (&json!("night9"), &json!("worse")));
    assert_eq!(read[0]["changes"], json!([{"what": "driver nvidia", "old": "580.65", "new": "590.10"}]));
    insta::assert_snapshot!("history_text", sandbox.run("history").exits(0).stdout);
    sandbox.run("history --threshold 10%").exits(0).says("No step");
    sandbox.run("history --only wait").exits(0).says("1 result over 16 runs");
}

#[test]
fn plots_are_written_only_where_the_command_line_says() {
    let sandbox = nights();
    assert!(!sandbox.run("history runs --format markdown").exits(0).stdout.contains("!["));
    assert_eq!(std::fs::read_dir(sandbox.path("runs")).unwrap().count(), 16);
    sandbox.run("history runs --out page/trend.md").exits(0);
    assert!(sandbox.read("page/trend.md").contains("](trend-plots/dram-read-over-time.svg)"));
    assert!(sandbox.read("page/trend-plots/dram-read-over-time.svg").contains("\nstep\n"));
    assert_eq!(sandbox.run("history runs --format html").exits(0).stdout.matches("<svg").count(), 2);
}

#[test]
fn a_damaged_run_is_left_out_with_a_warning_and_no_runs_is_bad_usage() {
    let sandbox = nights();
    sandbox.write("runs/night3/manifest.json", "{");
    sandbox.write("runs/notes/todo.txt", "");
    sandbox.run("history runs").exits(0).says("night3/manifest.json is damaged").says("over 15 runs");
    sandbox.run("history runs/notes").exits(2).says("not a folder of runs");
    sandbox.run("history runs --only raed").exits(2).says("raed");
}
