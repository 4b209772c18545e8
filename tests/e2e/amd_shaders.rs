//! The code that RADV makes of our shaders, for AMD GPUs that are not there.

use std::process::Command;

use crate::sandbox::{Ran, Sandbox};

/// RDNA 2 and RDNA 3.
const FAMILIES: [&str; 2] = ["navi21", "gfx1100"];

fn on_null_device(command: &mut Command, family: &str) -> Ran {
    let icds = std::fs::read_dir("/usr/share/vulkan/icd.d").unwrap().map(|file| file.unwrap().path());
    let icds = std::env::join_paths(icds.filter(|path| path.to_string_lossy().contains("radeon_icd"))).unwrap();
    command.env("VK_DRIVER_FILES", &icds).env("VK_ICD_FILENAMES", &icds).env("MESA_SHADER_CACHE_DISABLE", "true");
    Ran::of(command.env("RADV_FORCE_FAMILY", family).env("RADV_DEBUG", "cs,asm,shaders")).exits(0)
}

/// For each shader and family, a function that counts the instructions whose names start so.
fn check_code(shaders: &[&str], check: impl Fn(&str, &dyn Fn(&str) -> usize)) {
    let (sandbox, root) = (Sandbox::new(), env!("CARGO_MANIFEST_DIR"));
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", &format!("{root}/tests/fixtures/compile-shader.c"), "-lvulkan", "-o"]);
    Ran::of(cc.arg(sandbox.path("compile"))).exits(0);
    for (shader, family) in shaders.iter().flat_map(|shader| FAMILIES.map(|family| (shader, family))) {
        let mut compile = Command::new(sandbox.path("compile"));
        let code = on_null_device(compile.arg(format!("{root}/shaders/spirv/{shader}.spv")), family).stderr;
        check(&format!("{shader} on {family}"), &|name| {
            code.split_whitespace().filter(|it| it.starts_with(name)).count()
        });
    }
}

#[test]
fn each_hop_of_the_chase_goes_through_the_vector_cache() {
    check_code(&["chase_timer", "chase_counter", "chase_plain"], |what, count| {
        assert!(count("s_buffer_load") == 0 && count("buffer_load") >= 32, "{what}");
    });
    check_code(&["chase_address"], |what, count| assert!(count("global_load") >= 32, "{what}"));
}

#[test]
fn plain_arithmetic_is_fused_and_stays_in_registers() {
    check_code(&["fma_fp32", "fma_fp64"], |what, count| {
        assert!(count("v_fma") + count("v_dual_fma") >= 16 && count("scratch_store") == 0, "{what}");
    });
}

#[test]
fn a_gpu_whose_driver_claims_no_conformance_is_listed() {
    on_null_device(&mut Sandbox::new().command(&["devices", "--backend", "wgpu"]), "gfx1100").says("RADV GFX1100");
}
