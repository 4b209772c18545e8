//! CUDA sources, compiled by the real NVRTC and nvcc, on the stand-in driver. That models each kernel by its name.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use super::{QUICK, example, python};
use crate::cuda::{on, with_stand_in};
use crate::sandbox::{Ran, Sandbox, tools};

const SOURCE: &str = r#"#include <cuda_fp16.h>
#include "lib/body.cuh"
template <class T, int BLOCK> __global__ void user_scale(const T *x, T *y, unsigned n) {
    static_assert(BLOCK != 100, "not a hundred");
    body(x, y, n);
}
#define KERNEL(name) extern "C" __global__ void name(const float *x, float *y, unsigned n) { body(x, y, n); }
KERNEL(user_plain) KERNEL(user_overruns) KERNEL(user_underruns) KERNEL(user_faults) KERNEL(user_hangs)
KERNEL(user_repeats)
"#;
const BODY: &str = "#include <two.h>
template <class T> __device__ void body(const T *x, T *y, unsigned n) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) y[at] = TWO * x[at] + 1;
}";
const ARGS: &str = r#"
arg "x" type="f32" count=1003 use="in"
arg "y" type="f32" count=1003 use="out"
arg "n" type="u32" value=1003
reference entry="user_plain" grid=8 block=128
"#;
const ONE: &str =
    "source \"scale.cu\" entry=\"user_scale<float, 128>\" include-dirs=\"headers\"\nlaunch grid=8 block=128";

fn toolkit() -> String {
    tools().join("cuda-13.0/nvidia/cu13").display().to_string()
}

fn with_sources() -> Sandbox {
    let sandbox = with_stand_in();
    for (name, text) in [("scale.cu", SOURCE), ("lib/body.cuh", BODY), ("headers/two.h", "#define TWO 2")] {
        sandbox.write(name, text);
    }
    sandbox
}

/// Runs the plan of these keys on an H100, with the toolkit.
fn run(sandbox: &Sandbox, keys: &str) -> Ran {
    sandbox.write_kernel_plan(keys);
    on(sandbox, "h100", &format!("CUDA_HOME={}", toolkit()), "plan plan.kdl --no-telemetry")
}

#[test]
fn a_template_is_tuned_in_one_process_and_the_winner_is_named_with_its_ties() {
    let sandbox = with_sources();
    let keys = "source \"scale.cu\" entry=\"user_scale<float, ${block}>\" include-dirs=\"headers\"
                sweep \"block\" 32 100 128 129 256 2048\nlaunch grid=\"ceil(1003 / ${block})\" block=\"${block}\" shared=\"1KiB\"
                bytes 8024\nflops 2006";
    run(&sandbox, &format!("{keys}{ARGS}")).exits(0);
    assert_eq!(sandbox.verdicts(), "verified unsupported verified verified verified unsupported");
    assert_eq!(
        sandbox.findings_of("tuning_winner"),
        "note: mine: block=128 is the fastest of 4 configurations, at 22 µs when measured again. It ties with block=129. \
         The slowest takes 1.06 times as long. 2 configurations gave no figure.\n"
    );
    assert!(sandbox.findings_of("kernel_not_compiled").contains("scale.cu(4): error: static assertion failed"));
    let figures =
        ["registers", "spills", "shared_memory", "occupancy"].map(|it| sandbox.verified(it, json!({"block": 32})));
    assert_eq!(figures, [32.0, 0.0, 1024.0, 50.0]);
    assert_eq!(sandbox.read("calls.log").matches("cuDevicePrimaryCtxRetain").count(), 1);
    let kept = sandbox.manifest()["plan"]["entries"][0]["sources"].to_string();
    assert!(kept.contains("not a hundred") && kept.contains("#define TWO 2"), "{kept}");
}

#[test]
fn a_write_outside_a_fault_and_a_hang_each_cost_only_themselves() {
    let sandbox = with_sources();
    let keys = "source \"scale.cu\" entry=\"user_${kind}\" include-dirs=\"headers\"\nlaunch grid=8 block=128
                sweep \"kind\" \"overruns\" \"faults\" \"underruns\" \"hangs\" \"scale<float, 1>\"
                params launches=3 seconds=\"1ms\" evict-size=\"64KiB\" launch-timeout=\"3s\"";
    run(&sandbox, &format!("{keys}{ARGS}")).exits(1);
    assert_eq!(sandbox.verdicts(), "wrong unsupported wrong unsupported verified");
    assert!(
        sandbox
            .reason(json!({"kind": "overruns"}))
            .contains("wrote outside y, which has 1,003 elements: NaN at y[1003]")
    );
    assert!(sandbox.reason(json!({"kind": "underruns"})).contains("0.0 at x[-1]"));
    assert!(sandbox.findings_of("kernel_crashed").contains("ILLEGAL_ADDRESS"));
    assert!(sandbox.findings_of("kernel_hung").contains("did not end within 3 s"));
}

