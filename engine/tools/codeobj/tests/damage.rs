//! Real compilers' output, cut at every byte and mutated from a seed.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use crate::tools::codeobj::{self, Contents, Coverage, Gpu, Limits, Options};

static SAMPLES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/codeobj/build.sh");
    assert!(Command::new(script).arg("small").current_dir(&folder).status().unwrap().success(), "run tests/setup");
    let sample = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
    let mut samples: Vec<_> = fs::read_dir(&folder).unwrap().flatten().map(sample).collect();
    samples.sort();
    samples
});

fn read(bytes: &[u8]) -> Option<Contents> {
    let limits = Limits { payload_bytes: 1 << 20, total_bytes: None };
    let contents = codeobj::read(bytes, &Options { limits, ..Options::default() })?;
    Gpu { target: "sm_90".parse().unwrap(), driver: None }.judge(&contents);
    for object in &contents.objects {
        assert_eq!(object.coverage == Coverage::Complete, object.problems.is_empty());
    }
    Some(contents)
}

fn kernels(contents: &Contents) -> Vec<&codeobj::Kernel> {
    contents.objects.iter().flat_map(|object| &object.kernels).collect()
}

#[test]
fn a_cut_at_any_byte_is_noticed() {
    assert_eq!(SAMPLES.len(), 11);
    for (name, bytes) in SAMPLES.iter() {
        let whole = read(bytes).unwrap();
        assert!(whole.coverage() == Coverage::Complete && !kernels(&whole).is_empty(), "{name}: {whole:?}");
        for length in 0..bytes.len() {
            let Some(cut) = read(&bytes[..length]) else { continue };
            // PTX that is cut between two statements is sound PTX, and so is an archive cut between two members.
            let may_be_sound = name.ends_with(".ptx") || name.ends_with(".a") && length < 200;
            assert!(cut.coverage() == Coverage::Partial || may_be_sound, "{name} cut at {length}");
        }
    }
}

#[test]
fn seeded_mutations_end_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(8);
    for (name, bytes) in SAMPLES.iter() {
        let mut noticed = 0;
        for _ in 0..2000 {
            let mut mutant = bytes.clone();
            for _ in 0..random.usize(1..6) {
                // Half of them in the headers, where one byte does most.
                let reach = if random.bool() { bytes.len().min(256) } else { bytes.len() };
                let at = random.usize(..reach);
                let (byte, run) = ([0, 0xff, 0x7f, 0x80, random.u8(..)][random.usize(..5)], 1 << random.usize(..4));
                mutant[at..(at + run).min(bytes.len())].fill(byte);
            }
            noticed += usize::from(read(&mutant).is_some_and(|contents| contents.coverage() == Coverage::Partial));
        }
        assert!(noticed > 50, "{name}: only {noticed} mutants reached a check");
    }
}

#[test]
fn a_library_that_lost_its_section_table_keeps_its_kernels() {
    let (_, host) = SAMPLES.iter().find(|(name, _)| name == "host.o").unwrap();
    let cut = read(&host[..host.len() - 100]).unwrap();
    assert_eq!((cut.coverage(), kernels(&cut)), (Coverage::Partial, kernels(&read(host).unwrap())));
}

#[test]
fn sections_that_alias_one_another_are_read_once() {
    let mut host = SAMPLES.iter().find(|(name, _)| name == "host.o").unwrap().1.clone();
    let whole = read(&host).unwrap();
    let table = codeobj::span::number::<8>(&host, 40).unwrap() as usize;
    let is_fatbin = |header: &&[u8]| codeobj::span::number::<8>(header, 24) == Some(whole.objects[0].offset - 80);
    let header = host[table..].chunks(64).rfind(is_fatbin).unwrap().to_vec();
    host.extend(header.repeat(60_000));
    let count = ((host.len() - table) / 64) as u16;
    host[60..62].copy_from_slice(&count.to_le_bytes());
    let aliased = read(&host).unwrap();
    assert_eq!(aliased.objects, whole.objects);
    assert!(aliased.problems[0].reason.contains("overlaps"));
}
