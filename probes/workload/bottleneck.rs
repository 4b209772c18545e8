//! Names what limits a kernel, in one line. The `workload` probe and `profile` both use it.

use serde::Serialize;

/// A unit that is this busy bounds the kernel. Nsight Compute's own rules draw the line here too.
const BUSY: f64 = 0.6;
/// A launch that fills less than this of what it could leaves the device idle.
const FED: f64 = 0.5;
/// A kernel that uses less than this share of the bytes that memory moves is limited by its stride.
const USEFUL: f64 = 0.6;
/// Under this, starting and draining a kernel is much of its time.
const BRIEF_S: f64 = 10e-6;

/// What is known of a launch. Each share is 0 to 1.
#[derive(Debug, Clone, Copy, Default)]
pub struct KernelFigures {
    /// The traffic that reached memory, wasted bytes included, as a share of the peak.
    pub memory: Option<f64>,
    /// The busiest cache, and its name.
    pub cache: Option<(f64, &'static str)>,
    pub compute: Option<f64>,
    /// Of the bytes that were moved, those that were asked for.
    pub useful: Option<f64>,
    pub achieved_occupancy: Option<f64>,
    pub theoretical_occupancy: Option<f64>,
    /// Of the SMs or cores, those that had work.
    pub units_used: Option<f64>,
    /// Where occupancy cannot be measured: the launch's threads over those that the device could hold.
    pub threads_launched: Option<f64>,
    pub duration_s: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Memory,
    Cache,
    Compute,
    Stride,
    UnderFed,
    Latency,
    Launch,
    Unknown,
}

impl Bound {
    /// The kind of the finding that reports it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Memory => "bound_by_memory",
            Self::Cache => "bound_by_cache",
            Self::Compute => "bound_by_compute",
            Self::Stride => "bound_by_stride",
            Self::UnderFed => "bound_by_feeding",
            Self::Latency => "bound_by_latency",
            Self::Launch => "bound_by_launch",
            Self::Unknown => "bound_by_unknown",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Bottleneck {
    pub bound: Bound,
    /// The verdict, a colon, the evidence and what to try.
    pub text: String,
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.095), share * 100.0)
}

impl KernelFigures {
    /// The evidence that the launch leaves the device idle, if there is any.
    fn idleness(&self) -> Option<String> {
        let occupancy = self.achieved_occupancy.zip(self.theoretical_occupancy);
        let filled = occupancy.map(|(achieved, theoretical)| achieved / theoretical).or(self.threads_launched);
        let mut evidence = Vec::new();
        if filled.is_some_and(|filled| filled <= FED) {
            evidence.push(match occupancy {
                Some((achieved, most)) => format!("occupancy is {} of a possible {}", percent(achieved), percent(most)),
                None => "the launch has far fewer threads than the device holds".into(),
            });
        }
        if let Some(used) = self.units_used.filter(|used| *used <= FED) {
            evidence.push(format!("{} of the device has work", percent(used)));
        }
        (!evidence.is_empty()).then(|| evidence.join(", and "))
    }

    pub fn bottleneck(&self) -> Bottleneck {
        let (memory, compute) = (self.memory.unwrap_or(0.0), self.compute.unwrap_or(0.0));
        let (cache, cache_name) = self.cache.unwrap_or((0.0, ""));
        let traffic = memory.max(cache);
        let busy = traffic.max(compute) >= BUSY;
        let wasteful = self.useful.filter(|useful| *useful < USEFUL && traffic > compute);
        let (bound, text) = match (self.idleness(), wasteful) {
            _ if self.memory.or(self.compute).is_none() => {
                (Bound::Unknown, "No reading: no throughput is known.".into())
            }
            (Some(evidence), _) if !busy => {
                (Bound::UnderFed, format!("Under-fed: {evidence}. Launch more blocks, or give each more to do."))
            }
            _ if !busy && self.duration_s.is_some_and(|seconds| seconds < BRIEF_S) => {
                (Bound::Launch, "Too brief: starting and ending is much of its time. Give one launch more work.".into())
            }
            (_, Some(useful)) => (
                Bound::Stride,
                format!(
                    "Wasting bandwidth on its stride: it uses {} of the bytes moved. Give neighbouring threads \
                     neighbouring addresses.",
                    percent(useful)
                ),
            ),
            _ if memory >= BUSY && memory >= compute && memory >= 0.8 * cache => {
                (Bound::Memory, "Bound by memory: to go much faster it must move fewer bytes.".into())
            }
            // Whatever comes from DRAM passes through L2.
            _ if busy && cache > compute && cache_name == "L2" && self.memory.is_none() => {
                (Bound::Unknown, "Bound by memory or by L2: L2 is busy, and DRAM was not counted.".into())
            }
            _ if busy && cache > compute => (
                Bound::Cache,
                format!("Bound by {cache_name}: make fewer and wider accesses, and look for bank conflicts."),
            ),
            _ if busy => (Bound::Compute, "Bound by compute: it needs fewer or cheaper instructions.".into()),
            _ if self.memory.is_none() => (
                Bound::Unknown,
                "Bound by memory or by latency: nothing that was counted is busy, and DRAM was not counted.".into(),
            ),
            _ => (
                Bound::Latency,
                "Bound by latency: nothing is near its peak. Keep more bytes in flight, with wider accesses or more \
                 warps."
                    .into(),
            ),
        };
        Bottleneck { bound, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bound_is_told_from_the_others() {
        let full = KernelFigures {
            memory: Some(0.3),
            compute: Some(0.1),
            useful: Some(1.0),
            achieved_occupancy: Some(0.8),
            theoretical_occupancy: Some(1.0),
            units_used: Some(1.0),
            ..KernelFigures::default()
        };
        for (figures, bound) in [
            (KernelFigures { memory: Some(0.9), ..full }, Bound::Memory),
            (KernelFigures { memory: Some(0.9), achieved_occupancy: Some(0.2), ..full }, Bound::Memory),
            (KernelFigures { memory: Some(0.9), useful: Some(0.125), ..full }, Bound::Stride),
            (KernelFigures { compute: Some(0.9), useful: Some(0.125), ..full }, Bound::Compute),
            (KernelFigures { memory: Some(0.62), cache: Some((0.9, "L1")), ..full }, Bound::Cache),
            (KernelFigures { achieved_occupancy: Some(0.125), useful: Some(0.125), ..full }, Bound::UnderFed),
            (KernelFigures { units_used: Some(0.03), ..full }, Bound::UnderFed),
            (KernelFigures { achieved_occupancy: None, threads_launched: Some(0.01), ..full }, Bound::UnderFed),
            (KernelFigures { duration_s: Some(3e-6), ..full }, Bound::Launch),
            (full, Bound::Latency),
            (KernelFigures { memory: None, ..full }, Bound::Unknown),
            (KernelFigures::default(), Bound::Unknown),
        ] {
            assert_eq!(figures.bottleneck().bound, bound, "{figures:?}");
        }
    }
}
