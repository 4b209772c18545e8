//! NVIDIA's formats, against `cuobjdump` and `ptxas`.

use std::collections::BTreeSet;

use regex::Regex;

use super::*;

/// Each native kernel's target, name, registers, stack and shared memory, by `cuobjdump` and by us.
#[track_caller]
fn agreed_kernels(sandbox: &Sandbox, file: &str) -> usize {
    let dump = tool(sandbox, &format!("cuobjdump --dump-resource-usage {file}"));
    let facts = Regex::new(r"arch = (\S+)|Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)").unwrap();
    let (mut target, mut theirs) = (String::new(), Vec::new());
    for found in facts.captures_iter(&dump) {
        match found.get(1) {
            Some(arch) => target = arch.as_str().to_owned(),
            None => theirs.push(format!("{target} {} {} {} {}", &found[2], &found[3], &found[4], &found[5])),
        }
    }
    let objects = objects(sandbox, file);
    assert!(objects.iter().all(|object| object["coverage"] == "complete" && object["target_mismatch"].is_null()));
    let native = kernels(&objects).into_iter().filter(|(object, _)| object["kind"] == "cubin");
    let ours = native.map(|(object, kernel)| {
        format!("{} {}", line(object, "target"), line(kernel, "name registers stack_bytes shared_bytes"))
    });
    assert_eq!(sorted(ours), sorted(theirs.clone()), "{file}");
    theirs.len()
}

#[track_caller]
fn agreed_payloads(sandbox: &Sandbox, file: &str) -> usize {
    let extract =
        format!("mkdir theirs-{file} && cd theirs-{file} && cuobjdump -xelf all -xptx all ../{file} >/dev/null");
    let hashes = tool(sandbox, &format!("{extract} && sha256sum * | cut -c-64"));
    let objects = objects(sandbox, &format!("{file} --extract ours-{file}"));
    assert_eq!(sorted(objects.iter().map(|object| line(object, "sha256"))), sorted(hashes.lines().map(String::from)));
    let bytes = |who| sorted(files_in(&sandbox.path(format!("{who}-{file}"))).into_iter().map(|(_, bytes)| bytes));
    assert!(bytes("ours") == bytes("theirs"), "{file}");
    objects.len()
}

#[test]
fn nvjpeg_agrees_with_cuobjdump() {
    let sandbox = with_nvjpeg();
    assert_eq!(agreed_kernels(&sandbox, "lib.so"), 3720);
    assert_eq!(agreed_payloads(&sandbox, "lib.so"), 175);
    let sha256 = tool(&sandbox, "sha256sum lib.so");
    sandbox.run("inspect lib.so").exits(0).says(&sha256[..64]);
}

#[test]
fn the_library_the_dll_and_both_wheels_give_the_same_counts() {
    let sandbox = with_nvjpeg();
    for file in ["lib.so", "lib.dll", "linux.whl", "windows.whl"] {
        let objects = objects(&sandbox, file);
        let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
        let targets = BTreeSet::from_iter(of_kind("cubin").map(|object| line(object, "target")));
        assert_eq!((of_kind("cubin").count(), targets.len(), of_kind("ptx").count()), (165, 15, 10), "{file}");
        let kernels = kernels(&objects);
        let for_sm_100 = kernels.iter().filter(|(object, _)| object["target"] == "sm_100").count();
        assert_eq!((kernels.len(), for_sm_100), (3968, 248), "{file}");
        assert!(objects.iter().all(|object| object["coverage"] == "complete"), "{file}");
    }
}

/// The compiler laid the CUBIN's parameters out from this very PTX, so the two must agree.
#[test]
fn nvjpegs_ptx_gives_the_parameters_of_its_cubins() {
    let objects = objects(&with_nvjpeg(), "lib.so --target sm_121");
    let of_kind = |kind: &str| {
        let kernels = kernels(&objects).into_iter().filter(|(object, _)| object["kind"] == kind);
        sorted(kernels.map(|(_, kernel)| line(kernel, "name params param_bytes max_threads")))
    };
    assert_eq!((of_kind("ptx").len(), of_kind("ptx")), (248, of_kind("cubin")));
}

#[test]
fn our_kernels_agree_with_cuobjdump_in_each_compression_mode() {
    let sandbox = with_samples("nvidia");
    for (mode, codec) in
        [("none", "null"), ("speed", "lz4"), ("default", "zstd"), ("balance", "zstd"), ("size", "zstd")]
    {
        let file = format!("{mode}.fatbin");
        assert_eq!(agreed_kernels(&sandbox, &file), 16);
        assert_eq!(agreed_payloads(&sandbox, &file), 4);
        assert!(objects(&sandbox, &file).iter().all(|object| line(object, "compression") == codec), "{mode}");
    }
    assert_eq!(agreed_kernels(&sandbox, "blackwell.o"), 16);
}

#[test]
fn a_suffix_is_read_from_a_container_or_from_a_bare_cubin() {
    let found = objects(&with_samples("nvidia"), "both.a hopper.cubin");
    let expected = [
        "cubin sm_120f blackwell.o!.nv_fatbin complete",
        "cubin sm_121a blackwell.o!.nv_fatbin complete",
        "cubin sm_80 unlinked.o!__nv_relfatbin complete",
        "cubin sm_90a  complete",
        "ir sm_80 unlinked.o!__nv_relfatbin partial",
    ];
    assert_eq!(sorted(found.iter().map(|object| line(object, "kind target place coverage"))), expected);
}

#[test]
fn a_cubins_facts_are_those_that_ptxas_printed() {
    let sandbox = with_samples("nvidia");
    let (log, objects) = (sandbox.read("hopper.log"), objects(&sandbox, "hopper.cubin"));
    for (_, kernel) in kernels(&objects) {
        let facts = r"\s+(\d+) bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+) registers, used (\d+) barriers(?:.* (\d+) bytes smem)?";
        let said =
            Regex::new(&format!("properties for {}{facts}", line(kernel, "name"))).unwrap().captures(&log).unwrap();
        assert_eq!(line(kernel, "stack_bytes registers barriers"), [&said[1], &said[3], &said[4]].join(" "));
        assert_eq!(kernel["spills"].as_u64().unwrap_or(0) > 0, &said[2] != "0", "{kernel}");
        let own = kernel["shared_bytes"].as_u64().unwrap() - kernel["reserved_shared_bytes"].as_u64().unwrap();
        assert_eq!(own.to_string(), said.get(5).map_or("0", |bytes| bytes.as_str()));
    }
    assert_eq!(kernels(&objects).len(), 8);
}

#[test]
fn ptx_with_or_without_debug_sections_gives_what_its_cubin_has() {
    let sandbox = with_samples("nvidia");
    let facts = |file| {
        let objects = objects(&sandbox, file);
        assert_eq!(objects[0]["coverage"], "complete");
        sorted(
            kernels(&objects).iter().map(|(_, kernel)| line(kernel, "name params shared_bytes barriers max_threads")),
        )
    };
    assert_eq!(facts("ampere.ptx"), facts("ampere.cubin"));
    assert_eq!(facts("debug.ptx").len(), 8);
    sandbox
        .run("inspect ampere.cubin --kernel mixed|wide")
        .exits(0)
        .says("1@0 16@8 2@24 8@32")
        .says("8@0 8000@8 4@8008");
    sandbox
        .run("inspect ampere.ptx --kernel reverse")
        .exits(0)
        .says("demo::reverse<3000>(float*)")
        .says("virtual registers");
}
