//! Reads `probe.jsonl` in one pass: reduces each run of launches to a [`Series`], and files it under its step.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::outline::{Outline, RecordedStep};
use super::series::{LaunchValue, MIN_DRIFT, MIN_MODE_GAP, Series, StepRecords, Throttling};
use super::telemetry::{DeviceTelemetry, extreme};
use crate::base::model::{Case, StepStatus, Verdict};
use crate::base::stats::{self, Thinned, shape};
use crate::results::record::{Event, Measure, Record, RunStatus};
use crate::results::store::{self, Records};

/// How many launches of a series are kept while its shape is judged.
const JUDGED: usize = 2048;
/// How many launches are kept for plots: of one series, and of a whole run.
const PLOTTED: usize = 200;
const PLOTTED_IN_A_RUN: usize = 2_000_000;

/// A series whose summary has not come yet.
struct OpenSeries {
    series: Series,
    launches: Thinned<(LaunchValue, f64)>,
    /// How many launches were not verified.
    rejected: u64,
}

struct Reader<'a> {
    telemetry: &'a [DeviceTelemetry],
    /// The step that `open` belongs to. Measurements never overlap, so there is only ever one.
    current: usize,
    /// By metric and tags.
    open: IndexMap<(String, Case), OpenSeries>,
    plot_room: usize,
    /// Whether the records decide each step's status. They may be ahead of the manifest while a run is in flight.
    follow_status: bool,
}

/// Fills in the outline's steps, and says how many lines were not records.
pub fn read(mut records: Records, outline: &mut Outline, telemetry: &[DeviceTelemetry]) -> Result<u64, store::Error> {
    let index: HashMap<String, usize> = outline.steps.iter().map(|step| step.id.clone()).zip(0..).collect();
    let follow_status = outline.status == RunStatus::Running;
    let mut reader =
        Reader { telemetry, current: 0, open: IndexMap::new(), plot_room: PLOTTED_IN_A_RUN, follow_status };
    for record in records.by_ref() {
        let record = record?;
        let at_s = outline.time_of(&record);
        let Some(&at) = index.get(record.step.as_deref().unwrap_or_default()) else {
            outline.outside_steps.add_remark(record.src, record.event);
            continue;
        };
        if at != reader.current && matches!(record.event, Event::Measure(_) | Event::Unmeasured { .. }) {
            reader.close_all(&mut outline.steps);
            reader.current = at;
        }
        if matches!(record.event, Event::StepStart {}) {
            reader.close_all(&mut outline.steps);
        }
        reader.add(&mut outline.steps[at], at_s, record);
    }
    reader.close_all(&mut outline.steps);
    Ok(records.damaged())
}

