//! Packs a run with no personal detail, so that its owner can send it to the project.
//!
//! Only the records of echolock's own probes are packed: nothing can tell what a user's program or kernel holds.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use zip::write::{SimpleFileOptions, ZipWriter};

use super::anonymise::Anonymiser;
use crate::base::model::{Kind, LoadKind, Plan, ProbeSpec, Work};
use crate::results::record::{self, Manifest, Summary};
use crate::results::{analysis, store};
use crate::{probes, report};

const STREAMS: [&str; 3] = [record::PROBE_FILE, record::SAMPLES_FILE, record::KERNEL_FILE];
const LEFT_OUT: &str = "[left out]";

struct Scrubber {
    anonymiser: Anonymiser,
    /// A device's UUID and PCI address tie its records together, so each gets a stand-in that is the same everywhere.
    stand_ins: HashMap<String, String>,
    /// The names of probes, parameters and metrics, which stay even if a user or a host has one of them in its name.
    own_words: HashSet<&'static str>,
}

impl Scrubber {
    fn text(&mut self, within: &str, key: &str, text: &mut String) {
        let count = self.stand_ins.len() + 1;
        match (within, key) {
            (_, "hostname") => *text = "host".into(),
            // A line of the kernel's log, or a process's name, may hold anything.
            (_, "process" | "no_memory" | "last_fault" | "interface")
            | ("processes", "name")
            | ("kernel_event" | "first", "message") => *text = LEFT_OUT.into(),
            (_, "uuid") => {
                let stand_in = format!("00000000-0000-0000-0000-{count:012}");
                *text = self.stand_ins.entry(text.clone()).or_insert(stand_in).clone();
            }
            (_, "pci" | "address" | "device" | "port") if text.matches(':').count() == 2 => {
                *text = self.stand_ins.entry(text.clone()).or_insert(format!("0000:{count:02x}:00.0")).clone();
            }
            (_, "type" | "src" | "kind" | "status" | "verdict" | "cause" | "clock_event_names" | "instruction") => {}
            _ if self.own_words.contains(text.as_str()) => {}
            _ => self.anonymiser.scrub(text),
        }
    }

    /// `within` is the key that holds the value's object, or that record's type.
    fn value(&mut self, within: &str, key: &str, value: &mut Value) {
        match value {
            Value::String(text) => self.text(within, key, text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(within, key, item)),
            Value::Object(fields) => {
                let within = fields.get("type").and_then(Value::as_str).unwrap_or(key).to_owned();
                for (mut name, mut field) in std::mem::take(fields) {
                    self.value(&within, &name, &mut field);
                    // These are keyed by names from the plan.
                    if ["rooms", "conditions"].contains(&key) {
                        self.anonymiser.scrub(&mut name);
                    }
                    fields.insert(name, field);
                }
            }
            _ => {}
        }
    }

    fn file(&mut self, mut value: Value, to: &Utf8Path) -> Result<()> {
        self.value("", "", &mut value);
        Ok(store::write_json(to, &value)?)
    }

    /// A line that does not parse is left out.
    fn stream(&mut self, from: &Utf8Path, to: &Utf8Path) -> Result<()> {
        let lines = BufReader::new(File::open(from).with_context(|| format!("cannot read {from}"))?).split(b'\n');
        let mut out = BufWriter::new(File::create(to)?);
        for line in lines {
            if let Ok(mut record) = serde_json::from_slice(&line?) {
                self.value("", "", &mut record);
                writeln!(out, "{record}")?;
            }
        }
        Ok(out.flush()?)
    }
}

