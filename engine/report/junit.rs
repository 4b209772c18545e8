//! Results as JUnit XML, for a CI server.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::escape::plain;
use super::headline;
use crate::base::model::{Finding, Severity, Verdict};
use crate::results::record::{RunResult, Summary};

/// A suite for each run, with a case for each result, for its gate, and for each other finding that fails it.
pub fn junit(runs: &[&Summary]) -> String {
    let mut report = Report::new("echolock");
    report.add_test_suites(runs.iter().map(|run| suite(run)));
    // Writing to memory cannot fail.
    report.to_string().unwrap_or_default()
}

fn suite(run: &Summary) -> TestSuite {
    let mut suite = TestSuite::new(plain(&run.run_id));
    suite.set_time(Duration::try_from_secs_f64(run.about.duration_s.unwrap_or(0.0)).unwrap_or_default());
    // JUnit's schema allows no time zone here, which quick-junit's own timestamp has.
    let started = run.started.map(|time| time.strftime("%Y-%m-%dT%H:%M:%S").to_string());
    suite.extra.extend(started.map(|time| ("timestamp".into(), time.into())));
    suite.add_test_cases(run.results.iter().map(result_case));
    let fails = |is_gate: bool| {
        run.findings
            .iter()
            .filter(move |it| it.severity == Severity::Fail && (it.kind == Finding::REGRESSION) == is_gate)
    };
    if let Some(gate) = &run.about.gate {
        let status = fails(true).next().map_or(TestCaseStatus::success(), |finding| failure(&finding.message));
        suite.add_test_case(case("gate", "no regression", status, &gate.text));
    }
    for (finding, number) in fails(false).zip(1..) {
        suite.add_test_case(case("findings", &format!("{number}: {}", finding.kind), failure(&finding.message), ""));
    }
    let findings = run.findings.iter().map(|finding| plain(&format!("{}: {}", finding.severity, finding.message)));
    suite.set_system_out(findings.collect::<Vec<_>>().join("\n"));
    suite
}

fn result_case(result: &RunResult) -> TestCase {
    let (measured, why) = (headline::measured(result), result.reason.as_deref().unwrap_or_default());
    let status = match (result.verdict, result.expect.as_ref().filter(|judgement| !judgement.held)) {
        (Verdict::Wrong, _) => failure(why),
        (_, Some(missed)) => failure(&format!("{measured}, expected {}", missed.text)),
        (Verdict::Unsupported, _) => with_message(TestCaseStatus::skipped(), why),
        _ => TestCaseStatus::success(),
    };
    case(&result.entry, &format!("{} under {}", result.label(), result.condition), status, &measured)
}

fn case(class: &str, name: &str, status: TestCaseStatus, output: &str) -> TestCase {
    let mut case = TestCase::new(plain(name), status);
    case.set_classname(plain(class)).set_system_out(plain(output));
    case
}

fn failure(message: &str) -> TestCaseStatus {
    with_message(TestCaseStatus::non_success(NonSuccessKind::Failure), message)
}

fn with_message(mut status: TestCaseStatus, message: &str) -> TestCaseStatus {
    status.set_message(plain(message));
    status
}
