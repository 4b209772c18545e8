//! What valid plans resolve to, and the order in which they run.

use super::*;
use crate::base::model::{Amount, Bound, LoadKind, Room, Settle, Value, WhenBusy};

fn ids(plan: &Plan) -> Vec<String> {
    schedule(plan).into_iter().map(|step| step.id).collect()
}

#[test]
fn the_tour_is_one_plan_in_both_syntaxes() {
    let plan = tour("tour.kdl", TOUR_KDL);
    assert_eq!(plan, tour("tour.toml", TOUR_TOML));
    assert_eq!((plan.policy.when_busy, plan.policy.deadline_s), (WhenBusy::Quiet, Some(7200.0)));
    let [dram, mma, nvme, decode] = &plan.entries[..] else { panic!("{plan:?}") };
    assert_eq!(dram.points[1].params.count("size"), Some(2 << 30));
    assert_eq!((dram.declared[0].value, dram.expect[0].min), (273.0, Some(Bound::Percent(82.0))));
    assert_eq!(mma.settings.settle, Some(Settle::Temperature { below_c: 55.0, within_s: 120.0 }));
    assert_eq!(nvme.settings.scratch_dir.as_deref(), Some("/var/tmp".into()));
    let program = &decode.points[1].work.program().unwrap();
    assert_eq!((program.run.join(" ").as_str(), program.dir.as_str()), ("./decode-bench --batch 8", "/plans"));
    assert_eq!(plan.conditions["disk"].loads[0].kind, LoadKind::Io { size_bytes: 1 << 30 });
    assert_eq!(schedule(&plan).len(), 36 + 6 + 5 + 36);
}

#[test]
fn a_written_plan_reads_back_the_same() {
    let awkward = r#""-b${batch}1" "$${HOME} \"é\"\n"; dir "/srv"; env "B" "${batch}""#;
    for text in [TOUR_KDL.to_owned(), TOUR_KDL.replace("\"${batch}\"", awkward)] {
        // A written plan has each variable's value in its place.
        let plan = Plan { variables: BTreeMap::new(), ..tour("tour.kdl", text) };
        assert_eq!(tour("a.kdl", write(&plan, false, "/plans".into())), plan);
        assert_eq!(tour("a.toml", write(&plan, true, "/plans".into())), plan);
    }
}

#[test]
fn a_written_path_is_relative_unless_only_the_root_is_shared() {
    let plan = valid(&[("p.kdl", "probe \"command\" run=\"x\"\nreport \"r\" template=\"t\""), ("t", "")]);
    let below = write(&plan, false, "/plans/sub".into());
    assert!(below.contains("\"../t\"") && !below.contains("/plans"), "{below}");
    assert_eq!(valid(&[("sub/p.kdl", &*below), ("t", "")]), plan);
    assert!(write(&plan, false, "/srv".into()).contains("\"/plans/t\""));
}

#[test]
fn a_sweep_of_a_variable_is_written_as_an_entry_for_each_point() {
    let plan =
        kdl("probe \"memory\" { sweep \"n\" 1 2; params size=\"${n}GiB\"; expect \"read\" n=2 min=\"1 GB/s\"; }");
    let written = kdl(&write(&plan, false, "/plans".into()));
    let sizes: Vec<_> = written.entries.iter().map(|it| (it.points[0].params.count("size"), it.expect.len())).collect();
    assert_eq!(sizes, [(Some(1 << 30), 0), (Some(2 << 30), 1)]);
}

