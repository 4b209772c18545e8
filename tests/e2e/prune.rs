//! `keep` and `prune`: what goes, what never does, and what still reads a thinned run.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::compare::night;
use crate::notify::NIGHTLY;
use crate::sandbox::{Ran, Sandbox};
use crate::staged::{H100, Staged, normal};

/// Every run is older than this, whatever the clock says.
const ALL: &str = "1us";

/// The staged run of so many days into 2020.
fn dir(day: u32) -> String {
    let date = jiff::civil::date(2020, 1, 1).checked_add(jiff::Span::new().days(day)).unwrap();
    format!("runs/{}T020000Z-nightly", date.strftime("%Y%m%d"))
}

/// Gives the run the id and the start that belong to its folder, and `plan` as further fields of its plan.
fn save(mut run: Staged, day: u32, plan: serde_json::Value) {
    let id = dir(day)["runs/".len()..].to_owned();
    run.manifest["started"] = json!(format!("{}-{}-{}T02:00:00Z", &id[..4], &id[4..6], &id[6..8]));
    run.manifest["run_id"] = json!(id);
    run.manifest["plan"].as_object_mut().unwrap().extend(plan.as_object().unwrap().clone());
    run.save();
}

fn stage(sandbox: &Sandbox, day: u32, read: f64, plan: serde_json::Value) {
    save(night(sandbox, &dir(day), day, read, 30_000.0 / read), day, plan);
}

fn nights(count: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    (0..count).for_each(|day| stage(&sandbox, day, 3000.0, json!({})));
    sandbox
}

fn gated() -> serde_json::Value {
    json!({"gate": {"threshold_pct": 2}})
}

impl Sandbox {
    /// `W` for a run that is whole, `t` for one that is thinned, and `-` for one that is gone.
    pub fn state_of(&self, dir: &str) -> char {
        let has = |file| self.path(dir).join(file).exists();
        match (has("probe.jsonl"), has("summary.json")) {
            (true, _) => 'W',
            (_, true) => 't',
            _ => '-',
        }
    }

    fn states(&self, days: u32) -> String {
        (0..days).map(|day| self.state_of(&dir(day))).collect()
    }

    fn listing(&self) -> String {
        Ran::of(&mut self.shell("find . -printf '%p %s %T@\n' | sort")).exits(0).stdout
    }
}

#[test]
fn nothing_goes_without_a_keep_or_an_age_or_in_a_dry_run() {
    let sandbox = nights(3);
    let before = sandbox.listing();
    sandbox.run("prune runs").exits(0).says("has no keep").says("Nothing to prune");
    sandbox.run("prune runs --records forever --runs 36000d").exits(0).says("Nothing to prune");
    sandbox.run("prune runs --records 30d --dry-run").exits(0).says("Would thin 2 runs").says("newest run");
    sandbox.run("prune runs --runs 30d --dry-run").exits(0).says(&format!("would remove {}", &dir(0)[5..]));
    for (line, why) in [
        ("gone", "cannot read gone"),
        (&dir(0), "is one run"),
        ("runs --runs 30", "30"),
        ("runs --runs 1d --records 2d", "swap"),
        ("runs --runs 1d --plan other", "no run of a plan called other"),
    ] {
        sandbox.run(&format!("prune {line}")).exits(2).says(why);
    }
    assert_eq!(sandbox.listing(), before);

    stage(&sandbox, 3, 3000.0, json!({"keep": {"records_s": 86_400, "runs_s": null}}));
    stage(&sandbox, 4, 3000.0, json!({"name": "other"}));
    stage(&sandbox, 5, 3000.0, json!({"name": "other"}));
    sandbox.run("prune runs").exits(0).says("Thinned 3 runs").says("other has no keep");
    assert_eq!(sandbox.states(6), "tttWWW");
}

