//! What a diff tells a reviewer.

use super::*;

/// The changes that one edit makes to the tour, without those in its cost.
#[track_caller]
fn check(from: &str, to: &str, expected: &[(&str, Option<Effect>)]) {
    assert!(TOUR_KDL.contains(from));
    let (old, new) = (tour("tour.kdl", TOUR_KDL), tour("tour.kdl", TOUR_KDL.replace(from, to)));
    let line = |change: &Change| {
        let [entry, old, new] = [&change.entry, &change.old, &change.new].map(|text| text.as_deref().unwrap_or("-"));
        (format!("{entry}: {}: {old} > {new}", change.what), change.effect)
    };
    let found: Vec<_> =
        diff(Some(&old), Some(&new)).iter().filter(|change| change.effect != Some(Effect::Cost)).map(line).collect();
    assert_eq!(found.iter().map(|(line, effect)| (line.as_str(), *effect)).collect::<Vec<_>>(), expected);
}

const LOOSENED: Option<Effect> = Some(Effect::Loosened);
const TIGHTENED: Option<Effect> = Some(Effect::Tightened);

#[test]
fn a_limit_is_judged_by_what_it_demands() {
    check("400 TFLOPS", "0.4 PFLOPS", &[]);
    check(
        "400 TFLOPS",
        "450 TFLOPS",
        &[("mma: expect throughput format=nvfp4 min tightened: 400 TFLOPS > 450 TFLOPS", TIGHTENED)],
    );
    check("90%", "80%", &[("decode: expect speed under=cpu50 of=idle min loosened: 90% > 80%", LOOSENED)]);
    check(" max=\"100%\"", "", &[("dram: expect read under=idle max loosened: 100% (273 GB/s) > -", LOOSENED)]);
    check("82%", "200 GB/s", &[("dram: expect read under=idle min loosened: 82% (223.86 GB/s) > 200 GB/s", LOOSENED)]);
    check(
        "273 GB/s",
        "200 GB/s",
        &[
            ("dram: declared read: 273 GB/s > 200 GB/s", None),
            ("dram: expect read under=idle min loosened: 82% (223.86 GB/s) > 82% (164 GB/s)", LOOSENED),
            ("dram: expect read under=idle max tightened: 100% (273 GB/s) > 100% (200 GB/s)", TIGHTENED),
        ],
    );
    check("verify stdout=\"checksum ok\"", "", &[("decode: verify: stdout=\"checksum ok\" > -", LOOSENED)]);
}

#[test]
fn cells_parameters_and_commands() {
    check("\"256MiB\"", "\"262144 KiB\"", &[]);
    check("seconds=1", "seconds=2", &[("dram: parameter seconds: 1s > 2s", None)]);
    check(
        "\"256MiB\" ",
        "",
        &[
            ("dram: cell: size=256MiB under idle > -", LOOSENED),
            ("dram: cell: size=256MiB under busy-host > -", LOOSENED),
        ],
    );
    check(
        "\"batch\" 1 8",
        "\"batch\" 8 1",
        &[("decode: order of the sweep: batch=1, batch=8 > batch=8, batch=1", None)],
    );
    check(
        "\"--batch\" \"${batch}\"",
        "\"a b\"",
        &[
            (
                r#"decode: command: "./decode-bench" "--batch" "1" in /plans > "./decode-bench" "a b" in /plans"#,
                Some(Effect::Executes),
            ),
            (
                r#"decode: command: "./decode-bench" "--batch" "8" in /plans > "./decode-bench" "a b" in /plans"#,
                Some(Effect::Executes),
            ),
        ],
    );
}

#[test]
fn one_default_shows_as_steps_and_time() {
    let [old, new] = [3, 6].map(|repeats| kdl(&format!("defaults repeats={repeats}\nprobe \"memory\"")));
    let found: Vec<_> = diff(Some(&old), Some(&new))
        .into_iter()
        .map(|change| format!("{} {}", change.what, change.new.unwrap()))
        .collect();
    assert_eq!(found, ["repeats 6", "steps 6", "estimated time 12 s (+100%)"]);
}

#[test]
fn a_changed_template_shows_its_lines() {
    let [old, new] = ["a\nb\nc", "a\nB\nc"]
        .map(|text| valid(&[("p.kdl", "probe \"mma\"\nreport \"r\" template=\"t\""), ("t", text)]));
    let [change] = &diff(Some(&old), Some(&new))[..] else { panic!() };
    assert_eq!(
        (change.old.as_deref(), change.new.as_deref(), change.effect),
        (Some("b"), Some("B"), Some(Effect::Executes))
    );
}