#[test]
fn a_limit_on_one_device_follows_the_command_line() {
    let text = "probe \"memory\" { device 0 1; expect \"read\" device=0 min=\"1 GB/s\"; expect \"read\" device=1 min=\"2 GB/s\"; }";
    let plan =
        load_with(&[("p.kdl", text)], &Options { devices: vec![DeviceSelector::Index(1)], ..Options::default() });
    let expect: Vec<_> = plan.unwrap().entries[0].expect.iter().map(|it| (it.min, it.select.len())).collect();
    assert_eq!(expect, [(Some(Bound::Value(2.0)), 0)]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for (name, text) in [
        ("Nächte im Büro.KDL", TOUR_KDL),
        ("a b.Toml", TOUR_TOML),
        ("kdl-from-a-pipe", TOUR_KDL),
        ("toml-from-a-pipe", TOUR_TOML),
    ] {
        let windows = format!("\u{feff}{}", text.trim_end().replace("    ", "\t").replace('\n', "\r\n"));
        let retyped = text
            .replace("2GiB", "2 gib")
            .replace("256MiB", "0.25 GiB")
            .replace("cuda", "CUDA")
            .replace(" 3\n", " \"3\"\n");
        let saved = [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            retyped.replace("when-busy", "when_busy").replace("\"5m\"", "\"300 s\"").into_bytes(),
        ];
        for bytes in saved {
            assert_eq!(tour(name, bytes), tour("tour.kdl", TOUR_KDL), "{name}");
        }
    }
}

#[test]
fn kdl_v1_and_v2_agree() {
    let v1 = kdl("probe \"command\" { run r#\"a\\b\"# 3.10 0x10; drop-caches true; /-repeats 9 { x; }\n}");
    assert_eq!(v1, kdl("probe command { run #\"a\\b\"# /* no */ 3.10 \\ // more\n 0x10; drop-caches #true } /-{ x }"));
    assert_eq!(v1.entries[0].points[0].work.program().unwrap().run, ["a\\b", "3.10", "16"]);
}

#[test]
fn the_includer_wins_and_a_file_counts_once() {
    let plan = valid(&[
        (
            "board.kdl",
            "include \"parts/a.toml\" \"parts/../parts/base.kdl\"\nvar \"n\" 5\ndefaults backend=\"cpu\"\namend \"memory\" {\n params gib=1\n expect \"read\" min=\"2 TB/s\"\n}",
        ),
        ("parts/a.toml", "include = ['base.kdl']\ndefaults = { timeout = '1m' }"),
        (
            "parts/base.kdl",
            "var \"n\" 2\ndefaults backend=\"cuda\" repeats=\"${n}\"\nprobe \"memory\" {\n sweep \"size\" \"1MiB\" \"2MiB\"\n params sample=\"x.bin\"\n expect \"read\" min=\"1 GB/s\"\n expect \"copy\" min=\"3 GB/s\"\n}",
        ),
    ]);
    let [entry] = &plan.entries[..] else { panic!("{plan:?}") };
    assert_eq!(
        (entry.settings.backend, entry.settings.repeats, entry.settings.timeout_s),
        (Backend::Cpu, 5, Some(60.0))
    );
    assert_eq!((entry.points.len(), entry.points[0].params.count("size")), (1, Some(1 << 30)));
    assert_eq!(entry.points[0].params.text("sample"), Some("/plans/parts/x.bin"));
    assert_eq!(
        entry.expect.iter().map(|expect| expect.min).collect::<Vec<_>>(),
        [3.0, 2000.0].map(|min| Some(Bound::Value(min)))
    );
}

#[test]
fn the_command_line_overrides_the_plan() {
    let text = "var \"the-word\" \"a\"\nprobe \"memory\"\nprobe \"command\" {\n run \"${the_word}\" \"$${x}\"\n after \"memory\"\n backend \"cuda\"\n}";
    let set = vec![("the-word".into(), "${b}".into())];
    let options = Options { set, only: vec!["command".into()], backend: Some(Backend::Cpu), ..Options::default() };
    let plan = load_with(&[("p.kdl", text)], &options).unwrap();
    let [entry] = &plan.entries[..] else { panic!("{plan:?}") };
    assert_eq!(entry.points[0].work.program().unwrap().run, ["${b}", "${x}"]);
    assert_eq!((entry.settings.backend, entry.after.len()), (Backend::Cpu, 0));
}

#[test]
fn conditions_add_up() {
    let plan = kdl(
        "condition \"c\" { load \"gpu\" duty=\"25%\" cpus=\"4,0-2,1\"; warmup \"9s\"; }\nprobe \"memory\" { under \"CPU50 + mem60, c+io\"; }",
    );
    let kinds: Vec<_> = plan.conditions["cpu50+mem60"].loads.iter().map(|load| load.kind.clone()).collect();
    assert_eq!(kinds, [LoadKind::Cpu { percent: 50.0 }, LoadKind::Mem { fill: Amount::Percent(60.0), stream: false }]);
    let sum = &plan.conditions["c+io"];
    assert_eq!((sum.warmup_s, sum.loads.len(), &sum.loads[0].cpus[..]), (9.0, 2, &[0, 1, 2, 4][..]));
}

#[test]
fn a_cell_is_a_chain_and_the_order_is_the_plans() {
    let chain = ids(&kdl("probe \"memory\" { sweep \"gib\" 2; repeats 1; under \"io\"; drop-caches; settle \"1s\"; }"));
    assert_eq!(
        chain,
        ["/drop-caches", "/load-warmup", "", "/load-stop", "/settle"].map(|end| format!("memory/size=2GiB/io/r1{end}"))
    );

    let order = |defaults| {
        ids(&kdl(&format!("defaults {defaults}\nprobe \"mma\" id=\"a\"\nprobe \"mma\" id=\"b\"")))
            .join(" ")
            .replace("/idle/r", "")
    };
    assert_eq!(order("repeats=2"), "a1 b1 a2 b2");
    assert_eq!(order("repeats=2 order=\"grouped\""), "a1 a2 b1 b2");
    assert_ne!(order("repeats=20 order=\"shuffled\" seed=1"), order("repeats=20 order=\"shuffled\" seed=2"));
    assert_eq!(order("repeats=1 { device 0 1; }"), "a/device=01 b/device=01 a/device=11 b/device=11");
}

#[test]
fn estimates_and_timeouts_follow_the_spec() {
    let plan = kdl(
        "defaults repeats=2\nprobe \"memory\" { params gib=1 seconds=10; under \"gpu\"; }\nprobe \"command\" run=\"x\" needs-memory=\"3GiB\"",
    );
    let (steps, estimator) = (schedule(&plan), Estimator::new(&plan));
    let total = estimator.total(&steps, &Room::NOMINAL);
    assert_eq!((total.seconds.round(), total.device_bytes >> 20, total.host_bytes >> 30), (25.0, 1280, 3));
    assert_eq!([1, 3].map(|index| estimator.timeout_s(&steps[index], &Room::NOMINAL)), [90.0, 3600.0]);
}

#[test]
fn parameters_after_the_dashes_are_read_like_a_plans() {
    let run = |words: &str| {
        single(
            &Single { probe: "memory".into(), params: words.split(' ').map(Into::into).collect(), ..Single::default() },
            &registry(),
        )
    };
    let plan = run("--gib 2 --seconds=500ms metrics=copy").unwrap();
    let params = &plan.entries[0].points[0].params;
    assert_eq!((params.count("size"), params.number("seconds")), (Some(2 << 30), Some(0.5)));
    assert_eq!((params.list("metrics"), ids(&plan)), (&[Value::from("copy")][..], vec!["memory/idle/r1".to_owned()]));
    for (words, said) in [
        ("--secnds 1", "\"seconds\"?"),
        ("--size", "needs a value"),
        ("--gib 1 --size 1GiB", "twice"),
        ("2", "not a parameter"),
    ] {
        assert!(run(words).unwrap_err().to_string().contains(said), "{words}");
    }
}

#[test]
fn an_entry_whose_if_is_empty_or_false_is_left_out_and_not_waited_for() {
    for (value, entries) in [("", 1), (" No ", 1), ("false", 1), ("yes", 2), ("/opt/peer", 2)] {
        let text = format!(r#"var "peer" "{value}"; probe "command" {{ if "${{peer}}"; run "${{peer}}"; }};"#);
        let plan = kdl(&(text + r#"probe "memory" { after "command"; }"#));
        assert_eq!((plan.entries.len(), plan.entries[entries - 1].after.len()), (entries, entries - 1), "{value:?}");
    }
}

#[test]
fn a_model_and_the_entry_that_it_adds_are_written_back() {
    let body = r#"probe "command" id="a" { run "x"; read "llama-bench"; model "${m}.gguf"; sweep "m" "one" "two"; }
        probe "command" id="b" { run "x"; read "llama-bench"; model "m"; model-cache "Q8_0"; model-bandwidth "1.5 TB/s"; }"#;
    let plan = valid(&[("/plans/p.kdl", body)]);
    assert_eq!(Vec::from_iter(plan.entries.iter().map(|entry| entry.id.as_str())), ["model-bandwidth", "a", "b"]);
    assert_eq!(plan.entries[1].points[1].model.as_ref().unwrap().path, "/plans/two.gguf");
    for (name, is_toml) in [("/plans/p.kdl", false), ("/plans/p.toml", true)] {
        assert_eq!(valid(&[(name, write(&plan, is_toml, "/plans".into()))]), plan);
    }
}
