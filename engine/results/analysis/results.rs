//! From series to results: one for each entry, metric, case and condition, with its statistics over repeats.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::outline::{Outline, RecordedStep};
use super::series::{LaunchValue, Series};
use crate::base::lists::{grouped, unique};
use crate::base::model::{Better, Case, Entry, IDLE, MetricRole, StepStatus, Value, Verdict};
use crate::base::stats;
use crate::results::record::{Ratio, ResultKey, RunResult, SeriesStats};

type Members<'a> = Vec<(&'a RecordedStep, &'a Series)>;

/// A result, and the series that it was made from.
pub struct Group<'a> {
    pub result: RunResult,
    pub entry: Option<&'a Entry>,
    pub members: Members<'a>,
    /// Each repeat's median by its number, and what it sustained. The second is empty unless every repeat has one.
    by_repeat: BTreeMap<u32, f64>,
    sustained: BTreeMap<u32, f64>,
}

/// The repeats of one measurement found different levels of the memory hierarchy.
pub struct LevelDisagreement {
    pub entry: String,
    /// Each set of levels, and how many repeats found it. The results are from the first.
    pub found: Vec<(Vec<String>, usize)>,
}

impl Group<'_> {
    pub fn finish(self) -> (RunResult, Vec<Vec<LaunchValue>>) {
        let members = self.members.iter().filter(|_| self.result.median.is_some());
        let traces = members.map(|(_, series)| series.trace.clone()).filter(|trace| !trace.is_empty()).collect();
        (self.result, traces)
    }
}

/// In the plan's order of entries and conditions, and the probe's order of metrics and cases.
pub fn gather<'a>(outline: &'a Outline) -> (Vec<Group<'a>>, Vec<LevelDisagreement>) {
    let entries: HashMap<&str, (usize, &Entry)> =
        outline.entries().iter().enumerate().map(|(at, entry)| (entry.id.as_str(), (at, entry))).collect();
    let mut steps: Vec<&RecordedStep> = outline.steps.iter().filter(|step| step.measures).collect();
    steps.sort_by_cached_key(|step| {
        let (place, entry) = entries.get(step.entry.as_str()).copied().unzip();
        let condition = entry.and_then(|entry| entry.under.iter().position(|name| *name == step.condition));
        (place, step.point, step.device, step.case.get("cpu").and_then(|cpu| cpu.as_u64()), condition, step.repeat)
    });

    let (outvoted, disagreements) = outvoted_levels(&steps);
    let mut firsts: HashMap<(&str, &str, Case), usize> = HashMap::new();
    let mut members: BTreeMap<(usize, usize), (Case, Members)> = BTreeMap::new();
    let mut conditions: HashMap<(&str, &str), usize> = HashMap::new();
    for step in steps {
        let next = conditions.len();
        let condition = *conditions.entry((&step.entry, &step.condition)).or_insert(next);
        let invalid = step.is_void();
        for series in step.recorded.series.iter().filter(|series| {
            series.verdict == Verdict::Wrong || !(invalid || outvoted.contains(&step.id) && is_per_level(step, series))
        }) {
            let case = case_of(step, series);
            let next = firsts.len();
            let first = *firsts.entry((&step.entry, &series.metric, case.clone())).or_insert(next);
            members.entry((first, condition)).or_insert((case, Vec::new())).1.push((step, series));
        }
    }
    let group = |(case, members): (Case, Members<'a>)| {
        let step = members[0].0;
        summarise(outline, entries.get(step.entry.as_str()).map(|(_, entry)| *entry), case, members)
    };
    let mut groups: Vec<Group> = members.into_values().map(group).collect();
    groups.extend(unsupported_steps(outline, &entries));
    groups.sort_by_key(|group| entries.get(group.result.entry.as_str()).map(|(at, _)| *at));
    set_against_idle(&mut groups);
    (groups, disagreements)
}

fn is_per_level(step: &RecordedStep, series: &Series) -> bool {
    step.spec.metric(&series.metric).is_some_and(|metric| metric.role == Some(MetricRole::PerLevel))
}

