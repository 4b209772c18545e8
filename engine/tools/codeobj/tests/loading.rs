//! Whether a file loads on a GPU.

use super::*;
use crate::tools::codeobj::{Gpu, Loads, Problem, Version};

#[track_caller]
fn check(file: &[u8], target: &str, driver: Option<&str>, loads: Loads, why: &str) {
    let gpu = Gpu { target: target.parse().unwrap(), driver: driver.map(|name| Version::of_driver(name).unwrap()) };
    let verdict = gpu.judge(&read(file)).unwrap();
    assert!(verdict.verdict == loads && verdict.reasons[0].contains(why), "{verdict:?}");
}

fn module(sm: u32, target: &str, kernel: &str) -> Vec<u8> {
    fatbin(&[entry(sm, None, &ptx("8.0", target, kernel))])
}

#[test]
fn ptx_needs_a_later_chip_and_a_driver_as_new_as_itself() {
    let file = ptx("8.8", "sm_90", "a");
    check(&file, "sm_121", None, Loads::Jit, "given a CUDA 12.9 driver");
    check(&file, "sm_121", Some("575"), Loads::Jit, "PTX 8.8 for sm_90");
    check(&file, "sm_90", Some("12.8"), Loads::WillNotLoad, "needs a CUDA 12.9 driver");
    check(&file, "sm_89", None, Loads::WillNotLoad, "no code for sm_89, only ptx for sm_90");
    check(&file, "gfx1151", None, Loads::WillNotLoad, "no code for gfx1151");
    check(&ptx("8.0", "sm_90a", "a"), "sm_121", None, Loads::WillNotLoad, "only ptx for sm_90a");
    check(&ptx("8.8", "sm_120f", "a"), "sm_121", None, Loads::Jit, "sm_120f");
}

#[test]
fn zstd_needs_a_driver_that_reads_it() {
    let file = fatbin(&[entry(80, Some(Codec::Zstd), &ptx("8.0", "sm_80", "a"))]);
    check(&file, "sm_80", Some("12.2"), Loads::WillNotLoad, "needs a CUDA 12.4 driver");
}

#[test]
fn one_module_that_does_not_load_is_enough_unless_another_brings_its_kernels() {
    let with = |kernel| [module(80, "sm_80", "a"), module(90, "sm_90", kernel)].concat();
    check(&with("b"), "sm_86", None, Loads::WillNotLoad, "1 of 2 modules");
    check(&with("a"), "sm_86", None, Loads::Jit, "for sm_80");
}

#[test]
fn a_library_built_for_the_gpu_may_keep_modules_for_others_but_none_too_new_for_the_driver() {
    let with = |last| [module(80, "sm_80", "a").repeat(17), last].concat();
    let verdict = Gpu { target: "sm_86".parse().unwrap(), driver: None }.judge(&read(&with(module(90, "sm_90", "c"))));
    let verdict = verdict.unwrap();
    assert_eq!((verdict.verdict, verdict.for_other_gpus), (Loads::Jit, 1));
    assert!(verdict.reasons[1].contains("1 of 18 modules are for other GPUs only"));
    let too_new = fatbin(&[entry(80, None, &ptx("9.0", "sm_80", "c"))]);
    check(&with(too_new), "sm_86", Some("12.4"), Loads::WillNotLoad, "needs a CUDA 13.0 driver");
}

#[test]
fn what_is_damaged_or_mislabelled_is_not_said_to_load() {
    check(&module(90, "sm_80", "a"), "sm_90", None, Loads::WillNotLoad, "marked as sm_90");
    let whole = ptx("8.0", "sm_80", "a");
    check(&whole[..whole.len() - 4], "sm_80", None, Loads::WillNotLoad, "is damaged");
}

#[test]
fn a_few_modules_that_load_do_not_excuse_one_that_does_not() {
    let file = [module(80, "sm_80", "a"), module(80, "sm_80", "b"), module(90, "sm_90", "c")].concat();
    check(&file, "sm_86", None, Loads::WillNotLoad, "1 of 3 modules: no code for sm_86");
}

#[test]
fn the_driver_must_know_the_gpu_as_well_as_the_code() {
    let file = ptx("8.0", "sm_80", "a");
    check(&file, "sm_121", Some("535"), Loads::WillNotLoad, "sm_121 itself needs a CUDA 12.9 driver");
    check(&file, "sm_121", None, Loads::Jit, "given a CUDA 12.9 driver");
    check(&file, "sm_120", Some("12.8"), Loads::Jit, "PTX 8.0");
    check(&file, "sm_90", Some("535"), Loads::Jit, "PTX 8.0");
}

#[test]
fn a_payload_that_was_not_read_is_not_said_to_suit_a_driver() {
    let mut contents = read(&module(80, "sm_80", "a"));
    contents.objects[0].problems.push(Problem::limit("it is too large"));
    let judge = |driver| Gpu { target: "sm_80".parse().unwrap(), driver }.judge(&contents).unwrap();
    let verdict = judge(Some(Version(12, 4)));
    assert!(verdict.verdict == Loads::WillNotLoad && verdict.reasons[0].contains("raise --max-payload"), "{verdict:?}");
    assert_eq!(judge(None).verdict, Loads::Jit);
}
