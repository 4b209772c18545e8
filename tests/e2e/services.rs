//! `service` and `with`, on this machine.

use rustix::process::Signal;
use serde_json::json;

use crate::lan::on_own_network;
use crate::rig::{HELD, entry, until};
use crate::sandbox::Sandbox;

const WITH: &str = "with \"s\"";

/// A service `s` that notes its start and its stop in the file `ran`. It runs `script` once it has said that it is up.
fn service(script: &str, more: &str) -> String {
    format!(
        r#"service "s" {{
            run "sh" "-c" "trap 'echo stop >> ran; exit' TERM; echo start$0 >> ran; echo is up; {script}" "${{n}}"
            ready log="is up"
            {more}
        }}
        var "n" ""
        "#
    )
}

const STAYS: &str = "while :; do sleep 0.05; done";

fn step_ids(sandbox: &Sandbox, file: &str) -> String {
    let schedule = sandbox.run(&format!("plan {file} --dry-run --format json")).exits(0).json();
    let steps = schedule["steps"].as_array().unwrap().iter();
    steps.map(|step| step["id"].as_str().unwrap().replace("/idle", "")).collect::<Vec<_>>().join(" ")
}

#[test]
fn it_starts_once_for_all_repeats_and_nothing_else_runs_beside_it() {
    let twice = |id, more: &str| entry(id, "true", &format!("repeats 2\n{more}"));
    let body = [service(STAYS, "expect \"ready\" max=\"1m\""), twice("a", WITH), twice("b", ""), twice("c", WITH)];
    let sandbox = Sandbox::with_plan("", &body.concat());
    assert_eq!(step_ids(&sandbox, "plan.kdl"), "s/service-start a/r1 c/r1 a/r2 c/r2 s/service-stop b/r1 b/r2");
    assert_eq!(sandbox.ran(), "");
    sandbox.run("plan plan.kdl").exits(0);
    assert_eq!(sandbox.ran(), "start a c a c stop b b");
    let ready = sandbox.result("ready", json!({}));
    assert!(ready["entry"] == "s" && ready["median"].as_f64() > Some(0.0) && ready["expect"].is_object(), "{ready}");
    assert!(sandbox.records("output").iter().any(|record| record["text"].as_str().unwrap().contains("is up")));
    assert_eq!(sandbox.processes(), []);
    sandbox.run("plan plan.kdl --only b").exits(0);
    assert_eq!(sandbox.statuses(), "ok ok");
}

#[test]
fn it_starts_again_only_for_a_sweep_of_its_own_arguments() {
    let own = [
        service(STAYS, "sweep \"n\" 1 2"),
        entry("a", "true", &format!("{WITH}; sweep \"m\" 1 2")),
        entry("b", "true", WITH),
    ];
    let sandbox = Sandbox::with_plan("", &own.concat());
    sandbox.run("plan plan.kdl").exits(0);
    assert_eq!(sandbox.ran(), "start1 a a b stop start2 a a b stop");
    assert!(sandbox.result("ready", json!({"n": 2}))["median"].is_number());
    assert_eq!(sandbox.result("wall_time", json!({"n": 2, "m": 1}))["entry"], "a");
    for file in ["again.kdl", "again.toml"] {
        sandbox.run(&format!("init --from runs/latest {file}")).exits(0);
        assert_eq!(step_ids(&sandbox, file).matches("service-start").count(), 2);
    }

    let of_entry = service(STAYS, "") + &entry("s", "true", &format!("{WITH}; repeats 2; sweep \"n\" 1 2"));
    assert_eq!(
        step_ids(&Sandbox::with_plan("", &of_entry), "plan.kdl"),
        "s/service/n=1/service-start s/n=1/r1 s/n=1/r2 s/service/n=1/service-stop \
         s/service/n=2/service-start s/n=2/r1 s/n=2/r2 s/service/n=2/service-stop"
    );
}

#[test]
fn after_restarts_it_only_where_it_must() {
    let after = |id, earlier, with| entry(id, "true", &format!("after \"{earlier}\"\n{with}"));
    let avoidable = [service(STAYS, ""), entry("a", "true", WITH), entry("b", "true", ""), after("c", "b", WITH)];
    let ids = |body: &[String]| step_ids(&Sandbox::with_plan("", &body.concat()), "plan.kdl");
    assert_eq!(ids(&avoidable), "b/r1 s/service-start a/r1 c/r1 s/service-stop");
    let forced = [service(STAYS, ""), entry("a", "true", WITH), after("b", "a", ""), after("c", "b", WITH)];
    assert_eq!(ids(&forced), "s/service-start a/r1 s/service-stop b/r1 s/r2/service-start c/r1 s/r2/service-stop");
    let swept = [service(STAYS, "sweep \"n\" 1 2"), after("c", "a", WITH), entry("a", "true", WITH)];
    assert_eq!(
        ids(&swept),
        "s/n=1/service-start a/n=1/r1 c/n=1/r1 s/n=1/service-stop s/n=2/service-start a/n=2/r1 c/n=2/r1 s/n=2/service-stop"
    );
}

