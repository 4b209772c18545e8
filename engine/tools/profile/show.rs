//! A profile as text for a terminal, with what changed since an earlier one.

use super::kernel::SHARES;
use super::{Figure, Profile, ProfiledKernel};
use crate::base::units::{counted, format_bytes, format_number, format_quantity, format_seconds, printable};
use crate::report::Table;

const BAR_CELLS: usize = 20;
const LONGEST_NAME: usize = 160;
/// A percentage that moved by less than this is shown as unchanged.
const MIN_POINTS: f64 = 0.5;

struct Pair<'a> {
    now: &'a ProfiledKernel,
    before: Option<&'a ProfiledKernel>,
}

impl Pair<'_> {
    /// What `describe` says of the kernel, with what it said in the previous profile if that differs.
    fn text(&self, describe: impl Fn(&ProfiledKernel) -> Option<String>) -> String {
        let now = describe(self.now).unwrap_or("not counted".into());
        match self.before.and_then(describe).filter(|before| *before != now) {
            Some(before) => format!("{now}  (was {before})"),
            None => now,
        }
    }

    fn flag(&self, figure: Figure) -> &'static str {
        if self.now.impossible.contains(&figure) { "  ! impossible" } else { "" }
    }

    fn duration(&self) -> String {
        let Some(ns) = self.now.get(Figure::DurationNs) else { return "not counted".into() };
        let before = self.before.and_then(|before| before.get(Figure::DurationNs)).filter(|before| *before > 0.0);
        let change =
            |before: f64| format!("  ({:+.1}%, was {})", 100.0 * (ns / before - 1.0), format_seconds(before / 1e9));
        format!(
            "{}{}{}",
            format_seconds(ns / 1e9),
            before.map(change).unwrap_or_default(),
            self.flag(Figure::DurationNs)
        )
    }

    fn share(&self, figure: Figure) -> String {
        let Some(percent) = self.now.get(figure) else { return "not counted".into() };
        let filled = ((percent / 100.0 * BAR_CELLS as f64).round() as usize).min(BAR_CELLS);
        let mut text = format!("{}{} {percent:5.1}%", "█".repeat(filled), "·".repeat(BAR_CELLS - filled));
        if let Some(rate) = self.now.get(Figure::DramBytesPerS).filter(|_| figure == Figure::DramPct) {
            text += &format!("  {}", format_quantity(rate / 1e9, "GB/s"));
        }
        let before = self.before.and_then(|before| before.get(figure));
        if let Some(before) = before.filter(|before| (before - percent).abs() >= MIN_POINTS) {
            text += &format!("  (was {before:.1}%)");
        }
        text + self.flag(figure)
    }
}

/// `(256, 4, 1)` as `256 × 4`.
fn extent(given: &str, total: Option<f64>) -> Option<String> {
    let sides = given.trim_matches(['(', ')']).trim_end_matches(", 1");
    match total {
        Some(total) if !sides.contains(", ") => Some(format_number(total)),
        _ => (!sides.is_empty()).then(|| printable(&sides.replace(", ", " × "))),
    }
}

fn geometry(kernel: &ProfiledKernel) -> Option<String> {
    let grid = extent(&kernel.grid, kernel.get(Figure::Blocks))?;
    let block = extent(&kernel.block, kernel.get(Figure::ThreadsPerBlock))?;
    let waves = kernel.get(Figure::Waves).map(|waves| match waves < 1.0 {
        true => ", under one wave".into(),
        false => format!(", {} waves", format_number(waves)),
    });
    Some(format!("grid {grid}, block {block}{}", waves.unwrap_or_default()))
}

fn shared(kernel: &ProfiledKernel) -> Option<String> {
    let [fixed, dynamic] = [Figure::StaticSharedBytes, Figure::DynamicSharedBytes].map(|figure| kernel.get(figure));
    Some(format!("{} static, {} dynamic", format_bytes(fixed? as u64), format_bytes(dynamic? as u64)))
}

fn limiters(kernel: &ProfiledKernel) -> Option<String> {
    let names: Vec<_> = kernel.limiters.iter().map(ToString::to_string).collect();
    match kernel.get(Figure::TheoreticalOccupancyPct) {
        Some(100.0) => Some("warps: every slot can be filled".into()),
        _ => (!names.is_empty()).then(|| names.join(" and ")),
    }
}

fn lines(pair: &Pair) -> Vec<String> {
    let kernel = pair.now;
    let mut rows = vec![("Duration", pair.duration())];
    let shown =
        SHARES.iter().filter(|(figure, _)| *figure != Figure::UsefulBytesPct || kernel.get(*figure) > Some(0.0));
    rows.extend(shown.map(|(figure, label)| (*label, pair.share(*figure))));
    rows.push(("Occupancy limiter", pair.text(limiters)));
    rows.extend(kernel.advice.iter().map(|advice| ("", advice.clone())));
    rows.push(("Launch", pair.text(geometry)));
    rows.push(("Registers", pair.text(|kernel| kernel.get(Figure::Registers).map(format_number))));
    rows.push(("Shared memory", pair.text(shared)));

    let mut name: String = kernel.name.chars().take(LONGEST_NAME).collect();
    name.extend((name.len() < kernel.name.len()).then_some('…'));
    let launches =
        if kernel.launches > 1 { format!("  (median of {} launches)", kernel.launches) } else { String::new() };
    let mut lines = vec![printable(&name) + &launches];
    let table = Table::without_header(rows.into_iter().map(|(label, text)| [format!("  {label}"), text]));
    lines.extend(table.text().lines().map(String::from));
    lines.push(format!("  {}", kernel.reading.text));
    if !kernel.impossible.is_empty() {
        lines.push(format!(
            "  ! {} past what can be, shown as ncu gave it. Its counters come from separate replays, which differ if \
             the kernel is brief or the GPU is shared.",
            counted(kernel.impossible.len(), "figure")
        ));
    }
    lines
}

/// The same kernel in the previous profile: the one with its name and geometry, or else the only one with its name.
fn earlier<'a>(kernel: &ProfiledKernel, before: &'a Profile) -> Option<&'a ProfiledKernel> {
    // Names are compared without their parameter lists, which an edit may have changed.
    let stem = |kernel: &ProfiledKernel| kernel.name.split('(').next().unwrap_or_default().to_owned();
    let namesakes: Vec<_> = before.kernels.iter().filter(|other| stem(other) == stem(kernel)).collect();
    let twin = namesakes
        .iter()
        .find(|other| (&other.name, &other.grid, &other.block) == (&kernel.name, &kernel.grid, &kernel.block));
    twin.or(namesakes.first().filter(|_| namesakes.len() == 1)).copied()
}

/// The text has no final newline.
pub fn show(profile: &Profile, before: Option<&Profile>) -> String {
    let block = |now| lines(&Pair { now, before: before.and_then(|before| earlier(now, before)) }).join("\n");
    let notes = profile.notes.iter().map(|note| format!("note: {note}"));
    profile.kernels.iter().map(block).chain(notes).collect::<Vec<_>>().join("\n\n")
}
