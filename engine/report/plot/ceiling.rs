//! An engine's `decode` by depth, under its model's ceiling.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use super::results::namer;
use crate::base::lists::grouped;
use crate::report::context::Shown;

const MAX_LINES: usize = 8;

/// One plot for each entry that has ceilings, with a line for each value of the case keys that are not the depth.
pub fn ceilings(results: &[Shown]) -> Vec<Figure> {
    let point = |result: &Shown| {
        let ceiling = result.ceiling.as_ref()?;
        Some((ceiling.reads.depth as f64, result.median?, ceiling.tokens_per_s?))
    };
    let figure = |(entry, results): (&String, Vec<&Shown>)| {
        let name = namer(&results, if results[0].case.contains_key("depth") { "depth" } else { "prompt_tokens" });
        let lines = grouped(results.iter().filter_map(|result| Some((name(result), point(result)?))));
        let (mut engines, mut limits) = (Vec::new(), Vec::new());
        for (at, (name, mut points)) in lines.into_iter().take(MAX_LINES).enumerate() {
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let label = |what: &str| if name.is_empty() { what.to_owned() } else { format!("{what}, {name}") };
            engines.push(Mark::new(
                label("engine"),
                Paint::Nth(at),
                Shape::Joined,
                points.iter().map(|it| (it.0, it.1)),
            ));
            // A line needs two points to be seen.
            let shape = if points.len() > 1 { Shape::Line } else { Shape::Joined };
            limits.push(Mark::new(label("ceiling"), Paint::Nth(at), shape, points.iter().map(|it| (it.0, it.2))));
        }
        if limits.iter().all(|limit| limit.points == limits[0].points) {
            limits.truncate(1);
            (limits[0].label, limits[0].paint) = ("ceiling".into(), Paint::Ink);
        }
        let marks: Vec<_> = limits.into_iter().chain(engines).collect();
        let (xs, ys): (Vec<f64>, Vec<f64>) =
            marks.iter().flat_map(|mark| mark.points.clone()).chain([(0.0, 0.0)]).unzip();
        let (x, y) = (Axis::linear("tokens in the context", xs, 0.0), Axis::linear(&results[0].unit, ys, 0.0));
        draw(format!("{entry}: decode and its ceiling by depth"), &x, &[Panel { y, height: 300, marks }])
    };
    let plotted = results.iter().filter(|result| point(result).is_some());
    grouped(plotted.map(|result| (&result.entry, result))).into_iter().filter_map(figure).collect()
}
