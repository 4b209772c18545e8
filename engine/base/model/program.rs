//! A user's program, as a plan names it.

use std::collections::BTreeMap;
use std::process;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// An argument list. No shell sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Program {
    pub run: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The folder of the file that names it.
    pub dir: Utf8PathBuf,
}

impl Program {
    pub fn name(&self) -> &str {
        self.run.first().map_or("", String::as_str)
    }

    /// Its file, if its name is a path. A bare name is looked for in `PATH`.
    pub fn path(&self) -> Option<Utf8PathBuf> {
        self.name().contains('/').then(|| self.dir.join(self.name()))
    }

    /// What starts it, with no stdin. Its own `env` overrides `variables`.
    pub fn command(&self, variables: &[(&str, String)]) -> process::Command {
        let mut command = process::Command::new(self.path().unwrap_or_else(|| self.name().into()));
        command.args(self.run.iter().skip(1)).current_dir(&self.dir).env("PWD", &self.dir);
        command.envs(variables.iter().cloned()).envs(&self.env).stdin(process::Stdio::null());
        command
    }
}
