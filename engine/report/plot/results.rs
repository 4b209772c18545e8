//! Plots of results: a metric over a case key, and each launch over time.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::lists::{grouped, unique};
use crate::base::model::{IDLE, Kind};
use crate::report::context::{Shown, run_label};
use crate::results::record::Flag;

const MAX_LINES: usize = 16;
const MAX_DOTS: usize = 1200;
/// How many results with throttling, two modes or a drift are plotted beyond those that the template asks for.
const MAX_FLAGGED: usize = 2;

#[derive(Debug, Default)]
pub struct LineStyle {
    pub title: Option<String>,
    /// Without a choice, an axis is logarithmic where its values span a factor of 20 or more.
    pub log_x: Option<bool>,
    pub log_y: Option<bool>,
}

fn split<'a, K: std::hash::Hash + Eq + Clone>(
    results: &[&'a Shown],
    key: impl Fn(&Shown) -> K,
) -> Vec<(K, Vec<&'a Shown>)> {
    grouped(results.iter().map(|result| (key(result), *result)))
}

/// One of the result's own fields, or else a key of its case.
pub(super) fn field(result: &Shown, key: &str) -> String {
    match key {
        "run" => run_label(result.run_index),
        "entry" => result.entry.clone(),
        "metric" => result.metric.clone(),
        "condition" => result.condition.clone(),
        key => result.show(key),
    }
}

/// Names a result by what tells it from the others, leaving out the [`field`] `except`.
pub(super) fn namer<'a>(results: &[&'a Shown], except: &str) -> impl Fn(&Shown) -> String + use<'a> {
    type Part<'a> = Box<dyn Fn(&Shown) -> String + 'a>;
    let own = |key: &'static str| (key != except).then(|| Box::new(move |it: &Shown| field(it, key)) as Part);
    let mut parts = Vec::from_iter(["run", "entry", "metric"].into_iter().filter_map(own));
    for key in unique(results.iter().flat_map(|result| result.case.keys()).filter(|key| *key != except)) {
        let is_word = move |it: &Shown| it.case.get(key).is_none_or(|value| value.as_str().is_some());
        parts.push(Box::new(move |it| if is_word(it) { it.show(key) } else { format!("{key}={}", it.show(key)) }));
    }
    parts.extend(own("condition"));
    parts.retain(|part| results.iter().any(|result| part(result) != part(results[0])));
    move |result| parts.iter().map(|part| part(result)).filter(|it| !it.is_empty()).collect::<Vec<_>>().join(", ")
}

pub(super) fn is_wide(values: &[f64]) -> bool {
    let (least, most) = values.iter().fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(*it), most.max(*it)));
    most >= 20.0 * least
}

