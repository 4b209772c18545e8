//! Turns a tool's output into rows of named fields, from JSON, CSV, a Markdown table or lines of text.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Pattern;
use crate::probes::command::json;

pub(super) type Row = BTreeMap<String, String>;

/// One way in which a tool prints its results: by `json`, as `csv` or a `table`, or in `lines`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Source {
    /// A JSON Pointer to a row, or to a list of rows. Nested fields are named by their path: `read/iops`.
    json: Option<String>,
    /// Only the last JSON document counts.
    last_document: bool,
    /// CSV, whose heading is the line that has this field.
    csv: Option<String>,
    /// A Markdown table, whose headings name the fields.
    table: bool,
    /// Each match of one of these is a row, and its named groups are the fields.
    lines: Vec<Pattern>,
    /// The named groups of these are fields of all the lines that follow.
    context: Vec<Pattern>,
    /// Replaces a field with the named groups of its pattern.
    split: BTreeMap<String, Pattern>,
    rename: BTreeMap<String, String>,
    defaults: Row,
}

impl Source {
    pub fn rows(&self, output: &str) -> impl Iterator<Item = Row> {
        let rows = match (&self.json, &self.csv) {
            (Some(pointer), _) => from_json(pointer, self.last_document, output),
            (_, Some(field)) => from_csv(field, output),
            _ if self.table => from_table(output),
            _ => self.matching_lines(output),
        };
        rows.into_iter().map(|row| {
            let mut named = self.defaults.clone();
            for (name, field) in row {
                match self.split.get(&name) {
                    Some(pattern) => named.extend(matches(pattern, &field).flat_map(|(_, fields)| fields)),
                    None => _ = named.insert(self.rename.get(&name).cloned().unwrap_or(name), field),
                }
            }
            named
        })
    }

    fn matching_lines(&self, output: &str) -> Vec<Row> {
        let patterns = self.context.iter().map(|it| (it, false)).chain(self.lines.iter().map(|it| (it, true)));
        let mut found: Vec<_> = patterns
            .flat_map(|(it, is_row)| matches(it, output).map(move |(at, fields)| (at, is_row, fields)))
            .collect();
        found.sort_by_key(|(at, is_row, _)| (*at, *is_row));
        let (mut context, mut rows) = (Row::new(), Vec::new());
        for (_, is_row, fields) in found {
            match is_row {
                true => rows.push(context.clone().into_iter().chain(fields).collect()),
                false => context.extend(fields),
            }
        }
        rows
    }
}

/// Where each match starts, and its named groups.
fn matches(Pattern(pattern): &Pattern, text: &str) -> impl Iterator<Item = (usize, Row)> {
    pattern.captures_iter(text).map(|groups| {
        let field = |name: &str| Some((name.to_owned(), groups.name(name)?.as_str().to_owned()));
        (groups.get_match().start(), pattern.capture_names().flatten().filter_map(field).collect())
    })
}

fn from_json(pointer: &str, only_last: bool, output: &str) -> Vec<Row> {
    let documents = json::documents(output).all;
    let found = documents
        .iter()
        .skip(if only_last { documents.len().saturating_sub(1) } else { 0 })
        .filter_map(|document| document.pointer(pointer));
    let objects = found.flat_map(|found| found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice));
    let row = |object| {
        let mut row = Row::new();
        flatten("", object, &mut row);
        row
    };
    objects.map(row).collect()
}

fn flatten(prefix: &str, object: &Json, row: &mut Row) {
    for (name, value) in object.as_object().into_iter().flatten() {
        let name = format!("{prefix}{name}");
        match value {
            Json::Object(_) => flatten(&(name + "/"), value, row),
            Json::String(text) => _ = row.insert(name, text.clone()),
            Json::Number(_) | Json::Bool(_) => _ = row.insert(name, value.to_string()),
            Json::Array(_) | Json::Null => {}
        }
    }
}

/// The cells of the record that `text` starts with, and its length. A quoted cell may hold line breaks.
fn first_record(text: &str, delimiter: u8) -> (Vec<String>, usize) {
    let mut format = csv::ReaderBuilder::new();
    let mut reader = format.has_headers(false).delimiter(delimiter).trim(csv::Trim::All).from_reader(text.as_bytes());
    let cells = reader.deserialize().next().and_then(Result::ok).unwrap_or_default();
    (cells, reader.position().byte() as usize)
}

/// A spreadsheet may have saved it with semicolons. Lines of another length, such as log lines, are passed over.
fn from_csv(field: &str, output: &str) -> Vec<Row> {
    let (mut heading, mut rows, mut rest) = (None::<(Vec<String>, u8)>, Vec::new(), output);
    while let Some(line) = rest.split_inclusive('\n').next() {
        let as_heading = |delimiter| {
            Some((first_record(line, delimiter).0, delimiter)).filter(|it| it.0.iter().any(|it| it == field))
        };
        let mut length = line.len();
        if line.contains(field) {
            heading = b",;".iter().copied().find_map(as_heading).or(heading);
        } else if let Some((names, delimiter)) = heading.as_ref().filter(|_| !line.trim().is_empty()) {
            let (cells, record_length) = first_record(rest, *delimiter);
            if cells.len() == names.len() {
                rows.push(names.iter().cloned().zip(cells).collect());
                length = record_length;
            }
        }
        rest = &rest[length..];
    }
    rows
}

fn from_table(output: &str) -> Vec<Row> {
    let lines = output.lines().filter_map(|line| line.trim().strip_prefix('|')?.strip_suffix('|'));
    let mut lines = lines.map(|line| line.split('|').map(|cell| cell.trim().to_owned()).collect::<Vec<_>>()).peekable();
    let is_rule =
        |cells: &Vec<String>| cells.iter().all(|cell| cell.contains('-') && cell.trim_matches(['-', ':']).is_empty());
    let (mut headings, mut rows) = (Vec::new(), Vec::new());
    while let Some(cells) = lines.next() {
        if lines.next_if(is_rule).is_some() {
            headings = cells;
        } else if cells.len() == headings.len() {
            rows.push(headings.iter().cloned().zip(cells).collect());
        }
    }
    rows
}
