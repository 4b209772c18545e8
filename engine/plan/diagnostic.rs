//! What is wrong with a plan, and where. Problems are collected, never raised, so that one pass finds them all.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::source::Source;
use crate::base::units::printable;

/// More than this many errors help nobody, and each costs a search for the nearest name.
const MAX_PROBLEMS: usize = 1000;
/// How much of a long line is shown on each side of the error.
const CONTEXT_CHARS: usize = 70;

/// A byte offset into one of the plan's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct At {
    pub file: usize,
    pub offset: usize,
}

impl At {
    /// The command line, or a file that could not be read.
    pub const NOWHERE: Self = Self { file: usize::MAX, offset: 0 };
}

/// A stable word for scripts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// Not KDL or TOML at all.
    Syntax,
    Encoding,
    Quotes,
    Unreadable,
    Limit,
    UnknownKey,
    UnknownProbe,
    UnknownParameter,
    UnknownMetric,
    UnknownCondition,
    UnknownEntry,
    UnknownService,
    UnknownVariable,
    Missing,
    Duplicate,
    Value,
    Cycle,
    Template,
    /// A kernel does not compile, or does not take the plan's arguments.
    Kernel,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    /// Null for the command line.
    pub file: Option<String>,
    /// From 1; null where the error is not in the file's text.
    pub line: Option<usize>,
    /// From 1, in characters.
    pub column: Option<usize>,
    pub code: Code,
    /// What is wrong, then what to try.
    pub message: String,
    /// The line, and under it a mark at the column.
    #[serde(skip)]
    excerpt: Option<(String, String)>,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line.zip(self.column)) {
            (Some(file), Some((line, column))) => write!(f, "{}:{line}:{column}: ", printable(file))?,
            (Some(file), None) => write!(f, "{}: ", printable(file))?,
            (None, _) => {}
        }
        let (message, quoted) = match self.code {
            Code::Kernel => crate::base::model::split_output(&self.message),
            _ => (self.message.as_str(), ""),
        };
        write!(f, "error: {}", printable(message))?;
        quoted.lines().try_for_each(|line| write!(f, "\n    {}", printable(&line.replace('\t', " "))))?;
        match self.line.zip(self.excerpt.as_ref()) {
            Some((line, (text, mark))) => write!(f, "\n{line:>5} | {text}\n      | {mark}"),
            None => Ok(()),
        }
    }
}

/// Every error of one plan, in the order of its files. Never empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn of_file(file: &str, code: Code, message: String) -> Self {
        Self(vec![Diagnostic { file: Some(file.to_owned()), line: None, column: None, code, message, excerpt: None }])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// A set, since each point of a sweep meets the same error again.
#[derive(Default)]
pub(super) struct Problems(BTreeSet<(At, Code, String)>);

impl Problems {
    pub fn add(&mut self, at: At, code: Code, message: impl Into<String>) {
        if !self.is_full() {
            self.0.insert((at, code, shortened(message.into())));
        }
    }

    /// Reports `name` as no known `what`, with the nearest of `known`.
    pub fn unknown<'a>(
        &mut self,
        at: At,
        code: Code,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        if !self.is_full() {
            self.add(at, code, format!("unknown {what} \"{name}\": {}", suggestion(name, known)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROBLEMS
    }

    pub fn locate(mut self, sources: &[Source]) -> Diagnostics {
        if self.is_full() {
            self.0.insert((At::NOWHERE, Code::Limit, format!("stopped at the limit of {MAX_PROBLEMS} errors")));
        }
        let locate = |(at, code, message): (At, Code, String)| {
            let Some(source) = sources.get(at.file) else {
                return Diagnostic { file: None, line: None, column: None, code, message, excerpt: None };
            };
            let (line, before, after) = source.split_line(at.offset);
            let (file, column) = (Some(source.path.to_string()), Some(before.chars().count() + 1));
            Diagnostic { file, line: Some(line), column, code, message, excerpt: Some(excerpt(before, after)) }
        };
        Diagnostics(self.0.into_iter().map(locate).collect())
    }
}

/// Messages quote what the user wrote, which may be most of a megabyte.
fn shortened(message: String) -> String {
    const KEPT: usize = 600;
    if message.len() <= 3 * KEPT {
        return message;
    }
    let (head, tail) = (message.floor_char_boundary(KEPT), message.floor_char_boundary(message.len() - KEPT));
    format!("{} … {}", &message[..head], &message[tail..])
}

fn excerpt(before: &str, after: &str) -> (String, String) {
    let start = before.char_indices().rev().nth(CONTEXT_CHARS).map_or(0, |(offset, _)| offset);
    let before = printable(&before[start..].replace('\t', "    "));
    let after = printable(&after.chars().take(CONTEXT_CHARS).collect::<String>().replace('\t', "    "));
    (format!("{before}{after}"), format!("{}^", " ".repeat(before.chars().count())))
}

/// The known name that `name` may be a typo of.
pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.chars().take(48).collect::<String>().to_lowercase().replace('-', "_");
    let wanted = plain(name);
    let near = |candidate: &'a str| {
        let other = plain(candidate);
        let distance = strsim::osa_distance(&wanted, &other);
        let shares_start =
            wanted.len().min(other.len()) >= 3 && (other.starts_with(&wanted) || wanted.starts_with(&other));
        (distance <= (wanted.len() / 3).max(1) || shares_start).then_some((distance, candidate))
    };
    known.into_iter().filter_map(near).min().map(|(_, nearest)| nearest)
}

/// The nearest known name if one is near, and otherwise the names to choose from.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let known: Vec<_> = known.into_iter().take(2000).collect();
    match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean \"{nearest}\"?"),
        None if known.is_empty() => "there are none here".to_owned(),
        None if known.len() > LISTED => format!("use one of {}, …", known[..LISTED].join(", ")),
        None => format!("use one of {}", known.join(", ")),
    }
}
