//! The tools that `read` knows. Each is a file of data in this folder, in the form of [`Definition`].

mod rows;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Deserializer};
use strum::VariantArray;

use self::rows::{Row, Source};
use super::values::{MAX_CASES, Measured};
use super::{json, pattern};
use crate::base::lists::grouped;
use crate::base::model::{Better, Case, Defined, Kind, MetricSpec, Tool, Value, output_pattern};
use crate::results::record::ToolVersion;

/// The case key that numbers rows which nothing else tells apart.
const ROW_KEY: &str = "row";

fn text_of(tool: Tool) -> &'static str {
    match tool {
        Tool::LlamaBench => include_str!("llama-bench.toml"),
        Tool::VllmBench => include_str!("vllm-bench.toml"),
        Tool::Fio => include_str!("fio.toml"),
        Tool::Iperf3 => include_str!("iperf3.toml"),
        Tool::NcclTests => include_str!("nccl-tests.toml"),
        Tool::Perftest => include_str!("perftest.toml"),
    }
}

/// A test reads every file, so none is ever left empty for an error.
pub(super) fn definition(tool: Tool) -> &'static Definition {
    static ALL: [std::sync::OnceLock<Definition>; Tool::VARIANTS.len()] = [const { std::sync::OnceLock::new() }; _];
    ALL[tool as usize].get_or_init(|| toml::from_str(text_of(tool)).unwrap_or_default())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Definition {
    /// What a change of version calls it.
    name: String,
    /// The first pattern that matches gives the version, as `text` with the pattern's groups.
    version: Vec<VersionPattern>,
    /// A line of either stream that shows that it failed, whatever its exit code.
    errors: Vec<Pattern>,
    /// A line that shows that its own check found wrong data, and one that shows that it checked.
    wrong: Vec<Pattern>,
    checked: Option<Pattern>,
    metric: IndexMap<String, MetricDefinition>,
    /// A key's value is the row's field of that name, unless the result gives one.
    case: BTreeMap<String, CaseKey>,
    /// If given, every other field is a case key too, where it varies.
    not_case_keys: Option<Vec<String>>,
    /// Of rows with one case the last counts, as a total does. Otherwise they are numbered.
    last_row_counts: bool,
    /// The ways in which it prints its results. The first that gives any counts.
    rows: Vec<Source>,
    result: Vec<ResultRule>,
}

struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        output_pattern(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VersionPattern {
    pattern: Pattern,
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetricDefinition {
    unit: String,
    better: Option<Better>,
    #[serde(default)]
    headline: bool,
    help: String,
}

#[derive(Default, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CaseKey {
    /// Otherwise it is left out where all of a metric's results have the same value.
    always: bool,
    bytes: bool,
    lowercase: bool,
}

/// Makes a result of each row that has the field `value`, and whose fields match `when`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultRule {
    metric: String,
    value: String,
    /// The unit that the field is in, where the field does not say. `{NAME}` is the row's field NAME.
    #[serde(default)]
    unit: String,
    #[serde(default)]
    when: BTreeMap<String, Pattern>,
    #[serde(default)]
    case: BTreeMap<String, String>,
}

impl Definition {
    pub fn defined(&self) -> Defined {
        let metric = |(name, own): (&String, &MetricDefinition)| MetricSpec {
            better: own.better,
            headline: own.headline,
            ..MetricSpec::neutral(name, &own.unit, &own.help)
        };
        let keys = self.case.iter().map(|(name, key)| (name.clone(), if key.bytes { Kind::Bytes } else { Kind::Any }));
        let row = (!self.last_row_counts).then(|| (ROW_KEY.to_owned(), Kind::Any));
        Defined { metrics: self.metric.iter().map(metric).collect(), case_keys: keys.chain(row).collect() }
    }