#[test]
fn keep_acts_after_each_run_and_every_reader_takes_what_it_thinned() {
    let sandbox = Sandbox::new();
    sandbox.program("tell.sh", "");
    sandbox.write("plain.kdl", NIGHTLY);
    let own = "plan \"command\"\ninclude \"plain.kdl\"\nreport \"a/b.md\" template=\"builtin:nightly\"";
    let run = |line: &str| sandbox.run(line).exits(0).stdout.lines().last().unwrap().to_owned();
    let plan = |more: &str, flags: &str| {
        sandbox.write("plan.kdl", format!("{own}\n{more}"));
        run(&format!("plan plan.kdl {flags}"))
    };
    let others = [run("run command --backend cpu -- true"), run("plan plain.kdl")];
    let first = plan("gate \"off\"", "");
    let outputs = || ["json", "csv", "junit"].map(|to| sandbox.run(&format!("report {first} --format {to}")).stdout);
    let before = outputs();
    let second = plan(&format!("gate \"off\"\nkeep records=\"{ALL}\""), "");
    assert_eq!([&first, &second].map(|dir| sandbox.state_of(dir)), ['t', 'W']);

    assert_eq!(outputs(), before);
    assert!(!sandbox.run(&format!("report {first}")).exits(0).says("100 tok/s").stdout.contains("lost"));
    sandbox.run(&format!("compare {first} {second}")).exits(0);
    sandbox.run("history runs").exits(0).says("serve rate");
    sandbox.run(&format!("init --from {first} -")).exits(0).says("min=\"90 tok/s\"");
    sandbox.run(&format!("resume {first}")).exits(2).says("pruned");
    assert_eq!(sandbox.state_of(&first), 't');
    sandbox.write("plan.kdl", own);
    sandbox.run("plan plan.kdl --set rate=50").exits(1).says("regression in serve rate (-50.0%)");

    plan(&format!("gate \"off\"\nkeep runs=\"{ALL}\""), "");
    assert!(!sandbox.path(&first).exists() && !sandbox.path(&second).exists());
    assert_eq!(others.map(|dir| sandbox.state_of(&dir)), ['W', 'W']);
}

#[test]
fn what_the_owner_named_linked_accepted_or_put_there_stays() {
    let sandbox = nights(9);
    let path = |day, file: &str| sandbox.path(dir(day)).join(file);
    fs::rename(path(0, ""), sandbox.path(dir(0) + "-good")).unwrap();
    symlink(&dir(1)[5..], sandbox.path("runs/latest")).unwrap();
    sandbox.run(&format!("accept {}", dir(2))).exits(0);
    fs::write(path(3, "notes.jsonl"), "mine").unwrap();
    fs::rename(path(4, ""), sandbox.path("moved")).unwrap();
    symlink("../moved", sandbox.path(dir(4))).unwrap();
    for file in ["outside/a.svg", "outside/b.md", "runs/c.md", "runs/20190101T020000Z-nightly/probe.jsonl"] {
        sandbox.write(file, "mine");
    }
    let report = |file| json!({"file": file, "template": "builtin:nightly", "source": ""});
    stage(&sandbox, 5, 3000.0, json!({"reports": [report("link/b.md"), report("../c.md")]}));
    ["plots", "link", "echolock-scratch-1"].iter().for_each(|name| symlink("../../outside", path(5, name)).unwrap());
    let supervisor = fs::File::open(path(6, "probe.jsonl")).unwrap();
    supervisor.lock().unwrap();

    let ran = sandbox.run("prune runs --records 1d --runs 2d").exits(0).says("it is running").says("was accepted");
    ran.says("a link points at it").says("except for the files that echolock did not write");
    assert_eq!(sandbox.states(9), "-WW-W-W-W");
    assert!(sandbox.state_of(&(dir(0) + "-good")) == 'W' && !path(7, "").exists());
    let notes = dir(3) + "/notes.jsonl";
    for file in ["outside/a.svg", "outside/b.md", "runs/c.md", "runs/20190101T020000Z-nightly/probe.jsonl", &notes] {
        assert_eq!(sandbox.read(file), "mine");
    }
}

