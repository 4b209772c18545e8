//! The `mma` probe on lavapipe, and its CUDA kernels as far as they can be seen without a GPU.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::cuda::{on, with_stand_in};
use crate::sandbox::{Ran, Sandbox};

const BRIEF: &str = "--seconds 10ms --burst 10ms";

#[test]
fn matrices_are_verified_through_vulkan_and_the_rest_is_unsupported_by_name() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("run mma --backend vulkan -- {BRIEF}")).exits(0);
    let summary = sandbox.json("runs/latest/summary.json");
    let results = summary["results"].as_array().unwrap();
    let of = |format: &'static str| {
        results.iter().filter(move |it| it["case"]["format"] == format && it["case"]["sparsity"].is_null())
    };
    let sparse = sandbox.result("throughput", json!({"format": "fp16", "sparsity": "2:4"}));
    assert_eq!(sparse["reason"], "Vulkan has no sparse matrices");
    for (format, instruction) in
        [("fp16", "cooperative_matrix"), ("int8", "cooperative_matrix"), ("fp32", "fma"), ("fp64", "fma")]
    {
        let windows: Vec<_> = of(format).map(|it| it["case"]["window"].as_str().unwrap()).collect();
        assert_eq!(windows, ["burst", "sustained"], "{format}");
        assert!(of(format).all(|it| it["verdict"] == "verified" && it["case"]["instruction"] == instruction));
    }
    for (format, reason) in [("bf16", "VK_KHR_cooperative_matrix"), ("tf32", "no tf32"), ("nvfp4", "no nvfp4")] {
        let result = of(format).next().unwrap();
        assert!(result["verdict"] == "unsupported" && result["reason"].as_str().unwrap().contains(reason), "{result}");
    }
}

#[test]
fn every_fault_is_caught() {
    let cases = Sandbox::new().run("selftest mma --backend wgpu --format json").exits(0).json();
    let caught = cases["cases"].as_array().unwrap().iter().filter(|case| case["caught"] == true);
    assert_eq!(caught.count(), 4 * 2 * 4, "four formats, two windows and four faults");
}

fn cuda_tool(name: &str) -> Command {
    let tools = std::env::var_os("ECHOLOCK_TOOLS").map(PathBuf::from);
    let tools = tools.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools"));
    Command::new(tools.join("cuda-13.0/nvidia/cu13/bin").join(name))
}

/// For each kernel of a module, how often each tensor instruction stands in a loop that holds no other loop.
fn innermost_tensor_instructions(module: &str, arch: &str) -> BTreeMap<String, BTreeMap<String, usize>> {
    let sandbox = Sandbox::new();
    let (ptx, cubin) = (format!("{}/kernels/ptx/{module}.ptx", env!("CARGO_MANIFEST_DIR")), sandbox.path("cubin"));
    let assembled = Ran::of(cuda_tool("ptxas").args(["-arch", arch, &ptx, "-o"]).arg(&cubin)).exits(0);
    assert_eq!(assembled.stderr, "", "ptxas warns when it serialises wgmma");
    let sass = Ran::of(cuda_tool("nvdisasm").arg("--print-code").arg(&cubin)).exits(0).stdout;
    let (mut kernels, mut kernel) = (BTreeMap::<_, BTreeMap<_, _>>::new(), String::new());
    let (mut label, mut since_label) = (String::new(), Vec::new());
    for line in sass.lines().map(str::trim) {
        if let Some(name) = line.strip_suffix(':') {
            if !name.starts_with('.') {
                kernel = name.to_owned();
            }
            (label, since_label) = (format!("({name})"), Vec::new());
        } else if line.contains(" BRA") && line.contains(&label) {
            for instruction in since_label.drain(..) {
                *kernels.entry(kernel.clone()).or_default().entry(instruction).or_default() += 1;
            }
        } else {
            since_label.extend(line.split_whitespace().find(|word| word.contains("MMA.")).map(str::to_owned));
        }
    }
    kernels
}

#[track_caller]
fn check(module: &str, arch: &str, count: usize, expected: &[(&str, &str)]) {
    let one = |(kernel, instruction): &(&str, &str)| (kernel.to_string(), [(instruction.to_string(), count)].into());
    let mut found = innermost_tensor_instructions(module, arch);
    // Emulated, and never given a rate.
    found.retain(|kernel, _| !kernel.ends_with("int4"));
    assert_eq!(found, expected.iter().map(one).collect(), "{module} on {arch}");
}

