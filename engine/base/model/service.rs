//! A service: a user's server that runs for as long as the entries that name it do.
//!
//! In a resolved plan it is an entry whose work is a [`Service`], with a point for each set of arguments that it is
//! started with. So its time to ready is reported, compared and judged like any other result.

use std::fmt;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{Backend, MetricSpec, Needs, ProbeSpec, Program, WorkKind};

/// What stands for a probe's name in a service's entry and records.
pub const SERVICE: &str = "service";

/// A service's one metric.
pub const READY_METRIC: &str = "ready";

/// What an estimate counts for a start, whose time cannot be known.
const NOMINAL_START_S: f64 = 30.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub program: Program,
    pub ready: Readiness,
    /// How long it has to become ready.
    pub within_s: f64,
    /// On the machine that it runs on.
    pub needs_memory_bytes: Option<u64>,
    /// Another machine, as ssh names it.
    pub host: Option<String>,
    /// From `--ssh-config`, and kept for `resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_config: Option<Utf8PathBuf>,
}

/// What shows that a service is ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// A GET of this URL gives a status from 200 to 299.
    Http(String),
    /// `HOST:PORT` accepts a connection.
    Tcp(String),
    /// Its output matches this pattern.
    Log(String),
}

impl Readiness {
    /// Its key in a plan, and that key's value.
    pub fn as_written(&self) -> (&'static str, &str) {
        match self {
            Self::Http(url) => ("http", url),
            Self::Tcp(address) => ("tcp", address),
            Self::Log(pattern) => ("log", pattern),
        }
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = self.as_written();
        write!(f, "{key}={value:?}")
    }
}

/// One point of a service's entry.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServicePoint {
    /// The entry's id, and the point's label.
    pub id: String,
    pub label: String,
}

impl ProbeSpec {
    /// The spec of every service's entry. It is in no registry, since `probe` cannot name it.
    pub fn service() -> Self {
        // Whether the model was still in the page cache decides much of the time, so a longer one is no regression.
        let ready = MetricSpec::neutral(READY_METRIC, "s", "From its start until it was ready").headline();
        Self {
            summary: "A server that the plan started, and how long it took to become ready",
            backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
            metrics: vec![ready],
            needs: |_, _| Needs { seconds: NOMINAL_START_S, ..Needs::default() },
            work: WorkKind::Service,
            opens_device: false,
            time_is_known: false,
            ..Self::named(SERVICE)
        }
    }
}

/// Checks a host's name for ssh. ssh passes it to the shell of a `ProxyCommand`, so it may hold no character that a
/// shell would act on.
pub fn is_host_name(name: &str) -> bool {
    let bare = name.strip_prefix("ssh://").unwrap_or(name);
    !bare.is_empty() && !bare.starts_with('-') && bare.chars().all(|c| c.is_alphanumeric() || "._-+@:%[]".contains(c))
}
