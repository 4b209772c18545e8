//! The tools `check` and `diff`. Neither runs anything that a plan names.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Page;
use super::{Call, ToolArgs};
use crate::plan::{Disk, Loader};
use crate::run::plan_file::{self, Checked};
use crate::tools::diff;

/// Reads only regular files. A pipe could block for ever, and `/dev/stdin` carries the protocol.
struct RegularFiles;

impl Loader for RegularFiles {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        if path.metadata()?.is_file() { Disk.read(path) } else { Err(io::Error::other("it is not a regular file")) }
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        Disk.identity(path)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A plan in KDL or TOML, or the name of a built-in one.
    path: String,
    /// Values for the plan's variables.
    set: Option<BTreeMap<String, String>>,
    /// How many diagnostics to pass over.
    offset: Option<usize>,
    /// The most to list. By default 20.
    limit: Option<usize>,
}

impl ToolArgs for Check {
    const NAME: &str = "check";
    const DESCRIPTION: &str = "Validates an echolock plan: each fault with its file, line and column, or else the \
        plan's entries and about how long it would run.";

    fn answer(self, _: &Call) -> Result<Value> {
        let set: Vec<_> = self.set.into_iter().flatten().collect();
        Ok(match plan_file::check(&plan_file::locate(self.path.as_ref())?, &set, &RegularFiles) {
            Err(faults) => Page::new(self.offset, self.limit).of("diagnostics", &faults.0, &json!({"ok": false})),
            Ok(Checked { plan, steps, estimated_s, warnings }) => {
                let entries: Vec<_> = plan.probes().map(|entry| &entry.id).collect();
                json!({"ok": true, "diagnostics": [], "entries": entries, "steps": steps, "estimated_s": estimated_s, "warnings": warnings})
            }
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// The plan before: a file, or the name of a built-in one.
    old: String,
    /// The plan after.
    new: String,
    /// How many changes to pass over.
    offset: Option<usize>,
    /// The most to list. By default 20.
    limit: Option<usize>,
}

impl ToolArgs for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str = "What a change to an echolock plan means, once includes, defaults and variables are \
        resolved: entries, parameters and limits, and whether a limit was loosened or a new program would run.";

    fn answer(self, _: &Call) -> Result<Value> {
        let found = diff::two_plans(self.old.as_ref(), self.new.as_ref(), &RegularFiles)?;
        Ok(Page::new(self.offset, self.limit).of("changes", &found.changes, &json!({"warnings": found.warnings})))
    }
}
