//! What the check of every launch catches, and the checks that are refused.

use serde_json::json;

use super::{PLAIN, SCALE_KEYS, example};
use crate::sandbox::Sandbox;

#[test]
fn each_way_to_be_wrong_is_named_and_costs_only_its_configuration() {
    let sweep = "sweep \"fault\" 1 2 3 4 5 6 0\ndefine \"FAULT\" \"${fault}\"\nbytes 8024";
    let sandbox = Sandbox::with_kernel(&format!("{SCALE_KEYS}{PLAIN}\n{sweep}"));
    let ran = sandbox.run("plan plan.kdl").exits(1).says("FAIL  Wrong answer from mine, so no number");
    ran.says("to blame.\n      mine duration (fault=1)  in launch 1, y[0]").says("\n      and more in report.md\n");
    assert_eq!(sandbox.verdicts(), "wrong wrong wrong wrong wrong wrong verified");
    for (fault, words) in [
        (1, ["y[0] is NaN, as it was before the launch, and the reference gives ", "1,003 of 1,003 elements differ"]),
        (2, ["y[1002] is NaN, as it was before the launch", "1 of 1,003 elements differ"]),
        (3, ["y[0] is NaN", "1,003 of 1,003"]),
        (4, ["y[77] is NaN, and the reference gives ", "1 of 1,003"]),
        (5, ["changed its input: x[5] was 0.", "and is -1.0; 1 of 1,003"]),
        (6, ["in launch 1, y[9] is ", "differ by more than rel=1e-5 abs=0.0"]),
    ] {
        let reason = sandbox.reason(json!({"fault": fault}));
        assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
        for metric in ["bandwidth", "share_of_roofline"] {
            assert_eq!(sandbox.result(metric, json!({"fault": fault}))["median"], json!(null));
        }
    }
    let report = sandbox.read("runs/latest/report.md");
    assert!(report.contains("The reference is the kernel plain in scale.wgsl") && report.contains("not independent"));
    assert!(sandbox.findings_of("tuning_winner").contains("fault=0 is the only one left, at "));
}

#[test]
fn one_wrong_launch_after_fifty_sound_ones_leaves_no_figure() {
    let params = r#"params launches=60 seconds="1ms" evict-size="64KiB""#;
    let sandbox = Sandbox::with_kernel(&format!("{SCALE_KEYS}{PLAIN}\n{params}"));
    sandbox.run("plan plan.kdl --inject mine=stray_bit").exits(1).says("in launch 51, y[1002] is -");
    assert_eq!(sandbox.verdicts(), "wrong");
}

#[test]
fn without_a_reference_results_are_unverified_and_an_input_must_still_not_change() {
    let sandbox = Sandbox::with_kernel(&format!("{SCALE_KEYS}sweep \"fault\" 0 2 5\ndefine \"FAULT\" \"${{fault}}\""));
    sandbox.run("plan plan.kdl").exits(1).says(", and unverified.");
    assert_eq!(sandbox.verdicts(), "unverified unverified wrong");
    assert!(sandbox.read("runs/latest/report.md").contains("There is no reference"));
}

#[test]
fn a_check_that_no_work_would_pass_is_refused() {
    let sandbox = Sandbox::with_kernel("");
    let both = SCALE_KEYS.replace("use=\"out\"", "use=\"both\" min=1 max=3");
    for (keys, code, why) in [
        (format!("{SCALE_KEYS}{PLAIN}\ntolerance rel=1"), 2, "an output of zeros would pass"),
        (format!("{SCALE_KEYS}{PLAIN}\ntolerance abs=3"), 1, "is refused, since zeros in all of y would pass"),
        (format!("{both}{PLAIN}\ntolerance abs=2"), 1, "a kernel that did nothing would pass"),
        (format!("{}{PLAIN}", SCALE_KEYS.replace("use=\"in\"", "use=\"in\" value=-0.5")), 1, "nothing but zeros"),
        (format!("{SCALE_KEYS}reference entry=\"plain\" grid=15"), 1, "the reference leaves a NaN in y[960]"),
        (format!("{SCALE_KEYS}reference entry=\"scale\""), 2, "against itself"),
    ] {
        sandbox.write_kernel_plan(&keys);
        sandbox.run("plan plan.kdl").exits(code).says(why);
    }
    sandbox.write_kernel_plan(&format!("{}{PLAIN}", SCALE_KEYS.replace("use=\"in\"", "use=\"in\" fill=\"ones\"")));
    sandbox.run("plan plan.kdl").exits(0);
    assert!(
        sandbox
            .findings_of("weak_check")
            .starts_with("warn: The check of scale in scale.wgsl is weak, as the answer is the same")
    );
}

