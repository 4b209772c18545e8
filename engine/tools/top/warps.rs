//! The pane of a profiled kernel: one SM's warp slots, beside the figures that say why it is slow.

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::meters::bar;
use super::panes::{Pane, wrapped};
use super::state::Profiles;
use crate::base::units::{format_number, format_seconds, printable};
use crate::tools::profile::{Figure, ProfiledKernel};

/// An SM's slots are shared among four schedulers.
const ROWS: usize = 4;
/// The warp slots of the largest SM.
const MAX_SLOTS: u32 = 64;
const SHARE_WIDTH: usize = 8;
const THROUGHPUTS: [(Figure, &str); ROWS] =
    [(Figure::DramPct, "DRAM"), (Figure::L2Pct, "L2"), (Figure::L1Pct, "L1"), (Figure::SmPct, "SM")];

/// The symbol of a warp slot. `kind` is 0 if a warp filled it, 1 if one could have, and 2 if the kernel's resources
/// rule it out.
fn slot(kind: usize) -> Span<'static> {
    match kind {
        0 => "■ ".green(),
        1 => "□ ".yellow(),
        _ => "· ".dim(),
    }
}

fn percent(kernel: &ProfiledKernel, figure: Figure) -> Span<'static> {
    match kernel.get(figure) {
        None => "n/a".dim(),
        Some(percent) if kernel.impossible.contains(&figure) => format!("{percent:.0}%!").red().bold(),
        Some(percent) => format!("{percent:.0}%").bold(),
    }
}

fn rows(kernel: &ProfiledKernel) -> impl Iterator<Item = Line<'static>> {
    let slots = kernel.max_warps_per_sm.unwrap_or(0).min(MAX_SLOTS) as usize;
    let occupancies = [Figure::AchievedOccupancyPct, Figure::TheoreticalOccupancyPct];
    let ends = occupancies.map(|figure| (kernel.get(figure).unwrap_or(0.0) / 100.0 * slots as f64).round() as usize);
    let limiters: Vec<_> = kernel.limiters.iter().map(ToString::to_string).collect();
    let limit = match kernel.get(Figure::TheoreticalOccupancyPct) {
        Some(..100.0) => format!("barred by {}", limiters.join(", ")),
        _ => "none is barred".into(),
    };
    let legends = [
        vec![slot(0), "achieved ".into(), percent(kernel, occupancies[0])],
        vec![slot(1), "theoretical ".into(), percent(kernel, occupancies[1])],
        vec![slot(2), limit.into()],
        vec![format!("{slots} warp slots an SM").dim()],
    ];
    legends.into_iter().zip(THROUGHPUTS).enumerate().map(move |(row, (legend, (figure, label)))| {
        let mut line = Line::from(format!("{label:5}"));
        line.extend(bar(kernel.get(figure).unwrap_or(0.0) / 100.0, SHARE_WIDTH, Color::Green));
        let value = percent(kernel, figure);
        line.push_span(Span::styled(format!(" {:6}", value.content), value.style));
        line.extend((row..slots).step_by(ROWS).map(|at| slot(ends.iter().position(|end| at < *end).unwrap_or(2))));
        line.push_span(" ");
        line.extend(legend);
        line
    })
}

/// `shown` chooses among the kernels, and is brought into range.
pub fn pane(profiles: &Profiles, shown: &mut usize, width: usize) -> Pane {
    let mut lines = Vec::new();
    if let Some(error) = &profiles.error {
        lines.extend(wrapped(&error.message, width, Color::Red));
        lines.extend(error.printed.iter().find(|line| line.contains("error")).map(|line| printable(line).into()));
    }
    let busy = if profiles.running { ", profiling…" } else { "" };
    let Some((profile, time)) = profiles.last_good.as_ref().filter(|(profile, _)| !profile.kernels.is_empty()) else {
        return Pane { title: format!("Kernel{busy}"), lines };
    };
    *shown = (*shown).min(profile.kernels.len() - 1);
    let kernel = &profile.kernels[*shown];
    lines.extend(profile.failure.iter().flat_map(|why| wrapped(why, width, Color::Red)));
    let facts = [
        kernel.get(Figure::DurationNs).map(|ns| format_seconds(ns / 1e9)),
        kernel.get(Figure::Blocks).map(|blocks| format!("grid {}", format_number(blocks))),
        kernel.get(Figure::ThreadsPerBlock).map(|threads| format!("block {threads}")),
        kernel.get(Figure::Registers).map(|registers| format!("{registers} registers")),
        (!kernel.impossible.is_empty()).then(|| "! impossible, and shown as ncu gave it".into()),
    ];
    lines.push(facts.into_iter().flatten().collect::<Vec<_>>().join(", ").into());
    lines.extend(rows(kernel));
    lines.extend(wrapped(&kernel.reading.text, width, Color::Reset));
    lines.extend(kernel.advice.iter().chain(&profile.notes).flat_map(|text| wrapped(text, width, Color::Reset)));
    let (name, count) = (kernel.name.split('(').next().unwrap_or_default(), profile.kernels.len());
    Pane { title: format!("Kernel {}/{count} at {time}{busy}: {name}", *shown + 1), lines }
}
