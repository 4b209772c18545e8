//! Each host of a group against the group's medians.

use std::collections::HashSet;

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::base::stats::{quantile, sorted};
use crate::report::escape;
use crate::results::analysis::fleet::{Group, Outlier};

const MAX_TICKS: usize = 8;

/// For each host, the lowest, the middle and the highest of its results, and those that make it an outlier.
pub fn spread(group: &Group, outliers: &[Outlier]) -> Option<Figure> {
    let named = outliers.iter().filter(|odd| odd.device == group.device);
    let named: HashSet<_> = named.flat_map(|odd| odd.results.iter().map(|it| (&odd.host, &it.subject.title))).collect();
    let (mut usual, mut odd) = (Vec::new(), Vec::new());
    for (at, host) in group.hosts.iter().enumerate() {
        let mut shares = Vec::new();
        for metric in group.metrics.iter().filter(|metric| metric.median > 0.0 && metric.worst.is_some()) {
            let share = metric.values[at].map(|value| value / metric.median * 100.0);
            match named.contains(&(host, &metric.subject.title)) {
                true => odd.extend(share.map(|share| (at as f64, share))),
                false => shares.extend(share),
            }
        }
        let shares = sorted(&shares);
        usual.extend([0.0, 0.5, 1.0].into_iter().filter_map(|share| Some((at as f64, quantile(&shares, share)?))));
    }
    if usual.is_empty() {
        return None;
    }
    let ticks = group.hosts.iter().enumerate().step_by(group.hosts.len().div_ceil(MAX_TICKS));
    let ticks = ticks.map(|(at, host)| (at as f64, escape::shortened(host, 14))).collect();
    let x = Axis::linear("hosts", [-0.5, group.hosts.len() as f64 - 0.5], 0.0).with_ticks(ticks);
    let y = Axis::linear("% of the fleet's median", usual.iter().chain(&odd).map(|point| point.1), 0.12);
    let marks = vec![
        Mark::new("a host's lowest, middle and highest result", Paint::Nth(0), Shape::Dots, usual),
        Mark::new("outlier", Paint::Alarm, Shape::Dots, odd),
    ];
    draw(format!("Spread of {} ({})", group.device, group.backend), &x, &[Panel { y, height: 240, marks }])
}