/// Each type, with the last element one step of its tolerance off, and then two.
#[test]
fn a_tolerance_holds_in_every_type() {
    let sandbox = Sandbox::with_kernel("");
    for (name, word, value, step, tolerance) in [
        ("u8", "u32", "7", "0x01000000u", "abs=1"),
        ("i8", "u32", "-128", "0x01000000u", "abs=1"),
        ("i16", "u32", "-3", "0x00010000u", "abs=1"),
        ("u32", "u32", "4000000000", "1u", "abs=1"),
        ("u64", "u64", "4294967295", "1lu", "abs=1"),
        ("i64", "i64", "-4294967297", "1li", "abs=1"),
        ("f16", "u32", "1", "0x00010000u", "rel=0.001"),
        ("bf16", "u32", "1", "0x00010000u", "rel=0.008"),
        ("f32", "f32", "-1", "0.25", "rel=0.3"),
        ("f64", "f64", "1", "1e-13lf", "rel=1.5e-13"),
    ] {
        let shader = format!(
            "enable wgpu_f64;
             override STEPS: u32;
             @group(0) @binding(0) var<storage, read> x: array<{word}>;
             @group(0) @binding(1) var<storage, read_write> y: array<{word}>;
             fn copy() {{ for (var at = 0u; at < arrayLength(&y); at++) {{ y[at] = x[at]; }} }}
             @compute @workgroup_size(1) fn plain() {{ copy(); }}
             @compute @workgroup_size(1) fn off() {{ copy(); y[arrayLength(&y) - 1] += {word}(STEPS) * {step}; }}"
        );
        sandbox.write("off.wgsl", shader);
        sandbox.write_kernel_plan(&format!(
            "source \"off.wgsl\" entry=\"off\"\nsweep \"steps\" 1 2\ndefine \"STEPS\" \"${{steps}}\"\nlaunch grid=1
             arg \"x\" type=\"{name}\" count=\"3, 4\" use=\"in\" value={value}
             arg \"y\" type=\"{name}\" count=\"3, 4\" use=\"out\"
             reference entry=\"plain\"\ntolerance \"y\" {tolerance}"
        ));
        sandbox.run("plan plan.kdl").exits(1).says("y[2, 3] is ");
        assert_eq!(sandbox.verdicts(), "verified wrong", "{name}");
    }
}

#[test]
fn the_reduction_of_the_examples_is_right_in_every_configuration() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plan.kdl",
        format!("include \"{}\"\namend \"reduce\" {{\nrepeats 1\n{}\n}}", example("reduce.kdl"), super::QUICK),
    );
    sandbox.run("plan plan.kdl --set n=40004").exits(0);
    assert_eq!(sandbox.verdicts(), ["verified"; 6].join(" "));
    assert_eq!(sandbox.verified("shared_memory", json!({"block": 128, "each": 4})), 512.0);
    assert_eq!(sandbox.findings_of("weak_check"), "");
}

#[test]
fn a_reference_that_shares_a_short_grid_is_refused_and_one_with_its_own_catches_the_kernel() {
    let keys = SCALE_KEYS.replace("use=\"out\"", "use=\"both\"").replace("ceil(1003 / 32)", "1003 // 64");
    let sandbox = Sandbox::with_kernel(&format!("{keys}reference entry=\"plain\""));
    sandbox.run("plan plan.kdl").exits(1).says("never changes y[1002], the last element");
    sandbox.write_kernel_plan(&format!("{keys}{PLAIN}"));
    sandbox.run("plan plan.kdl").exits(1).says("43 of 1,003 elements differ");
}

#[test]
fn a_kernel_that_does_nothing_is_wrong_even_with_no_reference() {
    let sandbox = Sandbox::with_kernel(&format!("{SCALE_KEYS}define \"FAULT\" 1"));
    sandbox.run("plan plan.kdl").exits(1).says("launch 1 wrote nothing to y");
}

#[test]
fn a_plan_that_would_check_something_else_than_it_says_is_refused() {
    let (sandbox, swapped) = (Sandbox::with_kernel(""), SCALE_KEYS.replace("\"x\"", "\"z\"").replace("\"y\"", "\"x\""));
    for (keys, why) in [
        (swapped, "x is at @group(0) @binding(0), and is buffer 1 of the plan"),
        (format!("{SCALE_KEYS}expect \"best_duration\" max=\"1s\""), "expect duration"),
        (format!("{SCALE_KEYS}sweep \"BLOCK\" 32 64"), "add define \"BLOCK\" \"${BLOCK}\""),
    ] {
        sandbox.write_kernel_plan(&keys);
        sandbox.run("check plan.kdl").exits(2).says(why);
    }
    sandbox.write_kernel_plan(&format!("{SCALE_KEYS}{PLAIN}\ndefine \"FAULT\" 6\ntolerance abs=1e-8"));
    sandbox.run("plan plan.kdl").exits(1).says("1 of 1,003 elements differ by more than rel=1e-5 abs=1e-8");
}