#[test]
fn a_kernel_that_repeats_its_first_answer_is_caught_in_its_second_launch() {
    let sandbox = with_sources();
    run(&sandbox, &format!("{}{ARGS}", ONE.replace("user_scale<float, 128>", "user_repeats"))).exits(1);
    let reason = sandbox.reason(json!({}));
    assert!(reason.starts_with("in launch 2, y[0] is ") && reason.contains("an earlier launch's inputs"), "{reason}");
}

#[test]
fn the_cache_is_emptied_before_each_launch_unless_it_is_to_be_warm() {
    let sandbox = with_sources();
    let before_each = |params: &str| {
        run(&sandbox, &format!("{ONE}{ARGS}params launches=3 seconds=\"1ms\" {params}")).exits(0);
        let log = sandbox.read("calls.log");
        let launches = Vec::from_iter(log.lines().filter(|line| line.starts_with("cuLaunchKernel")));
        let timed = launches.windows(3).filter(|calls| calls[2].contains("user_scale"));
        let vectors = |call: &str| u64::from_str_radix(call.split(" 0x").nth(1).unwrap(), 16).unwrap();
        std::collections::BTreeSet::from_iter(timed.map(|calls| 16 * vectors(calls[0])))
    };
    assert_eq!(before_each(""), [4 * (50 << 20)].into());
    assert_eq!(before_each("cache=\"warm\""), [4016 + (128 << 10)].into());
}

#[test]
fn a_plan_that_does_not_fit_the_real_parameters_launches_nothing() {
    let sandbox = with_sources();
    let plain = ONE.replace("user_scale<float, 128>", "user_hangs");
    for (keys, why) in [
        (
            format!("{plain}{}", ARGS.replace("arg \"n\"", "/-arg \"n\"")),
            "it takes 3 parameters (float const*, float*, unsigned int)",
        ),
        (format!("{plain}{}", ARGS.replace("u32", "f32")), "parameter 3 is unsigned int, and \"n\" is the f32 scalar"),
        (format!("{plain}{}", ARGS.replace("u32", "u64")), "parameter 3 is unsigned int"),
        (
            format!("{plain}{}", ARGS.replacen("f32", "f16", 1)),
            "parameter 1 is float const*, and \"x\" is a buffer of f16",
        ),
        (format!("{plain}{}", ARGS.replacen("use=\"in\"", "use=\"out\"", 1)), "is float const*"),
        (format!("{}{ARGS}", ONE.replace("user_scale", "user_scael")), "\"user_scael\" is undefined. It has "),
        (format!("{ONE}{ARGS}define \"TWO\" 3"), "defines TWO again"),
    ] {
        run(&sandbox, &keys).exits(1).says(why);
        assert!(!sandbox.read("calls.log").contains("cuLaunchKernel"), "{why}");
    }
    sandbox.write("lib/body.cuh", BODY.replace("+ 1;", "+ one;"));
    let path = sandbox.path("lib/body.cuh").canonicalize().unwrap();
    run(&sandbox, &format!("{ONE}{ARGS}"))
        .exits(1)
        .says(&format!("{}(4): error: identifier \"one\" is undefined", path.display()));
}

