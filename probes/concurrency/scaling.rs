//! Measures one kind of work on each set in turn, and derives efficiency and scaling from the results.

use std::collections::{BTreeMap, HashMap};

use super::round::{self, ConcurrentLaunch, ConcurrentRound};
use super::sets::Sets;
use super::work::MemberWork;
use crate::base::model::{Case, Severity};
use crate::base::stats;
use crate::base::units::format_quantity;
use crate::measure::harness::{Budget, Conversion, Harness, Measured, Result, Series, Stop, tags};

/// How far one device alone may be from `memory`'s `read`.
const AGREEMENT: f64 = 0.02;
/// A small size or a moving clock explains a lesser gap than this, which is only a note.
const SERIOUS_GAP: f64 = 0.1;
/// Distinct devices whose efficiency together is under this get a finding.
const EFFICIENT: f64 = 0.9;

pub struct Scaling<'a> {
    pub harness: &'a Harness<'a>,
    pub sets: &'a Sets,
    pub work: &'static str,
    /// Whether its amounts are operations, and not bytes.
    pub counts_operations: bool,
    pub seconds: f64,
    pub members: &'a [Harness<'a>],
    /// For each member.
    pub loads: Vec<MemberWork>,
}

/// The metrics of the whole set and of each member.
pub fn metrics(counts_operations: bool) -> [&'static str; 2] {
    if counts_operations { ["aggregate_matrix", "per_device_matrix"] } else { ["aggregate", "per_device"] }
}

