//! A plan's `notify`: which runs are a change, what the program is told, and what happens when it fails.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::rig::until;
use crate::sandbox::{Ran, Sandbox};

/// `serve` waits while there is a file `hold`.
pub const NIGHTLY: &str = r#"
var "rate" "100"
var "deadline" "1h"
gate threshold="5%"
notify { run "./tell.sh"; }
defaults { backend "cpu"; repeats 2; deadline "${deadline}"; }
probe "command" id="serve" {
    run "sh" "-c" "while [ -e hold ]; do touch held; sleep 0.05; done; echo rate ${rate}"
    metric "rate" pattern="rate (.*)" unit="tok/s"
}
probe "command" id="other" {
    run "echo" "rate 7"
    metric "rate" pattern="rate (.*)" unit="tok/s"
}
"#;

pub const TELL: &str =
    r#"echo "$ECHOLOCK_PREVIOUS>$ECHOLOCK_VERDICT:$ECHOLOCK_EXIT_CODE" >> told; env > env; cat > text"#;

const PLAN: &str = "plan plan.kdl --no-telemetry";
const SLOW: &str = "--set rate=50";

fn owner() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plan.kdl", NIGHTLY);
    sandbox.program("tell.sh", TELL);
    sandbox
}

impl Sandbox {
    fn night(&self, flags: &str) -> Ran {
        self.run(&format!("{PLAN} {flags}"))
    }