#[test]
fn nvcc_takes_a_file_with_host_code_and_ptx_and_a_cubin_need_no_compiler() {
    let sandbox = with_sources();
    sandbox.write("scale.cu", format!("#include <cstdio>\n{SOURCE}int main() {{ puts(\"never run\"); }}\n"));
    run(&sandbox, &format!("{ONE}{ARGS}")).exits(0);
    assert!(sandbox.summary()["programs"].to_string().contains(r#"{"tool":"nvcc","version":"13.0"}"#));

    sandbox.write(
        "scale.cu",
        format!("{SOURCE}template __global__ void user_scale<float, 128>(const float *, float *, unsigned);"),
    );
    let bare = "CUDA_HOME=/nowhere PATH=/usr/bin:/bin";
    for kind in ["ptx", "cubin"] {
        let mut nvcc = Command::new(format!("{}/bin/nvcc", toolkit()));
        Ran::of(nvcc.args([&format!("-{kind}"), "-arch=sm_90", "-Iheaders", "scale.cu"]).current_dir(sandbox.path("")))
            .exits(0);
        let keys = format!("source \"scale.{kind}\" entry=\"user_scale<float, 128>\"\nlaunch grid=8 block=128{ARGS}");
        sandbox.write_kernel_plan(&keys);
        on(&sandbox, "h100", bare, "plan plan.kdl").exits(0);
        assert_eq!(sandbox.verdicts(), "verified");
        sandbox.write_kernel_plan(&keys.replace("u32", "u64"));
        sandbox.run("check plan.kdl").exits(2).says("parameter 3 is unsigned int");
    }
    sandbox.write_kernel_plan(&format!("{ONE}{ARGS}"));
    on(&sandbox, "h100", bare, "plan plan.kdl").exits(1).says("needs NVRTC or nvcc");
}

#[test]
fn the_same_code_is_compiled_once_in_a_run_and_nothing_of_it_is_left() {
    let sandbox = with_sources();
    sandbox.program(
        "bin/nvcc",
        &format!("echo \"$*\" >> {}\nexec {}/bin/nvcc \"$@\"", sandbox.path("nvcc.log").display(), toolkit()),
    );
    let keys = ONE.replace("include-dirs", "compiler=\"nvcc\" include-dirs").replace("block=128", "block=\"${block}\"");
    sandbox.write_kernel_plan(&format!("{keys}\nsweep \"block\" 128 256\nrepeats 2{ARGS}"));
    on(&sandbox, "h100", "PATH=$PWD/bin:$PATH", "plan plan.kdl").exits(0);
    assert_eq!(sandbox.read("nvcc.log").matches("-cubin").count(), 1);
    let mut left = std::fs::read_dir(sandbox.path("runs/latest")).unwrap();
    assert!(!left.any(|file| file.unwrap().file_name().to_string_lossy().contains("scratch")));
}

#[test]
fn the_cuda_examples_compile_fit_their_plans_and_match_their_references() {
    let sandbox = with_stand_in();
    let path = std::path::Path::new(&python()).parent().unwrap().display().to_string();
    let settings = format!("CUDA_HOME={} CUDA_COLUMNS=300 PATH={path}:$PATH", toolkit());
    for (name, set, configurations) in [("softmax", "--set rows=5 --set columns=300", 5), ("matmul", "--set n=128", 21)]
    {
        let plan = example(&format!("{name}.kdl"));
        sandbox.write("plan.kdl", format!("include \"{plan}\"\namend \"{name}\" {{\nrepeats 1\n{QUICK}\n}}"));
        on(&sandbox, "gb10", &settings, &format!("plan plan.kdl {set}")).exits(0);
        assert_eq!(sandbox.verdicts(), vec!["verified"; configurations].join(" "));
        assert_eq!(sandbox.findings_of("weak_check"), "");
    }
}

#[test]
fn profile_counts_one_checked_launch_of_each_configuration() {
    let sandbox = with_sources();
    let ncu = r#"#!/bin/sh
[ "$1" = --help ] && exit
echo "$@" > ncu-args
while [ "$2" != __profiled ]; do [ "$1" = --log-file ] && log=$2; shift; done
printf '"ID","Kernel Name","gpu__time_duration.sum"\n"","","ns"\n"0","user","2000"\n"1","user","1000"\n' > "$log"
exec "$@"
"#;
    std::fs::set_permissions(sandbox.write("bin/ncu", ncu), PermissionsExt::from_mode(0o755)).unwrap();
    let profile = |kinds: &str| {
        let source = "source \"scale.cu\" entry=\"user_${kind}\" include-dirs=\"headers\"\nlaunch grid=8 block=128";
        sandbox.write_kernel_plan(&format!("{source}\nsweep \"kind\" {kinds}{ARGS}"));
        on(&sandbox, "h100", &format!("CUDA_HOME={} PATH=$PWD/bin:$PATH", toolkit()), "profile plan.kdl --format json")
    };
    let kernels = profile("\"scale<float, 1>\" \"scale<float, 2>\"").exits(0).json()["kernels"].clone();
    assert_eq!(kernels[1]["name"], "kind=\"scale<float, 2>\": user");
    let log = sandbox.read("calls.log");
    let counted = log.split("cuProfilerStart").skip(1).map(|rest| rest.split("cuProfilerStop").next().unwrap());
    assert_eq!(Vec::from_iter(counted.map(|calls| calls.matches("cuLaunchKernel").count())), [1, 1]);
    assert!(sandbox.read("ncu-args").contains("--profile-from-start off"));
    profile("\"overruns\" \"scale<float, 2>\"").exits(1).says("wrote outside y");
}
