//! Results over many runs, with a rule where one stepped.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::lists::grouped;
use crate::base::stats::median;
use crate::results::analysis::history::{History, Trend};

const MAX_LINES: usize = 8;
const MAX_TICKS: usize = 6;
/// Past this many runs, a dot for each would hide the line.
const MAX_DOTTED: usize = 60;

/// One plot for each of the first `most` metrics among `trends`, with a line for each of its first hosts and cases.
pub fn trends(history: &History, trends: &[&Trend], most: usize) -> Vec<Figure> {
    let metrics = grouped(trends.iter().map(|it| ((&it.subject.entry, &it.subject.metric, &it.subject.unit), *it)));
    metrics.into_iter().filter_map(|(_, trends)| figure(history, &trends)).take(most).collect()
}

fn runs_axis(history: &History, first: usize, last: usize) -> Axis {
    let span = history.runs[first].started.zip(history.runs[last].started).map(|(from, to)| to.duration_since(from));
    let form =
        if span.is_some_and(|span| span.as_hours() < 24 * MAX_TICKS as i64) { "%m-%d %H:%M" } else { "%Y-%m-%d" };
    let label = |at: usize| history.runs[at].started.map_or((at + 1).to_string(), |it| it.strftime(form).to_string());
    let ticks = (first..=last).step_by((last - first + 1).div_ceil(MAX_TICKS)).map(|at| (at as f64, label(at)));
    Axis::linear("runs, by their start (UTC)", [first as f64, last as f64], 0.0).with_ticks(ticks.collect())
}

fn figure(history: &History, trends: &[&Trend]) -> Option<Figure> {
    let points = |trend: &Trend| trend.points.iter().filter_map(|it| Some((it.at as f64, it.median?))).collect();
    let mut lines: Vec<(&Trend, Vec<(f64, f64)>)> = trends.iter().map(|trend| (*trend, points(trend))).collect();
    lines.retain(|(_, points)| points.len() > 1);
    let left_out = lines.split_off(lines.len().min(MAX_LINES)).len();
    let subject = &lines.first()?.0.subject;
    // On one scale, lines that lie far apart would each look flat, and a step of a few percent would be lost.
    let middle = |points: &[(f64, f64)]| median(&points.iter().map(|it| it.1).collect::<Vec<_>>()).unwrap_or(0.0);
    let middles: Vec<f64> = lines.iter().map(|(_, points)| middle(points)).collect();
    let relative = middles.iter().all(|it| *it > 0.0) && middles.iter().any(|it| (it / middles[0]).ln().abs() > 0.2);

    let metric = format!("{} {}", subject.entry, subject.metric);
    let rules = lines.iter().flat_map(|(trend, _)| &trend.steps).map(|step| (step.at as f64 - 0.5, 0.0));
    let mut marks = vec![Mark::new("step", Paint::Alarm, Shape::Rules, rules)];
    for (at, (trend, points)) in lines.iter().enumerate() {
        let case = trend.subject.title.strip_prefix(&metric).unwrap_or_default().trim().replace(['(', ')'], "");
        let name = trend.host.iter().cloned().chain([case]).collect::<Vec<_>>().join(" ");
        let name = if name.is_empty() && lines.len() > 1 { trend.subject.condition.clone() } else { name };
        let shape = if points.len() > MAX_DOTTED { Shape::Line } else { Shape::Joined };
        let scale = if relative { 100.0 / middles[at] } else { 1.0 };
        marks.push(Mark::new(name.trim(), Paint::Nth(at), shape, points.iter().map(|(x, y)| (*x, y * scale))));
    }
    let all = || marks[1..].iter().flat_map(|mark| &mark.points);
    let mut x = runs_axis(history, all().map(|it| it.0 as usize).min()?, all().map(|it| it.0 as usize).max()?);
    let y = Axis::linear(if relative { "% of own median" } else { &subject.unit }, all().map(|it| it.1), 0.08);
    x.title.extend((left_out > 0).then(|| format!("; {left_out} more lines are left out")));
    draw(format!("{metric} over time"), &x, &[Panel { y, height: 200, marks }])
}
