//! A run over time: its steps, the device's clock, power and temperature, and the kernel's events.

use indexmap::IndexSet;

use super::Figure;
use super::axis::Axis;
use super::chart::{Mark, Paint, Panel, Shape, draw};
use crate::results::analysis::{Run, SensorValues};

/// Bands closer than this share of the run are drawn as one, which bounds the file however many steps there are.
const FINEST: f64 = 1.0 / 700.0;
const MAX_ENTRIES: usize = 16;

/// One for each device with readings, or else one of the steps alone.
pub fn timelines(run: &Run) -> Vec<Figure> {
    let names = run.summary.about.devices.iter().map(|device| format!("Timeline of {}", device.name));
    let all = &run.timeline.readings;
    // One GPU that was measured through two backends has its readings twice.
    let named = all.iter().zip(names.chain(["Timeline".to_owned()])).enumerate();
    let sampled = named.filter(|(at, (readings, _))| !all[..*at].contains(readings)).map(|(_, named)| named);
    let figures: Vec<Figure> =
        sampled.filter(|(readings, _)| readings.len() > 1).filter_map(|(it, title)| figure(run, title, it)).collect();
    let worth_seeing = run.timeline.steps.len() > 1 || !run.summary.about.kernel_events.is_empty();
    if figures.is_empty() && worth_seeing { figure(run, "Timeline".into(), &[]).into_iter().collect() } else { figures }
}

fn figure(run: &Run, title: String, readings: &[SensorValues]) -> Option<Figure> {
    let (steps, events) = (&run.timeline.steps, &run.summary.about.kernel_events);
    let ends = steps
        .iter()
        .map(|step| step.to_s)
        .chain(readings.iter().map(|it| it.at_s))
        .chain(events.iter().map(|it| it.at_s));
    let end_s = ends.reduce(f64::max)?;
    let (unit, per) = [("hours", 3600.0), ("minutes", 60.0)]
        .into_iter()
        .find(|(_, per)| end_s > 4.0 * per)
        .unwrap_or(("seconds", 1.0));
    let rules = || {
        Mark::new("kernel event", Paint::Alarm, Shape::Rules, events.iter().take(200).map(|it| (it.at_s / per, 0.0)))
    };

    let entries: IndexSet<&str> = steps.iter().map(|step| step.entry.as_str()).collect();
    let named = entries.iter().take(MAX_ENTRIES).enumerate();
    let mut bands: Vec<Mark> = named.map(|(at, entry)| Mark::new(*entry, Paint::Nth(at), Shape::Bands, [])).collect();
    bands.extend(
        [("other entries", Paint::Ink), ("failed step", Paint::Alarm)]
            .map(|(label, paint)| Mark::new(label, paint, Shape::Bands, [])),
    );
    let others = bands.len() - 2;
    for step in steps.iter() {
        let place = entries.get_index_of(step.entry.as_str()).unwrap_or(others);
        let points = &mut bands[if step.failed { others + 1 } else { place.min(others) }].points;
        let (from, to) = (step.from_s / per, step.to_s.max(step.from_s + FINEST * end_s) / per);
        match points.last_mut() {
            Some(last) if (from - last.0).abs() < FINEST * end_s / per => last.0 = to,
            _ => points.extend([(from, 0.0), (to, 0.0)]),
        }
    }
    bands.push(rules());
    let mut panels =
        vec![Panel { y: Axis::linear("steps", [0.0, 1.0], 0.0).with_ticks(Vec::new()), height: 44, marks: bands }];

    type Read = fn(&SensorValues) -> Option<f64>;
    let sensors: [(&str, Read); 3] =
        [("clock, MHz", |it| it.sm_clock_mhz), ("power, W", |it| it.power_w), ("°C", |it| it.temp_c)];
    for (name, read) in sensors.into_iter().filter(|(_, read)| readings.iter().any(|it| read(it).is_some())) {
        // A missing reading is a gap in the line, not a value.
        let stretches = readings.split(|it| read(it).is_none()).filter(|stretch| !stretch.is_empty());
        let line = |stretch: &[SensorValues]| {
            let shape = if stretch.len() > 1 { Shape::Line } else { Shape::Dots };
            Mark::new("", Paint::Ink, shape, stretch.iter().filter_map(|it| Some((it.at_s / per, read(it)?))))
        };
        let y = Axis::linear(name, readings.iter().filter_map(read), 0.3);
        panels.push(Panel { y, height: 115, marks: stretches.map(line).chain([rules()]).collect() });
    }
    draw(title, &Axis::linear(format!("{unit} into the run"), [0.0, end_s / per], 0.0), &panels)
}
