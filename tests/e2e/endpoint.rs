//! The `endpoint` probe and load, against a mock server.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;

use crate::mock_server::{Behaviour, MockServer, STEADY};
use crate::rig::entry;
use crate::sandbox::{Ran, Sandbox};

const QUICK: Behaviour = Behaviour { token_gap: Duration::from_millis(1), ..STEADY };
const KEY: &str = "sk-a1b2c3d4e5";

fn plan_for(server: &MockServer, params: &str) -> Sandbox {
    Sandbox::with_plan("", &format!("probe \"endpoint\" {{ params url=\"{}\" {params}; }}", server.url))
}

#[track_caller]
fn assert_within(share: f64, measured: f64, expected: f64) {
    assert!((measured / expected - 1.0).abs() <= share, "{measured} is not within {share} of {expected}");
}

#[test]
fn sixty_four_streams_of_200_tokens_a_second_are_measured_within_two_percent() {
    let server = MockServer::start(STEADY);
    let sandbox = plan_for(&server, "concurrency=64 requests=1 output-tokens=800");
    sandbox.run("plan plan.kdl").exits(0);
    let served = server.served.lock().unwrap();
    let timed = || served.iter().filter(|request| request.tokens == 800);
    let span = timed().map(|it| it.ended).max().unwrap() - timed().map(|it| it.began).min().unwrap();
    assert_eq!(timed().count(), 64);
    let ([decode, throughput], sent) =
        (["decode", "throughput"].map(|it| sandbox.medians(it)[0]), 64.0 * 800.0 / span.as_secs_f64());
    eprintln!("decode {decode} tok/s; throughput {throughput} tok/s, and {sent} by the mock's own clock");
    assert_within(0.02, decode, 200.0);
    assert_within(0.02, throughput, sent);
}

#[test]
fn tokens_are_counted_by_the_usage_and_no_two_prompts_begin_alike() {
    let server = MockServer::start(Behaviour { tokens_per_chunk: 4, ..STEADY });
    let body =
        format!("probe \"endpoint\" {{ params url=\"{}\" prompt-tokens=1000 requests=2; repeats 2; }}", server.url);
    let sandbox = Sandbox::with_plan("seed 1", &body);
    sandbox.run("plan plan.kdl").exits(0);
    // Counted by chunks it would be 50.
    assert_within(0.25, sandbox.medians("decode")[0], 200.0);
    assert_within(0.25, sandbox.medians("prefill")[0] * sandbox.medians("ttft")[0] / 1e3, 1000.0);
    let served = server.served.lock().unwrap();
    let timed: Vec<_> = served.iter().filter(|request| request.tokens == 128).collect();
    assert!(timed.iter().all(|it| it.prompt.split(' ').count() == 989 && it.path == "/v1/chat/completions"));
    assert_eq!(timed.iter().map(|it| &it.prompt[..40]).collect::<HashSet<_>>().len(), 4);
    assert!(sandbox.read("runs/latest/report.md").contains("mock-7b"));
}

#[test]
fn an_early_stop_or_an_error_gives_no_number() {
    let ending = |text| Behaviour { bad_ending: Some(text), ..QUICK };
    for (behaviour, why) in [
        (Behaviour { most_tokens: 20, ..QUICK }, "stopped early, after 20 of 32 tokens"),
        (ending("data: {\"error\":{\"message\":\"out of memory\"}}\n\ndata: [DONE]\n\n"), "out of memory"),
        (ending(""), "before the answer was complete"),
        (ending("data: [DONE]\n\n"), "sent no usage"),
    ] {
        let sandbox = plan_for(&MockServer::start(behaviour), "output-tokens=32 concurrency=2");
        sandbox.run("plan plan.kdl").exits(1).says(why);
        assert_eq!((sandbox.statuses().as_str(), sandbox.measured().as_str()), ("error", ""));
    }
    let slow = MockServer::start(Behaviour { token_gap: Duration::from_secs(60), ..STEADY });
    plan_for(&slow, "request-timeout=\"300ms\"").run("plan plan.kdl").exits(1).says("request-timeout of 300 ms");
}

#[test]
fn no_redirect_is_followed_and_no_proxy_is_used() {
    let (server, proxy) = (MockServer::start(QUICK), MockServer::start(QUICK));
    let sandbox = Sandbox::new();
    let run = |url: &str| {
        let mut command =
            sandbox.command(&["run", "endpoint", "--backend", "cpu", "--", "--output-tokens", "8", "--url", url]);
        let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url.trim_end_matches("/v1")));
        Ran::of(command.envs(variables).env_remove("NO_PROXY").env_remove("no_proxy"))
    };
    run(&server.url.replace("/v1", "/old")).exits(1).says("redirects are not followed");
    assert!(server.served.lock().unwrap().is_empty());
    run(&server.url).exits(0);
    assert!(proxy.served.lock().unwrap().is_empty() && !server.served.lock().unwrap().is_empty());
    sandbox.run("run endpoint --backend cpu").exits(2).says("needs a url");
}