/// A pass of `mma.sync` counts 2 steps of 2 by 4 tiles.
#[test]
fn blackwell_runs_each_tensor_instruction_the_counted_number_of_times() {
    for arch in ["sm_120a", "sm_121a"] {
        let fp4 = [
            ("mma_fp4", "QMMA.16832.F32.E2M1.E2M1"),
            ("mma_fp6", "QMMA.16832.F32.E3M2.E3M2"),
            ("mma_mxfp4", "OMMA.SF.16864.F32.E2M1.E2M1.E8"),
            ("mma_nvfp4", "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X"),
        ];
        check(&format!("mma_{}", arch.replace('_', "")), arch, 16, &fp4);
        check("mma_sm89", arch, 16, &[("mma_fp8", "QMMA.16832.F32.E4M3.E4M3")]);
        let wider = [
            ("mma_fp16", "HMMA.16816.F32"),
            ("mma_bf16", "HMMA.16816.F32.BF16"),
            ("mma_tf32", "HMMA.1688.F32.TF32"),
            ("mma_int8", "IMMA.16832.S8.S8"),
        ];
        check("mma_sm80", arch, 16, &wider);
        let sparse_fp4 = [
            ("mma_sparse_fp4", "QMMA.SP.16864.F32.E2M1.E2M1"),
            ("mma_sparse_mxfp4", "OMMA.SF.SP.168128.F32.E2M1.E2M1.E8"),
            ("mma_sparse_nvfp4", "OMMA.SF.SP.168128.F32.E2M1.E2M1.UE4M3.4X"),
        ];
        check(&format!("mma_sparse_{}", arch.replace('_', "")), arch, 16, &sparse_fp4);
        let sparse_wider = [
            ("mma_sparse_fp16", "HMMA.SP.16832.F32"),
            ("mma_sparse_bf16", "HMMA.SP.16832.F32.BF16"),
            ("mma_sparse_tf32", "HMMA.SP.16816.F32.TF32"),
            ("mma_sparse_fp8", "QMMA.SP.16864.F32.E4M3.E4M3"),
            ("mma_sparse_int8", "IMMA.SP.16864.S8.S8"),
        ];
        check("mma_sparse_sm100", arch, 16, &sparse_wider);
    }
}

#[test]
fn hopper_keeps_every_product_inside_its_loop() {
    let wgmma = [
        ("wgmma_fp16", "HGMMA.64x256x16.F32"),
        ("wgmma_bf16", "HGMMA.64x256x16.F32.BF16"),
        ("wgmma_tf32", "HGMMA.64x256x8.F32.TF32"),
        ("wgmma_fp8", "QGMMA.64x256x32.F32.E4M3.E4M3"),
        ("wgmma_int8", "IGMMA.64x256x32.S8.S8"),
    ];
    check("wgmma", "sm_90a", 4, &wgmma);
    let sparse = [
        ("wgmma_sparse_fp16", "HGMMA.SP.64x256x32.F32"),
        ("wgmma_sparse_bf16", "HGMMA.SP.64x256x32.F32.BF16"),
        ("wgmma_sparse_tf32", "HGMMA.SP.64x256x16.F32.TF32"),
        ("wgmma_sparse_fp8", "QGMMA.SP.64x256x64.F32.E4M3.E4M3"),
        ("wgmma_sparse_int8", "IGMMA.SP.64x256x64.S8.S8"),
    ];
    check("wgmma_sparse", "sm_90a", 4, &sparse);
    // Each fp8 instruction becomes two of fp16 into a zero, which a compiler could have hoisted.
    check("mma_sm89", "sm_90", 32, &[("mma_fp8", "HMMA.16816.F32")]);
}

/// The stand-in gives a sparse product the time of a dense one, and so twice the rate.
#[test]
fn a_limit_is_for_dense_results_unless_it_names_the_sparsity() {
    let sandbox = with_stand_in();
    let run = |limits: &str| {
        let params = r#"params formats="nvfp4" windows="burst" burst="1ns""#;
        sandbox.write("plan.kdl", format!("probe \"mma\" {{ backend \"cuda\"; repeats 1; {params}; {limits} }}"));
        on(&sandbox, "gb10", "", "plan plan.kdl --no-telemetry").exits(0);
        sandbox.summary()["results"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["metric"] == "throughput")
            .cloned()
            .collect()
    };
    let old: Vec<_> =
        run(r#"declared "throughput" "1000000 TFLOPS"; expect "throughput" format="nvfp4" min="1 GFLOPS";"#);
    assert_eq!(old[0]["case"], json!({"format": "nvfp4", "instruction": "mma.sync", "window": "burst"}));
    assert_eq!((&old[0]["expect"]["held"], &old[1]["case"]["sparsity"]), (&json!(true), &json!("2:4")));
    assert!(old[1]["expect"].is_null() && old[1]["declared"].is_null() && old[0]["declared"].is_number());

    let count = |filter: &str| format!("{{{{ results | only(metric='throughput') | {filter} | length }}}}");
    let filters =
        ["list", "only(format='nvfp4')", "only(sparsity='dense')", "only(sparsity='2:4')", "without(format='nvfp4')"];
    sandbox.write("counts.txt.j2", filters.map(count).join(" "));
    sandbox.run("report runs/latest --template counts.txt.j2").exits(0).says("2 1 1 1 0");

    let new = run(
        r#"expect "throughput" sparsity="dense" min="1 GFLOPS"; expect "throughput" sparsity="2:4" min="2 GFLOPS";"#,
    );
    assert_eq!([&new[0]["expect"]["min"], &new[1]["expect"]["min"]], [0.001, 0.002]);
    sandbox.run("init --from runs/latest own.kdl").exits(0);
    assert_eq!(sandbox.read("own.kdl").matches(r#"sparsity="2:4""#).count(), 1 + 1, "{}", sandbox.read("own.kdl"));
}

#[test]
fn a_sparse_kernel_that_has_never_run_on_the_architecture_says_that_the_fault_may_be_ours() {
    let line = "run mma --backend cuda --no-telemetry -- --formats nvfp4 --sparsity 2:4 --windows burst --burst 1ns";
    on(&with_stand_in(), "gb10", "CUDA_WORK=none", line).exits(1).says("sparsity=2:4").says("suspect echolock");
}
