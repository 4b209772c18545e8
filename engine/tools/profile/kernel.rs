//! A kernel's figures over its launches, and what they mean.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::Figure;
use super::csv::ProfiledLaunch;
use crate::base::stats;
use crate::probes::workload::bottleneck::{Bottleneck, KernelFigures};
use crate::tools::occupancy::{self, Demand, Limiter, Limits};

/// The figures that are percentages of a whole, as they are labelled.
pub(super) const SHARES: [(Figure, &str); 7] = [
    (Figure::DramPct, "DRAM"),
    (Figure::L2Pct, "L2"),
    (Figure::L1Pct, "L1"),
    (Figure::SmPct, "SM"),
    (Figure::UsefulBytesPct, "Bytes used"),
    (Figure::TheoreticalOccupancyPct, "Theoretical occupancy"),
    (Figure::AchievedOccupancyPct, "Achieved occupancy"),
];

/// ncu rounds to two decimals.
const ROUNDING: f64 = 0.011;

#[derive(Debug, Clone, Serialize)]
pub struct ProfiledKernel {
    pub name: String,
    /// As ncu gives them: `(256, 1, 1)`.
    pub grid: String,
    pub block: String,
    pub launches: usize,
    /// Medians over the launches. One that the board does not count is absent.
    #[serde(flatten)]
    pub figures: BTreeMap<Figure, f64>,
    /// The warp slots of one SM.
    pub max_warps_per_sm: Option<u32>,
    /// Each resource that allows no further block on an SM.
    pub limiters: Vec<Limiter>,
    /// The smallest changes that would raise the theoretical occupancy.
    pub advice: Vec<String>,
    pub reading: Bottleneck,
    /// The figures that are out of range, such as over 100%. They are kept as ncu gave them.
    pub impossible: Vec<Figure>,
}

impl ProfiledKernel {
    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.figures.get(&figure).copied()
    }

    fn of(launches: &[ProfiledLaunch]) -> Self {
        let mut values: BTreeMap<Figure, Vec<f64>> = BTreeMap::new();
        for (figure, value) in launches.iter().flat_map(|launch| &launch.figures) {
            values.entry(*figure).or_default().push(*value);
        }
        let figures: BTreeMap<_, _> =
            values.into_iter().filter_map(|(figure, values)| Some((figure, stats::median(&values)?))).collect();
        let ProfiledLaunch { name, grid, block, sm, .. } = launches[0].clone();
        let limits = sm.and_then(|sm| Limits::of_sm(sm).ok());
        let get = |figure| figures.get(&figure).copied();
        let slots = || Some(get(Figure::TheoreticalWarpsPerSm)? * 100.0 / get(Figure::TheoreticalOccupancyPct)?);
        Self {
            max_warps_per_sm: (limits.map(|limits| limits.max_warps_per_sm()))
                .or(slots().filter(|slots| (1.0..=1024.0).contains(slots)).map(|slots| slots.round() as u32)),
            limiters: limiters(get),
            advice: limits.and_then(|limits| advice(&limits, get)).unwrap_or_default(),
            reading: kernel_figures(get).bottleneck(),
            impossible: impossible(get),
            launches: launches.len(),
            name,
            grid,
            block,
            figures,
        }
    }
}

fn limiters(get: impl Fn(Figure) -> Option<f64>) -> Vec<Limiter> {
    let allowed = [
        (Limiter::Warps, get(Figure::BlocksByWarps)),
        (Limiter::Registers, get(Figure::BlocksByRegisters)),
        (Limiter::Shared, get(Figure::BlocksByShared)),
        (Limiter::Blocks, get(Figure::BlocksBySlots)),
        (Limiter::Barriers, get(Figure::BlocksByBarriers)),
    ];
    let fewest = allowed.iter().filter_map(|(_, blocks)| *blocks).reduce(f64::min);
    allowed
        .into_iter()
        .filter(|(_, blocks)| blocks.is_some() && *blocks == fewest)
        .map(|(limiter, _)| limiter)
        .collect()
}

fn advice(limits: &Limits, get: impl Fn(Figure) -> Option<f64>) -> Option<Vec<String>> {
    let shared = get(Figure::StaticSharedBytes)? + get(Figure::DynamicSharedBytes)?;
    let demand = Demand::new(get(Figure::ThreadsPerBlock)? as u32, get(Figure::Registers)? as u32, shared as u64);
    let analysis = occupancy::analyse(limits, &demand, None);
    // The calculation ignores clusters and carve-outs, so its advice is given only where it agrees with ncu.
    let agrees = (analysis.result.occupancy * 100.0 - get(Figure::TheoreticalOccupancyPct)?).abs() < 0.5;
    let worded =
        |advice: &occupancy::Advice| format!("{} would allow {:.0}%", advice.change, advice.result.occupancy * 100.0);
    agrees.then(|| analysis.advice.iter().map(worded).collect())
}

fn kernel_figures(get: impl Fn(Figure) -> Option<f64>) -> KernelFigures {
    let share = |figure| get(figure).map(|percent| percent / 100.0);
    let units_used = get(Figure::Blocks).zip(get(Figure::Sms)).map(|(blocks, sms)| (blocks / sms).min(1.0));
    // L1's figure is over the SMs that had work, and the others are over the whole device.
    let l1 = share(Figure::L1Pct).map(|share| (share * units_used.unwrap_or(1.0), "L1"));
    let caches = [l1, share(Figure::L2Pct).map(|share| (share, "L2"))];
    KernelFigures {
        memory: share(Figure::DramPct),
        cache: caches.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0)),
        compute: share(Figure::SmPct),
        // A kernel with no global access has 0.
        useful: share(Figure::UsefulBytesPct).filter(|useful| *useful > 0.0),
        achieved_occupancy: share(Figure::AchievedOccupancyPct),
        theoretical_occupancy: share(Figure::TheoreticalOccupancyPct),
        units_used,
        threads_launched: None,
        duration_s: get(Figure::DurationNs).map(|ns| ns / 1e9),
    }
}

fn impossible(get: impl Fn(Figure) -> Option<f64>) -> Vec<Figure> {
    let most = |figure| match figure {
        Figure::AchievedOccupancyPct => get(Figure::TheoreticalOccupancyPct).unwrap_or(100.0).min(100.0),
        _ => 100.0,
    };
    let outside = |figure: &Figure| get(*figure).is_some_and(|value| value < 0.0 || value > most(*figure) + ROUNDING);
    let bad_duration = get(Figure::DurationNs).filter(|ns| *ns <= 0.0).map(|_| Figure::DurationNs);
    bad_duration.into_iter().chain(SHARES.iter().map(|(figure, _)| *figure).filter(outside)).collect()
}

/// Makes one kernel of the launches with the same name and geometry. The kernel with the most total time is first.
pub(super) fn group_launches(launches: Vec<ProfiledLaunch>) -> Vec<ProfiledKernel> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<ProfiledLaunch>>::new());
    for launch in launches {
        let sizes = [Figure::Blocks, Figure::ThreadsPerBlock, Figure::DynamicSharedBytes];
        let sizes = sizes.map(|figure| launch.figures.get(&figure).map(|size| size.to_bits()));
        let key = (launch.name.clone(), launch.grid.clone(), launch.block.clone(), sizes);
        let at = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(launch);
    }
    let mut kernels: Vec<_> = groups.iter().map(|launches| ProfiledKernel::of(launches)).collect();
    let total = |kernel: &ProfiledKernel| kernel.get(Figure::DurationNs).unwrap_or_default() * kernel.launches as f64;
    kernels.sort_by(|a, b| total(b).total_cmp(&total(a)));
    kernels
}
