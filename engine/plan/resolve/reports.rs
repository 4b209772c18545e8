//! `report`: a template is read and checked with the plan, so that a mistake in it shows before the run.

use std::collections::BTreeMap;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::reader::{self, Reader};
use super::references::{self, Reference};
use crate::base::assets;
use crate::base::model::ReportFile;
use crate::plan::Context;
use crate::plan::diagnostic::{At, Code};
use crate::plan::source::{self, MAX_BYTES, Source};
use crate::plan::tree::Node;

const MAX_PARTS: usize = 256;
/// Each file looked for counts as this many bytes of the plan's size limit, which bounds the number of files.
const LOOK_BYTES: usize = 4096;

/// Names that echolock itself uses in a run directory, and that a report may not take.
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
        let template = Templates { sources, context, reader }.of(node);
        let Some((file, Template { path: template, text: source, parts })) = file.zip(template) else { continue };
        let below =
            reports.range(file.clone()..).next().map(|(other, _)| other).filter(|other| other.starts_with(&file));
        if below.is_some() || file.ancestors().any(|above| reports.contains_key(above)) {
            let message = format!("another report is already written to {file}, or in its way: rename one");
            reader.problems.add(node.at, Code::Duplicate, message);
        }
        reports.insert(file.clone(), ReportFile { file, template, source, parts });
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

struct Template {
    path: Utf8PathBuf,
    text: String,
    parts: BTreeMap<String, String>,
}

struct Templates<'a> {
    sources: &'a mut Vec<Source>,
    context: &'a Context<'a>,
    reader: &'a mut Reader,
}

impl Templates<'_> {
    fn of(&mut self, node: &Node) -> Option<Template> {
        let (name, at) = (self.reader.one(node, "template", reader::path_text)?, node.get("template")?.value_at());
        if let Some(wanted) = name.strip_prefix(source::BUILTIN) {
            return built_in(wanted, at, self.reader).map(|(path, text)| Template {
                path,
                text,
                parts: BTreeMap::new(),
            });
        }
        let path = source::beside(&self.sources.get(at.file)?.path, &name);
        self.reader.vars.spend(0, at, &mut self.reader.problems)?;
        let text = match source::read(self.context.loader, &path) {
            Ok(bytes) => self.checked(&path, &bytes, at)?,
            Err(error) => {
                return self.reader.fail(at, Code::Unreadable, format!("cannot read the template {path}: {error}"));
            }
        };
        let parts = self.parts(&path, &text, at)?;
        Some(Template { path: self.reader.path(at, &name), text, parts })
    }

    fn checked(&mut self, path: &Utf8Path, bytes: &[u8], at: At) -> Option<String> {
        if bytes.len() > MAX_BYTES {
            return self.reader.fail(at, Code::Limit, format!("{path} is over the limit of 1 MiB"));
        }
        self.reader.vars.spend(bytes.len(), at, &mut self.reader.problems)?;
        let Ok(text) = source::decode(bytes) else {
            return self.reader.fail(
                at,
                Code::Encoding,
                format!("{path} is not UTF-8 or UTF-16 text: save it as UTF-8"),
            );
        };
        if let Err((line, why)) = (self.context.check_template)(&text) {
            let source = Source::new(path.to_owned(), text);
            let at = At { file: self.sources.len(), offset: source.offset_of_line(line) };
            self.sources.push(source);
            return self.reader.fail(at, Code::Template, format!("the template does not parse: {why}"));
        }
        Some(text)
    }

    /// Looks for each name as rendering does: in the first template's folder, and then among the built-in ones.
    fn parts(&mut self, first: &Utf8Path, text: &str, at: At) -> Option<BTreeMap<String, String>> {
        let (loader, folder) = (self.context.loader, first.parent().unwrap_or(first));
        let mut parts = BTreeMap::new();
        let mut looked_for = 0;
        let mut pending = vec![(first.to_owned(), text.to_owned())];
        while let Some((from, text)) = pending.pop() {
            let mut faults = Vec::new();
            for Reference { name, offset, may_be_missing } in references::find(&text) {
                if parts.contains_key(&name) || name.starts_with("builtin/") || first.file_name() == Some(&name) {
                    continue;
                }
                looked_for += 1;
                if looked_for > MAX_PARTS {
                    return self.reader.fail(
                        at,
                        Code::Limit,
                        format!("{first} names over {MAX_PARTS} other templates"),
                    );
                }
                self.reader.vars.spend(LOOK_BYTES, at, &mut self.reader.problems)?;
                let path = folder.join(&name);
                let own = loader.identity(if folder == "" { ".".into() } else { folder });
                let climbs = name.starts_with('/') || name.split('/').any(|part| part == "..");
                match (!climbs).then(|| loader.read(&path)) {
                    Some(Ok(bytes)) if loader.identity(&path).starts_with(own) => {
                        let part = self.checked(&path, &bytes, at);
                        pending.extend(part.clone().map(|part| (path, part)));
                        parts.insert(name, part.unwrap_or_default());
                    }
                    Some(Err(_)) if may_be_missing || self.is_built_in(&name) => {}
                    Some(Err(error)) => faults.push((offset, format!("cannot read the template {path}: {error}"))),
                    _ => faults.push((offset, format!("cannot read {name}: a template can read only its own folder"))),
                }
            }
            if !faults.is_empty() {
                let file = self.sources.len();
                self.sources.push(Source::new(from, text));
                for (offset, message) in faults {
                    self.reader.problems.add(At { file, offset }, Code::Unreadable, message);
                }
            }
        }
        Some(parts)
    }

    fn is_built_in(&self, name: &str) -> bool {
        let sections = self.context.registry.iter().filter(|spec| spec.section.is_some());
        let sections = sections.map(|spec| format!("probes/{}.md.j2", spec.name));
        let mut files = assets::report_templates().into_iter().map(|(file, _)| file.to_owned()).chain(sections);
        files.any(|file| matches!(file.strip_prefix(name), Some("" | ".j2" | ".md.j2")))
    }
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
