//! `gate`, `notify` and `keep`: what happens once a run has ended. A later file's node replaces an included one.

use super::command;
use super::reader::{self, Reader};
use crate::base::model::{Gate, Keep, Program, ReportFile};
use crate::base::units::parse_age;
use crate::plan::diagnostic::Code;
use crate::plan::tree::Node;
use crate::results::record::GATE_FILE;

fn last<'a>(files: &'a [Node], key: &str) -> Option<&'a Node> {
    files.iter().rev().find_map(|file| file.get(key))
}

pub(super) fn gate(files: &[Node], reports: &[ReportFile], reader: &mut Reader) -> Option<Gate> {
    let node = last(files, "gate")?;
    let threshold = reader.one(node, "threshold", |text| match reader::percent(text)? {
        100.0 => Err("it must be below 100%".into()),
        percent => Ok(percent),
    });
    let enabled = reader.one(node, "enabled", reader::flag).unwrap_or(true);
    if enabled && reports.iter().any(|report| report.file == GATE_FILE) {
        return reader.fail(
            node.at,
            Code::Duplicate,
            format!("the gate writes {GATE_FILE}: give the report another name"),
        );
    }
    enabled.then(|| threshold.map_or(Gate::DEFAULT, |threshold_pct| Gate { threshold_pct }))
}

pub(super) fn notify(files: &[Node], reader: &mut Reader) -> Option<Program> {
    command::own_program(last(files, "notify")?, reader)
}

pub(super) fn keep(files: &[Node], reader: &mut Reader) -> Option<Keep> {
    let node = last(files, "keep")?;
    if node.fields.is_empty() {
        return reader.fail(node.at, Code::Missing, "keep has no age: add records=\"30d\" or runs=\"730d\"");
    }
    let age =
        |text: &str| if text.trim() == "forever" { Ok(None) } else { parse_age(text).map(Some).map_err(|why| why.0) };
    let [records_s, runs_s] = ["records", "runs"].map(|key| reader.one(node, key, age).flatten());
    if records_s.zip(runs_s).is_some_and(|(records, runs)| records > runs) {
        return reader.fail(node.at, Code::Value, "records cannot be kept longer than their runs: swap the two ages");
    }
    records_s.or(runs_s).map(|_| Keep { records_s, runs_s })
}