#[test]
fn a_change_in_an_included_template_shows() {
    let plan = "probe \"mma\"\nreport \"r\" template=\"t\"";
    let [old, new] = ["a", "b"]
        .map(|text| valid(&[("p.kdl", plan), ("t", "{% extends 'u' %}"), ("u", "{% include 'v' %}"), ("v", text)]));
    let [change] = &diff(Some(&old), Some(&new))[..] else { panic!() };
    assert_eq!((&*change.what, change.effect), ("report r: included template v from line 1", Some(Effect::Executes)));
}

#[test]
fn only_what_lets_more_pass_is_loosened() {
    let effects = |probe: &str, old: &str, new: &str| -> Vec<_> {
        let [old, new] = [old, new].map(|body| kdl(&format!("probe {probe} {{\n{body}\n}}")));
        diff(Some(&old), Some(&new)).iter().map(|change| change.effect).collect()
    };
    let (one, two) = ("verify stdout=\"a\"", "verify stdout=\"a\"\nverify stderr=\"b\"");
    assert_eq!(effects("\"command\" run=\"x\"", two, one), [LOOSENED]);
    assert_eq!(effects("\"command\" run=\"x\"", one, two), [TIGHTENED]);

    let (any, idle) = ("expect \"read\" min=\"80%\"", "expect \"read\" min=\"80%\" under=\"idle\"");
    assert_eq!(effects("\"memory\"", any, idle), [None]);
    assert_eq!(effects("\"memory\"", idle, any), [None]);
    assert!(effects("\"memory\"", any, &idle.replace("80", "70")).contains(&LOOSENED));
    assert!(effects("\"memory\" under=\"idle,cpu50\"", any, idle).contains(&LOOSENED));
    assert!(effects("\"memory\"", "params metrics=\"read,copy\"", "params metrics=\"copy,read\"").is_empty());
}

#[test]
fn whatever_weakens_a_check_or_changes_its_meaning_is_loosened() {
    let floor = |size: &str| format!("deadline \"2h\"\nmemory-floor \"{size}\"");
    let more = format!("{}\ngate\nnotify {{ run \"tell\"; }}\nsetup {{ run \"warm\"; }}", TOUR_KDL);
    let old = more.replace("deadline \"2h\"", &floor("8GiB"));
    for (from, to, what) in [
        ("board \"GB10\"", "", "board"),
        ("board \"GB10\"", "board \"GB\"", "board"),
        ("percent=50", "percent=5", "condition busy-host"),
        ("load \"mem\" percent=60", "", "condition busy-host"),
        ("warmup \"5s\"", "warmup \"1s\"", "condition busy-host"),
        ("checksum ok", ".", "verify"),
        ("better=\"higher\"", "better=\"lower\"", "metric speed"),
        (") tokens/s", ") ms", "metric speed"),
        ("\"quiet\"", "\"share\"", "when-busy"),
        (&floor("8GiB"), &floor("1GiB"), "memory-floor"),
        ("repeats 3", "repeats 1", "repeats"),
        ("timeout \"5m\"", "timeout \"1h\"", "timeout"),
        ("backend \"cuda\"", "backend \"cpu\"", "backend"),
        ("\n    drop-caches", "", "drop-caches"),
        ("\ngate", "", "gate"),
        ("notify { run \"tell\"; }", "", "notify"),
        ("setup { run \"warm\"; }", "", "setup"),
        ("plan \"tour\"", "plan \"other\"", "name"),
    ] {
        assert!(old.contains(from), "{from}");
        let [before, after] = [&old, &old.replace(from, to)].map(|text| tour("tour.kdl", text));
        let found = diff(Some(&before), Some(&after));
        assert!(found.iter().any(|it| it.what == what && it.effect == LOOSENED), "{from} > {to}: {found:?}");
    }
    check(
        "percent=50",
        "percent=90",
        &[(
            "-: condition busy-host: cpu percent=50 + mem percent=60; warmup 5s > cpu percent=90 + mem percent=60; warmup 5s",
            TIGHTENED,
        )],
    );
}

#[test]
fn a_new_name_is_one_change() {
    check("\"dram\"", "\"ram\"", &[("ram: renamed: dram > ram", None)]);
    check("\"busy-host\"", "\"loaded\"", &[("-: condition renamed: busy-host > loaded", None)]);
}
