//! One frame: a heading, the meters, and panes that share the rows that are left.

use ratatui::Frame;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};

use super::panes::{self, Pane};
use super::state::State;
use super::{meters, warps};
use crate::base::units::printable;

fn heading(state: &State, width: usize) -> Line<'static> {
    let mut line = Line::from(match state.gpu() {
        Some(gpu) => format!("GPU {}: {}", gpu.index, printable(&gpu.name)).bold(),
        None if state.samples.is_empty() => "echolock top".bold(),
        None => format!("No GPU found; the host: {}", printable(state.env.cpu.model.as_deref().unwrap_or("?"))).bold(),
    });
    if state.gpus().len() > 1 {
        line.push_span(" ");
        line.extend(state.gpus().iter().enumerate().map(|(at, gpu)| {
            let tab = Span::from(format!(
                " {}:{} ",
                gpu.index,
                gpu.util_gpu_pct.map_or("n/a".into(), |it| format!("{it:.0}%"))
            ));
            if at == state.shown { tab.reversed() } else { tab }
        }));
    }
    let host = printable(state.env.host.hostname.as_deref().unwrap_or_default());
    if let Some(room) = width.checked_sub(line.width()).filter(|room| *room > host.len()) {
        line.push_span(format!("{host:>room$}").dim());
    }
    line
}

fn keys(state: &State) -> Line<'static> {
    let keys = [
        ("q", "quit", true),
        ("←→", "GPU", state.gpus().len() > 1),
        ("↑↓", "scroll", state.run.is_some()),
        ("↑↓", "kernel", state.profiles.is_some()),
        ("p", "profile now", state.profiles.is_some()),
    ];
    let offered = keys.into_iter().filter(|(.., offered)| *offered);
    offered.flat_map(|(key, does, _)| [key.bold(), format!(" {does}   ").dim()]).collect()
}

/// How many of `rows` each pane gets for its lines. Each gets one, then the first all that it wants, and then the
/// others take turns.
fn share(wanted: &[usize], mut rows: usize) -> Vec<usize> {
    let mut given = vec![0; wanted.len()];
    let most = wanted.iter().copied().max().unwrap_or(0).min(rows);
    let turns = (0..wanted.len()).chain(std::iter::repeat_n(0, most)).chain((0..most).flat_map(|_| 1..wanted.len()));
    for pane in turns {
        if rows > 0 && given[pane] < wanted[pane] {
            (given[pane], rows) = (given[pane] + 1, rows - 1);
        }
    }
    given
}

fn rule(title: &str, hidden: usize, width: usize) -> Line<'static> {
    let title = format!(" {} ", printable(title)).bold();
    let more = if hidden > 0 { format!(" {hidden} more ─") } else { String::new() };
    let fill = "─".repeat(width.saturating_sub(1 + title.width() + more.chars().count()));
    Line::from(vec!["─".dim(), title, (fill + &more).dim()])
}

pub fn draw(frame: &mut Frame, state: &mut State) {
    let (width, height) = (usize::from(frame.area().width), usize::from(frame.area().height));
    let mut lines = vec![heading(state, width)];
    lines.extend(state.warnings.iter().map(|warning| Line::from(format!("warning: {}", printable(warning))).bold()));
    lines.extend(meters::lines(state, width));

    let mut all: Vec<Pane> = state.run.iter().map(|run| panes::run(run, width)).collect();
    all.extend(state.profiles.as_ref().map(|profiles| warps::pane(profiles, &mut state.scroll, width)));
    all.extend(state.gpu().map(panes::processes));
    all.push(panes::kernel_log(state, width));

    let wanted: Vec<_> = all.iter().map(|pane| pane.lines.len()).collect();
    let rows = height.saturating_sub(lines.len() + all.len() + 1);
    for (at, (mut pane, rows)) in all.into_iter().zip(share(&wanted, rows)).enumerate() {
        if at == 0 && state.run.is_some() {
            state.scroll = state.scroll.min(pane.lines.len() - rows.max(1));
            pane.lines.drain(1..1 + state.scroll);
        }
        lines.push(rule(&pane.title, pane.lines.len() - rows, width));
        lines.extend(pane.lines.into_iter().take(rows));
    }
    lines.resize(height.saturating_sub(1), Line::default());
    lines.push(keys(state));
    frame.render_widget(Text::from(lines), frame.area());
}
