//! Sets a kernel's rates against the device's roofline. A run has one roof for all the points of a probe, so of two
//! points the faster always has the greater share.

use std::collections::{BTreeMap, HashMap};

use super::outline::{Outline, RecordedStep};
use super::results::Group;
use super::series::Series;
use crate::base::lists::grouped;
use crate::base::model::{
    Case, Evidence, Finding, IDLE, MetricRole, Point, PointFigures, ROOF, ROOF_SIZE, Severity, Value, Verdict,
};
use crate::base::stats;
use crate::results::record::RunResult;

/// A roof is measured too, and has its own noise. Past this share, that is no longer the likely cause.
const NOISY_PCT: f64 = 105.0;
const NOISY_PCT_OFF_GPU: f64 = 200.0;

/// The steps that have the same roof. `format` is that of a compute roof.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RoofKey {
    probe: String,
    device: usize,
    condition: String,
    cpu: Option<Value>,
    memory: Option<Value>,
    size: Option<Value>,
    format: Option<String>,
}

impl RoofKey {
    fn new(step: &RecordedStep, format: Option<String>) -> Self {
        let (cpu, size) = (step.case.get("cpu").cloned(), step.params.0.get(ROOF_SIZE).cloned());
        Self {
            probe: step.spec.name.clone(),
            device: step.device,
            condition: step.condition.clone(),
            cpu,
            memory: step.params.0.get(ROOF).cloned(),
            size,
            format,
        }
    }

    /// `None` unless the series is a roof.
    fn of(step: &RecordedStep, series: &Series) -> Option<Self> {
        match role(step, series)? {
            MetricRole::MemoryRoof => Some(Self::new(step, None)),
            MetricRole::ComputeRoof => Some(Self::new(step, Some(series.tags.get("format")?.to_string()))),
            _ => None,
        }
    }
}

fn role(step: &RecordedStep, series: &Series) -> Option<MetricRole> {
    step.spec.metric(&series.metric)?.role
}

/// Only its figure, so that what happened during its launches is told once.
fn restated(series: &Series) -> Series {
    Series { trace: Vec::new(), throttling: None, modes: None, drift: None, ..series.clone() }
}

/// Gives every step the first roof of its repeat, and a share of the median of those for each of its rates.
pub fn share(outline: &mut Outline) {
    let mut roofs: HashMap<RoofKey, BTreeMap<u32, (usize, Series)>> = HashMap::new();
    for (at, step) in outline.steps.iter().enumerate().filter(|(_, step)| !step.is_void()) {
        for series in step.recorded.series.iter().filter(|series| series.value.is_some()) {
            if let Some(key) = RoofKey::of(step, series) {
                roofs.entry(key).or_default().entry(step.repeat).or_insert_with(|| (at, restated(series)));
            }
        }
    }
    let level =
        |key: &RoofKey| stats::median(&Vec::from_iter(roofs.get(key)?.values().filter_map(|(_, roof)| roof.value)));
    let entries = outline.plan.iter().flat_map(|plan| &plan.entries).filter(|entry| entry.spec.sweeps_in_one_step);
    let points = entries.flat_map(|entry| entry.points.iter().map(|point| ((&entry.id, &point.swept), point)));
    let points: HashMap<(&String, &Case), &Point> = points.collect();
    for (at, step) in outline.steps.iter_mut().enumerate() {
        let Some(metric) = step.spec.metric_with(MetricRole::ShareOfRoof).cloned() else { continue };
        let mut all = std::mem::take(&mut step.recorded.series);
        // An older version recorded a share of each point's own roof.
        all.retain(|series| series.metric != metric.name);
        let shared = |key: &RoofKey| {
            roofs.get(key)?.get(&step.repeat).filter(|(first, _)| *first != at).map(|(_, roof)| roof.clone())
        };
        for series in all.iter_mut().filter(|series| series.value.is_some()) {
            if let Some(roof) = RoofKey::of(step, series).and_then(|key| shared(&key)) {
                *series = roof;
            }
        }
        let has = |wanted| all.iter().any(|series| role(step, series) == Some(wanted));
        if has(MetricRole::UnderMemoryRoof) && !has(MetricRole::MemoryRoof) {
            all.splice(..0, shared(&RoofKey::new(step, None)));
        }
        let roof_of = |rate: &Series| match role(step, rate)? {
            MetricRole::UnderMemoryRoof => level(&RoofKey::new(step, None)),
            MetricRole::UnderComputeRoof => {
                let mut swept = rate.tags.clone();
                swept.retain(|key, _| !step.case.contains_key(key));
                let flops = points.get(&(&step.entry, &swept))?.work.kernel()?.flops.as_ref()?;
                level(&RoofKey::new(step, Some(flops.format.clone())))
            }
            _ => None,
        };
        let rates = grouped(all.iter().filter_map(|rate| Some((&rate.tags, (rate, roof_of(rate)?)))));
        let share = |(_, rates): (_, Vec<(&Series, f64)>)| {
            let value = rates.iter().filter_map(|(rate, roof)| Some(100.0 * rate.value? / roof)).reduce(f64::max);
            Series {
                metric: metric.name.clone(),
                unit: metric.unit.clone(),
                value,
                stats: None,
                ..restated(rates[0].0)
            }
        };
        let mut shares: HashMap<_, _> = rates.into_iter().map(share).map(|share| (share.tags.clone(), share)).collect();
        // Each share follows the last series of its case.
        let with_shares =
            all.into_iter().rev().flat_map(|series| shares.remove(&series.tags).into_iter().chain([series]));
        step.recorded.series = with_shares.collect();
        step.recorded.series.reverse();
    }
}

