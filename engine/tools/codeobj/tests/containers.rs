//! Containers, sound and otherwise, and the budget.

use std::io::{Cursor, Write};

use super::*;
use crate::tools::codeobj::problem::Cause;
use crate::tools::codeobj::{self, Coverage, Limits, sha256};

const ID: &str = "hip-nvptx64-nvidia-cuda--sm_80";

fn names(contents: &Contents) -> Vec<&str> {
    contents.objects.iter().flat_map(|object| &object.kernels).map(|kernel| kernel.name.as_str()).collect()
}

fn read_within(bytes: &[u8], payload_bytes: u64, total_bytes: Option<u64>) -> Contents {
    codeobj::read(bytes, &Options { limits: Limits { payload_bytes, total_bytes }, ..Options::default() }).unwrap()
}

fn wheel(name: &str, member: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(member).unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn each_version_of_ccob_is_read_with_each_codec_and_several_in_a_row() {
    for version in 1..=3 {
        for codec in [Codec::Zlib, Codec::Zstd] {
            let one = |name| ccob(version, codec, &bundle(ID, 1, &ptx("8.0", "sm_80", name)));
            let contents = read(&[one("a"), vec![0; 100], one("b")].concat());
            assert_eq!((names(&contents), contents.coverage()), (vec!["a", "b"], Coverage::Complete), "{contents:?}");
            let last = &contents.objects[1];
            assert_eq!((last.module, last.compression), (1, Some(codec)));
            assert_eq!(last.sha256, Some(sha256(&ptx("8.0", "sm_80", "b"))));
        }
    }
    assert_eq!(read(&ccob(4, Codec::Zstd, b"")).problems[0].cause, Cause::Unsupported);
}

#[test]
fn a_damaged_entry_costs_no_other_and_is_placed() {
    let good = |name| entry(80, Some(Codec::Zstd), &ptx("8.0", "sm_80", name));
    let mut bad = good("b");
    bad[64] ^= 0xff;
    let contents = read(&fatbin(&[good("a"), bad, good("c")]));
    assert_eq!(names(&contents), ["a", "c"]);
    let damaged = &contents.objects[1];
    assert_eq!((damaged.coverage, &damaged.sha256, damaged.bytes), (Coverage::Partial, &None, None));
    assert_eq!(damaged.problems[0].offset as usize, 16 + good("a").len() + 64);
    assert!(damaged.problems[0].reason.contains("zstd"));
}

#[test]
fn a_damaged_header_costs_only_the_rest_of_its_fatbin() {
    let good = |name| entry(80, None, &ptx("8.0", "sm_80", name));
    let mut bad = good("b");
    bad[4] = 0;
    let contents = read(&[fatbin(&[good("a"), bad]), fatbin(&[good("c")])].concat());
    assert_eq!(names(&contents), ["a", "c"]);
    assert_eq!(
        contents.problems.iter().map(|problem| problem.offset as usize).collect::<Vec<_>>(),
        [16 + good("a").len()]
    );
}

#[test]
fn a_container_and_a_payload_that_disagree_are_flagged() {
    let contents =
        read(&fatbin(&[entry(90, None, &ptx("8.0", "sm_80", "a")), entry(80, None, &ptx("8.0", "sm_80", "a"))]));
    let said: Vec<_> = contents.objects.iter().map(|object| object.target_mismatch.clone()).collect();
    assert_eq!(said, ["sm_90".parse().ok(), None]);
    assert!(contents.warnings().next().unwrap().contains("for sm_80 at 0x50 is marked as sm_90"));
}

#[test]
fn a_size_that_is_declared_too_large_or_too_small_is_never_believed() {
    for codec in [Codec::Lz4, Codec::Zstd] {
        for (declared, cause) in [(1u64 << 40, Cause::Limit), (100 << 20, Cause::Damaged), (10, Cause::Damaged)] {
            let mut lying = entry(80, Some(codec), &ptx("8.0", "sm_80", "a"));
            lying[56..64].copy_from_slice(&declared.to_le_bytes());
            let object = &read(&fatbin(&[lying])).objects[0];
            assert_eq!((object.problems[0].cause, &object.sha256), (cause, &None), "{codec:?} {declared}");
        }
    }
}

#[test]
fn both_limits_hold_and_can_be_raised() {
    let text = [ptx("8.0", "sm_80", "a"), vec![b' '; 5000]].concat();
    let file = fatbin(&vec![entry(80, Some(Codec::Zstd), &text); 3]);
    assert!(read_within(&file, 5000, None).objects[0].problems[0].reason.contains("--max-payload"));
    let spent = read_within(&file, 6000, Some(12_000));
    assert_eq!(names(&spent), ["a", "a"]);
    assert!(spent.objects[2].problems[0].reason.contains("--max-total"));
    assert_eq!(read_within(&file, 6000, Some(18_000)).coverage(), Coverage::Complete);
}

#[test]
fn entries_that_alias_one_payload_are_each_paid_for() {
    let text = [ptx("8.0", "sm_80", "a"), vec![b' '; 100_000]].concat();
    let contents = read_within(&bundle(ID, 1000, &text), 1 << 20, Some(1 << 20));
    assert_eq!((contents.objects.len(), names(&contents).len()), (1000, 10));
}

#[test]
fn a_library_in_a_wheel_may_pass_the_payload_limit_and_a_bomb_may_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(50_000).collect();
    let library =
        |filling: &[u8]| [b"\x7fELF", filling, &fatbin(&[entry(80, None, &ptx("8.0", "sm_80", "a"))])].concat();
    let contents = read_within(&wheel("lib/a.so", &library(&noise)), 1000, None);
    assert_eq!((names(&contents), &*contents.objects[0].place), (vec!["a"], "lib/a.so"));
    let bomb = read_within(&wheel("lib/a.so", &library(&[0; 1 << 20])), 1000, None);
    assert!(bomb.objects.is_empty() && bomb.problems[0].cause == Cause::Limit);
}

#[test]
fn nesting_ends() {
    let start = bundle(ID, 1, &ptx("8.0", "sm_80", "a"));
    let wheels = (0..30).fold(start.clone(), |inner, _| wheel("w", &inner));
    let bundles = (0..30).fold(start, |inner, _| ccob(3, Codec::Zstd, &inner));
    assert!([wheels, bundles].iter().all(|nested| read(nested).problems[0].reason.contains("nested")));
}

#[test]
fn a_cancelled_reading_decodes_nothing_more() {
    let file = fatbin(&vec![entry(80, None, &ptx("8.0", "sm_80", "a")); 50]);
    let contents = codeobj::read(&file, &Options { cancelled: Some(&|| true), ..Options::default() }).unwrap();
    assert!(contents.objects.is_empty() && contents.problems[0].reason.contains("cancelled"));
}