/// What the plan ran of its user's, if anything.
fn users_part(plan: &Plan) -> Option<String> {
    let entry = plan.entries.iter().find(|entry| {
        let is_path = |key: &String| matches!(entry.spec.kind_of(key), Some(Kind::Path));
        entry.spec.measures_server
            || entry
                .points
                .iter()
                .any(|it| it.work != Work::BuiltIn || !it.track.is_empty() || it.params.0.keys().any(is_path))
    });
    let is_own = |kind: &LoadKind| matches!(kind, LoadKind::Command { .. } | LoadKind::Endpoint { .. });
    let condition = plan.conditions.iter().find(|(_, it)| it.loads.iter().any(|load| is_own(&load.kind)));
    let hooks = (!plan.setup.is_empty() || !plan.teardown.is_empty()).then(|| "its setup or teardown".to_owned());
    entry
        .map(|it| format!("the entry {}", it.id))
        .or(condition.map(|(name, _)| format!("the condition {name}")))
        .or(hooks)
}

/// Writes a copy of the run in `dir` into the folder `to`, with its report made anew.
fn copy(dir: &Utf8Path, mut manifest: Manifest, to: &Utf8Path) -> Result<()> {
    let env: Value = store::read_json(&dir.join(record::ENV_FILE))?;
    let names = manifest.devices.iter().map(|device| device.name.as_str()).chain(env["host"]["model"].as_str());
    let anonymiser = Anonymiser::new(env["host"]["hostname"].as_str(), &Vec::from_iter(names).join(" "), &[]);
    let words = |spec: &'static ProbeSpec| {
        let metrics = spec.metrics.iter().map(|it| it.name.as_str());
        metrics.chain(spec.params.iter().map(|it| it.name)).chain([spec.name.as_str()])
    };
    let own_words = probes::registry().iter().flat_map(words).collect();
    let mut scrubber = Scrubber { anonymiser, stand_ins: HashMap::new(), own_words };
    let plan = &mut manifest.plan;
    (plan.description, plan.gate, plan.notify, plan.keep) = (None, None, None, None);
    (plan.reports, plan.variables) = Default::default();
    for entry in &mut plan.entries {
        entry.declared.iter_mut().for_each(|declared| declared.source = Default::default());
        entry.expect.iter_mut().for_each(|expect| expect.source = None);
    }
    scrubber.file(serde_json::to_value(&manifest)?, &to.join(record::MANIFEST_FILE))?;
    scrubber.file(env, &to.join(record::ENV_FILE))?;
    STREAMS.iter().try_for_each(|name| scrubber.stream(&dir.join(name), &to.join(name)))?;
    let packed = report::finish(to).context("the run cannot be read without its names")?;
    let figures = |run: &Summary| Vec::from_iter(run.results.iter().map(|it| (it.verdict, it.values.clone())));
    ensure!(
        figures(&packed) == figures(&analysis::read(dir, probes::registry())?.summary),
        "taking out your name and the host's would change the results; run a plan whose entries have neither in their ids"
    );
    Ok(())
}

fn zip(folder: &Utf8Path, out: impl Write + std::io::Seek) -> Result<()> {
    let mut zip = ZipWriter::new(out);
    for file in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let file = Utf8PathBuf::try_from(file?.into_path())?;
        if file.is_file() {
            zip.start_file(format!("run/{}", file.strip_prefix(folder)?), SimpleFileOptions::default())?;
            std::io::copy(&mut File::open(&file)?, &mut zip)?;
        }
    }
    Ok(zip.finish()?.flush()?)
}

/// Writes a zip file to `out`, which must not exist.
pub fn pack(dir: &Utf8Path, out: &Utf8Path) -> Result<()> {
    ensure!(fs::symlink_metadata(out).is_err(), "{out} exists already; name another with --out");
    let manifest = store::read_manifest(dir, probes::registry())?;
    ensure!(!store::is_live(dir), "{dir} is still running");
    if let Some(part) = users_part(&manifest.plan) {
        bail!(
            "{part} uses a program, a kernel, a server or a file of yours, which may hold anything; share a run of \
             echolock's own probes, such as one of `echolock plan quick`"
        );
    }
    let work = tempfile::tempdir()?;
    let folder = Utf8Path::from_path(work.path()).context("the temporary folder's name is not UTF-8")?;
    copy(dir, manifest, folder)?;
    let mut packed = std::io::Cursor::new(Vec::new());
    zip(folder, &mut packed)?;
    Ok(store::replace_file(out, |file| file.write_all(packed.get_ref()))?)
}