/// The ids of the steps whose levels are not those that most repeats found. Of a tie, the fuller set is kept.
fn outvoted_levels<'a>(steps: &[&'a RecordedStep]) -> (HashSet<&'a String>, Vec<LevelDisagreement>) {
    let levels = |step: &RecordedStep| {
        let own = step.recorded.series.iter().filter(|series| series.value.is_some() && is_per_level(step, series));
        unique(own.map(|series| series.tags.values().map(ToString::to_string).collect::<Vec<_>>().join(" ")))
    };
    let found = steps.iter().map(|step| ((&step.entry, &step.case, &step.condition), (levels(step), &step.id)));
    let (mut outvoted, mut disagreements) = (HashSet::new(), Vec::new());
    for ((entry, ..), repeats) in grouped(found.filter(|(_, (levels, _))| !levels.is_empty())) {
        let mut votes = grouped(repeats);
        votes.sort_by_key(|(levels, ids)| std::cmp::Reverse((ids.len(), levels.len())));
        outvoted.extend(votes.iter().skip(1).flat_map(|(_, ids)| ids.iter().copied()));
        let found: Vec<_> = votes.into_iter().map(|(levels, ids)| (levels, ids.len())).collect();
        disagreements.extend((found.len() > 1).then(|| LevelDisagreement { entry: entry.clone(), found }));
    }
    (outvoted, disagreements)
}

fn case_of(step: &RecordedStep, series: &Series) -> Case {
    let mut case = step.case.clone();
    // A swept list, such as "dense,2:4", is no result's own value, and a series leaves out the usual one.
    for (key, usual) in step.spec.implied_case {
        if matches!(case.get(*key), Some(Value::List(values)) if values.len() > 1) {
            case.insert((*key).into(), (*usual).into());
        }
    }
    for (key, value) in &series.tags {
        // A probe may report the size that it used for a swept `25%`, which differs by repeat. The case keeps `25%`.
        if !case.get(key).and_then(|swept| swept.as_str()).is_some_and(|swept| swept.ends_with('%')) {
            case.insert(key.clone(), value.clone());
        }
    }
    case
}

fn blank(outline: &Outline, step: &RecordedStep, metric: &str, unit: &str, case: Case) -> RunResult {
    let device = outline.devices.get(step.device);
    let known = step.spec.metric(metric);
    RunResult {
        entry: step.entry.clone(),
        spec: step.spec.clone(),
        backend: step.backend.clone(),
        metric: metric.to_owned(),
        case_text: step.spec.show_case(&case),
        case,
        params: step.params.clone(),
        condition: step.condition.clone(),
        unit: unit.to_owned(),
        median: None,
        ci: None,
        sustained: None,
        p99: None,
        repeats: 0,
        samples: 0,
        declared: None,
        expect: None,
        shared: step.shared,
        vs_idle: None,
        verdict: Verdict::Unsupported,
        reason: None,
        values: Vec::new(),
        better: known.map_or_else(|| better_by_unit(unit), |metric| metric.better),
        device: device.map(|device| device.name.clone()),
        on_gpu: device.map(|device| device.is_gpu()).or((step.backend == "cpu").then_some(false)),
        headline: known.is_none_or(|metric| metric.headline),
        declared_source: None,
        share_of_declared: None,
        typical: None,
        flags: Vec::new(),
        ceiling: None,
        baseline: None,
    }
}

/// For a metric that no spec of ours describes.
fn better_by_unit(unit: &str) -> Option<Better> {
    match unit {
        "ns" | "us" | "µs" | "ms" | "s" | "cycles" => Some(Better::Lower),
        _ => (unit.ends_with("/s") || unit.ends_with("OPS")).then_some(Better::Higher),
    }
}

