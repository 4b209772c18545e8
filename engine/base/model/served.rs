//! The language model that an entry's engine runs, whose ceiling is the declared figure of `decode`.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// The metrics of an engine: tokens a second that it generates, and that it takes in from a prompt.
pub const DECODE: &str = "decode";
pub const PREFILL: &str = "prefill";

/// The id of the entry that is added to a plan whose models need a bandwidth that it does not measure.
pub const MODEL_BANDWIDTH: &str = "model-bandwidth";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServedModel {
    pub path: Utf8PathBuf,
    /// The type of its attention cache, where the engine does not print it. By default f16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    /// In the place of the one that the run measures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth_gb_s: Option<f64>,
}
