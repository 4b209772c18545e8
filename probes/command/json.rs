//! The JSON in a program's output: one document or one a line, with any log lines before, between and after them.

use serde_json::Value as Json;

use super::pattern;
use super::unit::Converted;
use super::values::Values;
use crate::base::lists::some_of;
use crate::base::model::Case;

#[derive(Default)]
pub(super) struct Documents {
    pub all: Vec<Json>,
    /// Why the longest text that began like JSON was none.
    pub error: Option<String>,
    /// The lines that begin like an object, and are not JSON.
    pub damaged_lines: Vec<String>,
}

/// A document begins a line. One of several lines must begin at the margin, so that the inner parts of a damaged
/// document are not taken for documents.
pub(super) fn documents(text: &str) -> Documents {
    let (mut found, mut rest, mut longest) = (Documents::default(), text, 0);
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let candidate = if line.starts_with(['{', '[']) || found.all.is_empty() && longest == 0 { rest } else { line };
        let mut used = line.len();
        if line.trim_start().starts_with(['{', '[']) {
            let mut stream = serde_json::Deserializer::from_str(candidate).into_iter::<Json>();
            match stream.next() {
                Some(Ok(document)) => {
                    let after = candidate[stream.byte_offset()..].trim_start_matches([' ', '\t']);
                    if after.is_empty() || after.starts_with(['\n', '{']) {
                        used = stream.byte_offset();
                        found.all.push(document);
                    }
                }
                Some(Err(error)) => {
                    let read: usize =
                        rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
                    // An object that is cut off at the end of its line may seem to go on into the next.
                    let is_record = line.starts_with("{\"");
                    found.damaged_lines.extend(is_record.then(|| line.trim_end().to_owned()));
                    used = if is_record { used } else { used.max(read) };
                    if read > longest || line.starts_with('{') && found.error.is_none() {
                        (found.error, longest) = (Some(error.to_string()), read);
                    }
                }
                None => {}
            }
        }
        rest = &rest[used..];
    }
    found
}

/// Adds the value at `pointer` in each document that has one. The error says what is there instead.
pub(super) fn add_values(values: &mut Values, pointer: &str, documents: &Documents) -> Result<(), String> {
    for found in documents.all.iter().filter_map(|document| document.pointer(pointer)) {
        let value = match (found, found.as_f64()) {
            (_, Some(value)) => Ok(Converted { value, undeclared: None }),
            (Json::String(text), _) => pattern::read_text(text, &values.metric.unit),
            (Json::Array(_) | Json::Object(_), _) => Err(format!("{pointer} is not a number, but {}", contents(found))),
            _ => Err(format!("{pointer} is {found}, not a number")),
        };
        values.add(Case::new(), value);
    }
    let stream = values.metric.stream;
    let key = format!("\"{}\"", pointer.split('/').nth(1).unwrap_or_default());
    if let Some(line) = documents.damaged_lines.iter().rfind(|line| line.contains(&key)).filter(|_| !values.is_empty())
    {
        return Err(damaged(line));
    }
    match (documents.all.last(), &documents.error) {
        _ if !values.is_empty() => Ok(()),
        (_, Some(error)) => Err(format!("its {stream} is not valid JSON: {error}")),
        (None, None) => Err(format!("its {stream} holds no JSON")),
        (Some(last), None) => {
            let mut parents = pointer.rmatch_indices('/').map(|(at, _)| &pointer[..at]);
            let (parent, found) =
                parents.find_map(|parent| Some((parent, last.pointer(parent)?))).unwrap_or(("", last));
            let parent = if parent.is_empty() { "the top" } else { parent };
            Err(format!("its JSON has nothing at {pointer}: {parent} is {}", contents(found)))
        }
    }
}

pub(super) fn damaged(line: &str) -> String {
    format!("a line of its output is not valid JSON, so a result may be lost: {line:.80}")
}

fn contents(json: &Json) -> String {
    match json {
        Json::Object(fields) => {
            format!("an object with {}", some_of(&fields.keys().cloned().collect::<Vec<_>>(), ", "))
        }
        Json::Array(items) => format!("a list of {}, counted from 0", items.len()),
        _ => "a single value".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_found_among_log_lines() {
        for (text, expected) in [
            ("{\"a\":1}\n{\"a\":2}\n", r#"[{"a":1},{"a":2}]"#),
            ("note: x\n[INFO] y\n[0] ready\n{\n  \"a\": [\n    {\"b\": 1}\n  ]\n}\ndone", r#"[{"a":[{"b":1}]}]"#),
            ("  {\n  \"a\": 1\n  }", r#"[{"a":1}]"#),
            ("{ broken\n{\"a\":1}{\"a\":2}", r#"[{"a":1},{"a":2}]"#),
            ("{\n  \"a\": NaN,\n  \"b\": [\n    {\n      \"a\": 1\n    }\n  ]\n}", "[]"),
            ("[\n  {\n    \"a\": 1\n  },\n", "[]"),
        ] {
            assert_eq!(Json::from(documents(text).all).to_string(), expected, "{text}");
        }
    }
}