#[test]
fn a_key_reaches_the_server_and_no_file_of_the_run() {
    let server = MockServer::start(Behaviour { key: Some(KEY), ..QUICK });
    let body = format!(
        r#"setup {{ run "cat" "key"; }}
        service "talkative" {{ run "sh" "-c" "cat key; echo up; sleep 600"; ready log="up"; }}
        probe "endpoint" {{ with "talkative"; params url="{}" key-file="key" output-tokens=8; }}
        {}"#,
        server.url,
        entry("leaks", "cat key; cat key >&2; false", "")
    );
    for (key, measured) in [(KEY, true), ("sk-wrong-key", false)] {
        let sandbox = Sandbox::with_plan("", &body);
        sandbox.write("key", format!("\u{feff}{key}\r\n"));
        let ran = sandbox.run("plan plan.kdl").exits(1).says("[key]");
        assert_eq!(sandbox.measured().contains("endpoint"), measured);
        assert!(!ran.stdout.contains(key) && !ran.stderr.contains(key));
        sandbox.tool(&format!("grep -r {key} runs")).exits(1);
    }
    let sandbox = plan_for(&server, "key-env=\"MY_KEY\" output-tokens=8");
    sandbox.run("plan plan.kdl").exits(1).says("MY_KEY, which key-env names, is not set");
    Ran::of(sandbox.command(&["plan", "plan.kdl"]).env("MY_KEY", KEY)).exits(0);
    let in_plan = plan_for(&server, "key-env=\"MY_KEY\" output-tokens=8");
    in_plan.write("plan.kdl", in_plan.read("plan.kdl") + &format!("\nprobe \"command\" {{ run \"true\" \"{KEY}\"; }}"));
    Ran::of(in_plan.command(&["plan", "plan.kdl"]).env("MY_KEY", KEY)).exits(0).says("stands in the plan's own text");
    in_plan.tool(&format!("grep -r {KEY} runs --exclude manifest.json")).exits(1);
    plan_for(&server, "").run("plan plan.kdl").exits(1).says("give its key with key-file or key-env");
}

#[test]
fn a_server_that_holds_the_gpu_is_the_subject_and_its_power_gives_joules_a_token() {
    let server = MockServer::start(STEADY);
    let body = format!("probe \"endpoint\" {{ params url=\"{}\" requests=2; }}", server.url);
    let sandbox = Sandbox::with_plan("sample-every \"100ms\"", &body);
    sandbox.set_gpu(0, true, 40);
    let mut nvml = sandbox.json("machine/nvml.json");
    nvml["devices"][0]["power_w"] = 50.into();
    sandbox.set("nvml.json", nvml.to_string());
    sandbox.run("plan plan.kdl --sysroot machine").exits(0);
    assert_within(1e-6, sandbox.medians("energy")[0] * sandbox.medians("throughput")[0], 50.0);
    assert_eq!(sandbox.result("decode", json!({}))["shared"], false);
    sandbox.run("plan plan.kdl --sysroot machine --no-telemetry").exits(0);
    assert!(sandbox.medians("energy").is_empty());
}

#[test]
fn any_probe_runs_under_inference_and_fails_if_that_does() {
    for (behaviour, exit) in [(QUICK, 0), (Behaviour { bad_ending: Some(""), ..QUICK }, 1)] {
        let server = MockServer::start(behaviour);
        let body = format!(
            "condition \"serving\" {{ load \"endpoint\" url=\"{}\" concurrency=3 output-tokens=32; }}\n{}",
            server.url,
            entry("a", "true", "under \"serving\"")
        );
        let sandbox = Sandbox::with_plan("", &body);
        sandbox.run("plan plan.kdl").exits(exit);
        let loads = sandbox.records("load");
        assert_eq!(loads.iter().any(|it| it["on_target"] == true && it["achieved"].as_f64() > Some(0.0)), exit == 0);
        assert_eq!(sandbox.ran(), if exit == 0 { "a" } else { "" });
    }
}

#[test]
fn the_plan_for_any_server_runs() {
    // On a busy machine a much shorter answer may be read all at once, and then has no decode rate.
    let (server, sandbox) = (MockServer::start(STEADY), Sandbox::new());
    sandbox.run(&format!("plan endpoint --backend cpu --set url={} --set output=64", server.url)).exits(0);
    assert_eq!(sandbox.medians("decode").len(), 4);
    assert!(sandbox.result("ttft", json!({"prompt_tokens": 3072, "concurrency": 8}))["median"].is_number());
}
