//! Findings on launches that were taken while the device was throttled.

use super::super::figures::{default_clock_mhz, is_compute};
use super::super::outline::{Outline, RecordedStep};
use super::super::results::Group;
use super::super::series::{Series, Throttling};
use super::super::telemetry::extreme;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{Evidence, Finding, LOW_CLOCK_SHARE, Severity};
use crate::base::units::format_number;
use crate::results::record::Flag;

/// What NVIDIA's, AMD's and Intel's drivers call it.
const POWER_CAP: [&str; 4] = ["sw_power_cap", "power_limit", "pl1", "pl2"];

/// Whether its owner has set the power limit under the default.
fn has_lowered_limit(outline: &Outline, device: usize) -> bool {
    let watts = |name: &str| outline.env["devices"][device]["settings"][name].as_f64();
    watts("power_limit_w").zip(watts("default_power_limit_w")).is_some_and(|(limit, default)| limit < default)
}

pub fn find(outline: &Outline, groups: &mut [Group]) -> Vec<Finding> {
    let mut throttle_periods = Vec::new();
    for group in groups.iter_mut().filter(|group| group.result.median.is_some()) {
        let hit = |(step, series): &(&'_ RecordedStep, &'_ Series)| {
            Some((step.repeat, step.device, series.launches, series.throttling.clone()?))
        };
        let hits: Vec<_> = group.members.iter().filter_map(hit).collect();
        let Some((repeat, device, launches, first)) = hits.first() else { continue };
        let mut all = Throttling::default();
        for (.., throttling) in &hits {
            all.reasons.extend(throttling.reasons.iter().cloned());
            all.lowest_mhz = extreme(all.lowest_mhz, throttling.lowest_mhz, f64::min);
            all.hottest_c = extreme(all.hottest_c, throttling.hottest_c, f64::max);
        }
        // A card is built to run matrix work at its power cap, and touches it in other work with little loss of clock.
        let default = outline.devices.get(*device).and_then(default_clock_mhz);
        let deep = all.lowest_mhz.zip(default).is_some_and(|(lowest, default)| lowest < LOW_CLOCK_SHARE * default);
        let by_design = all.reasons.iter().all(|reason| POWER_CAP.contains(&reason.as_str()))
            && (is_compute(&group.result.unit) || !deep || has_lowered_limit(outline, *device));
        group.result.flags.push(if by_design { Flag::PowerCap } else { Flag::Throttled });
        let seen = format!(
            "launches {} to {} of {launches} in repeat {repeat}{}",
            first.first_rep,
            first.last_rep,
            if hits.len() > 1 { format!(" and some in {} more", hits.len() - 1) } else { String::new() }
        );
        throttle_periods.push((
            (all.reasons.iter().cloned().collect::<Vec<_>>(), by_design),
            (group.result.entry.clone(), Evidence { subject: group.result.title(), seen }, all),
        ));
    }
    grouped(throttle_periods)
        .into_iter()
        .map(|((reasons, by_design), hits)| throttled(&reasons, by_design, &hits))
        .collect()
}

fn throttled(reasons: &[String], by_design: bool, hits: &[(String, Evidence, Throttling)]) -> Finding {
    let lowest = hits.iter().filter_map(|(.., all)| all.lowest_mhz).reduce(f64::min);
    let hottest = hits.iter().filter_map(|(.., all)| all.hottest_c).reduce(f64::max);
    // At the power cap the clock may not have fallen at all.
    let reaching = if by_design { "at no less than" } else { "down to" };
    let depth = lowest.map(|clock| format!(", {reaching} {} MHz", format_number(clock))).unwrap_or_default()
        + &hottest.map(|temperature| format!(", at up to {temperature:.0} °C")).unwrap_or_default();
    let evidence = Vec::from_iter(hits.iter().map(|hit| hit.1.clone()));
    let which = Vec::from_iter(evidence.iter().map(|it| format!("{}, {}", it.subject, it.seen)));
    if by_design {
        let entries = some_of(&unique(hits.iter().map(|hit| hit.0.clone())), ", ");
        let summary = format!("The GPU reached its power cap ({}) in {entries}{depth}", reasons.join(" and "));
        let remedy = "That is normal under heavy load, and the launches are kept.";
        let message = format!("{summary}: {}. {remedy}", which[0]);
        return Finding::new("power_cap", Severity::Note, message).with_parts(&summary, evidence, remedy);
    }
    let any = |words: &[&str]| reasons.iter().any(|reason| words.iter().any(|word| reason.contains(word)));
    let next = if any(&["thermal", "prochot", "temp"]) {
        "The device is too hot: check its fan, its airflow and the room, or settle by temperature between steps."
    } else if any(&["brake", "hw_slowdown", "over_current", "overcurrent"]) {
        "The hardware cut the clock to protect itself: check the power supply, its cables and the cooling."
    } else {
        "A power limit or power mode holds it down: compare the limit in env.json with the board's default."
    };
    let summary = format!("Throttled by {}{depth}", reasons.join(" and "));
    let message = format!("{summary}: {}. The launches are kept. {next}", some_of(&which, "; "));
    Finding::new(Finding::THROTTLED, Severity::Warn, message).with_parts(&summary, evidence, next)
}
