//! `report`: a template is read and checked with the plan, so that a slip in it does not wait for the night's end.

use std::collections::BTreeMap;

use camino::{Utf8Component, Utf8PathBuf};

use super::reader::{self, Reader};
use crate::assets;
use crate::model::ReportFile;
use crate::plan::Context;
use crate::plan::diagnostic::{At, Code};
use crate::plan::source::{self, MOST_BYTES, Source};
use crate::plan::tree::Node;

/// What a run directory holds of its own.
const RESERVED: [&str; 9] = [
    "manifest.json",
    "env.json",
    "probe.jsonl",
    "samples.jsonl",
    "kernel.jsonl",
    "stderr.log",
    "summary.json",
    "report.md",
    "plots",
];

pub(super) fn resolve(
    files: &[Node],
    sources: &mut Vec<Source>,
    context: &Context,
    reader: &mut Reader,
) -> Vec<ReportFile> {
    let mut reports: BTreeMap<Utf8PathBuf, ReportFile> = BTreeMap::new();
    for node in files.iter().flat_map(|file| file.all("report")) {
        let file = reader.one(node, "file", inside_run);
        let Some((file, (template, source))) = file.zip(template(node, sources, context, reader)) else { continue };
        let below =
            reports.range(file.clone()..).next().map(|(other, _)| other).filter(|other| other.starts_with(&file));
        if below.is_some() || file.ancestors().any(|above| reports.contains_key(above)) {
            let message = format!("another report is already written to {file}, or in its way: rename one");
            reader.problems.add(node.at, Code::Duplicate, message);
        }
        reports.insert(file.clone(), ReportFile { file, template, source });
    }
    reports.into_values().collect()
}

fn inside_run(text: &str) -> Result<Utf8PathBuf, String> {
    let file = source::tidy(reader::path_text(text)?.as_str().into());
    match file.components().next() {
        Some(Utf8Component::Normal(first))
            if first.starts_with('.') || RESERVED.contains(&first.to_lowercase().as_str()) =>
        {
            Err(format!("\"{first}\" is kept for the run's own files: choose another name"))
        }
        Some(Utf8Component::Normal(_)) => Ok(file),
        _ => Err(format!("\"{text}\" is not inside the run directory: give a name such as \"nightly.md\"")),
    }
}

fn template(
    node: &Node,
    sources: &mut Vec<Source>,
    context: &Context,
    reader: &mut Reader,
) -> Option<(Utf8PathBuf, String)> {
    let (name, at) = (reader.one(node, "template", reader::path_text)?, node.get("template")?.value_at());
    if let Some(wanted) = name.strip_prefix(source::BUILTIN) {
        return built_in(wanted, at, reader);
    }
    let path = source::beside(&sources.get(at.file)?.path, &name);
    reader.vars.spend(0, at, &mut reader.problems)?;
    let bytes = match source::read(context.loader, &path) {
        Ok(bytes) if bytes.len() > MOST_BYTES => {
            return reader.fail(at, Code::Limit, format!("{path} is over the limit of 1 MiB"));
        }
        Ok(bytes) => bytes,
        Err(error) => return reader.fail(at, Code::Unreadable, format!("cannot read the template {path}: {error}")),
    };
    reader.vars.spend(bytes.len(), at, &mut reader.problems)?;
    let Ok(text) = source::decode(&bytes) else {
        return reader.fail(at, Code::Encoding, format!("{path} is not UTF-8 or UTF-16 text: save it as UTF-8"));
    };
    if let Err((line, why)) = (context.check_template)(&text) {
        let source = Source::new(path, text);
        let at = At { file: sources.len(), offset: source.offset_of_line(line) };
        sources.push(source);
        return reader.fail(at, Code::Template, format!("the template does not parse: {why}"));
    }
    Some((reader.path(at, &name), text))
}

fn built_in(wanted: &str, at: At, reader: &mut Reader) -> Option<(Utf8PathBuf, String)> {
    let all = assets::report_templates();
    let short = |file: &'static str| file.trim_end_matches(".md.j2");
    let Some((file, text)) = all.iter().find(|(file, _)| [*file, short(file)].contains(&wanted)) else {
        reader.problems.unknown(
            at,
            Code::Unreadable,
            "built-in template",
            wanted,
            all.iter().map(|(file, _)| short(file)),
        );
        return None;
    };
    reader.vars.spend(text.len(), at, &mut reader.problems)?;
    Some((format!("{}{file}", source::BUILTIN).into(), (*text).to_owned()))
}
