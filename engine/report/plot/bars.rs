//! Bar charts: a metric by any key, and what each condition leaves of the idle figure.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use super::results::{field, namer};
use crate::base::lists::{grouped, unique};
use crate::base::model::{Better, IDLE};
use crate::report::context::Shown;
use crate::report::escape::shortened;

/// What a bar plot takes beside case keys.
pub const BAR_FIELDS: [&str; 4] = ["condition", "entry", "metric", "run"];
const MAX_GROUPS: usize = 12;
const MAX_BARS_IN_A_GROUP: usize = 8;
/// The characters that fit along the whole axis.
const AXIS_CHARS: usize = 96;
/// The share of its place that a group's bars fill.
const FILLED: f64 = 0.7;

/// A name in the legend, and for each of its bars the group and the height.
type Series = (String, Vec<(String, f64)>);

/// Each of `bars` is its name in the legend, the group that it stands in, and its height.
fn chart(mut title: String, key: &str, unit: &str, bars: Vec<(String, String, f64)>) -> Option<Figure> {
    let mut groups = unique(bars.iter().map(|(_, group, _)| group.clone()));
    let (all, mut series) =
        (bars.len(), grouped(bars.into_iter().map(|(name, group, height)| (name, (group, height)))));
    groups.truncate(MAX_GROUPS);
    series.truncate(MAX_BARS_IN_A_GROUP);
    let width = FILLED / series.len() as f64;
    let mark = |(at, (name, own)): (usize, &Series)| {
        let corners = own.iter().filter_map(|(group, height)| {
            let left = groups.iter().position(|it| it == group)? as f64 - FILLED / 2.0 + width * at as f64;
            Some([(left, *height), (left + 0.92 * width, *height)])
        });
        Mark::new(name, Paint::Nth(at), Shape::Bars, corners.flatten())
    };
    let marks = Vec::from_iter(series.iter().enumerate().map(mark));
    let heights = Vec::from_iter(marks.iter().flat_map(|mark| &mark.points).map(|point| point.1));
    if let left_out @ 1.. = all - heights.len() / 2 {
        title += &format!(" ({left_out} more bars are left out)");
    }
    let ticks = groups.iter().zip(0u32..).map(|(name, at)| (f64::from(at), shortened(name, AXIS_CHARS / groups.len())));
    let x = Axis::linear(key, [-0.5, groups.len() as f64 - 0.5], 0.0).with_ticks(ticks.collect());
    let y = Axis::linear(unit, heights.into_iter().chain([0.0]), 0.0);
    (all > 1).then(|| draw(title, &x, &[Panel { y, height: 220, marks }]))?
}

/// One plot for each unit among `results`, with a group of bars for each value of `key`. None without two bars.
pub fn bars(results: &[Shown], key: &str, title: Option<String>) -> Vec<Figure> {
    let plotted = results.iter().filter(|it| it.median.is_some() && !field(it, key).is_empty());
    let figure = |(unit, own): (&String, Vec<&Shown>)| {
        let name = namer(&own, key);
        let bars = own.iter().filter_map(|it| Some((name(it), field(it, key), it.median?))).collect();
        let what = match &unique(own.iter().map(|it| &it.metric))[..] {
            [metric] => metric,
            _ => unit,
        };
        chart(title.clone().unwrap_or(format!("{what} by {key}")), key, unit, bars)
    };
    grouped(plotted.map(|it| (&it.unit, it))).into_iter().filter_map(figure).collect()
}

/// For each entry that ran under a load, its results as a percentage of the idle ones. Times stand apart from rates.
pub fn conditions(results: &[Shown]) -> Vec<Figure> {
    let loaded = results.iter().filter(|it| it.vs_idle.is_some());
    let figure = |((entry, is_time), own): ((&String, bool), Vec<&Shown>)| {
        let name = namer(&own, "condition");
        let idle = unique(own.iter().map(|it| name(it))).into_iter().map(|name| (name, IDLE.to_owned(), 100.0));
        let under_load = own.iter().filter_map(|it| Some((name(it), it.condition.clone(), 100.0 * it.vs_idle?.ratio)));
        let what = match &unique(own.iter().map(|it| &it.metric))[..] {
            [metric] => format!("{entry} {metric}"),
            _ => entry.clone(),
        };
        let title =
            format!("{what}, as sustained, against idle: {} is better", if is_time { "lower" } else { "higher" });
        chart(title, "condition", "% of idle", idle.chain(under_load).collect())
    };
    let by_entry = grouped(loaded.map(|it| ((&it.entry, it.better == Some(Better::Lower)), it)));
    by_entry.into_iter().filter_map(figure).collect()
}
