//! The work that a plan gives a probe beside its parameters. Matches on these enums are exhaustive, so the compiler
//! lists what a new kind of work needs.

use serde::{Deserialize, Serialize};

use super::{Command, Program, Reference, Service, UserKernel};

/// Which kind of [`Work`] a probe takes, and so which keys its entries may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum WorkKind {
    BuiltIn,
    Command,
    Service,
    Kernel,
    /// Its own kernels, unless the entry names a `source`.
    BuiltInOrKernel,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredWork", into = "StoredWork")]
pub enum Work {
    /// The probe's own kernels.
    #[default]
    BuiltIn,
    Command(Command),
    Service(Box<Service>),
    Kernel(Box<UserKernel>),
}

/// [`Work`] in a manifest: a key for each kind, of which one at most is set.
#[derive(Default, Serialize, Deserialize)]
struct StoredWork {
    command: Option<Command>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    service: Option<Box<Service>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kernel: Option<Box<UserKernel>>,
}

impl From<StoredWork> for Work {
    fn from(StoredWork { command, service, kernel }: StoredWork) -> Self {
        command.map(Self::Command).or(service.map(Self::Service)).or(kernel.map(Self::Kernel)).unwrap_or_default()
    }
}

impl From<Work> for StoredWork {
    fn from(work: Work) -> Self {
        match work {
            Work::BuiltIn => Self::default(),
            Work::Command(command) => Self { command: Some(command), ..Self::default() },
            Work::Service(service) => Self { service: Some(service), ..Self::default() },
            Work::Kernel(kernel) => Self { kernel: Some(kernel), ..Self::default() },
        }
    }
}

impl Work {
    pub fn service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub fn kernel(&self) -> Option<&UserKernel> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }

    /// The memory of this host that the plan says it takes.
    pub fn host_bytes(&self) -> Option<u64> {
        match self {
            Self::BuiltIn | Self::Kernel(_) => None,
            Self::Command(command) => command.needs_memory_bytes,
            Self::Service(service) => service.needs_memory_bytes.filter(|_| service.host.is_none()),
        }
    }

    /// The user's program that it starts.
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::BuiltIn => None,
            Self::Command(command) => Some(&command.program),
            Self::Service(service) => Some(&service.program),
            Self::Kernel(kernel) => match &kernel.reference {
                Some(Reference::Program(program)) => Some(program),
                Some(Reference::Kernel { .. }) | None => None,
            },
        }
    }

    pub fn program_mut(&mut self) -> Option<&mut Program> {
        match self {
            Self::BuiltIn => None,
            Self::Command(command) => Some(&mut command.program),
            Self::Service(service) => Some(&mut service.program),
            Self::Kernel(kernel) => match &mut kernel.reference {
                Some(Reference::Program(program)) => Some(program),
                Some(Reference::Kernel { .. }) | None => None,
            },
        }
    }
}
