//! Many hosts at one time: like devices grouped, each result's spread over them, and the outliers.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::environment::{self, Difference, Facts};
use super::rounds::{Absent, Member, Round, Subject};
use super::scale::{Scale, change_pct, repeats_in};
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{DeviceSelector, Severity, Verdict};
use crate::base::stats::outlier::{MemberValues, behind};
use crate::base::stats::{median, sorted};
use crate::base::units::counted;
use crate::results::record::{self, RunResult, RunStatus, UnderLoad};

/// An outlier is at least this much worse than the rest.
pub const MIN_SHARE: f64 = 0.05;
/// From these distances on, a clock or a temperature is worth telling of.
const CLOCK_SHARE: f64 = 0.03;
const HOTTER_C: f64 = 10.0;

#[derive(Debug, Serialize)]
pub struct Fleet {
    pub v: u32,
    pub hosts: usize,
    pub outliers: Vec<Outlier>,
    /// The lower of two hosts that differ, where no third says which is the odd one.
    pub differing: Vec<Outlier>,
    pub groups: Vec<Group>,
    pub absent: Vec<Absent>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub device: String,
    pub backend: String,
    pub hosts: Vec<String>,
    pub metrics: Vec<Spread>,
}

#[derive(Debug, Serialize)]
pub struct Spread {
    #[serde(flatten)]
    pub subject: Subject,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// Null for a figure that has no better or worse.
    pub worst: Option<String>,
    /// For each of the group's hosts, its median.
    pub values: Vec<Option<f64>>,
}

#[derive(Debug, Serialize)]
pub struct Outlier {
    pub host: String,
    pub device: String,
    pub results: Vec<SlowResult>,
    /// `old` is what the others have.
    pub differences: Vec<Difference>,
    /// The warnings and failures of its own run.
    pub findings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SlowResult {
    #[serde(flatten)]
    pub subject: Subject,
    /// Null for a wrong answer.
    pub value: Option<f64>,
    /// The median over the group; of two hosts, the other's value.
    pub others: Option<f64>,
    pub change_pct: Option<f64>,
}

/// One device of one host.
struct FleetDevice<'a> {
    name: String,
    run: &'a Member,
    /// Its place among the run's devices.
    device: Option<usize>,
    results: Vec<&'a RunResult>,
}

/// One result across a group: each device that has it.
type Row<'a> = Vec<(usize, &'a RunResult)>;

/// A run's devices, by model and backend. Each of a host's GPUs is set against the others as against other hosts.
fn devices<'a>(host: &str, run: &'a Member) -> Vec<((&'a str, &'a str), FleetDevice<'a>)> {
    let place = |it: &'a RunResult| {
        let selector = it.case.get("device").map(ToString::to_string);
        ((environment::model(it).unwrap_or("an unnamed device"), it.backend.as_str(), selector), it)
    };
    let gpu = |((model, backend, selector), results): ((_, _, Option<String>), Vec<&'a RunResult>)| {
        let chosen = selector.as_ref().and_then(|text| text.parse::<DeviceSelector>().ok());
        let device = run.summary.about.devices.iter().position(|it| {
            let named = Some(&it.name) == results[0].device.as_ref() && it.backend.to_string() == backend;
            named && chosen.as_ref().is_none_or(|chosen| chosen.matches(it))
        });
        let name = selector.map_or(host.to_owned(), |selector| format!("{host} device {selector}"));
        ((model, backend), FleetDevice { name, run, device, results })
    };
    grouped(run.summary.results.iter().map(place)).into_iter().map(gpu).collect()
}

fn without_device(result: &RunResult) -> std::borrow::Cow<'_, RunResult> {
    let mut result = std::borrow::Cow::Borrowed(result);
    if result.case.contains_key("device") {
        let own = result.to_mut();
        own.case.remove("device");
        own.case_text = own.spec.show_case(&own.case);
    }
    result
}

impl FleetDevice<'_> {
    fn facts(&self) -> Facts {
        let mut facts = environment::facts(&self.run.summary, self.device);
        facts.retain(|name, _| !environment::IDENTITY.contains(&name.as_str()));
        facts.extend(super::program_changes::versions(&self.run.summary));
        facts
    }

    fn under_load(&self) -> UnderLoad {
        self.device.and_then(|at| self.run.summary.about.under_load.get(at).copied()).unwrap_or_default()
    }
}

