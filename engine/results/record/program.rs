//! What a run records of the user's programs, so that a change of result can be traced to a change of program.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// Enough of a file to tell later whether it is still the same one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileIdentity {
    pub path: Utf8PathBuf,
    /// It is the program itself, and not a tracked file.
    pub is_program: bool,
    /// These three are null for a file that could not be read, and `error` then says why.
    pub bytes: Option<u64>,
    pub modified: Option<jiff::Timestamp>,
    pub sha256: Option<String>,
    /// The digest is of samples, or for a folder of a listing, so it is not the one that `sha256sum` prints.
    pub sampled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// What a tool said of itself: `llama.cpp`, `build 9222 (3c585b3)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolVersion {
    pub tool: String,
    pub version: String,
}

/// All that is known of what one point of an entry ran, over its repeats.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramSummary {
    pub entry: String,
    /// The swept values as a person reads them.
    pub case_text: String,
    /// The program and its arguments. Empty for an entry that runs none, and only tracks files or calls a server.
    pub run: Vec<String>,
    pub versions: Vec<ToolVersion>,
    pub files: Vec<FileIdentity>,
}
