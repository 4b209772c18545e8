//! Plans in memory, against small specs of their own.

mod changes;
mod faults;
mod meaning;
mod properties;

use std::collections::BTreeMap;
use std::io;

use camino::{Utf8Path, Utf8PathBuf};

use super::*;
use crate::base::model::{Better, Kind, MetricSpec, Needs, ParamSpec, one_process};

const fn param(name: &'static str, kind: Kind, default: Option<&'static str>) -> ParamSpec {
    ParamSpec { name, kind, default, help: "" }
}

const fn metric(name: &'static str, unit: &'static str) -> MetricSpec {
    MetricSpec { name, unit, better: Some(Better::Higher), headline: true, help: "" }
}

const MEMORY: ProbeSpec = ProbeSpec {
    name: "memory",
    summary: "",
    manual: "",
    section: None,
    backends: &[],
    params: &[
        param("size", Kind::Size, None),
        param("seconds", Kind::Seconds, Some("2")),
        param("metrics", Kind::List(&Kind::Choice(&["read", "copy"])), None),
        param("sample", Kind::Path, None),
    ],
    metrics: &[metric("read", "GB/s"), metric("copy", "GB/s")],
    case_keys: &[],
    needs: |params, room| Needs {
        seconds: params.number("seconds").unwrap_or(1.0),
        device_bytes: params.size("size", room.device_bytes).unwrap_or(0),
        ..Needs::default()
    },
    parts: one_process,
};

static SPECS: [&ProbeSpec; 4] = [
    &MEMORY,
    &ProbeSpec {
        name: "mma",
        params: &[],
        metrics: &[metric("throughput", "TFLOPS")],
        case_keys: &[("format", Kind::Choice(&["bf16", "nvfp4"]))],
        ..MEMORY
    },
    &ProbeSpec { name: "file_page", params: &[], ..MEMORY },
    &ProbeSpec { name: "command", params: &[], metrics: &[], ..MEMORY },
];

struct Memory(BTreeMap<Utf8PathBuf, Vec<u8>>);

impl Loader for Memory {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        self.0.get(&self.identity(path)).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        tidy(&Utf8Path::new("/plans").join(path))
    }
}

/// Loads the first of `files`.
fn load_with(files: &[(impl AsRef<str>, impl AsRef<[u8]>)], options: &Options) -> Result<Plan, Diagnostics> {
    let stored = files.iter().map(|(name, text)| (Utf8Path::new("/plans").join(name.as_ref()), text.as_ref().to_vec()));
    let check_template = |text: &str| {
        text.lines().position(|line| line == "{% broken").map_or(Ok(()), |index| Err((index + 1, "unclosed".into())))
    };
    load(
        files[0].0.as_ref().into(),
        options,
        &Context { specs: &SPECS, loader: &Memory(stored.collect()), check_template: &check_template },
    )
}

#[track_caller]
fn valid(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Plan {
    load_with(files, &Options::default()).unwrap_or_else(|faults| panic!("{faults}"))
}

#[track_caller]
fn kdl(text: &str) -> Plan {
    valid(&[("p.kdl", text)])
}

fn tour(name: &str, text: impl AsRef<[u8]>) -> Plan {
    let common = include_str!("../../../tests/fixtures/plans/common.toml");
    valid(&[(name, text.as_ref()), ("common.toml", common.as_bytes()), ("nightly.md.j2", b"# {{ run_id }}\n")])
}

const TOUR_KDL: &str = include_str!("../../../tests/fixtures/plans/tour.kdl");
const TOUR_TOML: &str = include_str!("../../../tests/fixtures/plans/tour.toml");
