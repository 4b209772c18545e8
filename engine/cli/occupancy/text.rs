//! An occupancy analysis, for a terminal.

use crate::base::units::printable;
use crate::report::Table;
use crate::tools::codeobj::demangle;
use crate::tools::inspect::Fit;
use crate::tools::occupancy::{Analysis, Occupancy};

fn limiters(result: &Occupancy) -> String {
    result.limiters.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn analysis(analysis: &Analysis) -> String {
    let (demand, result) = (&analysis.demand, &analysis.result);
    let allowed =
        analysis.blocks_allowed.iter().filter_map(|(limiter, blocks)| Some(format!("{limiter} {}", (*blocks)?)));
    let mut lines = vec![
        format!(
            "{}: {} threads a block, {} registers a thread, {} bytes of shared memory",
            analysis.arch, demand.block, demand.registers, demand.shared_bytes
        ),
        format!("occupancy {result}, limited by {}", limiters(result)),
        format!("blocks that each resource allows: {}", allowed.collect::<Vec<_>>().join(", ")),
    ];
    lines.extend(analysis.notes.iter().cloned());
    lines.extend(analysis.advice.iter().map(|advice| format!("with {}: {}", advice.change, advice.result)));
    let mut sweep = Table::new(["limited by"], ["block", "blocks/SM", "warps/SM", "occupancy"]);
    for point in &analysis.sweep {
        let result = &point.result;
        let figures = [point.block, result.blocks_per_sm, result.warps_per_sm].map(|figure| figure.to_string());
        sweep.row([limiters(result)].into_iter().chain(figures).chain([percent(result)]));
    }
    format!("{}\n\n{}", lines.join("\n"), sweep.text().trim_end())
}

pub fn name(fit: &Fit) -> String {
    printable(&(fit.member.map(|member| format!("{member}: ")).unwrap_or_default() + &demangle(fit.kernel)))
}

/// A line for each. The name stands last, since it can be of any length.
pub fn kernels(fits: &[Fit]) -> String {
    let mut table = Table::new(["limited by"], ["block", "registers", "shared", "blocks/SM", "occupancy"])
        .with_text_columns(["kernel"]);
    for fit in fits {
        let Analysis { demand, result, .. } = &fit.analysis;
        let figures = [demand.block.into(), demand.registers.into(), demand.shared_bytes, result.blocks_per_sm.into()];
        let figures = figures.map(|figure| figure.to_string());
        table.row([limiters(result)].into_iter().chain(figures).chain([percent(result), name(fit)]));
    }
    table.text().trim_end().to_owned()
}

fn percent(result: &Occupancy) -> String {
    format!("{:.1}%", result.occupancy * 100.0)
}