    /// The line in which it reports an error.
    pub fn error_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        line_of(&self.errors, output)
    }

    /// The line in which it reports wrong data.
    pub fn wrong_data_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        line_of(&self.wrong, output)
    }

    pub fn has_checked(&self, stdout: &str) -> bool {
        self.checked.as_ref().is_some_and(|pattern| pattern.0.is_match(stdout))
    }

    pub fn results(&self, stdout: &str) -> Result<Vec<Measured>, String> {
        Ok(self.results_with_rows(stdout)?.into_iter().map(|(result, _)| result).collect())
    }

    /// Each result, and all the fields of the row that it is from.
    pub fn results_with_rows(&self, stdout: &str) -> Result<Vec<(Measured, Row)>, String> {
        if let Some(line) = json::documents(stdout).damaged_lines.first() {
            return Err(json::damaged(line));
        }
        for source in &self.rows {
            let mut found = Vec::new();
            for row in source.rows(stdout) {
                for rule in self.result.iter().filter(|rule| rule.applies_to(&row)) {
                    found.push((&rule.metric, (self.measured(rule, &row)?, row.clone())));
                }
                if found.len() > MAX_CASES {
                    return Err("its output has more than the limit of 10,000 results".into());
                }
            }
            if !found.is_empty() {
                let mut by_metric = grouped(found);
                by_metric.sort_by_key(|(metric, _)| self.metric.get_index_of(*metric));
                return Ok(by_metric.into_iter().flat_map(|(_, results)| self.tell_apart(results)).collect());
            }
        }
        Ok(Vec::new())
    }

    fn measured(&self, rule: &ResultRule, row: &Row) -> Result<Measured, String> {
        let unit = self.metric.get(&rule.metric).map(|metric| metric.unit.clone()).unwrap_or_default();
        let printed_in = row.iter().fold(rule.unit.clone(), |text, (name, field)| match text.contains('{') {
            true => text.replace(&format!("{{{name}}}"), field),
            false => text,
        });
        let value = pattern::read_text(&format!("{}{printed_in}", row[&rule.value]), &unit);
        let value = value.map_err(|why| format!("{}: {why}", rule.metric))?.value;
        let is_key = |name: &String| {
            self.case.contains_key(name) || self.not_case_keys.as_ref().is_some_and(|others| !others.contains(name))
        };
        let key = |(name, text): (&String, &String)| {
            let lowercase = self.case.get(name).is_some_and(|key| key.lowercase);
            (name.clone(), Value::untyped(&if lowercase { text.to_lowercase() } else { text.clone() }))
        };
        let case = row.iter().filter(|(name, _)| is_key(name)).chain(&rule.case).map(key).collect();
        Ok(Measured { metric: rule.metric.clone(), unit, case, value })
    }

    /// Leaves each of one metric's results with the case keys that it needs.
    fn tell_apart(&self, mut results: Vec<(Measured, Row)>) -> Vec<(Measured, Row)> {
        let mut alike = results[0].0.case.clone();
        alike.retain(|name, value| {
            !self.case.get(name).is_some_and(|key| key.always)
                && results.iter().all(|(it, _)| it.case.get(name) == Some(value))
        });
        results.iter_mut().for_each(|(result, _)| result.case.retain(|name, _| !alike.contains_key(name)));
        let same_case = grouped(results.into_iter().map(|result| (result.0.case.clone(), result)));
        let numbered = |(_, mut same): (Case, Vec<(Measured, Row)>)| {
            if self.last_row_counts {
                same.drain(..same.len() - 1);
            } else if same.len() > 1 {
                same.iter_mut()
                    .zip(1u64..)
                    .for_each(|(it, number)| _ = it.0.case.insert(ROW_KEY.into(), number.into()));
            }
            same
        };
        same_case.into_iter().flat_map(numbered).collect()
    }

    fn version_in(&self, output: &str) -> Option<ToolVersion> {
        self.version.iter().find_map(|VersionPattern { pattern, text }| {
            let mut version = String::new();
            pattern.0.captures(output)?.expand(text, &mut version);
            Some(ToolVersion { tool: self.name.clone(), version })
        })
    }
}

impl ResultRule {
    fn applies_to(&self, row: &Row) -> bool {
        let matches =
            |(name, pattern): (&String, &Pattern)| row.get(name).is_some_and(|field| pattern.0.is_match(field));
        row.contains_key(&self.value) && self.when.iter().all(matches)
    }
}

fn line_of<'a>(patterns: &[Pattern], output: &'a str) -> Option<&'a str> {
    const MOST_BYTES: usize = 300;
    let found = patterns.iter().filter_map(|pattern| pattern.0.find(output)).min_by_key(regex::Match::start)?;
    let start = output[..found.start()].rfind('\n').map_or(0, |end| end + 1);
    let line =
        output[if found.start() - start > MOST_BYTES / 2 { found.start() } else { start }..].lines().next()?.trim();
    Some(&line[..line.floor_char_boundary(MOST_BYTES)])
}

/// The version that a program printed: as a known tool does, or else in a line such as `NAME version 1.2`.
pub fn version(program_name: &str, output: &str) -> Option<ToolVersion> {
    let usual = || {
        let tool = program_name.rsplit('/').next()?.to_owned();
        // Another name before it, as in `CUDA version 12.4`, is another program's.
        let own = regex::escape(tool.split('.').next()?);
        let pattern = format!(r"(?i)^\W*(?:(?:{own}\S* )?version[:=]? +v?|{own} v)([0-9][\w.+-]*\w|[0-9])");
        Some(ToolVersion { version: output_pattern(&pattern).ok()?.captures(output)?[1].to_owned(), tool })
    };
    Tool::VARIANTS.iter().find_map(|tool| definition(*tool).version_in(output)).or_else(usual)
}

#[cfg(test)]
mod tests;
