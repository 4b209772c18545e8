//! Plans in memory, against small specs of their own.

mod changes;
mod faults;
mod meaning;
mod properties;

use std::collections::BTreeMap;
use std::io;

use camino::{Utf8Path, Utf8PathBuf};

use super::*;
use crate::base::model::{Kind, MetricSpec, Needs, ParamSpec, ProbeSpec, WorkKind};

const fn param(name: &'static str, kind: Kind, default: Option<&'static str>) -> ParamSpec {
    ParamSpec { name, kind, default, help: "" }
}

fn registry() -> Registry {
    let memory = ProbeSpec {
        params: vec![
            param("size", Kind::Size, None),
            param("seconds", Kind::Seconds, Some("2")),
            param("metrics", Kind::List(&Kind::Choice(&["read", "copy"])), None),
            param("sample", Kind::Path, None),
        ],
        metrics: ["read", "copy"].map(|name| MetricSpec::higher(name, "GB/s", "")).into(),
        needs: |params, room| Needs {
            seconds: params.number("seconds").unwrap_or(1.0),
            device_bytes: params.size("size", room.device_bytes).unwrap_or(0),
            ..Needs::default()
        },
        ..ProbeSpec::named("memory")
    };
    let like_memory = |name: &str| ProbeSpec { name: name.into(), params: Vec::new(), ..memory.clone() };
    let mma = ProbeSpec {
        metrics: vec![MetricSpec::higher("throughput", "TFLOPS", "")],
        case_keys: vec![("format".into(), Kind::Choice(&["bf16", "nvfp4"]))],
        ..like_memory("mma")
    };
    let command = ProbeSpec {
        metrics: Vec::new(),
        work: WorkKind::Command,
        defined_by: crate::probes::command::PROBE.spec.defined_by,
        opens_device: false,
        time_is_known: false,
        sweeps_any_key: true,
        ..like_memory("command")
    };
    [memory.clone(), mma, like_memory("file_page"), command].into_iter().collect()
}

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
        &Context { registry: &registry(), loader: &Memory(stored.collect()), check_template: &check_template },
    )
    .map(|loaded| loaded.plan)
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
