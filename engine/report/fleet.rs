//! A fleet as a page: the outliers and what differs on them, then each group's spread.

use super::document::{Document, signed};
use super::plot;
use super::table::Table;
use crate::base::lists::{some_of, unique};
use crate::base::units::{Scaled, counted, format_quantity};
use crate::results::analysis::environment::Difference;
use crate::results::analysis::fleet::{Fleet, Group, Outlier};

/// How many outlier hosts get a section, and how many of its own findings each section lists.
const MAX_ODD: usize = 20;
const MAX_FINDINGS: usize = 3;

fn odd_one(page: &mut Document, odd: &Outlier, heading: String, others: &str) {
    page.heading(heading);
    let mut table = Table::new(["Result"], ["Here", others, "Change"]);
    for result in &odd.results {
        let shown = |value: Option<f64>| value.map(|value| format_quantity(value, &result.subject.unit));
        let (here, others) = (shown(result.value).unwrap_or("WRONG".into()), shown(result.others).unwrap_or_default());
        table.row([result.subject.title.clone(), here, others, signed(result.change_pct)]);
    }
    page.table(table, true);
    let line = |Difference { what, old, new }: &Difference| {
        let [here, there] = [new, old].map(|value| value.as_deref().unwrap_or("none"));
        format!("{what}: {here}, against {there}")
    };
    page.paragraph(match odd.differences.is_empty() {
        true => "Nothing on record differs: not the driver, the link, the clock or the power mode.",
        false => "What differs there:",
    });
    let findings = odd.findings.iter().take(MAX_FINDINGS).map(|finding| format!("Its own report: {finding}"));
    page.list(odd.differences.iter().map(line).chain(findings));
}

fn spread(page: &mut Document, group: &Group) {
    page.heading(format!("{} ({}): {}", group.device, group.backend, some_of(&group.hosts, ", ")));
    let mut table = Table::new(["Result"], ["Hosts", "Median", "Range", "Spread", "Worst"]);
    for metric in &group.metrics {
        let (hosts, width) = (metric.values.iter().flatten().count(), (metric.max - metric.min) / metric.median.abs());
        table.row([
            metric.subject.title.clone(),
            hosts.to_string(),
            format_quantity(metric.median, &metric.subject.unit),
            if hosts > 1 {
                super::headline::range(Scaled::to_fit(metric.median, &metric.subject.unit), [metric.min, metric.max])
            } else {
                String::new()
            },
            if hosts > 1 && width.is_finite() { format!("{:.1}%", width * 100.0) } else { String::new() },
            metric.worst.clone().unwrap_or_default(),
        ]);
    }
    page.table(table, true);
    match group.hosts.len() {
        1 => page.paragraph("It is the only one of its kind, so nothing is compared."),
        2 => page.paragraph("Two hosts can only be said to differ. A third would tell which is the odd one."),
        _ => {}
    }
}

/// `plotted` says whether the page will be shown where plots can be.
pub fn fleet(fleet: &Fleet, plotted: bool) -> Document {
    let names = |odd: &[Outlier]| unique(odd.iter().map(|odd| odd.host.clone()));
    let mut among = format!("among {}", counted(fleet.hosts, "host"));
    if !fleet.absent.is_empty() {
        among += &format!(", with {} more that gave no run", fleet.absent.len());
    }
    let (word, detail) = match (names(&fleet.outliers), names(&fleet.differing)) {
        (odd, _) if !odd.is_empty() => (counted(odd.len(), "outlier"), format!("{}, {among}", some_of(&odd, ", "))),
        (_, odd) if !odd.is_empty() => ("Hosts differ".into(), format!("no third says which is the odd one, {among}")),
        _ if fleet.groups.iter().all(|it| it.hosts.len() < 2) => {
            ("Nothing to compare".into(), format!("no two devices are alike, {among}"))
        }
        _ => ("No outlier".into(), format!("none stands out {among}")),
    };
    let mut page = Document::new("echolock fleet", word, detail);
    page.list(fleet.absent.iter().map(|it| format!("{} has no run: {}", it.host, it.reason)));
    page.list(fleet.warnings.iter().map(|warning| format!("Warning: {warning}")));
    for odd in fleet.outliers.iter().take(MAX_ODD) {
        odd_one(&mut page, odd, format!("Outlier: {} ({})", odd.host, odd.device), "Fleet");
    }
    if let Some(rest) = fleet.outliers.get(MAX_ODD..).filter(|rest| !rest.is_empty()) {
        page.paragraph(format!("Further outliers: {}.", names(rest).join(", ")));
    }
    for odd in fleet.differing.iter().take(MAX_ODD) {
        odd_one(&mut page, odd, format!("SlowResult the other host: {} ({})", odd.host, odd.device), "The other");
    }
    for group in &fleet.groups {
        spread(&mut page, group);
        page.plots(plotted.then(|| plot::spread(group, &fleet.outliers)).flatten().into_iter().collect());
    }
    page
}