#[test]
fn thinning_mends_the_summary_first_and_goes_on_after_a_crash() {
    let sandbox = nights(6);
    let file = |day, name: &str| format!("{}/{name}", dir(day));
    sandbox.write(&file(0, "summary.json"), "{");
    // As a crash leaves it: marked, and with some of its records.
    sandbox.run(&format!("report {}", dir(1))).exits(0);
    sandbox.write(&file(1, "pruned.json"), "{}");
    sandbox.remove(&file(1, "samples.jsonl"));
    assert!(!sandbox.run(&format!("report {}", dir(1))).exits(0).stdout.contains("lost"));
    sandbox.remove(&file(2, "kernel.jsonl"));
    fs::create_dir(sandbox.path(file(3, "summary.json"))).unwrap();
    let mut unfinished = night(&sandbox, &dir(4), 4, 3000.0, 10.0);
    unfinished.manifest["status"] = json!("interrupted");
    save(unfinished, 4, json!({}));

    let ran = sandbox.run("prune runs --records 1d").exits(1).says("kernel.jsonl is missing").says("cannot write");
    ran.says("it can be resumed");
    assert_eq!(sandbox.states(6), "ttWWWW");
    for day in [0, 1] {
        sandbox.run(&format!("report {} --format csv", dir(day))).exits(0).says("3000");
        assert!(sandbox.read(&file(day, "report.md")).contains("dram"));
    }
    sandbox.run("prune runs --runs 1d").exits(0);
    assert_eq!(sandbox.states(6), "-----W");
}

#[test]
fn a_lasting_regression_is_still_red_after_all_that_may_go_has_gone() {
    let sandbox = Sandbox::new();
    let levels = [(4, 2000.0), (35, 3000.0), (15, 2550.0)];
    let reads = levels.iter().flat_map(|(count, level)| std::iter::repeat_n(*level, *count));
    (0..).zip(reads).for_each(|(day, read)| stage(&sandbox, day, read, gated()));
    let prune = || sandbox.run("prune runs --records 1d --runs 1d").exits(0);
    prune().says("the gate needs it");
    assert_eq!(sandbox.states(54), ["-".repeat(4), "W".repeat(30), "-".repeat(10), "t".repeat(9), "W".into()].concat());

    // `resume` has nothing to run, and gives the staged run to the gate.
    let judged = |day, read, code| {
        stage(&sandbox, day, read, gated());
        let ran = sandbox.run(&format!("resume {}", dir(day))).exits(code);
        prune();
        ran
    };
    (54..58).for_each(|day| _ = judged(day, 2550.0, 1).says("regression in dram wait (+17.6%)"));
    sandbox.run(&format!("accept {}", dir(57))).exits(0);
    judged(58, 2550.0, 0);
    assert_eq!(sandbox.states(59), "-".repeat(57) + "WW");
    judged(59, 2300.0, 1);
}

#[test]
fn a_small_noisy_regression_stays_red_under_nightly_pruning() {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(6));
    for day in 0..36 {
        let mut run = Staged::new(sandbox.path(dir(day)), H100, day);
        let level = if day < 16 { 3000.0 } else { 2820.0 };
        run.results("dram", &[("read", "GB/s", vec![level * (1.0 + 0.01 * normal(&mut rng))])]);
        save(run, day, gated());
        if day >= 16 {
            sandbox.run(&format!("compare runs {}", dir(day))).exits(1).says("Regression");
            sandbox.run("prune runs --records 1d --runs 1d").exits(0);
        }
    }
    assert!(sandbox.states(36).contains("-----"), "{}", sandbox.states(36));
}

#[test]
fn a_run_of_other_work_does_not_free_the_baselines_of_the_usual_work() {
    let sandbox = Sandbox::new();
    (0..15).for_each(|day| stage(&sandbox, day, if day == 0 { 3000.0 } else { 2000.0 }, gated()));
    for day in 15..28 {
        let mut run = Staged::new(sandbox.path(dir(day)), H100, day);
        run.results("other", &[("read", "GB/s", vec![5.0, 5.0])]);
        save(run, day, gated());
    }
    sandbox.run("prune runs --runs 1d").exits(0).says("removed");
    stage(&sandbox, 28, 2000.0, gated());
    sandbox.run(&format!("resume {}", dir(28))).exits(1).says("dram wait (+50.0%)");
}

#[test]
fn the_built_in_nightlies_have_a_gate_and_delete_only_when_told() {
    let sandbox = Sandbox::new();
    for plan in ["gb10-nightly", "jetson-orin", "rtx5090", "strix-halo"] {
        assert!(!sandbox.run(&format!("check {plan}")).exits(0).says("over 2% worse").stdout.contains("keep"));
        sandbox
            .run(&format!("check {plan} --set keep-records=30d"))
            .exits(0)
            .says("thins this plan's runs older than 30");
    }
}
