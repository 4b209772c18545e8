//! Results as JUnit XML, for a CI server.

use std::collections::HashMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::escape::plain;
use super::export_hosts::{AbsentHost, Export, Exported};
use super::{export, headline};
use crate::base::model::{Case, Finding, Kind, Severity, Value, Verdict};
use crate::results::record::RunResult;

/// A suite for each run, with a case for each result, for its gate, and for each other finding that fails it.
///
/// A CI server matches tests between pipelines by suite, class and name, and merges those that have all three alike. So
/// none holds the run's id, unless nothing else tells two runs apart.
pub fn junit(Export { runs, absent, .. }: &Export) -> String {
    let name = |Exported { run, host, .. }: &Exported| {
        host.as_ref().map_or(run.plan.clone(), |host| format!("{} on {host}", run.plan))
    };
    let mut counts = HashMap::new();
    runs.iter().for_each(|run| *counts.entry(name(run)).or_insert(0) += 1);
    let (mut report, mut names) = (Report::new("echolock"), Names::default());
    for run in runs {
        let own = if counts[&name(run)] > 1 { format!("{}, {}", name(run), run.run.run_id) } else { name(run) };
        report.add_test_suite(suite(names.unique("", &own), run));
    }
    for AbsentHost { host, plan, reason } in absent {
        let mut case = TestCase::new("has a run", failure(&format!("{host} has no run: {reason}")));
        case.set_classname(plain(&format!("{host}.host")));
        let mut suite = TestSuite::new(names.unique("", &format!("{plan} on {host}")));
        suite.add_test_case(case);
        report.add_test_suite(suite);
    }
    // Writing to memory cannot fail.
    report.to_string().unwrap_or_default()
}

/// Numbers a name that comes again within one class.
#[derive(Default)]
struct Names(HashMap<(String, String), usize>);

impl Names {
    fn unique(&mut self, class: &str, name: &str) -> String {
        match *self.0.entry((plain(class), plain(name))).and_modify(|count| *count += 1).or_insert(1) {
            1 => plain(name),
            count => format!("{} ({count})", plain(name)),
        }
    }
}

fn suite(name: String, Exported { run, host, .. }: &Exported) -> TestSuite {
    let (mut suite, mut names) = (TestSuite::new(name), Names::default());
    let mut case = |class: &str, name: &str, status, output: &str| {
        let class = host.as_ref().map_or(class.to_owned(), |host| format!("{host}.{class}"));
        let mut case = TestCase::new(names.unique(&class, name), status);
        case.set_classname(plain(&class)).set_system_out(plain(output));
        case
    };
    suite.add_property(("run_id".to_owned(), plain(&run.run_id)));
    suite.extra.extend(host.as_ref().or(run.about.host.as_ref()).map(|host| ("hostname".into(), plain(host).into())));
    suite.set_time(Duration::try_from_secs_f64(run.about.duration_s.unwrap_or(0.0)).unwrap_or_default());
    // JUnit's schema allows no time zone here, which quick-junit's own timestamp has.
    let started = run.started.map(|time| time.strftime("%Y-%m-%dT%H:%M:%S").to_string());
    suite.extra.extend(started.map(|time| ("timestamp".into(), time.into())));
    for result in &run.results {
        let measured = headline::measured(result);
        suite.add_test_case(case(&result.entry, &result_name(result), status(result, &measured), &measured));
    }
    let fails = |is_gate: bool| {
        run.findings
            .iter()
            .filter(move |it| it.severity == Severity::Fail && (it.kind == Finding::REGRESSION) == is_gate)
    };
    if let Some(gate) = &run.about.gate {
        let status = fails(true).next().map_or(TestCaseStatus::success(), |finding| failure(&finding.message));
        suite.add_test_case(case("gate", "no regression", status, &gate.text));
    }
    for finding in fails(false) {
        suite.add_test_case(case("findings", &finding.kind, failure(&finding.message), ""));
    }
    let findings = run.findings.iter().map(|finding| plain(&format!("{}: {}", finding.severity, finding.message)));
    suite.set_system_out(findings.collect::<Vec<_>>().join("\n"));
    suite
}

/// With its case as it is shown, unless that rounds a value, and so might be another's too.
fn result_name(result: &RunResult) -> String {
    let is_exact = |(key, value): (&String, &Value)| {
        let shown = result.spec.show_case(&Case::from([(key.clone(), value.clone())]));
        let shown = shown.split_once('=').map_or("", |(_, text)| text);
        let reads_back = |kind: Kind| kind.read(&shown.into()).is_ok_and(|read| read == *value);
        shown == value.to_string() || result.spec.kind_of(key).is_some_and(reads_back)
    };
    let exact = || format!("{} ({})", result.metric, export::case(result));
    let label = if result.case.iter().all(is_exact) { result.label() } else { exact() };
    format!("{label} under {}", result.condition)
}

fn status(result: &RunResult, measured: &str) -> TestCaseStatus {
    let why = result.reason.as_deref().unwrap_or_default();
    match (result.verdict, result.expect.as_ref().filter(|judgement| !judgement.held)) {
        (Verdict::Wrong, _) => failure(&format!("{} gave a wrong answer: {why}", result.title())),
        (_, Some(missed)) => failure(&format!("{measured}, expected {}", missed.text)),
        (Verdict::Unsupported, _) => with_message(TestCaseStatus::skipped(), why),
        _ => TestCaseStatus::success(),
    }
}

/// Some servers show only a failure's body, and others only its message.
fn failure(message: &str) -> TestCaseStatus {
    let mut status = with_message(TestCaseStatus::non_success(NonSuccessKind::Failure), message);
    status.set_description(Vec::from_iter(message.lines().map(plain)).join("\n"));
    status
}

fn with_message(mut status: TestCaseStatus, message: &str) -> TestCaseStatus {
    status.set_message(plain(message));
    status
}
