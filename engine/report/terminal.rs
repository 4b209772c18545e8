//! The short form, for a terminal at the end of a run.

use super::escape::plain;
use super::headline;
use super::table::Table;
use crate::base::model::{Finding, Parts, Severity, split_output};
use crate::results::record::Summary;

const MAX_FINDINGS: usize = 12;
const MAX_EVIDENCE: usize = 3;
const MAX_ROWS: usize = 40;

/// One line with its remedy. Below it are its first evidence, and the output that it quotes.
fn finding(finding: &Finding) -> String {
    let word = match finding.severity {
        Severity::Fail => "FAIL",
        Severity::Warn => "warn",
        Severity::Note => "note",
    };
    let Parts { summary, remedy, evidence } = finding.to_parts();
    let rows = evidence.iter().take(MAX_EVIDENCE).map(|it| [it.subject.clone(), it.seen.clone()]);
    let table = Table::without_header(rows).text();
    let more = (evidence.len() > MAX_EVIDENCE).then_some("and more in report.md");
    let below = table.lines().chain(more).chain(split_output(&finding.message).1.lines());
    let below = String::from_iter(below.map(|line| format!("      {}\n", plain(line))));
    format!("{word}  {}\n{below}", plain(format!("{summary} {remedy}").trim_end()))
}

/// The headline table, the findings and the verdict, which a terminal leaves in view by putting it last. No newline
/// ends it.
pub fn short_form(summary: &Summary) -> String {
    let all: Vec<_> = summary.results.iter().collect();
    let mut chosen: Vec<_> = headline::choose(&all).into_iter().map(|at| all[at]).collect();
    if chosen.is_empty() {
        chosen = all.iter().copied().filter(|result| result.median.is_some()).collect();
    }
    chosen.truncate(MAX_ROWS);
    let mut parts = vec![headline::table(&chosen, true).text()];

    let mut findings = String::from_iter(summary.findings.iter().take(MAX_FINDINGS).map(finding));
    if summary.findings.len() > MAX_FINDINGS {
        findings += &format!("      and {} more in report.md\n", summary.findings.len() - MAX_FINDINGS);
    }
    parts.push(findings);

    let (word, detail) = headline::verdict(summary);
    let devices: Vec<String> = summary.about.devices.iter().map(|it| format!("{} ({})", it.name, it.backend)).collect();
    let on = if devices.is_empty() { String::new() } else { format!(" on {}", devices.join(", ")) };
    parts.push(plain(&format!("{word}: {detail}{on}.")));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}
