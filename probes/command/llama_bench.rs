//! llama-bench's tests with all that it says of them, for setting against a model's ceiling.

use std::collections::BTreeMap;

use super::{json, tools};
use crate::base::llm::{CacheType, Format, Summary};
use crate::base::model::Tool;
use crate::base::units::{self, format_bytes, printable};

/// Engines differ in a few small tensors, and the table rounds a size to 0.01 GiB.
const SIZE_SLACK: f64 = 0.02;
/// A config is counted in one type, where a real file mixes several.
const ESTIMATE_SLACK: f64 = 0.15;

#[derive(Debug, Clone)]
pub struct Test {
    pub metric: String,
    pub tokens_per_s: f64,
    pub depth: u64,
    /// The settings that tell it from the other tests of its metric, apart from its depth and its model.
    pub settings: String,
    /// All that was printed of it, by the names in JSON.
    fields: BTreeMap<String, String>,
}

/// From its table, or its output with `-o json`, `jsonl` or `csv`.
pub fn tests(output: &str) -> Result<Vec<Test>, String> {
    let test = |(measured, fields): (super::values::Measured, BTreeMap<String, String>)| {
        let whole = |key: &str| fields.get(key).map_or(Ok(0), |text| text.parse::<u64>());
        let depth = whole("depth").map_err(|_| format!("the depth {:?} is not a whole number", fields["depth"]))?;
        let own = measured.case.iter().filter(|(key, _)| !["depth", "model", "row"].contains(&key.as_str()));
        let settings = printable(&Vec::from_iter(own.map(|(key, value)| format!("{key}={value}"))).join(", "));
        Ok(Test { metric: measured.metric, tokens_per_s: measured.value, depth, settings, fields })
    };
    let results = tools::definition(Tool::LlamaBench).results_with_rows(output)?;
    match results.is_empty().then(|| json::documents(output).error).flatten() {
        Some(error) => Err(format!("its JSON is cut short or damaged: {error}")),
        None => results.into_iter().map(test).collect(),
    }
}

/// Whether tensors of this size can be `model`'s.
pub fn has_size_of(tensor_bytes: f64, model: &Summary) -> bool {
    let slack = if model.format == Format::Config { ESTIMATE_SLACK } else { SIZE_SLACK };
    (tensor_bytes / model.tensor_bytes as f64 - 1.0).abs() <= slack
}

impl Test {
    fn number(&self, key: &str) -> Option<f64> {
        self.fields.get(key)?.parse().ok()
    }

    pub fn prompt_tokens(&self) -> Option<u64> {
        self.fields.get("n_prompt")?.parse().ok()
    }

    /// The table leaves the types out while they are the default.
    pub fn cache(&self) -> Option<CacheType> {
        let [keys, values] = ["type_k", "type_v"].map(|key| self.fields.get(key).map(String::as_str));
        keys.or(values)?;
        format!("{}/{}", keys.unwrap_or("f16"), values.unwrap_or("f16")).parse().ok()
    }

    fn tensor_bytes(&self) -> Option<f64> {
        self.number("model_size").or_else(|| units::parse_in(self.fields.get("size")?, "B").ok())
    }

    /// Whether nothing that was printed says that it measured another model.
    pub fn is_of(&self, model: &Summary) -> bool {
        self.tensor_bytes().is_none_or(|bytes| has_size_of(bytes, model))
    }

    /// Whether it names this file, in any folder.
    pub fn names(&self, file: &str) -> bool {
        let name = |path: &str| path.rsplit(['/', '\\']).next().map(str::to_owned);
        self.fields.get("model").is_some_and(|printed| name(printed) == name(file))
    }

    /// `model.gguf (4.21 GiB)`
    pub fn model_text(&self) -> String {
        let name = printable(self.fields.get("model").map_or("a model", String::as_str));
        self.tensor_bytes().map_or(name.clone(), |bytes| format!("{name} ({})", format_bytes(bytes as u64)))
    }
}
