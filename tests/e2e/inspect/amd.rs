//! AMD's formats, against `llvm-readelf`.

use regex::Regex;

use super::*;

/// Our fields, and the notes' names for them.
const FIELDS: [(&str, &str); 10] = [
    ("name", "name"),
    ("registers", "vgpr_count"),
    ("scalar_registers", "sgpr_count"),
    ("spills", "vgpr_spill_count"),
    ("scalar_spills", "sgpr_spill_count"),
    ("shared_bytes", "group_segment_fixed_size"),
    ("stack_bytes", "private_segment_fixed_size"),
    ("param_bytes", "kernarg_segment_size"),
    ("max_threads", "max_flat_workgroup_size"),
    ("wavefront_size", "wavefront_size"),
];

#[test]
fn code_objects_agree_with_llvm_readelf() {
    let sandbox = with_samples("amd");
    for file in ["gfx1151.hsaco", "gfx90a.hsaco", "v4.hsaco", "generic.hsaco"] {
        let (notes, objects) = (tool(&sandbox, &format!("llvm-readelf-19 --notes {file}")), objects(&sandbox, file));
        let theirs = |key: &str| {
            let values = Regex::new(&format!(r"(?m)^[ -]+\.{key}: +(\S+)")).unwrap();
            Vec::from_iter(values.captures_iter(&notes).map(|found| found[1].to_owned()))
        };
        let kernels = Vec::from_iter(kernels(&objects).into_iter().map(|(_, kernel)| kernel));
        for (field, key) in FIELDS {
            assert_eq!(Vec::from_iter(kernels.iter().map(|kernel| line(kernel, field))), theirs(key), "{file}");
        }
        let params =
            || kernels.iter().flat_map(|kernel| items(&kernel["params"]).iter().chain(items(&kernel["hidden_params"])));
        for field in ["offset", "size"] {
            assert_eq!(Vec::from_iter(params().map(|param| line(param, field))), theirs(field), "{file}");
        }
        assert!(notes.contains(&format!("amdgcn-amd-amdhsa--{}", line(&objects[0], "target"))), "{file}");
        assert!(kernels.len() == 4 && kernels.iter().any(|kernel| kernel["spills"] != 0), "{file}");
    }
}

#[test]
fn bundles_hold_the_bytes_that_clangs_bundler_takes_out() {
    let sandbox = with_samples("amd");
    let unbundle =
        "clang-offload-bundler-19 --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx1151 --output=out";
    tool(&sandbox, "llvm-objcopy-19 --dump-section .hip_fatbin=compressed.hipfb compressed.o");
    for (file, bundle, codec) in [("plain.hipfb", "plain.hipfb", "null"), ("compressed.o", "compressed.hipfb", "zstd")]
    {
        let found = objects(&sandbox, file);
        let facts = Vec::from_iter(found.iter().map(|object| line(object, "kind target target_mismatch compression")));
        assert_eq!(facts, ["gfx1151", "gfx90a:xnack+"].map(|target| format!("amdgpu {target} null {codec}")));
        assert_eq!(found[0]["sha256"], tool(&sandbox, &format!("{unbundle} --input={bundle} && sha256sum out"))[..64]);
        assert_eq!(kernels(&found).len(), 8);
    }
}

#[test]
fn amd_code_loads_on_its_own_processors() {
    let sandbox = with_samples("amd");
    sandbox.run("inspect compressed.o generic.hsaco --for gfx1151").exits(0).says("native code");
    sandbox.run("inspect compressed.o --for gfx1100").exits(1).says("only gfx1151, gfx90a:xnack+");
    sandbox.run("inspect compressed.o --for gfx90a:xnack-").exits(1);
    sandbox.run("inspect unlinked.o --for gfx1151").exits(1).says("must be linked first");
}

#[test]
fn a_bundle_that_mislabels_its_code_is_flagged() {
    let sandbox = with_samples("amd");
    let bundle =
        "clang-offload-bundler-19 --type=o --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1100";
    tool(&sandbox, &format!("{bundle} --input=/dev/null --input=gfx1151.hsaco --output=wrong.hipfb"));
    sandbox.run("inspect wrong.hipfb").exits(0).says("target mismatch");
    assert_eq!(line(&objects(&sandbox, "wrong.hipfb")[0], "target target_mismatch"), "gfx1151 gfx1100");
}
