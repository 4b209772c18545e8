//! The measured roofline: the best rate that work of each intensity can reach, given a read rate and matrix rates.

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::lists::{grouped, unique};
use crate::base::model::{CaseRole, IDLE, MetricRole};
use crate::base::units::format_number;
use crate::report::context::Shown;

/// `None` for a result that is no dense matrix rate.
fn number_format(result: &Shown) -> Option<String> {
    result.dense_format().map(ToString::to_string)
}

/// One for each device and backend that has both measurements.
pub fn rooflines(results: &[Shown]) -> Vec<Figure> {
    let idle = || results.iter().filter(|it| it.condition == IDLE && it.median.is_some_and(|median| median > 0.0));
    let place = |it: &Shown| (it.run_index, it.device.clone().unwrap_or_default(), it.backend.clone());
    let figure = |at: (usize, String, String)| {
        let here = || idle().filter(|it| place(it) == at);
        let reads = here().filter(|it| it.role() == Some(MetricRole::MemoryRead) && !it.in_cache());
        let bandwidth = reads.filter_map(|read| read.median).reduce(f64::max)?;
        let mut rates: Vec<&Shown> = here().filter(|it| number_format(it).is_some()).collect();
        let formats = unique(rates.iter().filter_map(|it| number_format(it)));
        // A roof is the sustained rate, or the burst rate if there is none.
        let sustained = |it: &&Shown| it.is(CaseRole::Sustained);
        let all_bursts = !rates.iter().any(sustained);
        let roof = |format: String| {
            let mut own: Vec<&Shown> = rates.extract_if(.., |it| number_format(it).as_ref() == Some(&format)).collect();
            let kept_up = own.iter().any(sustained);
            own.retain(|it| sustained(it) || !kept_up);
            let burst = if kept_up || all_bursts { "" } else { " (burst)" };
            Some((format!("{format}{burst}"), own.iter().filter_map(|it| it.median).reduce(f64::max)?))
        };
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
        let on_chip = here().filter(|it| it.role() == Some(MetricRole::OnChipRead));
        for (metric, rates) in grouped(on_chip.filter_map(|it| Some((&it.metric, it.median?)))) {
            let rate = rates.into_iter().fold(0.0, f64::max);
            let ends = [least, roofs[0].1 * 1000.0 / rate].map(|intensity| (intensity, intensity * rate / 1000.0));
            let label = format!("{metric} {} GB/s", format_number(rate));
            marks.extend(
                (ends[0].0 < ends[1].0)
                    .then(|| Mark::new(label, Paint::Nth(roofs.len() + marks.len() - 1), Shape::Line, ends)),
            );
        }
        marks.extend(roofs.iter().enumerate().map(flat));
        let y = Axis::log("TFLOPS (TOPS for integers)", [slope[0].1, slope[1].1 * 1.3], false);
        let title =
            format!("Measured roofline of {} ({}, {})", at.1, at.2, if all_bursts { "burst" } else { "sustained" });
        draw(title, &Axis::log("operations per byte read", [least, most], false), &[Panel { y, height: 300, marks }])
    };
    unique(idle().map(place)).into_iter().filter_map(figure).collect()
}