fn summarise<'a>(outline: &Outline, entry: Option<&'a Entry>, case: Case, members: Members<'a>) -> Group<'a> {
    let (step, first) = members[0];
    let mut result = blank(outline, step, &first.metric, &first.unit, case);
    let with = |verdict: Verdict| members.iter().map(|(_, series)| series).find(|series| series.verdict == verdict);
    let most_severe =
        [Verdict::Wrong, Verdict::Unverified, Verdict::Verified].into_iter().find_map(with).unwrap_or(&first);
    (result.verdict, result.reason) = (most_severe.verdict, most_severe.reason.clone());
    result.shared = members.iter().any(|(step, _)| step.shared);

    let counted = || members.iter().filter(|(_, series)| series.value.is_some() && result.verdict != Verdict::Wrong);
    let per_repeat = |read: &dyn Fn(&Series) -> Option<f64>| -> BTreeMap<u32, f64> {
        let values: Option<Vec<_>> = counted().map(|(step, series)| Some((step.repeat, read(series)?))).collect();
        let repeats = grouped(values.unwrap_or_default()).into_iter();
        repeats.filter_map(|(repeat, values)| Some((repeat, stats::median(&values)?))).collect()
    };
    let statistic = |read: fn(&SeriesStats) -> Option<f64>| per_repeat(&|series| read(series.stats.as_ref()?));
    let (by_repeat, sustained, p99) =
        (per_repeat(&|series| series.value), statistic(|it| it.sustained), statistic(|it| it.p99));
    result.samples = counted().fold(0, |sum, (_, series)| series.launches.saturating_add(sum));
    [result.sustained, result.p99] =
        [&sustained, &p99].map(|values| stats::median(&values.values().copied().collect::<Vec<_>>()));
    result.values = by_repeat.values().copied().collect();
    result.repeats = result.values.len();
    (result.median, result.ci) = (stats::median(&result.values), stats::interval(&result.values));
    Group { result, entry, members, by_repeat, sustained }
}

/// A step that was unsupported as a whole names no metric, so the headline metrics of its probe stand for it.
fn unsupported_steps<'a>(outline: &'a Outline, entries: &HashMap<&str, (usize, &'a Entry)>) -> Vec<Group<'a>> {
    let cell = |step: &'a RecordedStep| (&step.entry, &step.condition, &step.case);
    let recorded = outline.steps.iter().filter(|step| !step.recorded.series.is_empty());
    let mut covered: HashSet<_> = recorded.map(cell).collect();
    let mut groups = Vec::new();
    for step in outline.steps.iter().filter(|step| step.measures && step.status == Some(StepStatus::Unsupported)) {
        if !covered.insert(cell(step)) {
            continue;
        }
        groups.extend(step.spec.metrics.iter().filter(|metric| metric.headline).map(|metric| {
            let result = blank(outline, step, &metric.name, &metric.unit, step.case.clone());
            let reason = step.why().or_else(|| step.recorded.notes.last().cloned());
            let entry = entries.get(step.entry.as_str()).map(|(_, entry)| *entry);
            Group {
                result: RunResult { reason, ..result },
                entry,
                members: Vec::new(),
                by_repeat: BTreeMap::new(),
                sustained: BTreeMap::new(),
            }
        }));
    }
    groups
}

/// A load may leave the median launch alone and still take half of the time, so the ratio is of what was sustained.
fn set_against_idle(groups: &mut [Group]) {
    let idle = groups.iter().enumerate().filter(|(_, group)| group.result.condition == IDLE);
    let idle: HashMap<ResultKey, usize> = idle.map(|(at, group)| (group.result.key(), at)).collect();
    for at in 0..groups.len() {
        let Some(idle) = idle.get(&groups[at].result.key().under(IDLE)).filter(|idle| **idle != at) else { continue };
        let both = [&groups[at], &groups[*idle]];
        let is_timed = both.iter().all(|group| !group.sustained.is_empty());
        let [own, idle] = both.map(|group| if is_timed { &group.sustained } else { &group.by_repeat });
        let pairs = own.iter().filter_map(|(repeat, value)| Some((*value, *idle.get(repeat)?)));
        groups[at].result.vs_idle = stats::paired_ratio(pairs).map(|(ratio, ci)| Ratio { ratio, ci });
    }
}