/// Whether a cache may have served much of a result's traffic, as a roof that is measured in memory does not allow for.
fn may_be_cached(outline: &Outline, group: &Group) -> bool {
    let result = &group.result;
    let is_own = |point: &&Point| point.swept.iter().all(|(key, value)| result.case.get(key) == Some(value));
    let point = group.entry.and_then(|entry| entry.points.iter().find(is_own));
    let cache_bytes = group.members.first().and_then(|(step, _)| outline.devices.get(step.device)?.cache_bytes);
    let fits =
        point.and_then(|point| point.work.kernel()?.bytes).zip(cache_bytes).is_some_and(|(own, cache)| own < 4 * cache);
    let is_of_memory = result.params.text(ROOF).is_none_or(|roof| roof == "memory");
    is_of_memory && (result.in_cache() || fits || point.is_some_and(Point::has_warm_cache))
}

/// One finding for each entry that has a share over 100%.
pub fn above_roof(outline: &Outline, groups: &[Group]) -> Vec<Finding> {
    let above = groups.iter().filter(|group| group.result.role() == Some(MetricRole::ShareOfRoof));
    let above =
        above.filter_map(|group| Some((&group.result.entry, (group, group.result.median.filter(|it| *it > 100.0)?))));
    let finding = |(_, mut above): (_, Vec<(&Group, f64)>)| {
        above.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (highest, percent) = above[0];
        let noisy = if highest.result.on_gpu == Some(true) { NOISY_PCT } else { NOISY_PCT_OFF_GPU };
        let (severity, cause) = match percent {
            _ if may_be_cached(outline, highest) => {
                (Severity::Note, "The roof is the memory's, and a cache served or held back some of these bytes.")
            }
            _ if percent <= noisy => (Severity::Note, "That is within what the measured roof itself may be off by."),
            _ => (
                Severity::Warn,
                "Doubt that figure: the work may be counted too high or in another number format, a cache may have \
                 served it, or other work slowed the measurement of the roof.",
            ),
        };
        let what =
            above.iter().map(|(it, share)| Evidence { subject: it.result.title(), seen: format!("is {share:.1}%") });
        Finding::listing("above_roof", severity, "Above the measured roof", what.collect(), cause)
    };
    grouped(above).into_iter().map(finding).collect()
}

/// What each probe that has a `reading` says of each of its points: once, under the first condition that has figures.
pub fn readings(outline: &Outline, groups: &[Group]) -> Vec<Finding> {
    let measured = groups.iter().filter(|it| it.result.spec.reading.is_some() && it.result.verdict != Verdict::Wrong);
    let by_point = measured.filter_map(|group| {
        let (step, _) = group.members.first().filter(|_| group.result.median.is_some())?;
        Some(((&step.entry, &step.case), (*step, &group.result)))
    });
    let reading = |(_, results): (_, Vec<(&RecordedStep, &RunResult)>)| {
        let is_rate = |(_, result): &&(_, &RunResult)| result.role() == Some(MetricRole::UnderMemoryRoof);
        let (step, rate) = results.iter().filter(is_rate).min_by_key(|(step, _)| step.condition != IDLE)?;
        let own = results.iter().map(|(_, result)| result).filter(|result| result.condition == step.condition);
        let medians = own.filter_map(|result| Some((result.metric.as_str(), result.median?))).collect();
        let device = outline.devices.get(step.device)?;
        step.spec.reading?(&PointFigures { params: &step.params, device, medians, in_cache: rate.in_cache() })
    };
    grouped(by_point).into_iter().filter_map(reading).collect()
}
