//! A history as a page: the runs at which results stepped and what changed there, then every result over time.

use super::document::{Document, arrow, signed};
use super::plot;
use super::table::Table;
use crate::base::lists::{grouped, some_of};
use crate::base::model::Verdict;
use crate::base::stats::median;
use crate::base::units::{Scaled, counted, format_number, format_quantity};
use crate::results::analysis::history::{History, LevelChange, Trend};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: usize = 30;
/// The bars span at least this share of the values, so that a steady result looks steady.
const MIN_SPAN: f64 = 0.1;
/// How many of the latest steps get a section. The table and the plots show them all.
const MAX_EVENTS: usize = 20;
const MAX_PLOTS: usize = 200;

/// A bar for each run, or for the median of a few: `·` where there is no number, and `x` for a wrong answer.
fn bars(trend: &Trend) -> String {
    let chunks: Vec<_> = trend.points.chunks(trend.points.len().div_ceil(MAX_BARS).max(1)).collect();
    let levels: Vec<Option<f64>> =
        chunks.iter().map(|chunk| median(&chunk.iter().filter_map(|it| it.median).collect::<Vec<_>>())).collect();
    let end = |pick: fn(f64, f64) -> f64| levels.iter().flatten().copied().reduce(pick).unwrap_or(0.0);
    let (least, most) = (end(f64::min), end(f64::max));
    let span = (most - least).max(MIN_SPAN * most.abs()).max(f64::MIN_POSITIVE);
    let bar = |(chunk, level): (&&[crate::results::analysis::history::Point], &Option<f64>)| match level {
        _ if chunk.iter().any(|point| point.verdict == Verdict::Wrong) => 'x',
        Some(level) => BARS[((0.5 + (level - (least + most) / 2.0) / span) * 7.0 + 0.25).round().min(7.0) as usize],
        None => '·',
    };
    chunks.iter().zip(&levels).map(bar).collect()
}

fn events(page: &mut Document, history: &History) {
    let steps = history.series.iter().flat_map(|trend| trend.steps.iter().map(move |step| (step.at, (trend, step))));
    let mut events = grouped(steps);
    events.sort_by_key(|(at, _)| *at);
    if events.len() > MAX_EVENTS {
        page.paragraph(format!("Results stepped at {} runs. These are the last {MAX_EVENTS}.", events.len()));
    }
    for (at, steps) in &events[events.len().saturating_sub(MAX_EVENTS)..] {
        page.heading(format!("Stepped at {}", history.runs[*at].run));
        let mut table = Table::new(["Host", "Result"], ["From", "To", "Change", "Verdict"]);
        for (trend, step) in steps {
            let [from, to] = [step.from, step.to].map(|level| format_quantity(level, &trend.subject.unit));
            let (host, verdict) =
                (trend.host.clone().unwrap_or_default(), step.verdict.map(|call| call.to_string()).unwrap_or_default());
            table.row([host, trend.subject.title.clone(), from, to, signed(step.change_pct), verdict]);
        }
        page.table(table, true);
        let by_host =
            grouped(steps.iter().map(|(trend, step): &(&Trend, &LevelChange)| ((&trend.host, &step.changes), ())));
        let changes = by_host.iter().flat_map(|((host, changes), _)| changes.iter().map(|it| (it, (*host).clone())));
        let line = |(difference, hosts): (_, Vec<Option<String>>)| match Vec::from_iter(hosts.into_iter().flatten()) {
            hosts if hosts.is_empty() => arrow(difference),
            hosts => format!("{} (on {})", arrow(difference), some_of(&hosts, ", ")),
        };
        let lines: Vec<String> = grouped(changes).into_iter().map(line).collect();
        page.paragraph(if lines.is_empty() { "No change is on record there." } else { "What changed there:" });
        page.list(lines);
    }
}

/// `plotted` says whether the page will be shown where plots can be.
pub fn history(history: &History, plotted: bool) -> Document {
    let stepped = history.series.iter().filter(|trend| !trend.steps.is_empty()).count();
    let scope = format!("{} over {}", counted(history.series.len(), "result"), counted(history.runs.len(), "run"));
    let mut page = match stepped {
        0 => Document::new("echolock history", "No step", format!("none found in {scope}")),
        _ => Document::new("echolock history", "Stepped", format!("{stepped} of {scope}")),
    };
    if let [first, .., last] = &history.runs[..] {
        page.paragraph(format!("From {} to {}.", first.run, last.run));
    }
    page.list(history.runs.iter().filter_map(|run| {
        let note = run.accepted.as_ref()?.note.as_ref().map(|note| format!(": {note}"));
        Some(format!("{} was accepted{}", run.run, note.unwrap_or_default()))
    }));
    events(&mut page, history);
    let mut room = MAX_PLOTS;
    for ((plan, device, backend), mut trends) in
        grouped(history.series.iter().map(|trend| ((&trend.plan, &trend.device, &trend.backend), trend)))
    {
        page.heading(format!("{plan} on {} ({backend})", device.as_deref().unwrap_or("an unnamed device")));
        trends.sort_by_key(|trend| (trend.steps.is_empty(), !trend.headline));
        let mut table = Table::new(["Host", "Result", "Over time"], ["Runs", "Range", "Latest", "Steps", "Wrong"]);
        for trend in &trends {
            let values = || trend.points.iter().filter_map(|point| point.median);
            let range = values().reduce(f64::min).zip(values().reduce(f64::max));
            let wrong = trend.points.iter().filter(|point| point.verdict == Verdict::Wrong).count();
            let count = |count: usize| if count > 0 { format_number(count as f64) } else { String::new() };
            let scaled = Scaled::to_fit(values().next_back().unwrap_or(1.0), &trend.subject.unit);
            table.row([
                trend.host.clone().unwrap_or_default(),
                trend.subject.title.clone(),
                bars(trend),
                count(trend.points.len()),
                range.map(|(low, high)| super::headline::range(scaled, [low, high])).unwrap_or_default(),
                values().next_back().map(|it| format_quantity(it, &trend.subject.unit)).unwrap_or_default(),
                count(trend.steps.len()),
                count(wrong),
            ]);
        }
        page.table(table, true);
        let figures = plot::trends(history, &trends, if plotted { room } else { 0 });
        room -= figures.len();
        page.plots(figures);
    }
    page
}