/// One plot for each unit among `results`, with a line for each value of the other keys. None without two points.
pub fn lines(results: &[Shown], key: &str, style: &LineStyle) -> Vec<Figure> {
    let point = |result: &Shown| result.case.get(key)?.as_f64().zip(result.median);
    let plotted: Vec<&Shown> = results.iter().filter(|result| point(result).is_some()).collect();
    let figure = |(unit, results): (String, Vec<&Shown>)| {
        let mut lines = split(&results, namer(&results, key));
        lines.retain(|(_, members)| members.len() > 1);
        let first = lines.first()?.1[0];
        // If there are too many lines, those measured under load are dropped first.
        lines.sort_by_key(|(_, members)| members[0].condition != IDLE);
        let left_out = lines.len().saturating_sub(MAX_LINES);
        let mut marks = Vec::new();
        for (at, (name, members)) in lines.iter().take(MAX_LINES).enumerate() {
            let mut points: Vec<_> = members.iter().filter_map(|result| point(result)).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            marks.push(Mark::new(name, Paint::Nth(at), Shape::Joined, points));
        }
        let (xs, ys): (Vec<f64>, Vec<f64>) = marks.iter().flat_map(|mark| mark.points.clone()).unzip();
        let is_log = |choice: Option<bool>, values: &[f64]| {
            values.iter().all(|it| *it > 0.0) && choice.unwrap_or(is_wide(values))
        };
        let kind = first.spec.kind_of(key);
        let bytes = matches!(kind, Some(Kind::Bytes | Kind::Size | Kind::List(Kind::Bytes | Kind::Size)));
        let x = if is_log(style.log_x.or(bytes.then_some(true)), &xs) {
            Axis::log(key, xs, bytes)
        } else {
            Axis::linear(key, xs, 0.0)
        };
        let x = match kind.filter(|_| !(bytes && x.log)) {
            Some(kind) => x.relabelled(|tick| kind.show(&((tick * 1e9).round() / 1e9).into())),
            None => x,
        };
        let y = if is_log(style.log_y, &ys) {
            Axis::log(&unit, ys, false)
        } else {
            Axis::linear(&unit, ys.into_iter().chain([0.0]), 0.0)
        };
        let metrics = unique(lines.iter().map(|(_, members)| members[0].metric.as_str()));
        let what = if metrics.len() > 2 { unit.clone() } else { metrics.join(" and ") };
        let mut title = style.title.clone().unwrap_or(format!("{}: {what} by {key}", first.entry));
        if left_out > 0 {
            title += &format!(" ({left_out} more lines are left out)");
        }
        draw(title, &x, &[Panel { y, height: 300, marks }])
    };
    split(&plotted, |result| result.unit.clone()).into_iter().filter_map(figure).collect()
}

/// The launches of the first `most` results, headline ones first, and of those with something to see.
pub fn launches(results: &[Shown], most: usize) -> Vec<Figure> {
    let traced: Vec<&Shown> = results.iter().filter(|it| it.launches().iter().any(|trace| trace.len() > 2)).collect();
    let mut cases = split(&traced, |it| (it.entry.clone(), it.label()));
    cases.sort_by_key(|(_, members)| !members[0].headline);
    let mut rest = cases.split_off(most.min(cases.len()));
    let flagged = |members: &[&Shown], flags: &[Flag]| {
        members.iter().flat_map(|result| &result.flags).any(|flag| flags.contains(flag))
    };
    rest.retain(|(_, members)| flagged(members, &[Flag::TwoModes, Flag::Drift, Flag::Throttled]));
    rest.sort_by_key(|(_, members)| !flagged(members, &[Flag::TwoModes, Flag::Drift]));
    cases.extend(rest.into_iter().take(MAX_FLAGGED));
    cases
        .into_iter()
        .filter_map(|((entry, label), members)| launch_figure(format!("{entry} {label}: each launch"), &members))
        .collect()
}

fn launch_figure(title: String, results: &[&Shown]) -> Option<Figure> {
    let name = namer(results, "");
    let stride = results.iter().flat_map(|it| it.launches()).map(Vec::len).sum::<usize>().div_ceil(MAX_DOTS) | 1;
    let (mut marks, mut throttled, mut borders, mut offset) = (Vec::new(), Vec::new(), Vec::new(), 0.0);
    for (at, result) in results.iter().enumerate() {
        let mut points = Vec::new();
        for trace in result.launches() {
            let (start, end) = (trace.first()?.at_s, trace.last()?.at_s);
            borders.extend((offset > 0.0).then_some((offset, 0.0)));
            for launch in trace.iter().step_by(stride) {
                let point = (offset + launch.at_s - start, f64::from(launch.value));
                if launch.throttled { throttled.push(point) } else { points.push(point) }
            }
            offset += end - start;
        }
        marks.push(Mark::new(name(result), Paint::Nth(at), Shape::Dots, points));
    }
    marks.push(Mark::new("throttled", Paint::Alarm, Shape::Dots, throttled));
    let y = Axis::linear(&results[0].unit, marks.iter().flat_map(|mark| &mark.points).map(|point| point.1), 0.04);
    marks.insert(0, Mark::new("next repeat", Paint::Ink, Shape::Rules, borders.into_iter().take(100)));
    draw(
        title,
        &Axis::linear("seconds, with the repeats end to end", [0.0, offset], 0.0),
        &[Panel { y, height: 190, marks }],
    )
}
