//! `lab`: its page in headless Chromium, and what its server refuses.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Background, until};
use crate::sandbox::{Ran, Sandbox, tools};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const QUICK: &str = "--seconds 1ms --peak-size 128KiB";

struct Lab<'a> {
    process: Background<'a>,
    url: String,
    address: String,
    token: String,
}

impl<'a> Lab<'a> {
    fn open(sandbox: &'a Sandbox, options: &str) -> Self {
        let process = sandbox.start(&format!("lab --backend cpu {options}"));
        sandbox.wait_for_stderr("Ctrl-C");
        until("the address is printed", || sandbox.read("stdout").ends_with('\n'));
        let url = sandbox.read("stdout").trim().to_owned();
        let [address, token] = [2, 3].map(|at| url.split('/').nth(at).unwrap().to_owned());
        assert!(address.starts_with("127.0.0.1:") && token.len() == 32, "{url}");
        Self { process, url, address, token }
    }

    /// The status and the body. `start` is a method and a whole path.
    fn send(&self, start: &str, headers: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let length = body.len();
        write!(stream, "{start} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET /{}/{path}", self.token), "Host: localhost", "")
    }

    fn post(&self, path: &str, body: &Value) -> (u16, String) {
        self.send(&format!("POST /{}/{path}", self.token), "Host: localhost", &body.to_string())
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap()
    }
}

fn knobs(more: &Value) -> Value {
    let mut knobs = json!({"backend": "cpu", "stride": 1, "width": 16, "block": 256, "elements": 4096});
    knobs.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    knobs
}

/// Runs a script of tests/lab.
fn browse(sandbox: &Sandbox, script: &str, args: [&str; 2]) {
    let mut node = Command::new("node");
    node.arg(Path::new(ROOT).join("tests/lab").join(script)).args(args).current_dir(sandbox.path(""));
    Ran::of(node.env("NODE_PATH", tools().join("lab/node_modules"))).exits(0);
}

#[test]
fn a_person_moves_a_slider_runs_a_workload_and_opens_a_report() {
    let name = "<img src=x onerror=alert(1)>";
    let entry = r#"probe "workload" { params peak_size="128KiB" seconds="1ms"; sweep "elements" 4096 8192 200000; }"#;
    let sandbox = Sandbox::with_plan("", &format!("plan \"{name}\"\n{entry}"));
    sandbox.run("plan plan.kdl").exits(0);
    let lab = Lab::open(&sandbox, QUICK);
    browse(&sandbox, "drive.cjs", [&lab.url, name]);
    assert_eq!(sandbox.manifest()["plan"]["entries"][0]["points"][0]["params"]["stride"], 8);
}

#[test]
fn a_restarted_lab_has_its_rows_and_ctrl_c_names_the_run_on_both_sides() {
    let sandbox = Sandbox::new();
    let lab = Lab::open(&sandbox, QUICK);
    assert_eq!(lab.post("jobs", &knobs(&json!({"stride": 4}))).0, 200);
    until("the job has ended", || lab.json("jobs")["running"].is_null());
    let rows = lab.json("jobs")["rows"].take();
    drop(lab);

    let lab = Lab::open(&sandbox, "--seconds 10m --peak-size 128KiB");
    assert_eq!(lab.json("jobs")["rows"], rows);
    browse(&sandbox, "interrupt.cjs", [&lab.url, &lab.process.id().to_string()]);
    let run = sandbox.manifest()["run_id"].as_str().unwrap().to_owned();
    lab.process.finish().exits(130).says(&format!("the run runs/{run} was interrupted"));

    let lab = Lab::open(&sandbox, QUICK);
    let (status, why) = lab.get(&format!("compare/{}/{run}", rows[0]["run"].as_str().unwrap()));
    assert!(status == 400 && why.contains("has not finished"), "{why}");
}

#[test]
fn only_the_token_from_its_own_page_is_let_in_on_any_port_of_a_tunnel() {
    let sandbox = Sandbox::new();
    let lab = Lab::open(&sandbox, QUICK);
    let own = format!("/{}/", lab.token);
    for (path, headers, status) in [
        (&*own, "Host: 127.0.0.1:9", 200),
        (&own, "Host: localhost:9\r\nOrigin: http://localhost:9", 200),
        (&own, "Host: [::1]:9", 200),
        ("/", "Host: localhost", 403),
        ("//lab.js", "Host: localhost", 403),
        (&format!("/{}/", &lab.token[..31]), "Host: localhost", 403),
        (&format!("/{}/", "0".repeat(32)), "Host: localhost", 403),
        (&own, "Host: example.test", 403),
        (&own, "Host: localhost.example.test", 403),
        (&own, "Host: localhost\r\nOrigin: http://example.test", 403),
        (&own, "Host: localhost:9\r\nOrigin: http://localhost:10", 403),
        (&own, "Host: localhost\r\nOrigin: null", 403),
    ] {
        assert_eq!(lab.send(&format!("GET {path}"), headers, "").0, status, "{path} {headers}");
    }
    let job = knobs(&json!({})).to_string();
    assert_eq!(lab.send("POST /jobs", "Host: localhost", &job).0, 403);
    assert_eq!(lab.send(&format!("POST {own}jobs"), "Host: localhost\r\nOrigin: http://example.test", &job).0, 403);
    assert_eq!(lab.json("jobs")["running"], Value::Null);

    let port = lab.address.rsplit(':').next().unwrap();
    sandbox.run(&format!("lab --port {port}")).exits(4).says("choose another --port");
    sandbox.run("lab --seconds soon").exits(2).says("soon");
}

