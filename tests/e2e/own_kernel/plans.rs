//! A kernel in a plan: its mistakes, its two syntaxes, and the commands that must see its source.

use rustix::process::Signal;

use super::{PLAIN, QUICK, SCALE, SCALE_KEYS};
use crate::rig::{HELD, entry};
use crate::sandbox::Sandbox;

#[test]
fn a_mistake_is_found_before_any_device_is_opened() {
    let sandbox = Sandbox::with_kernel("");
    for (from, to, why) in [
        ("entry=\"scale\"", "entry=\"scael\"", "has no @compute function named scael; it has scale, plain"),
        ("scale.wgsl", "gone.wgsl", "cannot read gone.wgsl"),
        ("scale.wgsl", "scale.cl", "is not a .cu, .ptx, .cubin or .wgsl file"),
        ("\"x\" type=\"f32\"", "\"x\" type=\"u32\"", "x holds f32, and \"x\" is a buffer of u32"),
        ("arg \"y\"", "/-arg \"y\"", "it uses y at @group(0) @binding(1), and the plan has 1 buffer"),
        ("launch", "define \"BLOK\" 3\nlaunch", "no `override BLOK`"),
        ("launch", "define \"BLOCK\" -3\nlaunch", "u32 cannot hold -3"),
        ("ceil(1003 / 32)\"", "1003 / 32\"", "31.34375 is not a whole number: round it with ceil()"),
        ("ceil(1003 / 32)\"", "n / 32\"", "write a variable as ${n}"),
        ("ceil(1003 / 32)\"", "1\" block=32", "block is for CUDA alone"),
        ("count=1003 use=\"in\"", "count=\"1,003\" use=\"in\"", "a comma parts dimensions"),
        ("count=1003 use=\"in\"", "count=\"2 ** 20, 2 ** 20\" use=\"in\"", "over the limit of 4,000,000,000"),
        ("use=\"out\"", "use=\"out\" fill=\"zeros\"", "use=\"both\""),
        ("use=\"in\"", "use=\"in\" fill=\"unifrom\"", "uniform"),
        ("use=\"in\"", "use=\"in\" fill=\"normal\" max=3", "max does not go with"),
        ("launch", "sweep \"a\" 1 2\nconstraint \"${a} > 2\"\nlaunch", "rule out every point"),
        ("launch", "sweep \"a\" 1 2\nlaunch", "nothing uses the swept \"a\""),
    ] {
        sandbox.write_kernel_plan(&SCALE_KEYS.replacen(from, to, 1));
        sandbox.run("check plan.kdl").exits(2).says(why);
    }
    sandbox.write_kernel_plan(SCALE_KEYS);
    sandbox.write("scale.wgsl", SCALE.replace("let at = id.x;", "let at = id.x + missing;"));
    sandbox.run("plan plan.kdl").exits(2).says("scale.wgsl:9:21: error: ").says("let at = id.x + missing;");
    assert!(!sandbox.path("runs").exists());
    sandbox.run("run kernel").exits(2).says("described in a plan");
}

#[test]
fn toml_means_the_same_and_a_diff_marks_what_weakens_the_check() {
    let keys = format!(
        "{SCALE_KEYS}{PLAIN}\nsweep \"block\" 32 64\ndefine \"BLOCK\" \"${{block}}\"\ntolerance rel=1e-6\nflops 2006"
    );
    let sandbox = Sandbox::with_kernel(&keys);
    let toml = r#"
        defaults = { repeats = 1 }
        [[probe]]
        name = "kernel"
        id = "mine"
        params = { launches = 3, seconds = "1ms", evict-size = "64KiB", peak-size = "64KiB" }
        source = { file = "scale.wgsl", entry = "scale" }
        sweep = { block = [32, 64, 128] }
        constraint = ["${block} < 100", "${block} > 0"]
        define = { BLOCK = "${block}" }
        launch = { grid = [32, 1] }
        arg = [
            { name = "x", type = "f32", count = 1003, use = "in", fill = "uniform" },
            { name = "y", type = "f32", count = "1000 + 3", use = "out" },
        ]
        reference = { source = "scale.wgsl", entry = "plain", grid = 16 }
        tolerance = { rel = 1e-6 }
        flops = "2 * 1003"
    "#;
    sandbox.write("plan.toml", toml);
    assert_eq!(sandbox.run("diff plan.kdl plan.toml --format json").json().to_string().matches("\"what\"").count(), 0);

    sandbox.write("new/scale.wgsl", format!("{SCALE}\n// edited"));
    for (new, what, effect) in [
        (keys.clone(), "the text of scale.wgsl", "executes"),
        (keys.replace("1e-6", "1e-3"), "tolerance of y", "loosened"),
        (keys.replace(PLAIN, "").replace("tolerance rel=1e-6", ""), "reference", "loosened"),
        (keys.replace("use=\"in\"", "use=\"in\" fixed=\"true\""), "arg x", "loosened"),
    ] {
        sandbox.write("new/plan.kdl", sandbox.read("plan.kdl").replace(&keys, &new));
        let changes = sandbox.run("diff plan.kdl new/plan.kdl --format json").json().to_string();
        let own = Vec::from_iter(changes.split('{').filter(|change| change.contains(&format!("\"what\":\"{what}\""))));
        assert!(own.len() == 1 && own[0].contains(&format!("\"effect\":\"{effect}\"")), "{changes}");
    }
}

