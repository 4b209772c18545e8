//! A sweep: for each swept key, every configuration's figure at each of its values, and a line through the best.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::lists::{grouped, unique};
use crate::base::model::Better;
use crate::report::context::{Shown, run_label};

const MAX_KEYS: usize = 6;
const MAX_TICKS: usize = 12;

fn figure(results: &[&Shown], key: &str) -> Option<Figure> {
    let mut values = unique(results.iter().filter_map(|result| result.case.get(key)));
    if values.iter().all(|value| value.as_f64().is_some()) {
        values.sort_by(|a, b| a.as_f64().unwrap_or_default().total_cmp(&b.as_f64().unwrap_or_default()));
    }
    let first = results.first().filter(|_| values.len() > 1)?;
    let places: std::collections::HashMap<_, _> = values.iter().copied().zip(0u32..).collect();
    let point = |result: &&Shown| Some((*places.get(result.case.get(key)?)?, result.median?));
    let best_of = if first.better == Some(Better::Lower) { f64::min } else { f64::max };
    let sides = grouped(results.iter().map(|result| ((result.run_index, &result.condition), *result)));
    let mut marks = Vec::new();
    for (at, ((run, condition), own)) in sides.iter().enumerate() {
        let mut columns = grouped(own.iter().filter_map(point));
        columns.sort_by_key(|(place, _)| *place);
        let side = if sides.len() > 1 { format!(" ({}, {condition})", run_label(*run)) } else { String::new() };
        if own.len() > columns.len() {
            let dots = own.iter().filter_map(point).map(|(place, median)| (f64::from(place), median));
            marks.push(Mark::new(if at == 0 { "each configuration" } else { "" }, Paint::Ink, Shape::Dots, dots));
        }
        let best =
            columns.into_iter().filter_map(|(place, all)| Some((f64::from(place), all.into_iter().reduce(best_of)?)));
        marks.push(Mark::new(format!("the best{side}"), Paint::Nth(at), Shape::Joined, best));
    }
    let ticks = values.iter().zip(0u32..).step_by(values.len().div_ceil(MAX_TICKS));
    let ticks = ticks.map(|(value, place)| (f64::from(place), first.spec.show(key, value))).collect();
    let x = Axis::linear(key, [0.0, values.len() as f64 - 1.0], 0.0).with_ticks(ticks);
    let medians = Vec::from_iter(results.iter().filter_map(|result| result.median));
    let y = match super::results::is_wide(&medians) {
        true => Axis::log(&first.unit, medians, false),
        false => Axis::linear(&first.unit, medians, 0.1),
    };
    draw(format!("{}: {} by {key}", first.entry, first.metric), &x, &[Panel { y, height: 240, marks }])
}

/// For each entry and metric among `results`. The values of a key stand evenly apart, since they need not be numbers.
pub fn sweeps(results: &[Shown]) -> Vec<Figure> {
    let measured = results.iter().filter(|result| result.median.is_some());
    let figures = |(_, own): (_, Vec<&Shown>)| {
        let keys = unique(own.iter().flat_map(|result| result.case.keys()));
        Vec::from_iter(keys.into_iter().filter_map(|key| figure(&own, key)).take(MAX_KEYS))
    };
    grouped(measured.map(|result| ((&result.entry, &result.metric), result))).into_iter().flat_map(figures).collect()
}