#[test]
fn one_that_never_gets_ready_fails_its_entries_and_the_plan_goes_on() {
    for (script, within, why) in [
        ("echo no such model; exit 3", "1m", "ended with exit status: 3 before it was ready"),
        ("echo no such model; sleep 600", "1s", "was not ready within 1 s"),
        ("echo no such model; setsid sleep 600 &", "1m", "must stay in the foreground"),
    ] {
        let own =
            format!("service \"s\" {{ run \"sh\" \"-c\" \"{script}\"; ready log=\"up\" within=\"{within}\"; }}\n");
        let sandbox = Sandbox::with_plan("", &[own, entry("a", "true", WITH), entry("b", "true", "")].concat());
        sandbox.run("plan plan.kdl").exits(1).says(why);
        assert_eq!((sandbox.statuses().as_str(), sandbox.ran().as_str()), ("error error ok ok", "b"));
        assert!(sandbox.manifest()["steps"][1]["reason"].as_str().unwrap().ends_with("\n  no such model"));
        assert!(sandbox.read("runs/latest/report.md").contains("```\n  its output ended:\n    no such model\n  ```"));
        assert_eq!(sandbox.processes(), []);
    }
}

#[test]
fn one_that_dies_fails_the_step_in_flight_and_resume_starts_it_for_the_rest() {
    let dies = service("while [ ! -e crash ]; do sleep 0.05; done; rm crash; echo out of memory; kill -9 $$", "");
    let body = [dies, entry("a", "touch crash; sleep 600", WITH), entry("b", "true", WITH), entry("c", "true", "")];
    let sandbox = Sandbox::with_plan("", &body.concat());
    sandbox.run("plan plan.kdl").exits(1).says("the service s died").says("out of memory");
    assert_eq!(sandbox.statuses(), "ok error error ok ok");
    sandbox.run("resume runs/latest").exits(1);
    assert_eq!((sandbox.statuses().as_str(), sandbox.ran().as_str()), ("ok error ok ok ok", "start a c start b stop"));
}

#[test]
fn nothing_outlives_echolock_and_resume_starts_it_again() {
    for signal in [Signal::INT, Signal::KILL] {
        let stubborn = service(
            "trap '' TERM; setsid sleep 600 & sleep 600 & while [ ! -e release ]; do sleep 0.05; done; trap - TERM; exec sleep 600",
            "",
        );
        let sandbox = Sandbox::with_plan("", &[stubborn, entry("a", "true", WITH), entry("b", HELD, WITH)].concat());
        let run = sandbox.start_held("plan plan.kdl");
        run.signal(signal);
        run.finish();
        until("no process is left", || sandbox.processes().is_empty());
        sandbox.write("release", "");
        sandbox.run("resume runs/latest").exits(0);
        assert_eq!((sandbox.statuses().as_str(), sandbox.ran().as_str()), ("ok ok ok ok", "start a b start b"));
    }
}

#[test]
fn http_and_tcp_wait_for_the_port_and_refuse_another_server_s() {
    on_own_network(|| {
        for ready in ["http=\"http://127.0.0.1:8080/plan.kdl\"", "tcp=\"localhost:8080\""] {
            let body = format!(
                r#"service "s" {{ run "sh" "-c" "sleep 0.3; exec python3 -m http.server -b 127.0.0.1 8080"; ready {ready}; }}
                probe "command" {{ with "s"; run "bash" "-c" "exec 3<>/dev/tcp/127.0.0.1/8080"; }}"#
            );
            let sandbox = Sandbox::with_plan("", &body);
            sandbox.run("plan plan.kdl").exits(0);
            assert!(sandbox.medians("ready")[0] > 0.3);
            let _other =
                sandbox.start_command(std::process::Command::new("python3").args(["-m", "http.server", "8080"]));
            until("the other server is up", || std::net::TcpStream::connect("127.0.0.1:8080").is_ok());
            sandbox.run("plan plan.kdl").exits(1).says("another server already answers");
        }
    });
}

#[test]
fn a_line_that_a_program_would_hold_back_from_a_pipe_is_seen() {
    let own = "service \"s\" { run \"python3\" \"-c\" \"import time; print('up'); time.sleep(600)\"; ready log=\"^up$\" within=\"1m\"; }\n";
    Sandbox::with_plan("", &(own.to_owned() + &entry("a", "true", WITH))).run("plan plan.kdl").exits(0);
}

