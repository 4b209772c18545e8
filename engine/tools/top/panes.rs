//! The panes below the meters: the GPU's processes, the kernel log, and a run's steps and results.

use std::cmp::Reverse;

use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use super::meters::bar;
use super::state::State;
use crate::base::model::{Finding, Severity, StepStatus, Verdict};
use crate::base::units::{counted, format_bytes, printable};
use crate::report::headline;
use crate::results::record::{GpuSample, ProcessKind, RunResult, RunStatus, Summary};

const PROGRESS_WIDTH: usize = 16;
/// The columns for a result's value, its share of the declared figure, and its status.
const FIGURES_WIDTH: usize = 36;

pub struct Pane {
    pub title: String,
    pub lines: Vec<Line<'static>>,
}

fn text_pane(title: &str, text: &str) -> Pane {
    Pane { title: title.into(), lines: vec![printable(text).dim().into()] }
}

pub fn wrapped(text: &str, width: usize, color: Color) -> impl Iterator<Item = Line<'static>> + use<> {
    let mut lines = Vec::<String>::new();
    for word in printable(text).split_whitespace() {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.into_iter().map(move |line| line.fg(color).into())
}

pub fn processes(gpu: &GpuSample) -> Pane {
    let mut processes: Vec<_> = match &gpu.processes {
        None => {
            return text_pane("Processes", &format!("n/a: {}", gpu.unavailable.get("processes").map_or("", |why| why)));
        }
        Some(processes) if processes.is_empty() => return text_pane("Processes", "none"),
        Some(processes) => processes.iter().collect(),
    };
    processes.sort_by_key(|process| (process.kind != ProcessKind::Compute, Reverse(process.memory_bytes)));
    let lines = processes.iter().map(|process| {
        let kind = if process.kind == ProcessKind::Compute { "compute" } else { "graphics" };
        let memory = process.memory_bytes.map(format_bytes).unwrap_or_default();
        let name = printable(process.name.as_deref().unwrap_or("(name not visible)"));
        format!("{:<9} {kind:<8} {memory:>10}  {name}", process.pid).into()
    });
    Pane { title: format!("Processes: {}", processes.len()), lines: lines.collect() }
}

pub fn kernel_log(state: &State, width: usize) -> Pane {
    let mut title = format!("Kernel log: {}", counted(state.event_count as usize, "event"));
    title.extend(state.kernel_log.lost.filter(|lost| *lost > 0).map(|lost| format!(", {lost} lines lost")));
    let events = state.events.iter().flat_map(|(time, event)| {
        // An Xid's own line does not say what it means.
        let text = match (event.xid, &event.device, &event.explanation) {
            (Some(_), Some(device), Some(meaning)) => format!("{time} {device} {meaning}"),
            _ => format!("{time} {}: {}", event.category, event.message),
        };
        wrapped(&text, width, if event.fault { Color::Red } else { Color::Yellow })
    });
    match &state.kernel_log.reason {
        Some(why) => {
            let lines = wrapped(why, width, Color::Yellow).chain(events).collect();
            Pane { title: "Kernel log: not watched".into(), lines }
        }
        None if state.events.is_empty() => text_pane(&title, "no fault since top started"),
        None => Pane { title, lines: events.collect() },
    }
}

/// `text` in exactly `width` columns. A long one is cut in the middle, since results' titles differ at both ends.
fn fitted(text: &str, width: usize) -> String {
    let all: Vec<char> = printable(text).chars().collect();
    if all.len() <= width {
        return format!("{:width$}", String::from_iter(all));
    }
    all[..width / 2].iter().chain(&['…']).chain(&all[all.len() - width.saturating_sub(1) / 2..]).collect()
}

fn result(result: &RunResult, title_width: usize) -> Line<'static> {
    let (measured, share) = (printable(&headline::measured(result)), headline::share(result));
    let missed = result.missed_expectation().then(|| "MISSED".to_owned());
    let marks: Vec<_> = missed.into_iter().chain(headline::marks(result, false)).collect();
    let line =
        Line::from(format!("{} {measured:>16} {share:>7}  {}", fitted(&result.title(), title_width), marks.join(", ")));
    match result.verdict {
        _ if result.verdict == Verdict::Wrong || result.missed_expectation() => line.red(),
        Verdict::Unsupported => line.dim(),
        _ => line,
    }
}

fn progress(run: &Summary) -> Line<'static> {
    let steps = &run.about.steps;
    let in_flight = steps.other.iter().find(|step| step.status == StepStatus::Incomplete);
    let ended = steps.ok + steps.other.iter().filter(|step| step.status != StepStatus::Incomplete).count();
    let mut line = Line::from_iter(bar(ended as f64 / steps.planned.max(1) as f64, PROGRESS_WIDTH, Color::Green));
    line.push_span(format!(" {ended}/{} steps  ", steps.planned));
    let (word, detail) = headline::verdict(run);
    line.push_span(match (run.status, in_flight) {
        (RunStatus::Running, Some(step)) => format!("running {}", printable(&step.step)).bold(),
        (RunStatus::Running, None) => "running".bold(),
        (RunStatus::Ok, _) => format!("{word}: {detail}").green().bold(),
        _ => format!("{word}: {detail}").red().bold(),
    });
    line
}

/// The run's pane. Its progress line stays in view, and the results scroll beneath it.
pub fn run(run: &Result<Box<Summary>, String>, width: usize) -> Pane {
    let run = match run {
        Ok(run) => run,
        Err(why) => return text_pane("Run", why),
    };
    let news =
        run.findings.iter().filter(|finding| run.status != RunStatus::Running || finding.kind != Finding::INCOMPLETE);
    let findings = news.filter_map(|finding| match finding.severity {
        Severity::Fail => Some(wrapped(&format!("FAIL {}", finding.message), width, Color::Red)),
        Severity::Warn => Some(wrapped(&format!("warn {}", finding.message), width, Color::Yellow)),
        Severity::Note => None,
    });
    let longest = run.results.iter().map(|result| result.title().chars().count()).max().unwrap_or(0);
    let title_width = longest.min(width.saturating_sub(FIGURES_WIDTH));
    let results = run.results.iter().map(|each| result(each, title_width));
    Pane {
        title: format!("Run {}", run.run_id),
        lines: [progress(run)].into_iter().chain(findings.flatten()).chain(results).collect(),
    }
}