#[test]
fn knobs_are_typed_and_bounded_and_one_job_runs_at_a_time() {
    let sandbox = Sandbox::new();
    let lab = Lab::open(&sandbox, "--seconds 10m --peak-size 128KiB");
    for (wrong, says) in [
        (json!({"stride": "8; id"}), "invalid type"),
        (json!({"stride": 0}), "from 1 to 65536"),
        (json!({"block": 2048}), "from 1 to 1024"),
        (json!({"width": 12}), "4, 8, 16"),
        (json!({"elements": 1u64 << 31}), "from 4 to"),
        (json!({"backend": "sh"}), "unknown variant"),
        (json!({"out": "/tmp"}), "unknown field"),
    ] {
        let (status, why) = lab.post("jobs", &knobs(&wrong));
        assert!(status == 400 && why.contains(says), "{wrong}: {status} {why}");
    }
    assert_eq!(lab.post("jobs", &knobs(&json!({"padding": " ".repeat(5000)}))).0, 413);
    let question = json!({"source": {"arch": 90}, "block": 256, "registers": 300, "shared_bytes": 0});
    assert_eq!(lab.post("occupancy", &question), (400, "registers must be from 1 to 255".into()));
    assert!(!sandbox.path("runs").exists());

    assert_eq!(lab.post("jobs", &knobs(&json!({}))).0, 200);
    assert_eq!(lab.post("jobs", &knobs(&json!({}))).0, 409);
    until("the run is listed", || lab.json("runs")["runs"][0]["status"] == "running");
    lab.process.signal(Signal::INT);
    lab.process.finish().exits(130);
    assert_eq!(sandbox.manifest()["status"], "interrupted");
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn nothing_outside_the_run_folder_is_served() {
    let sandbox = Sandbox::with_plan("", "probe \"command\" {\nrun \"true\"\n}\n");
    let run = |out: &str| {
        sandbox.run(&format!("plan plan.kdl --out {out}")).exits(0).stdout.lines().last().unwrap().to_owned()
    };
    let (inside, outside) = (run("runs"), run("private"));
    symlink(sandbox.path(&outside), sandbox.path("runs/linked")).unwrap();
    sandbox.write("runs/leaky/manifest.json", sandbox.read("runs/latest/manifest.json"));
    symlink(sandbox.path(&outside).join("probe.jsonl"), sandbox.path("runs/leaky/probe.jsonl")).unwrap();

    let lab = Lab::open(&sandbox, QUICK);
    assert_eq!(lab.get(&inside).0, 200);
    assert_eq!(lab.json("runs")["runs"].as_array().unwrap().len(), 1);
    let absolute = sandbox.path(&outside).to_str().unwrap().to_owned();
    for name in ["linked", "leaky", "..", ".", "", &format!("../{outside}"), &absolute] {
        let name = name.replace('/', "%2F");
        assert_eq!(lab.get(&format!("runs/{name}")).0, 404, "{name}");
        assert_eq!(lab.get(&format!("compare/{name}/{}", &inside["runs/".len()..])).0, 404, "{name}");
    }
    for path in [&format!("{inside}/manifest.json"), "../plan.kdl", "..%2Freport.css"] {
        assert_eq!(lab.get(path).0, 404, "{path}");
    }
}

#[test]
fn the_explorer_answers_for_a_saved_machine_as_the_occupancy_command_does() {
    let sandbox = Sandbox::new();
    let mut env = sandbox.run("env --backend cpu").exits(0).json();
    let table = sandbox.run("occupancy --arch sm_121 --block 192 --registers 56 --format json").exits(0).json();
    let mut device = env["devices"][0].take();
    for (key, value) in [
        ("name", json!("A board")),
        ("backend", json!("cuda")),
        ("sm", json!(121)),
        ("limits", table["limits"].clone()),
    ] {
        device[key] = value;
    }
    env["devices"] = json!([device]);
    sandbox.write("board.json", env.to_string());

    let lab = Lab::open(&sandbox, "--env board.json");
    let machines = lab.json("machines");
    let saved = machines.as_array().unwrap().iter().find(|it| it["label"] == "A board (sm_121) in board.json").unwrap();
    let question = json!({"source": saved["source"], "block": 192, "registers": 56, "shared_bytes": 0});
    let answer: Value = serde_json::from_str(&lab.post("occupancy", &question).1).unwrap();
    for key in ["occupancy", "limiters", "advice"] {
        assert!(answer[key] == table[key] && !table[key].is_null(), "{key}");
    }
}
