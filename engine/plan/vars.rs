//! `${NAME}` in text. All that one plan expands is bounded, since variables and sweeps can multiply it.

use std::collections::{BTreeMap, BTreeSet};

use super::MAX_DEPTH;
use super::diagnostic::{At, Code, Problems};
use super::tree::{Node, Scalar, snake};

const MAX_EXPANDED_MIB: usize = 64;
/// Each value counts as this many bytes beside its text, for the memory that holds it.
const VALUE_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Vars {
    pub declared: BTreeMap<String, Scalar>,
    /// From `--set`, taken literally.
    pub set: BTreeMap<String, String>,
    /// The point being read. A swept key has no value while a setting that all points share is read.
    pub swept: BTreeMap<String, Option<String>>,
    pub swept_used: BTreeSet<String>,
    expanded_bytes: usize,
}

impl Vars {
    pub fn new(set: &[(String, String)]) -> Self {
        Self { set: set.iter().map(|(name, value)| (snake(name), value.clone())).collect(), ..Self::default() }
    }

    /// The variables of one file, by name.
    pub fn of(file: &Node) -> impl Iterator<Item = (String, Scalar)> {
        file.within("var").iter().filter_map(|var| Some((snake(&var.name), var.values.first()?.clone())))
    }

    pub fn exhausted(&self) -> bool {
        self.expanded_bytes > MAX_EXPANDED_MIB << 20
    }

    pub fn expand(&mut self, value: &Scalar, problems: &mut Problems) -> Option<String> {
        let mut text = String::new();
        self.append(value, &mut text, &mut Vec::new(), problems).map(|()| text)
    }

    /// Every variable's value. One that has none by itself, as it uses a swept key, is as it was written.
    pub fn values(&mut self) -> BTreeMap<String, String> {
        self.swept.clear();
        let declared = self.declared.clone();
        let value = |(name, written): (String, Scalar)| {
            let value = self.set.get(&name).cloned().or_else(|| self.expand(&written, &mut Problems::default()));
            (name, value.unwrap_or(written.text))
        };
        declared.into_iter().map(value).collect()
    }

    /// Counts text that the plan will hold, and reports the place at which it becomes too much.
    pub fn spend(&mut self, bytes: usize, at: At, problems: &mut Problems) -> Option<()> {
        if self.exhausted() {
            return None;
        }
        self.expanded_bytes += bytes + VALUE_BYTES;
        if self.exhausted() {
            let message = format!("variables and sweeps expand the plan past the limit of {MAX_EXPANDED_MIB} MiB");
            problems.add(at, Code::Limit, message);
        }
        (!self.exhausted()).then_some(())
    }

    fn append(
        &mut self,
        value: &Scalar,
        out: &mut String,
        within: &mut Vec<String>,
        problems: &mut Problems,
    ) -> Option<()> {
        self.spend(value.text.len(), value.at, problems)?;
        let mut rest = value.text.as_str();
        while let Some((before, after)) = rest.split_once("${") {
            out.push_str(before);
            if before.ends_with('$') {
                out.push('{');
                rest = after;
                continue;
            }
            let Some((written, after)) = after.split_once('}') else {
                problems.add(value.at, Code::Value, "this ${ is never closed: add a }, or write $${ for the text ${");
                return None;
            };
            self.append_variable(written, value.at, out, within, problems)?;
            rest = after;
        }
        out.push_str(rest);
        Some(())
    }

    fn append_variable(
        &mut self,
        written: &str,
        at: At,
        out: &mut String,
        within: &mut Vec<String>,
        problems: &mut Problems,
    ) -> Option<()> {
        let name = snake(written.trim());
        if self.swept.contains_key(&name) {
            self.swept_used.insert(name.clone());
        }
        let literal = self.swept.get(&name).cloned().or_else(|| self.set.get(&name).cloned().map(Some));
        match (literal, self.declared.get(&name).cloned()) {
            (Some(Some(text)), _) => return self.spend(text.len(), at, problems).map(|()| out.push_str(&text)),
            (Some(None), _) => {
                let advice = "a swept key can stand only in params, track and model, in a kernel's keys, and in what a command or a service runs and reads";
                problems.add(at, Code::Value, format!("${{{written}}} differs from point to point: {advice}"));
            }
            (None, Some(_)) if within.contains(&name) => {
                problems.add(at, Code::Cycle, format!("variables form a cycle: {} -> {name}", within.join(" -> ")));
            }
            (None, Some(_)) if within.len() == MAX_DEPTH => {
                problems.add(at, Code::Limit, format!("variables are nested past the limit of {MAX_DEPTH} deep"));
            }
            (None, Some(default)) => {
                within.push(name);
                self.append(&default, out, within, problems)?;
                return within.pop().map(drop);
            }
            (None, None) if problems.is_full() => {}
            (None, None) => {
                let near =
                    super::suggestion(written, self.declared.keys().chain(self.swept.keys()).map(String::as_str));
                let advice = "declare one with var, or write $${ for the text ${";
                problems.add(at, Code::UnknownVariable, format!("unknown variable \"{written}\": {near} ({advice})"));
            }
        }
        None
    }
}