    /// The changes that [`TELL`] has been told since the last call.
    pub fn told(&self) -> String {
        let told = std::fs::read_to_string(self.path("told")).unwrap_or_default();
        self.write("told", "");
        told.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Starts a night, and ends it with `signal` in its first step.
    fn stopped_night(&self, signal: Signal) -> Ran {
        self.write("hold", "");
        let run = self.start_held(PLAN);
        run.signal(signal);
        let ran = run.finish();
        until("its processes have ended", || self.processes().is_empty());
        ["hold", "held"].iter().for_each(|file| self.remove(file));
        ran
    }
}

#[test]
fn only_a_change_is_told_with_its_verdict_and_cause() {
    let sandbox = owner();
    sandbox.night("").exits(0);
    sandbox.night("").exits(0);
    assert_eq!(sandbox.told(), "");

    let dir = sandbox.night(SLOW).exits(1).stdout.lines().last().unwrap().to_owned();
    assert_eq!(sandbox.told(), "passed>failed:1");
    let (env, text) = (sandbox.read("env"), sandbox.read("text"));
    let host = sandbox.summary()["host"].as_str().unwrap().to_owned();
    let dir = sandbox.path(dir).canonicalize().unwrap();
    for variable in ["PLAN=plan", "GATE=regression", &format!("HOST={host}"), &format!("RUN_DIR={}", dir.display())] {
        assert!(env.contains(&format!("ECHOLOCK_{variable}\n")), "{variable}");
    }
    assert!(text.starts_with(&format!("plan on {host}: failed (was passed)\n")), "{text}");
    assert!(text.contains("regression in serve rate (-50.0%)"), "{text}");

    sandbox.night(SLOW).exits(1);
    sandbox.night("--only other").exits(0);
    sandbox.run(&format!("resume {}", dir.display())).exits(1);
    assert_eq!(sandbox.told(), "");
    sandbox.night("").exits(0);
    assert_eq!(sandbox.told(), "failed>passed:0");
}

#[test]
fn a_refused_run_is_a_change_and_each_plan_has_its_own_state() {
    let sandbox = owner();
    sandbox.write("gone.kdl", "plan \"plan\"\ninclude \"plan.kdl\"\nboard \"GB10\"\nprobe \"memory\"");
    sandbox.write("other.kdl", "include \"plan.kdl\"");
    sandbox.run("plan gone.kdl").exits(4);
    assert_eq!(sandbox.told(), "none>refused:4");
    assert!(sandbox.read("text").contains("GB10") && sandbox.read("env").contains("ECHOLOCK_RUN_DIR=\n"));
    sandbox.run("plan other.kdl").exits(0);
    sandbox.set_gpu(0, true, 40);
    sandbox.night("--sysroot machine").exits(3);
    assert_eq!(sandbox.told(), "");
    sandbox.night("").exits(0);
    sandbox.night("--sysroot machine").exits(3);
    sandbox.run("resume runs/latest").exits(0);
    assert_eq!(sandbox.told(), "refused>passed:0 passed>refused:3");
    sandbox.run("history runs").exits(0);
}

#[test]
fn a_run_that_is_cut_short_or_killed_is_a_change_and_resume_is_judged_and_ends_it() {
    let sandbox = owner();
    sandbox.night("").exits(0);
    sandbox.stopped_night(Signal::TERM).exits(143);
    assert_eq!(sandbox.told(), "passed>interrupted:143");
    sandbox.run("resume runs/latest").exits(0).says("no regression against 1 earlier run");
    assert_eq!(sandbox.told(), "interrupted>passed:0");

    sandbox.stopped_night(Signal::KILL);
    let killed = sandbox.path("runs/latest").canonicalize().unwrap();
    assert_eq!(sandbox.told(), "");
    sandbox.write("hold", "");
    sandbox.night(&format!("{SLOW} --set deadline=300ms")).exits(1).says("deadline");
    sandbox.remove("hold");
    assert_eq!(sandbox.told(), "passed>killed: killed>interrupted:1");
    sandbox.run("resume runs/latest").exits(1).says("regression in serve rate");
    assert_eq!(sandbox.told(), "interrupted>failed:1");

    sandbox.run(&format!("resume {}", killed.display())).exits(0);
    assert_eq!(sandbox.told(), "", "an older run says nothing of the state now");
}

#[test]
fn runs_side_by_side_are_not_taken_for_killed_and_tell_a_change_once() {
    let sandbox = owner();
    sandbox.night("").exits(0);
    sandbox.write("hold", "");
    let first = sandbox.start_held(&format!("{PLAN} {SLOW} --force"));
    sandbox.run("resume runs/latest").exits(3).says("still being written");
    sandbox.night("--only other --force").exits(0);
    assert_eq!(sandbox.told(), "");
    std::thread::scope(|scope| {
        let others = [(); 2].map(|()| scope.spawn(|| sandbox.night(&format!("{SLOW} --force"))));
        sandbox.remove("hold");
        others.into_iter().for_each(|other| _ = other.join().unwrap().exits(1));
    });
    first.finish().exits(1);
    assert_eq!(sandbox.told(), "passed>failed:1");
}

#[test]
fn a_message_that_cannot_be_sent_is_sent_by_a_later_run() {
    let sandbox = owner();
    sandbox.write("plan.kdl", format!("{NIGHTLY}amend \"serve\" {{ expect \"rate\" min=\"90 tok/s\"; }}"));
    sandbox.night("").exits(0);
    sandbox.remove("tell.sh");
    sandbox.night(SLOW).exits(1).says("warning: notify failed").says("cannot start ./tell.sh");
    sandbox.program("tell.sh", "setsid sleep 600 & printf 'no \\033[31mroute\\n'; exit 7");
    let ran = sandbox.night("").exits(0).says("exited with 7: no \\u{1b}[31mroute");
    assert!(ran.stdout.lines().last().unwrap().starts_with("runs/") && sandbox.processes().is_empty());
    sandbox.program("tell.sh", TELL);
    sandbox.night("").exits(0);
    sandbox.night("").exits(0);
    assert_eq!(sandbox.told(), "passed>failed:1 failed>passed:0");

    // Such a script exits with 1 for each pass, which must not hold up the next failure.
    sandbox.program("tell.sh", &format!("[ $ECHOLOCK_VERDICT = failed ] && {{ {TELL}; }}"));
    for (flags, code) in [(SLOW, 1), ("", 0), (SLOW, 1)] {
        sandbox.night(flags).exits(code);
    }
    assert_eq!(sandbox.told(), "passed>failed:1 passed>failed:1");
    assert!(sandbox.read("text").contains("Not delivered at "));
}

#[test]
fn a_program_that_hangs_is_stopped_and_loses_nothing() {
    let sandbox = owner();
    sandbox.night("").exits(0);
    sandbox.program("tell.sh", "trap '' TERM; touch hanging; setsid sleep 600 & sleep 600");
    sandbox.night(SLOW).exits(1).says("did not end within 30 s");
    assert!(sandbox.processes().is_empty() && sandbox.measured() == "serve other");

    sandbox.remove("hanging");
    let run = sandbox.start(&format!("{PLAN} {SLOW}"));
    sandbox.wait_for("hanging");
    run.signal(Signal::INT);
    run.finish().exits(1).says("stopped by a signal");
    sandbox.program("tell.sh", TELL);
    sandbox.night(SLOW).exits(1);
    assert_eq!(sandbox.told(), "passed>failed:1");
}

#[test]
fn a_failure_is_told_even_if_the_state_cannot_be_kept() {
    let sandbox = owner();
    sandbox.night("").exits(0);
    Ran::of(&mut sandbox.shell("for state in runs/.notify/*/state.json; do echo { > $state; done")).exits(0);
    sandbox.night(SLOW).exits(1).says("state.json is damaged");
    sandbox.write("file", "");
    sandbox.night("--out file/runs").exits(2).says("notify cannot keep its state");
    assert_eq!(sandbox.told(), "none>failed:1 none>refused:2");
}

#[test]
fn checking_a_plan_describes_its_nodes_and_executes_nothing() {
    let sandbox = owner();
    sandbox.write("plan.kdl", format!("{NIGHTLY}keep records=\"30d\" runs=\"730d\""));
    for line in ["check plan.kdl", "plan plan.kdl --dry-run", "plan plan.kdl --dry-run --format json"] {
        let ran = sandbox.run(line).exits(0).says("over 5% worse").says("./tell.sh");
        ran.says("older than 30 days, and removes those older than 730 days");
    }
    sandbox.run("diff quick plan.kdl").says("notify");
    assert!(!sandbox.path("runs").exists() && !sandbox.path("told").exists());
}

/// Answers one request with `status`, and gives its head and its body.
fn answer(server: &TcpListener, status: u16) -> (String, String) {
    let mut client = BufReader::new(server.accept().unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(client.read_line(&mut head).unwrap() > 0, "{head}");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    client.read_exact(&mut body).unwrap();
    write!(client.get_mut(), "HTTP/1.1 {status} Answer\r\nContent-Length: 0\r\n\r\n").unwrap();
    (head, String::from_utf8(body).unwrap())
}

#[test]
fn the_scripts_in_the_docs_deliver_any_text_as_text() {
    const NAME: &str = r#"it's "é" $(touch x) `touch x` \n"#;
    for script in ["ntfy.sh", "webhook.sh"] {
        let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let page = include_str!("../../docs/nightly.md");
        sandbox.program(script, page.split_once(&format!("# {script} URL")).unwrap().1.split_once("```").unwrap().0);
        let url = format!("http://{}/topic", server.local_addr().unwrap());
        let notify = format!("notify {{ run \"./{script}\" \"{url}\"; env no_proxy=\"*\"; }}");
        let body = "defaults backend=\"cpu\" repeats=1\nprobe \"command\" { run \"false\"; }";
        sandbox.write("plan.kdl", format!("plan {NAME:?}\n{notify}\n{body}"));

        let served = std::thread::spawn(move || [500, 200].map(|status| answer(&server, status)));
        sandbox.night("").exits(1).says("notify failed").says("500");
        assert!(!sandbox.night("").exits(1).stderr.contains("notify"));
        let [_, (head, mut text)] = served.join().unwrap();
        if script == "ntfy.sh" {
            assert!(head.contains(&format!("Title: {NAME} on ")) && head.contains("Priority: high"), "{head}");
        } else {
            let json: serde_json::Value = serde_json::from_str(&text).unwrap();
            assert_eq!(json["verdict"], "failed");
            text = json["text"].as_str().unwrap().into();
        }
        assert!(head.starts_with("POST /topic ") && text.starts_with(NAME) && !sandbox.path("x").exists(), "{text}");
    }
}
