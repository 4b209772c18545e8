//! The tools `check` and `diff`. Neither runs anything that a plan names.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Page;
use super::{Call, Question};
use crate::base::model::{Plan, Room};
use crate::plan::{self, Change, Diagnostics, Disk, Estimator, Loader, Options};

type Loaded<T> = Result<T, Diagnostics>;

/// The commands' own ways with plans, so that the tools answer as those do.
#[derive(Clone, Copy)]
pub struct Plans {
    /// The file that a path or the name of a built-in plan means.
    pub locate: fn(&Utf8Path) -> Result<Utf8PathBuf>,
    pub load: fn(&Utf8Path, &Options, &dyn Loader) -> Loaded<Plan>,
    pub compare: fn(&Utf8Path, &Utf8Path, &dyn Loader) -> Loaded<Vec<Change>>,
}

/// The disk's regular files. A pipe could block for ever, and `/dev/stdin` is the protocol's.
struct Files;

impl Loader for Files {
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

impl Question for Check {
    const NAME: &str = "check";
    const DESCRIPTION: &str = "Validates an echolock plan: each fault with its file, line and column, or else the \
        plan's entries and about how long it would run.";

    fn answer(self, call: &Call) -> Result<Value> {
        let options =
            Options { set: self.set.into_iter().flatten().collect(), may_be_empty: true, ..Options::default() };
        Ok(match (call.plans.load)(&(call.plans.locate)(self.path.as_ref())?, &options, &Files) {
            Err(faults) => Page::new(self.offset, self.limit).of("diagnostics", &faults.0, &json!({"ok": false})),
            Ok(plan) => {
                let steps = plan::schedule(&plan);
                let seconds = Estimator::new(&plan).total(&steps, &Room::NOMINAL).seconds;
                let entries: Vec<_> = plan.entries.iter().map(|entry| &entry.id).collect();
                json!({"ok": true, "diagnostics": [], "entries": entries, "steps": steps.len(), "estimated_s": seconds})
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

impl Question for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str = "What a change to an echolock plan means, once includes, defaults and variables are \
        resolved: entries, parameters and limits, and whether a limit was loosened or a new program would run.";

    fn answer(self, call: &Call) -> Result<Value> {
        let (old, new) = ((call.plans.locate)(self.old.as_ref())?, (call.plans.locate)(self.new.as_ref())?);
        let changes = (call.plans.compare)(&old, &new, &Files).map_err(|faults| anyhow::anyhow!("{faults}"))?;
        Ok(Page::new(self.offset, self.limit).of("changes", &changes, &json!({})))
    }
}
