//! Reads fields as typed values. A method that returns `None` for a field that is present has reported an error.

use camino::{Utf8Path, Utf8PathBuf};
use strum::{VariantArray, VariantNames};

use crate::base::model::{Kind, Value};
use crate::base::sys::cpus;
use crate::base::units::{self, UnitError};
use crate::plan::diagnostic::{At, Code, Problems, suggestion};
use crate::plan::source::tidy;
use crate::plan::tree::{Node, Scalar};
use crate::plan::vars::Vars;

pub(super) struct Reader {
    pub problems: Problems,
    /// What is valid, and probably not what was meant.
    pub warnings: Problems,
    pub vars: Vars,
    /// The folder of each file, and then that of the command line.
    pub folders: Vec<Utf8PathBuf>,
    /// Whether every file was read, so that an unknown name is surely an error.
    pub complete: bool,
}

impl Reader {
    pub fn fail<T>(&mut self, at: At, code: Code, message: impl Into<String>) -> Option<T> {
        self.problems.add(at, code, message);
        None
    }

    pub fn expand(&mut self, value: &Scalar) -> Option<String> {
        self.vars.expand(value, &mut self.problems)
    }

    pub fn parse<T>(&mut self, key: &str, value: &Scalar, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        parse(&self.expand(value)?).map_or_else(|why| self.fail(value.at, Code::Value, format!("{key}: {why}")), Some)
    }

    /// The one value of the field `key`.
    pub fn one<T>(&mut self, node: &Node, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.parse(key, node.get(key)?.values.first()?, parse)
    }

    pub fn text(&mut self, node: &Node, key: &str) -> Option<String> {
        self.one(node, key, |text| Ok(text.to_owned()))
    }

    /// Every value of the field `key`, once all of them have been tried.
    pub fn list<T>(&mut self, node: &Node, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        let tried: Vec<_> = node.get(key)?.values.iter().map(|value| self.parse(key, value, &parse)).collect();
        tried.into_iter().collect()
    }

    pub fn cpus(&mut self, node: &Node, key: &str) -> Option<Vec<usize>> {
        let texts = self.list(node, key, |text| Ok(text.to_owned()))?;
        let at = node.get(key)?.value_at();
        let cpus = cpus::parse_list(&texts.join(","))
            .map_or_else(|why| self.fail(at, Code::Value, format!("{key}: {why}")), Some)?;
        self.vars.spend(cpus.len() * size_of::<usize>(), at, &mut self.problems).map(|()| cpus)
    }

    /// The paths in these fields, sorted and each once. An empty text, as from a variable that is not set, is none.
    pub fn paths(&mut self, fields: &[&Node]) -> Vec<Utf8PathBuf> {
        let mut paths = Vec::new();
        for (field, value) in fields.iter().flat_map(|field| field.values.iter().map(move |value| (field, value))) {
            let text = self.parse(&field.name, value, |text| (!text.is_empty()).then(|| path_text(text)).transpose());
            paths.extend(text.flatten().map(|text| self.path(value.at, &text)));
        }
        paths.sort();
        paths.dedup();
        paths
    }

    pub fn folder(&self, at: At) -> &Utf8Path {
        &self.folders[at.file.min(self.folders.len() - 1)]
    }

    /// Resolves the path `text` against the folder of the file that holds `at`.
    pub fn path(&self, at: At, text: &str) -> Utf8PathBuf {
        tidy(&self.folder(at).join(text))
    }
}

fn why(error: UnitError) -> String {
    error.0
}

pub(super) fn seconds(text: &str) -> Result<f64, String> {
    units::parse_seconds(text).map_err(why)
}

pub(super) fn positive_seconds(text: &str) -> Result<f64, String> {
    Kind::Duration.read(&text.into()).map(|value| value.as_f64().unwrap_or_default())
}

pub(super) fn bytes(text: &str) -> Result<u64, String> {
    Kind::Bytes.read(&text.into()).map(|value| value.as_u64().unwrap_or_default())
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    Kind::Flag.read(&text.into()).map(|value| value == Value::Bool(true))
}

pub(super) fn percent(text: &str) -> Result<f64, String> {
    match units::parse_percent(text).map_err(why)? {
        percent if percent <= 100.0 => Ok(percent),
        _ => Err(format!("\"{text}\" is over 100%")),
    }
}

pub(super) fn path_text(text: &str) -> Result<String, String> {
    match text {
        _ if text.trim().is_empty() || text.contains('\0') => Err(format!("{text:?} is not a path")),
        _ if text == "~" || text.starts_with("~/") => Err("no shell expands the ~ here: write the full path".into()),
        _ => Ok(text.to_owned()),
    }
}

/// An id or a name, which becomes part of step ids and of paths.
pub(super) fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("a name cannot be empty".into()),
        name if name.len() > 128 => Err("the name is over the limit of 128 bytes".into()),
        name if name.contains(|c: char| c == '/' || c.is_control()) || name == "." || name == ".." => {
            Err(format!("{name:?} is not a name: leave out / and control characters"))
        }
        name => Ok(name.to_owned()),
    }
}

/// Parses the name of one of an enum's variants, in any letter case.
pub(super) fn choice<T: Copy + VariantArray + VariantNames>(text: &str) -> Result<T, String> {
    let (names, values) = (<T as VariantNames>::VARIANTS, <T as VariantArray>::VARIANTS);
    let found = names.iter().zip(values).find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    let unknown = || format!("\"{text}\" is not a choice: {}", suggestion(text, names.iter().copied()));
    found.map(|(_, value)| *value).ok_or_else(unknown)
}