impl Reader<'_> {
    fn add(&mut self, step: &mut RecordedStep, at_s: f64, record: Record) {
        let span = step.span.get_or_insert((at_s, at_s));
        span.1 = span.1.max(at_s);
        step.end_was_read |= matches!(record.event, Event::StepEnd { .. });
        match record.event {
            Event::StepStart {} => {
                (step.span, step.recorded) = (Some((at_s, at_s)), StepRecords::default());
                if self.follow_status {
                    (step.status, step.reason, step.shared) = (Some(StepStatus::Incomplete), None, false);
                }
            }
            Event::StepEnd { status, reason, cause, shared, .. } if self.follow_status => {
                (step.status, step.reason, step.cause, step.shared) = (Some(status), reason, cause, shared);
            }
            Event::Measure(measure) if measure.rep.is_some() => self.launch(step.device, at_s, measure),
            Event::Measure(Measure { name, value, unit, tags, verified, series: stats, invalid, .. }) => {
                let (mut series, rejected) = self.close(name, unit, tags, at_s);
                series.launches = stats.as_ref().map_or(series.launches.max(1), |stats| stats.launches);
                series.stats = stats;
                (series.value, series.verdict, series.reason) = match value {
                    _ if verified && rejected > 0 => (None, Verdict::Wrong, Some(rejection(rejected))),
                    None => (None, Verdict::Unsupported, invalid.or(Some("no launch had a valid time".into()))),
                    Some(_) if verified => (value, Verdict::Verified, None),
                    Some(_) => (value, Verdict::Unverified, Some("no oracle checked it".into())),
                };
                step.recorded.series.push(series);
            }
            Event::Unmeasured { name, unit, tags, verdict, reason } => {
                let (series, _) = self.close(name, unit, tags, at_s);
                let verdict = if verdict == Verdict::Wrong { verdict } else { Verdict::Unsupported };
                step.recorded.series.push(Series { verdict, reason: Some(reason), trace: Vec::new(), ..series });
            }
            Event::Work { name, tags, work, start_ns, end_ns } => {
                let [from_s, to_s] = [start_ns, end_ns].map(|t_ns| at_s - (record.t_ns as f64 - t_ns as f64) / 1e9);
                let Some(watts) = self.telemetry.get(step.device).and_then(|it| it.power_w(from_s, to_s)) else {
                    return;
                };
                let unit = step.spec.metric(&name).map_or("J".into(), |metric| metric.unit.clone());
                let value = stats::mean(&watts).filter(|_| watts.len() > 1).map(|watts| watts * (to_s - from_s) / work);
                let (verdict, reason) = match value {
                    Some(_) => (Verdict::Unverified, "no oracle checked it"),
                    None => (Verdict::Unsupported, "the work was too short for two samples of the power"),
                };
                let series = Series::new(name, unit, tags, at_s);
                step.recorded.series.push(Series {
                    value,
                    verdict,
                    reason: Some(reason.into()),
                    launches: 1,
                    ..series
                });
            }
            other => step.recorded.add_remark(record.src, other),
        }
    }

    fn launch(&mut self, device: usize, at_s: f64, measure: Measure) {
        let open = self.open.entry((measure.name.clone(), measure.tags.clone())).or_insert_with(|| OpenSeries {
            series: Series::new(measure.name, measure.unit, measure.tags, at_s),
            launches: Thinned::new(JUDGED),
            rejected: 0,
        });
        open.series.span.1 = at_s;
        open.series.launches += 1;
        open.rejected += u64::from(!measure.verified && measure.invalid.is_none());
        let Some(value) = measure.value.filter(|_| measure.invalid.is_none()) else { return };
        open.series.launch_ns = measure.elapsed_ns.or(open.series.launch_ns);
        let began_s = at_s - measure.elapsed_ns.unwrap_or(0.0) / 1e9;
        let throttle_periods =
            self.telemetry.get(device).map_or(&[][..], |sensors| sensors.throttle_periods(began_s, at_s));
        open.launches.push((LaunchValue { at_s, value: value as f32, throttled: !throttle_periods.is_empty() }, value));
        if let (Some(rep), false) = (measure.rep, throttle_periods.is_empty()) {
            let new = || Box::new(Throttling { first_rep: rep, ..Throttling::default() });
            let throttling = open.series.throttling.get_or_insert_with(new);
            (throttling.launches, throttling.last_rep) = (throttling.launches + 1, rep);
            for period in throttle_periods {
                throttling.reasons.extend(period.reasons.iter().cloned());
                throttling.lowest_mhz = extreme(throttling.lowest_mhz, period.lowest_mhz, f64::min);
                throttling.hottest_c = extreme(throttling.hottest_c, period.hottest_c, f64::max);
            }
        }
    }

    /// The series so far, with its shape judged, and how many of its launches were not verified.
    fn close(&mut self, name: String, unit: String, tags: Case, at_s: f64) -> (Series, u64) {
        match self.open.shift_remove(&(name.clone(), tags.clone())) {
            Some(open) => self.judge(open),
            None => (Series::new(name, unit, tags, at_s), 0),
        }
    }

    fn judge(&mut self, OpenSeries { mut series, launches, rejected }: OpenSeries) -> (Series, u64) {
        let values: Vec<f64> = launches.kept().iter().map(|(_, value)| *value).collect();
        series.modes = shape::modes(&values, MIN_MODE_GAP).map(Box::new);
        series.drift = shape::drift(&values, MIN_DRIFT);
        // An odd stride keeps both sides of launches that alternate.
        let stride = values.len().div_ceil(PLOTTED) | 1;
        series.trace = launches.kept().iter().step_by(stride).take(self.plot_room).map(|(launch, _)| *launch).collect();
        self.plot_room -= series.trace.len();
        (series, rejected)
    }

    /// Ends the series that have no summary. They give no number, but a wrong answer among their launches still counts.
    fn close_all(&mut self, steps: &mut [RecordedStep]) {
        let left = std::mem::take(&mut self.open);
        let Some(step) = steps.get_mut(self.current).filter(|step| step.status == Some(StepStatus::VerifyFailed))
        else {
            return;
        };
        for open in left.into_values().filter(|open| open.rejected > 0) {
            let (series, rejected) = self.judge(open);
            step.recorded.series.push(Series { verdict: Verdict::Wrong, reason: Some(rejection(rejected)), ..series });
        }
    }
}

fn rejection(launches: u64) -> String {
    format!("the oracle rejected {launches} of its launches")
}