/// What is usual among some devices: the commonest of each fact, and the median clock and temperature.
fn usual(devices: &[&FleetDevice]) -> (Facts, UnderLoad) {
    let commonest = |(name, values): (String, Vec<String>)| {
        let counts = grouped(values.into_iter().map(|value| (value, ())));
        Some((name, counts.into_iter().max_by_key(|(_, times)| times.len())?.0))
    };
    let mut facts = grouped(devices.iter().flat_map(|gpu| gpu.facts()));
    facts.retain(|(_, values)| values.len() * 2 >= devices.len());
    let middle = |read: fn(UnderLoad) -> Option<f64>| {
        median(&devices.iter().filter_map(|gpu| read(gpu.under_load())).collect::<Vec<_>>())
    };
    let load = UnderLoad { sm_clock_mhz: middle(|it| it.sm_clock_mhz), hottest_c: middle(|it| it.hottest_c) };
    (facts.into_iter().filter_map(commonest).collect(), load)
}

fn differences(gpu: &FleetDevice, (facts, load): &(Facts, UnderLoad)) -> Vec<Difference> {
    let (mut found, own) = (environment::differences(std::slice::from_ref(facts), &gpu.facts()), gpu.under_load());
    let clock = load.sm_clock_mhz.zip(own.sm_clock_mhz).filter(|(usual, own)| (own / usual - 1.0).abs() >= CLOCK_SHARE);
    let heat = load.hottest_c.zip(own.hottest_c).filter(|(usual, own)| own - usual >= HOTTER_C);
    for (what, unit, pair) in [("clock under load", "MHz", clock), ("highest temperature", "°C", heat)] {
        let shown = |value: f64| Some(format!("{value:.0} {unit}"));
        found.extend(pair.map(|(usual, own)| Difference { what: what.into(), old: shown(usual), new: shown(own) }));
    }
    found
}

impl Fleet {
    fn add_group(&mut self, device: &str, backend: &str, devices: &[FleetDevice]) {
        let results = devices.iter().enumerate().flat_map(|(at, gpu)| gpu.results.iter().map(move |it| (at, *it)));
        let rows = grouped(results.map(|(at, result)| (without_device(result).key(), (at, result))));
        let rows: Vec<Row> = rows.into_iter().map(|(_, row)| row).collect();
        let (mut metrics, mut judged, mut questions) = (Vec::new(), Vec::new(), Vec::new());
        // By whether a third host was there to say which is the odd one, and then by device.
        let mut odd: BTreeMap<(bool, usize), (Vec<SlowResult>, Vec<Difference>)> = BTreeMap::new();
        let mut lacking = vec![0; devices.len()];
        for row in &rows {
            let lead = without_device(row[0].1);
            let numbers: Vec<_> = row.iter().filter_map(|(at, it)| Some((*at, repeats_in(it, &lead.unit)?))).collect();
            let mut values = vec![None; devices.len()];
            numbers.iter().for_each(|(at, repeats)| values[*at] = median(repeats));
            let ranked = sorted(&values.iter().flatten().copied().collect::<Vec<_>>());
            for (at, _) in row.iter().filter(|(_, result)| result.verdict == Verdict::Wrong) {
                let wrong =
                    SlowResult { subject: (&*lead).into(), value: None, others: median(&ranked), change_pct: None };
                odd.entry((true, *at)).or_default().0.push(wrong);
            }
            let Some(middle) = median(&ranked) else { continue };
            let scale = Scale::of(lead.better, numbers.iter().map(|(_, repeats)| repeats));
            let (min, max) = (ranked[0], ranked[ranked.len() - 1]);
            let lowest = if scale.apply(&[min]) <= scale.apply(&[max]) { min } else { max };
            let worst = values.iter().position(|it| *it == Some(lowest)).filter(|_| lead.better.is_some() && min < max);
            if lead.better.is_some() {
                let usual = numbers.len() * 2 > devices.len();
                lacking.iter_mut().zip(&values).for_each(|(count, it)| *count += usize::from(usual && it.is_none()));
                let members = numbers.iter().map(|(at, repeats)| (*at, scale.apply(repeats))).collect();
                questions.push(MemberValues { members, least: scale.distance(MIN_SHARE) });
                judged.push((metrics.len(), row));
            }
            let worst = worst.map(|at| devices[at].name.clone());
            metrics.push(Spread { subject: (&*lead).into(), median: middle, min, max, worst, values });
        }
        for (((metric, row), question), places) in judged.into_iter().zip(&questions).zip(behind(&questions)) {
            let (spread, many): (&Spread, bool) = (&metrics[metric], question.members.len() > 2);
            let named: HashSet<usize> = places.iter().map(|place| question.members[*place].0).collect();
            let peer = row.iter().find(|(at, it)| !named.contains(at) && it.median.is_some());
            for (at, result) in row.iter().filter(|(at, _)| named.contains(at)) {
                let value = spread.values[*at];
                let others = if many { Some(spread.median) } else { peer.and_then(|(at, _)| spread.values[*at]) };
                let change_pct = others.zip(value).and_then(|(others, value)| change_pct(others, value));
                let (results, parameters) = odd.entry((many, *at)).or_default();
                results.push(SlowResult { subject: spread.subject.clone(), value, others, change_pct });
                let unlike = peer.into_iter().flat_map(|(_, peer)| environment::parameter_differences(peer, result));
                parameters.extend(unlike.map(|it| Difference { what: format!("{} {}", result.entry, it.what), ..it }));
            }
        }
        self.name(device, devices, odd);
        let lacks = devices.iter().zip(lacking).filter(|(_, count)| *count > 0);
        for (count, hosts) in grouped(lacks.map(|(gpu, count)| (count, gpu.name.clone()))) {
            let (hosts, count) = (some_of(&hosts, ", "), counted(count, "result"));
            self.warnings.push(format!("{hosts}: no number for {count} that most others have."));
        }
        let hosts = devices.iter().map(|gpu| gpu.name.clone()).collect();
        self.groups.push(Group { device: device.into(), backend: backend.into(), hosts, metrics });
    }

