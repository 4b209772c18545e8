//! The `command` probe, and the reports that a plan names.

use crate::sandbox::Sandbox;

const SPEED: &str = r#"metric "speed" pattern="([0-9.,]+) tokens/s" unit="tok/s""#;

/// A plan whose one entry runs `script`, which lies beside it in a folder with an awkward name.
fn bench(script: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::with_plan("", "include \"my bänch/part.kdl\"");
    sandbox.write("my bänch/bench.sh", script);
    sandbox
        .write("my bänch/part.kdl", format!("probe \"command\" {{\nrun \"sh\" \"bench.sh\" \"$HOME; x\"\n{more}\n}}"));
    sandbox
}

#[test]
fn a_number_is_found_in_large_coloured_output_that_is_not_utf8() {
    let script = r#"echo 1 tokens/s; head -c 9000000 /dev/zero | tr '\0' '\377'; echo "$1" >&2
        printf '\n\033[32m1,234.5\033[0m tokens/s\n'"#;
    let sandbox =
        bench(script, &format!("{SPEED}\nverify stderr=\"^[$]HOME; x$\"\nexpect \"speed\" min=\"1200 tok/s\""));
    sandbox.run("plan plan.kdl").exits(0);
    let result = sandbox.summary()["results"][0].take();
    assert_eq!((result["median"].as_f64(), result["verdict"].as_str()), (Some(1234.5), Some("verified")));
}

#[test]
fn a_number_is_never_cut_short() {
    let sandbox = bench("echo 1,234.5 tokens/s", &SPEED.replace("0-9.,", "0-9."));
    sandbox.run("plan plan.kdl").exits(1).says("only part of the number");
    assert_eq!(sandbox.measured(), "");
}

#[test]
fn a_pattern_that_matches_nothing_fails_with_the_last_lines() {
    let sandbox = bench("seq 100; echo out of memory; echo grumble >&2", SPEED);
    sandbox.run("plan plan.kdl").exits(1).says("matches nothing").says("\n  out of memory");
    assert!(sandbox.read("runs/latest/stderr.log").contains("grumble"));
    assert_eq!(sandbox.statuses(), "error");
}

#[test]
fn the_oracle_decides_the_verdict() {
    for (oracle, exit, verdict) in [("", 0, "unverified"), ("verify stdout=\"checksum ok\"", 1, "wrong")] {
        let sandbox = bench("echo 12,5 tokens/s", &format!("{SPEED}\n{oracle}"));
        sandbox.run("plan plan.kdl").exits(exit);
        let result = sandbox.summary()["results"][0].take();
        assert_eq!(
            (result["verdict"].as_str(), result["median"].as_f64()),
            (Some(verdict), (exit == 0).then_some(12.5))
        );
    }
}

#[test]
fn variables_sweeps_and_reports_reach_the_run() {
    let body = format!(
        r#"var "scale" 1
        board "No Such Board"
        probe "command" id="decode" {{
            run "echo" "${{batch}}${{scale}} tokens/s"; sweep "batch" 1 8; {SPEED}
            expect "speed" min="1000 tok/s"
        }}
        probe "command" id="other" run="false"
        report "own/speeds.txt" template="speeds.j2"
        report "nightly.md" template="builtin:nightly""#
    );
    let sandbox = Sandbox::with_plan("", &body);
    sandbox.write("speeds.j2", "{% for r in results %}{{ r.case.batch }}:{{ r.median | int }} {% endfor %}");
    sandbox.run("plan plan.kdl --set scale=5 --only decode --any-board").exits(0);
    assert_eq!(sandbox.read("runs/latest/own/speeds.txt").trim(), "1:15 8:85");
    assert!(sandbox.read("runs/latest/nightly.md").trim_start().starts_with("# plan"));
}

#[test]
fn a_limit_may_be_a_percentage_of_another_entrys_result() {
    let gives = |id: &str, value: u32, more: &str| {
        let metric = "metric \"rate\" pattern=\"([0-9]+)\" unit=\"GB/s\" better=\"higher\"";
        crate::rig::entry(id, &format!("echo {value}"), &format!("{metric}\n{more}"))
    };
    let plan = |value| {
        Sandbox::with_plan("", &(gives("a", 200, "") + &gives("b", value, "expect \"rate\" min=\"85%\" of=\"a\"")))
    };
    plan(180).run("plan plan.kdl").exits(0);
    plan(160).run("plan plan.kdl").exits(1).says("85% of a");
    plan(160).run("plan plan.kdl --only b").exits(0);
}