#[test]
fn a_run_keeps_its_source_for_resume_and_compare_names_a_change() {
    let sandbox = Sandbox::with_kernel("");
    let kernel = format!("probe \"kernel\" id=\"mine\" {{\n{QUICK}\n{SCALE_KEYS}{PLAIN}\n}}\n");
    sandbox
        .write("plan.kdl", format!("defaults {{\nrepeats 1\n}}\n{}{kernel}", entry("first", HELD, "backend \"cpu\"")));
    let run = sandbox.start_held("plan plan.kdl");
    run.signal(Signal::INT);
    run.finish().exits(130);
    sandbox.write("release", "");
    sandbox.write("scale.wgsl", SCALE.replace("FAULT: u32 = 0", "FAULT: u32 = 2"));
    sandbox.run("resume runs/latest").exits(0).says("scale.wgsl has changed since the run began");
    assert_eq!(sandbox.verdicts(), "verified");

    std::fs::rename(sandbox.path("runs/latest").canonicalize().unwrap(), sandbox.path("old")).unwrap();
    sandbox.run("plan plan.kdl").exits(1);
    sandbox.run("compare old runs/latest").exits(1).says("turned wrong").says("the source scale.wgsl");
}

#[test]
fn a_plan_from_a_run_measures_the_same_kernel() {
    let keys = format!("{SCALE_KEYS}{PLAIN}\nsweep \"block\" 32 64\ndefine \"BLOCK\" \"${{block}}\"\nbytes 8024");
    let sandbox = Sandbox::with_kernel(&keys);
    sandbox.run("plan plan.kdl").exits(0);
    for file in ["again.kdl", "again.toml"] {
        sandbox.run(&format!("init {file} --from runs/latest")).exits(0);
        sandbox.run(&format!("plan {file} --out again"));
        let summary = sandbox.json("again/latest/summary.json");
        let durations = summary["results"].as_array().unwrap().iter().filter(|result| result["metric"] == "duration");
        assert_eq!(
            durations.filter(|result| result["verdict"] == "verified" && result["expect"].is_object()).count(),
            2
        );
    }
}

#[test]
fn a_watched_plan_measures_again_when_its_source_is_saved() {
    let sandbox = Sandbox::with_kernel(&format!("{SCALE_KEYS}{PLAIN}"));
    let watch = sandbox.start("plan plan.kdl --watch");
    sandbox.wait_for_stderr("Ctrl-C ends it");
    sandbox.write("scale.wgsl", SCALE.replace("FAULT: u32 = 0", "FAULT: u32 = 2"));
    crate::rig::until("it has run again", || sandbox.read("stderr").matches("Ctrl-C ends it").count() == 2);
    watch.signal(Signal::INT);
    watch.finish().exits(130).says("scale.wgsl changed").says("y[1002] is NaN");
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_host_of_a_fleet_compiles_the_source_that_came_with_the_plan() {
    crate::lan::on_own_network(|| {
        let client = crate::ssh::client_with_plan("");
        client.write("me/scale.wgsl", SCALE);
        client.write("me/plan.kdl", format!("probe \"kernel\" {{\nrepeats 1\n{QUICK}\n{SCALE_KEYS}{PLAIN}\n}}"));
        let _one = crate::ssh::boot_with_echolock(&client, "one");
        client.run("plan me/plan.kdl --ssh-config config --ssh one").exits(0);
        assert!(client.read("runs/latest/one/report.md").contains("The reference is the kernel plain in scale.wgsl"));
    });
}
