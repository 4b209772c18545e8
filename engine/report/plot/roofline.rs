//! The measured roofline: the best rate that work of each intensity can reach, given `memory` and `mma`.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::model::IDLE;
use crate::base::units::format_number;
use crate::report::context::Shown;
use crate::report::grid::distinct;
use crate::report::headline::is_sustained;
use crate::results::analysis::in_cache;

/// One for each device and backend that has both measurements.
pub fn rooflines(results: &[Shown]) -> Vec<Figure> {
    let idle = || results.iter().filter(|it| it.condition == IDLE && it.median.is_some_and(|median| median > 0.0));
    let place = |it: &Shown| (it.run_index, it.device.clone().unwrap_or_default(), it.backend.clone());
    let figure = |at: (usize, String, String)| {
        let of = |probe: &'static str, metric: &'static str| {
            idle().filter(|it| place(it) == at && it.probe == probe && it.metric == metric).collect::<Vec<_>>()
        };
        let reads = of("memory", "read").into_iter().filter(|read| !in_cache(read));
        let bandwidth = reads.filter_map(|read| read.median).reduce(f64::max)?;
        let mut rates = of("mma", "throughput");
        // What the device can keep up is the roof; a burst stands in only where nothing was sustained.
        let sustained = |it: &&Shown| is_sustained(it);
        let all_bursts = !rates.iter().any(sustained);
        let roof = |format: String| {
            let mut own: Vec<&Shown> = rates.extract_if(.., |it| it.show("format") == format).collect();
            let kept_up = own.iter().any(sustained);
            own.retain(|it| sustained(it) || !kept_up);
            let burst = if kept_up || all_bursts { "" } else { " (burst)" };
            Some((format!("{format}{burst}"), own.iter().filter_map(|it| it.median).reduce(f64::max)?))
        };
        let formats = distinct(of("mma", "throughput").iter().map(|it| it.show("format"))).0;
        let mut roofs: Vec<(String, f64)> = formats.into_iter().filter_map(roof).collect();
        roofs.sort_by(|a, b| b.1.total_cmp(&a.1));

        let ridge = |rate: f64| rate * 1000.0 / bandwidth;
        let (least, most) = (ridge(roofs.last()?.1) / 20.0, ridge(roofs.first()?.1) * 8.0);
        let flat = |(at, (format, rate)): (usize, &(String, f64))| {
            let label = format!("{format} {} from {:.0} op/B", format_number(*rate), ridge(*rate));
            Mark::new(label, Paint::Nth(at), Shape::Line, [(ridge(*rate), *rate), (most, *rate)])
        };
        let slope = [(least, least * bandwidth / 1000.0), (ridge(roofs[0].1), roofs[0].1)];
        let mut marks =
            vec![Mark::new(format!("read {} GB/s", format_number(bandwidth)), Paint::Ink, Shape::Line, slope)];
        marks.extend(roofs.iter().enumerate().map(flat));
        let y = Axis::log("TFLOPS (TOPS for integers)", [slope[0].1, slope[1].1 * 1.3], false);
        let title =
            format!("Measured roofline of {} ({}, {})", at.1, at.2, if all_bursts { "burst" } else { "sustained" });
        draw(title, &Axis::log("operations per byte read", [least, most], false), &[Panel { y, height: 300, marks }])
    };
    distinct(idle().map(place)).0.into_iter().filter_map(figure).collect()
}