    fn name(
        &mut self,
        device: &str,
        devices: &[FleetDevice],
        odd: BTreeMap<(bool, usize), (Vec<SlowResult>, Vec<Difference>)>,
    ) {
        let named: HashSet<usize> = odd.keys().map(|(_, at)| *at).collect();
        let rest: Vec<&FleetDevice> =
            (0..devices.len()).filter(|at| !named.contains(at)).map(|at| &devices[at]).collect();
        let mut of_rest = None;
        for ((many, at), (results, parameters)) in odd {
            let gpu = &devices[at];
            let mut differences = match devices {
                [_] => Vec::new(),
                [one, other] => differences(gpu, &usual(&[[other, one][at]])),
                _ if rest.is_empty() => {
                    differences(gpu, of_rest.get_or_insert_with(|| usual(&Vec::from_iter(devices))))
                }
                _ => differences(gpu, of_rest.get_or_insert_with(|| usual(&rest))),
            };
            differences.extend(unique(parameters));
            let grave = gpu.run.summary.findings.iter().filter(|finding| finding.severity != Severity::Note);
            let findings = grave.map(|finding| finding.message.clone()).collect();
            let odd = Outlier { host: gpu.name.clone(), device: device.into(), results, differences, findings };
            if many { self.outliers.push(odd) } else { self.differing.push(odd) }
        }
    }
}

pub fn fleet(rounds: &[Round]) -> Fleet {
    let runs: Vec<(&Round, &Member)> =
        rounds.iter().flat_map(|it| it.members.iter().map(move |run| (it, run))).collect();
    let mut times: HashMap<&str, usize> = HashMap::new();
    runs.iter().for_each(|(_, run)| *times.entry(&run.host).or_default() += 1);
    let name = |round: &Round, run: &Member| match times[run.host.as_str()] {
        1 => run.host.clone(),
        _ => format!("{} ({})", run.host, round.path),
    };
    let mut fleet = Fleet {
        v: record::VERSION,
        hosts: runs.len(),
        outliers: Vec::new(),
        differing: Vec::new(),
        groups: Vec::new(),
        absent: rounds.iter().flat_map(|round| round.absent.clone()).collect(),
        warnings: Vec::new(),
    };
    for ((device, backend), devices) in grouped(runs.iter().flat_map(|(round, run)| devices(&name(round, run), run))) {
        fleet.add_group(device, backend, &devices);
    }
    type Holds = fn(&record::Summary) -> bool;
    let cases: [(&str, Holds); 3] = [
        ("the run is incomplete", |it| matches!(it.status, RunStatus::Running | RunStatus::Interrupted)),
        ("nothing was measured", |it| it.results.iter().all(|result| result.median.is_none())),
        ("measured beside another process on the GPU", |it| it.results.iter().any(|result| result.shared)),
    ];
    for (what, holds) in cases {
        let hosts: Vec<String> = runs.iter().filter(|it| holds(&it.1.summary)).map(|it| name(it.0, it.1)).collect();
        fleet.warnings.extend((!hosts.is_empty()).then(|| format!("{}: {what}.", some_of(&hosts, ", "))));
    }
    fleet
}