#[test]
fn it_counts_in_the_dry_run_in_admission_and_at_the_memory_floor() {
    let body = service(STAYS, "needs-memory \"70GiB\"") + &entry("a", HELD, &format!("{WITH}; needs-memory \"10GiB\""));
    let sandbox = Sandbox::with_plan("", &body);
    assert_eq!(sandbox.run("plan plan.kdl --dry-run --format json").json()["peak_host_bytes"], 80u64 << 30);
    for (gib, why) in [(80.0, "the service s does not fit"), (90.0, "does not fit beside the service s")] {
        sandbox.set_available_gib(gib);
        sandbox.run("plan plan.kdl --sysroot machine").exits(3).says(why);
    }
    assert_eq!(sandbox.ran(), "");
    sandbox.set_available_gib(100.0);
    let run = sandbox.start_held("plan plan.kdl --sysroot machine");
    sandbox.set_available_gib(5.0);
    run.finish().exits(1).says("the service s was stopped, as available memory fell");
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn it_is_not_another_process_to_the_guard_even_in_a_container() {
    for (cgroup, shared) in [("0::/system.slice/docker-ab12.scope", false), ("0::/user.slice", true)] {
        let own = "service \"s\" { run \"sh\" \"-c\" \"touch held; until [ -e release ]; do sleep 0.05; done; echo up; sleep 600\"; ready log=\"up\"; }\n";
        let sandbox = Sandbox::with_plan("", &(own.to_owned() + &entry("a", "true", WITH)));
        sandbox.set_gpu(0, false, 40);
        sandbox.set("proc/4242/cgroup", cgroup);
        let run = sandbox.start_held("plan plan.kdl --sysroot machine");
        sandbox.set_gpu(0, true, 40);
        sandbox.write("release", "");
        run.finish().exits(0);
        assert_eq!(sandbox.result("wall_time", json!({}))["shared"], shared);
    }
}

#[test]
fn toml_means_the_same_and_diff_marks_what_will_run() {
    let sandbox = Sandbox::new();
    let kdl = r#"plan "p"
        setup { run "true"; }
        service "s" { run "sleep" "60"; ready tcp="127.0.0.1:1" within="5m"; needs-memory "1GiB"; }
        condition "serving" { load "endpoint" url="http://127.0.0.1:1/v1" prompt-tokens=64; }
        probe "endpoint" { with "s"; under "serving"; params url="http://127.0.0.1:1/v1"; }"#;
    let toml = r#"plan = { name = "p" }
        setup = { run = ["true"] }
        [[service]]
        name = "s"
        run = ["sleep", "60"]
        ready = { tcp = "127.0.0.1:1", within = "5m" }
        needs_memory = "1GiB"
        [[condition]]
        name = "serving"
        load = [{ kind = "endpoint", url = "http://127.0.0.1:1/v1", prompt_tokens = 64 }]
        [[probe]]
        name = "endpoint"
        with = ["s"]
        under = "serving"
        params = { url = "http://127.0.0.1:1/v1" }"#;
    sandbox.write("a.kdl", kdl);
    sandbox.write("b.toml", toml);
    sandbox.run("diff a.kdl b.toml").exits(0);
    for (old, new, what) in [
        ("\"60\"", "\"61\"", "command"),
        ("\"true\"", "\"false\"", "setup"),
        ("needs-memory", "host \"two\"; needs-memory", "host"),
        ("params url=\"http://127.0.0.1:1", "params url=\"http://127.0.0.1:2", "parameter url"),
    ] {
        sandbox.write("c.kdl", kdl.replace(old, new));
        let changes = sandbox.run("diff a.kdl c.kdl --format json").json().to_string();
        assert!(changes.contains("\"executes\"") && changes.contains(&format!("\"what\":\"{what}\"")), "{changes}");
    }
    for (old, new, why) in [
        ("with \"s\"", "with \"t\"", "unknown service \"t\""),
        ("tcp=\"127.0.0.1:1\"", "", "does not say when it is ready"),
        ("tcp=\"127.0.0.1:1\"", "tcp=\"8080\"", "write HOST:PORT"),
        ("within", "log=\"up\" within", "one of http, tcp and log"),
        ("needs-memory", "host \"-oProxyCommand=x\"; needs-memory", "is not a host name"),
        ("load \"endpoint\" url=\"http://", "load \"endpoint\" url=\"", "is not a URL"),
    ] {
        sandbox.write("c.kdl", kdl.replace(old, new));
        sandbox.run("check c.kdl").exits(2).says(why);
    }
}

#[test]
fn a_server_behind_a_script_gets_one_sigterm_and_time_to_clean_up() {
    let own = "service \"s\" { run \"sh\" \"-c\" \"python3 server.py; true\"; ready log=\"up\"; }\n".to_owned();
    let server = "import signal, time\nterms = []\nnote = lambda text: print(text, file=open('ran', 'a'), flush=True)\n\
                  signal.signal(signal.SIGTERM, lambda *_: terms.append(note('term')))\nprint('up')\n\
                  while not terms: time.sleep(0.01)\ntime.sleep(2.5)\nnote('clean')";
    let sandbox = Sandbox::with_plan("", &(own + &entry("a", HELD, WITH)));
    sandbox.write("server.py", server);
    let run = sandbox.start_held("plan plan.kdl");
    run.signal(Signal::TERM);
    run.finish().exits(143);
    sandbox.write("release", "");
    sandbox.run("resume runs/latest").exits(0);
    assert_eq!(sandbox.ran(), "a term a term clean");
}