impl Scaling<'_> {
    pub fn run(&self) {
        let (mut alone, mut by_count) = (HashMap::new(), BTreeMap::<usize, Vec<_>>::new());
        for set in &self.sets.sets {
            let case = tags([("work", self.work.into()), ("devices", self.sets.name(set).into())]);
            let measured =
                self.harness.case(&metrics(self.counts_operations)[..1], &case, || self.measure(set, &case, &alone));
            let Some(measured) = measured else { continue };
            if let [member] = set[..] {
                self.harness.case(&["read"], &case, || self.check_agreement(member, &case, &measured));
                alone.insert(member, measured.clone());
            }
            let scaling = self.sum_alone(set, &alone).map(|sum| measured.median / sum * set.len() as f64);
            by_count.entry(set.len()).or_default().extend(scaling.map(|scaling| (scaling, measured)));
        }
        for (count, sets) in by_count.iter().filter(|_| by_count.len() > 1) {
            let Some((scaling, measured)) = sets.iter().max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            let case = tags([("work", self.work.into()), ("count", (*count as u64).into())]);
            self.harness.case(&["scaling"], &case, || self.harness.derive("scaling", &case, *scaling, &[measured]));
        }
    }

    fn sum_alone(&self, set: &[usize], alone: &HashMap<usize, Measured>) -> Option<f64> {
        set.iter().map(|member| Some(alone.get(&self.sets.first_on_device(*member))?.median)).sum()
    }

    fn measure(&self, set: &[usize], case: &Case, alone: &HashMap<usize, Measured>) -> Result<Measured> {
        let (harness, [aggregate, per_device]) = (self.harness, metrics(self.counts_operations));
        let together = ConcurrentLaunch::new(set.iter().map(|at| (&self.members[*at], &self.loads[*at])).collect());
        let amount: f64 = set.iter().map(|member| self.loads[*member].amount).sum();
        // An amount a nanosecond is GB/s, or a thousandth of a TFLOPS.
        let (conversion, scale) = match self.counts_operations {
            true => (Conversion::Operations(amount), 1e-3),
            false => (Conversion::Bytes(amount as u64), 1.0),
        };
        let series = Series::new(aggregate, case, conversion, self.seconds);
        let series = Series { budget: Budget::Whole(self.seconds), loaded: self.work != "copy", ..series };
        let measured = harness.measure(&series, &together).inspect_err(|stop| self.report_no_overlap(set, stop))?;
        // A driver's power is a mean of the last second, so only a reading at the end is this set's own.
        let powers: Vec<_> = set.iter().map(|member| self.members[*member].meter().power_w()).collect();

        let mut rounds = together.rounds.take();
        rounds.retain(|round| round.end_ns >= measured.stats.start_ns);
        let median =
            |of: &dyn Fn(&ConcurrentRound) -> Option<f64>| stats::median(&Vec::from_iter(rounds.iter().filter_map(of)));
        let derive = |metric, case: &Case, value: Option<f64>| {
            value.map_or(Ok(()), |value| harness.derive(metric, case, value, &[&measured]))
        };
        derive("wall_time", case, Some(amount * scale / measured.median / 1e6))?;
        if set.len() > 1 {
            let efficiency = self.sum_alone(set, alone).map(|sum| measured.median / sum);
            derive("efficiency", case, efficiency)?;
            derive("overlap", case, median(&|round| Some(round::overlap(&round.spans))))?;
            self.report_slowdown(set, efficiency);
        }
        for (at, member) in set.iter().enumerate() {
            let mut case = case.clone();
            case.insert("member".into(), self.sets.member_name(*member).into());
            let elapsed_ns = median(&|round| Some(round.spans[at].elapsed_ns).filter(|elapsed| *elapsed > 0.0));
            let rate = elapsed_ns.map(|elapsed_ns| self.loads[*member].amount * scale / elapsed_ns);
            derive(per_device, &case, rate)?;
            let kept = rate.zip(self.sum_alone(&[*member], alone).filter(|_| set.len() > 1));
            derive("per_device_efficiency", &case, kept.map(|(rate, alone)| rate / alone))?;
            derive("sm_clock", &case, median(&|round| *round.clocks_mhz.get(at)?))?;
            derive("power", &case, powers[at])?;
        }
        Ok(measured)
    }

    fn report_no_overlap(&self, set: &[usize], stop: &Stop) {
        if let (Stop::Unsupported(why), 2..) = (stop, set.len()) {
            let message = format!(
                "The set {} has no figure for {} work: {why}. A driver that runs one launch at a time, a busy host or \
                 too small a size does that.",
                self.sets.name(set),
                self.work
            );
            self.harness.finding("no_overlap", Severity::Warn, message);
        }
    }

    fn report_slowdown(&self, set: &[usize], efficiency: Option<f64>) {
        let are_distinct = set.iter().all(|member| self.sets.first_on_device(*member) == *member);
        let Some(efficiency) = efficiency.filter(|efficiency| are_distinct && *efficiency < EFFICIENT) else { return };
        let cause = match self.work {
            "copy" => "They share a switch, a root complex or the host's memory bus",
            _ => "If their clocks fell they share a power budget or cooling, and otherwise a memory bus",
        };
        let (name, work, percent) = (self.sets.name(set), self.work, efficiency * 100.0);
        let message = format!("Devices {name} together do {work} work at {percent:.0}% of their sum alone. {cause}.");
        self.harness.finding("slower_together", Severity::Note, message);
    }

    /// Checks the probe's own method: a set of one device must give the same rate as `memory`'s `read`.
    fn check_agreement(&self, member: usize, case: &Case, alone: &Measured) -> Result<()> {
        let Some(read) = self.loads[member].reference(&self.members[member], case, self.seconds / 2.0)? else {
            return Ok(());
        };
        let ratio = alone.median / read.median;
        self.harness.derive("agreement", case, ratio, &[alone, &read])?;
        if (ratio - 1.0).abs() > AGREEMENT {
            let message = format!(
                "Device {} alone gives {} here and {} as memory's read, more than 2% apart, so trust its efficiencies \
                 no further than that. A small size, a moving clock or other work does that.",
                self.sets.member_name(member),
                format_quantity(alone.median, "GB/s"),
                format_quantity(read.median, "GB/s")
            );
            let is_serious = self.members[member].info().is_gpu() && (ratio - 1.0).abs() > SERIOUS_GAP;
            let severity = if is_serious { Severity::Warn } else { Severity::Note };
            self.harness.finding("baseline_differs", severity, message);
        }
        Ok(())
    }
}
