//! Findings on the device and what surrounded it.

use super::super::figures;
use super::super::kernel::KernelEventGroup;
use super::super::outline::Outline;
use super::super::results::Group;
use super::super::telemetry::DeviceTelemetry;
use super::clause;
use crate::base::lists::{grouped, some_of};
use crate::base::model::{Better, DeviceInfo, DeviceKind, Evidence, Finding, Severity};
use crate::base::units::{Scaled, counted, format_seconds};

pub fn kernel_events(outline: &Outline, groups: &[KernelEventGroup]) -> Vec<Finding> {
    let by_kind = groups.iter().map(|it| ((&it.fault_of, &it.count.category, it.count.xid), &it.count));
    let finding = |((fault_of, category, xid), counts): ((&Option<String>, &String, Option<u32>), Vec<_>)| {
        let first: &crate::results::record::KernelEventCount = counts[0];
        let steps: Vec<String> = counts.iter().filter_map(|count| count.step.clone()).collect();
        let when = match steps.is_empty() {
            true => format!("{} into the run, outside any step", format_seconds(first.at_s.max(0.0))),
            false => format!("during step {}", some_of(&steps, ", ")),
        };
        let what = xid.map_or(format!("a line of the kind \"{category}\""), |xid| format!("Xid {xid}"));
        let meaning = clause(first.meaning.as_ref().unwrap_or(&first.message));
        let evidence = vec![Evidence { subject: when.clone(), seen: meaning.to_owned() }];
        let (kind, severity, summary, remedy, quoted) = match fault_of {
            Some(name) => (
                "gpu_fault",
                Severity::Fail,
                format!("The kernel logged {what} on {name}"),
                "Reboot if it recurs; kernel.jsonl has the lines.",
                format!("\n{}", first.message),
            ),
            None => (
                "kernel_event",
                if steps.is_empty() || outline.steps.is_empty() { Severity::Note } else { Severity::Warn },
                format!("The kernel logged {what}"),
                "Repeat any result from that time that looks off.",
                String::new(),
            ),
        };
        let message = format!("{summary} {when}: {meaning}. {remedy}{quoted}");
        Finding::new(kind, severity, message).with_parts(&summary, evidence, remedy)
    };
    grouped(by_kind).into_iter().map(finding).collect()
}

pub fn above_declared(groups: &[Group]) -> Vec<Finding> {
    let above = groups.iter().map(|group| &group.result).filter_map(|result| {
        let slack = match result.unit.as_str() {
            // A default clock is no limit, and a data sheet's matrix rate assumes a clock that the device may pass.
            "MHz" => return None,
            // `ceilings` has a note of its own for these.
            _ if result.ceiling.as_ref().is_some_and(|it| it.tokens_per_s == result.declared) => return None,
            unit if figures::is_compute(unit) => 1.10,
            _ => 1.005,
        };
        let share = result.share_of_declared.filter(|share| *share > slack && result.better == Some(Better::Higher))?;
        let scaled = Scaled::to_fit(result.median?, &result.unit);
        let (median, declared) = (scaled.quantity(result.median?), scaled.number(result.declared?));
        let seen = format!("is {median}, {:.0}% of the declared {declared}", share * 100.0);
        Some(((&result.entry, &result.metric), Evidence { subject: result.title(), seen }))
    });
    let remedy = "The data stayed in a cache or was compressed, or the figure is another device's: try a larger size, and \
                  check the figure's source.";
    let finding =
        |(_, what)| Finding::listing("above_declared", Severity::Warn, "Above the declared limit", what, remedy);
    grouped(above).into_iter().map(finding).collect()
}

pub fn other_processes(groups: &[Group], telemetry: &[DeviceTelemetry]) -> Option<Finding> {
    let shared: Vec<_> = groups.iter().map(|group| &group.result).filter(|result| result.shared).collect();
    let names: Vec<String> = telemetry.iter().flat_map(|sensors| sensors.other_processes.values().cloned()).collect();
    let on_cpus = shared.iter().filter(|result| result.on_gpu == Some(false)).count();
    let who = match on_cpus {
        _ if !names.is_empty() => format!("{} held the GPU", some_of(&names, ", ")),
        0 => "Another process held the GPU".to_owned(),
        _ if on_cpus == shared.len() => "Another echolock run used the same CPUs".to_owned(),
        _ => "Another process held the GPU or used the same CPUs".to_owned(),
    };
    let message = format!(
        "{who} beside {} of {}. Its own work can lower them: stop it for clean figures, and compare only with runs \
         taken beside it.",
        shared.len(),
        counted(groups.len(), "result")
    );
    (!shared.is_empty()).then(|| Finding::new(Finding::SHARED_GPU, Severity::Warn, message))
}

pub fn not_a_gpu(outline: &Outline) -> Vec<Finding> {
    let label = |(at, device): (usize, &DeviceInfo)| {
        let what = match device.kind {
            DeviceKind::Host => "the cpu backend are the host's",
            DeviceKind::Software => "a software adapter are those of the CPU that runs it",
            _ => return None,
        };
        let message = format!("Results on {what} ({}), and not a GPU's.", device.name);
        let measured = outline.steps.iter().any(|step| step.device == at && step.measures && step.spec.opens_device);
        measured.then(|| Finding::new("not_a_gpu", Severity::Note, message))
    };
    outline.devices.iter().enumerate().filter_map(label).collect()
}
