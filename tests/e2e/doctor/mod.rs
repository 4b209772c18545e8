//! `doctor` and the health rules, on replayed machines, on the stand-in driver and on staged runs.

mod command;
mod load;
mod logs;
mod state;

use serde_json::Value;

use crate::sandbox::Sandbox;

/// The report on the machine in `root`. Its exit code must agree with it, and each problem must be whole.
#[track_caller]
fn examine(board: &Sandbox, more: &str) -> Value {
    let ran = board.run(&format!("doctor --sysroot root --format json {more}"));
    let report = ran.json();
    ran.exits(i32::from(report["verdict"] == "sick"));
    for problem in report["problems"].as_array().unwrap() {
        let is_given = |key: &&str| problem[*key].as_str().is_some_and(|text| !text.is_empty());
        assert!(["code", "severity", "message", "evidence", "cure", "source"].iter().all(is_given), "{problem}");
    }
    report
}

/// The verdict, and then each problem's severity and code.
fn outline(report: &Value) -> String {
    let problems = report["problems"].as_array().unwrap().iter();
    let problems: String = problems.map(|it| format!(", {} {}", it["severity"], it["code"])).collect();
    format!("{}{problems}", report["verdict"]).replace('"', "")
}

/// `words` must all be somewhere in the report.
#[track_caller]
fn check(board: &Sandbox, more: &str, expected: &str, words: &[&str]) {
    let report = examine(board, more);
    assert_eq!(outline(&report), expected, "{report:#}");
    assert!(words.iter().all(|word| report.to_string().contains(word)), "{words:?} in {report:#}");
}
