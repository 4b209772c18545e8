//! What a release promises: that old runs open, and that its completions, manual page and units work.

use std::fs;
use std::process::Command;

use serde_json::{Map, Value};

use crate::machines::assert_holds;
use crate::sandbox::{Ran, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Written by echolock 0.1.0. It is never made again: a later version adds a folder of its own.
fn with_old_run(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    Ran::of(&mut sandbox.shell(&format!("mkdir runs && cp -r '{ROOT}/tests/fixtures/run-0.1.0' runs/{name}"))).exits(0);
    sandbox
}

#[test]
fn a_run_of_the_first_release_gives_the_results_that_it_gave_then() {
    let sandbox = with_old_run("old");
    let then = sandbox.json("runs/old/summary.json");
    fs::remove_file(sandbox.path("runs/old/summary.json")).unwrap();
    let now: Value = serde_json::from_str(&sandbox.run("report runs/old --format json").stdout).unwrap();
    let stable = "entry probe backend metric case params condition unit median repeats samples declared shared verdict";
    let pick =
        |result: &Value| Value::from(Map::from_iter(stable.split(' ').map(|key| (key.into(), result[key].clone()))));
    assert_holds(&now["results"], then["results"].as_array().unwrap().iter().map(pick).collect());
    for key in ["v", "run_id", "status", "started", "plan", "env"] {
        assert_holds(&now[key], then[key].clone());
    }
    let kinds =
        |summary: &Value| Vec::from_iter(summary["findings"].as_array().unwrap().iter().map(|it| it["kind"].clone()));
    assert!(kinds(&then).iter().all(|kind| kinds(&now).contains(kind)));
    for format in ["markdown", "html", "csv", "junit", "prometheus"] {
        assert!(sandbox.run(&format!("report runs/old --format {format}")).stdout.contains("triad"), "{format}");
    }
}

#[test]
fn the_plan_in_the_readme_is_valid() {
    let (sandbox, readme) = (Sandbox::new(), include_str!("../../README.md"));
    sandbox.write("plan.kdl", readme.split_once("```kdl").unwrap().1.split_once("```").unwrap().0);
    sandbox.run("check plan.kdl").exits(0);
}

#[test]
fn bash_completes_commands_probes_and_backends() {
    let sandbox = Sandbox::new();
    let script = sandbox.run("completions bash").exits(0).stdout;
    assert!(!script.contains("keeper"));
    let complete = |typed: &str| {
        let words: Vec<_> = typed.split(' ').collect();
        let [.., previous, current] = words[..] else { unreachable!() };
        let ask =
            format!("COMP_WORDS=({typed}); COMP_CWORD={}; _echolock echolock {current} {previous}", words.len() - 1);
        sandbox.write("ask", format!("{script}\n{ask}; echo \"${{COMPREPLY[*]}}\""));
        Ran::of(Command::new("bash").arg(sandbox.path("ask"))).exits(0).stdout.trim().to_owned()
    };
    assert_eq!(complete("echolock self"), "selftest");
    assert_eq!(complete("echolock run mem"), "memory");
    assert_eq!(complete("echolock run --backend c"), "cuda cpu");
    for shell in ["zsh", "fish"] {
        sandbox.run(&format!("completions {shell}")).exits(0).says("dry-run");
    }
}

#[test]
fn the_archive_holds_a_working_binary_and_a_manual_page_of_every_command() {
    let sandbox = Sandbox::new();
    let unpack = "sha256sum -c *.sha256 && tar -xzf *.tar.gz --strip-components 1 && bin/echolock --help";
    let help = Ran::of(&mut sandbox.shell(&format!("'{ROOT}/packaging/archive' $0 . && {unpack}"))).exits(0).stdout;
    let page =
        Ran::of(&mut sandbox.shell("LC_ALL=C.UTF-8 man --warnings --nj --nh -l share/man/man1/echolock.1")).exits(0);
    assert_eq!(page.stderr, "");
    let listed = help.split_once("Start here:\n").unwrap().1.lines().take_while(|line| *line != "Options:");
    for command in listed.filter(|line| line.starts_with("  ")).filter_map(|line| line.split_whitespace().next()) {
        assert!(page.stdout.contains(&format!("echolock {command} ")), "{command}");
    }
    page.says("--dry-run").says("EXIT STATUS");
}

#[test]
fn runs_of_the_first_release_are_pruned_also_after_its_unit_has_thinned_them() {
    let sandbox = with_old_run("copy");
    let id = sandbox.json("runs/copy/manifest.json")["run_id"].as_str().unwrap().to_owned();
    let copy = |year: u32| {
        let (name, then) = (format!("{year}{}", &id[4..]), &id[..4]);
        let redate = format!("s/{id}/{name}/; s/\"started\": \"{then}/\"started\": \"{year}/");
        Ran::of(&mut sandbox.shell(&format!("cp -r runs/copy runs/{name} && sed -i '{redate}' runs/{name}/*")))
            .exits(0);
        format!("runs/{name}")
    };
    let runs = [2018, 2019, 2020].map(copy);
    Ran::of(&mut sandbox.shell(&format!("cd {} && rm -f *.jsonl manifest.json stderr.log", runs[0]))).exits(0);
    let states = || String::from_iter(runs.iter().map(|run| sandbox.state_of(run)));
    sandbox.run("prune runs --records 30d").exits(0);
    assert_eq!(states(), "ttW");
    sandbox.run(&format!("report {} --format csv", runs[1])).exits(0).says("triad");
    sandbox.run("prune runs --runs 30d").exits(0);
    assert_eq!((states().as_str(), sandbox.state_of("runs/copy")), ("--W", 'W'));
}
