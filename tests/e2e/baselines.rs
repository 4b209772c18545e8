//! Which runs of a folder `compare` judges by, night after night.

use serde_json::{Value, json};

use crate::compare::night;
use crate::sandbox::{Ran, Sandbox};
use crate::staged::Staged;

fn name(day: u32) -> String {
    let date = jiff::civil::date(2026, 1, 1).checked_add(jiff::Span::new().days(day)).unwrap();
    format!("{}T020000Z-nightly", date.strftime("%Y%m%d"))
}

/// One night in `runs`, left open to changes.
fn staged(sandbox: &Sandbox, day: u32, read: f64) -> Staged {
    night(sandbox, &format!("runs/{}", name(day)), day, read, 10.0)
}

fn nights(reads: impl IntoIterator<Item = f64>) -> Sandbox {
    let sandbox = Sandbox::new();
    (0..).zip(reads).for_each(|(day, read)| staged(&sandbox, day, read).save());
    sandbox
}

fn compare(sandbox: &Sandbox, day: u32, flags: &str) -> Ran {
    sandbox.run(&format!("compare runs runs/{} {flags}", name(day)))
}

fn baselines(sandbox: &Sandbox, day: u32, flags: &str) -> Value {
    compare(sandbox, day, &format!("--format json {flags}")).json()["baselines"].take()
}

#[test]
fn a_bad_night_hides_no_later_drop_and_is_named() {
    let sandbox =
        nights((0..35).map(|day| [3000.0, 900.0, 2700.0][usize::from(day == 12) + 2 * usize::from(day == 34)]));
    compare(&sandbox, 33, "").exits(0);
    compare(&sandbox, 34, "").exits(1).says("-10.0%").says(&format!("{}: dram read -70.0%", name(12)));
}

#[test]
fn a_lasting_drop_names_its_cause_and_is_red_until_it_is_cured_or_accepted() {
    let sandbox = nights([3000.0; 3]);
    for day in 3..15 {
        let mut run = staged(&sandbox, day, 2550.0);
        run.env["driver"]["nvidia"] = json!("590.10");
        run.save();
        compare(&sandbox, day, "").exits(1).says("-15.0%").says("driver nvidia: 580.65 → 590.10");
    }
    staged(&sandbox, 15, 3000.0).save();
    compare(&sandbox, 15, "").exits(0);

    staged(&sandbox, 15, 2550.0).save();
    sandbox.run(&format!("accept runs/{} --note capped", name(14))).exits(0);
    assert_eq!(sandbox.json(&format!("runs/{}/accepted.json", name(14)))["note"], "capped");
    compare(&sandbox, 13, "").exits(1);
    compare(&sandbox, 14, "").exits(0).says("Accepted");
    compare(&sandbox, 15, "").exits(0);
    assert_eq!(baselines(&sandbox, 15, ""), json!([name(14)]));
    sandbox.run("history runs").exits(0).says(&format!("{} was accepted: capped", name(14)));
    sandbox.run("accept runs").exits(2).says("several runs");
}

#[test]
fn a_slide_is_red_by_eight_percent() {
    let sandbox = nights((0..12).map(|day| 3000.0 * (1.0 - 0.01 * f64::from(day))));
    (8..12).for_each(|day| _ = compare(&sandbox, day, "").exits(1));
}

#[test]
fn other_plans_other_devices_and_copies_are_no_baselines() {
    let sandbox = nights([3000.0, 3000.0]);
    let changed = |day, read, change: fn(&mut Staged)| {
        let mut run = staged(&sandbox, day, read);
        change(&mut run);
        run.save();
    };
    changed(2, 9000.0, |run| run.manifest["plan"]["name"] = json!("other"));
    changed(3, 240.0, |run| run.manifest["devices"][0]["name"] = json!("NVIDIA GB10"));
    changed(4, 2000.0, |run| run.manifest["devices"][0]["uuid"] = json!("ffff"));
    staged(&sandbox, 5, 2700.0).save();
    night(&sandbox, "runs/copy-of-1", 1, 3000.0, 10.0).save();
    night(&sandbox, "elsewhere", 5, 2700.0, 10.0).save();
    let json = sandbox.run("compare runs elsewhere --format json").exits(1).json();
    assert_eq!(json["baselines"], json!([name(0), name(1)]));
    compare(&sandbox, 2, "").exits(1).says("no earlier run of the plan");
    compare(&sandbox, 3, "").exits(2).says("--any-device");
    sandbox.run(&format!("compare runs/{} elsewhere", name(5))).exits(1).says("a copy of it does not count");
}

#[test]
fn a_folder_of_renamed_runs_is_no_fleet() {
    let sandbox = Sandbox::new();
    (1..=5).for_each(|day| {
        night(&sandbox, &format!("kept/night{day}"), day, if day < 5 { 3000.0 } else { 2550.0 }, 10.0).save()
    });
    sandbox.run("compare kept kept/night5").exits(1).says("-15.0%").says("against night1, night2");
}

#[test]
fn a_level_that_rests_on_one_run_names_it() {
    let sandbox = nights([3300.0, 3000.0, 3000.0, 3000.0, 3000.0]);
    compare(&sandbox, 4, "").exits(1).says(&format!("the level rests on {} alone", name(0)));
}

#[test]
fn last_and_since_narrow_the_runs() {
    let sandbox = nights([3000.0; 5]);
    assert_eq!(baselines(&sandbox, 4, "--last 2"), json!([name(2), name(3)]));
    assert_eq!(baselines(&sandbox, 4, "--since 2026-01-04"), json!([name(3)]));
    assert_eq!(baselines(&sandbox, 4, "--since 2026-01-03T03:00+02:00 --last 9"), json!([name(2), name(3)]));
    compare(&sandbox, 4, "--since 1s").exits(1).says("within --since");
    compare(&sandbox, 4, "--since yesterday").exits(2).says("write a date");
    let runs = |flags: &str| {
        sandbox.run(&format!("history runs --format json {flags}")).json()["runs"].as_array().unwrap().len()
    };
    assert_eq!([runs("--last 2"), runs("--since 2026-01-03"), runs("--since 36500d")], [2, 3, 5]);
}

#[test]
fn what_is_not_known_is_said_with_what_would_decide_it() {
    let sandbox = Sandbox::new();
    for (dir, day, read) in [("base", 1, 3000.0), ("new", 2, 1080.0)] {
        Staged::new(sandbox.path(dir), crate::staged::H100, day)
            .results("dram", &[("read", "GB/s", vec![read])])
            .save();
    }
    let verdict = "Undecided: there is too much noise to tell whether dram read (-64.0%) got worse; about 3 repeats should decide it";
    sandbox.run("compare base new").exits(0).says(verdict);
}
