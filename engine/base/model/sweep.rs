//! A sweep that runs in one step: what its worker is told, and what it says of each configuration.

use serde::{Deserialize, Serialize};

use super::{Case, Point, Usage};
use crate::base::lists::grouped;

/// The exit code of a worker that gave up on a launch which did not end.
pub const HUNG_EXIT_CODE: i32 = 124;
/// The same for a launch of the reference.
pub const REFERENCE_HUNG_EXIT_CODE: i32 = 125;

/// A configuration that hangs or faults takes its process with it. The supervisor then starts another, which goes on
/// from `earlier`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The entry's points, each a configuration.
    pub points: Vec<Point>,
    /// What this step's earlier workers recorded.
    pub earlier: Vec<Progress>,
    /// How the last of them ended: its exit code, and the same in words.
    pub last_exit: Option<(Option<i32>, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// An index into the entry's points.
    pub point: usize,
    #[serde(flatten)]
    pub stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum Stage {
    /// It is about to be launched. One of the others follows, unless the process ends.
    Started,
    Measured {
        duration_us: f64,
    },
    /// It was among the fastest, and was timed a second time.
    Finalist {
        duration_us: f64,
    },
    /// It was the fastest of those, and was measured once more.
    Winner {
        duration_us: f64,
    },
    Failed {
        failure: Failure,
        reason: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    NotCompiled,
    NotLaunched,
    /// The plan does not fit the kernel, or the reference, the data or the tolerance cannot check it.
    Refused,
    Wrong,
    Hung,
    /// The device reported a fault, or the process died.
    Crashed,
}

impl Point {
    pub fn has_warm_cache(&self) -> bool {
        self.params.text("cache") == Some("warm")
    }
}

/// Configurations that do the same work, so that their times can be compared.
pub struct Contest {
    /// The swept values that tell it from the entry's other contests.
    pub case: Case,
    pub points: Vec<usize>,
}

/// Groups a kernel's points by their inputs, their flops and the state of the cache. A point that is alone is left out.
pub fn contests(points: &[Point]) -> Vec<Contest> {
    let work = |point: &Point| {
        let kernel = point.work.kernel()?;
        let inputs = kernel.buffers().filter(|(_, own)| own.usage == Usage::In || own.usage == Usage::Both);
        let inputs = Vec::from_iter(inputs.map(|(arg, own)| (arg.data_type, own.count(), &own.fill)));
        Some(format!("{inputs:?} {:?} {:?}", kernel.flops.as_ref().map(|it| it.count), point.has_warm_cache()))
    };
    let groups = grouped(points.iter().map(work).zip(0..));
    let is_divided = groups.len() > 1;
    let contest = |(_, members): (_, Vec<usize>)| {
        let mut case = points[members[0]].swept.clone();
        case.retain(|key, value| is_divided && members.iter().all(|at| points[*at].swept.get(key) == Some(value)));
        (members.len() > 1).then_some(Contest { case, points: members })
    };
    groups.into_iter().filter_map(contest).collect()
}
