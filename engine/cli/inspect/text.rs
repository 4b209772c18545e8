//! What `inspect` found, for a terminal.

use std::collections::HashMap;
use std::fmt::Display;

use crate::base::units::{counted, format_bytes, printable};
use crate::cli::output;
use crate::report::Table;
use crate::tools::codeobj::{Coverage, Gpu, Kernel, Kind, Linkage, Loads, MemberVerdict, demangle};
use crate::tools::inspect::{Chosen, FileReport, Report};

fn known(value: Option<impl Display>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// With `listing`, the selected objects and kernels stand in place of each file's summary.
pub fn print(report: &Report, listing: bool) {
    let mut objects = report.objects.iter().peekable();
    let mut names = HashMap::new();
    for (index, file) in report.files.iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        output::line(format_args!(
            "{gap}{}{}: {}, sha256 {}",
            printable(&file.path),
            file.saved_in.as_ref().map(|report| format!(" (as saved in {})", printable(report))).unwrap_or_default(),
            format_bytes(file.bytes),
            printable(file.sha256)
        ));
        if !listing || file.targets.is_empty() {
            output::line(summary(file));
        }
        while let Some(chosen) = objects.next_if(|chosen| listing && std::ptr::eq(&*chosen.binary.sha256, file.sha256))
        {
            let mut text = heading(chosen);
            for kernel in &chosen.kernels {
                let name = names.entry(&kernel.name).or_insert_with(|| printable(&demangle(&kernel.name)));
                text += &format!("\n  {name}\n    {}\n    {}", resources(kernel), params(kernel));
            }
            if !output::line(text) {
                return;
            }
        }
        if let Some(gpu) = report.gpu {
            output::line(verdict(file, gpu));
        }
    }
    if report.files.is_empty() {
        output::line("no GPU code");
    } else if listing {
        let shown: usize = report.objects.iter().map(|chosen| chosen.kernels.len()).sum();
        let next = report.next_offset.map(|offset| format!("; --offset {offset} has the next")).unwrap_or_default();
        output::line(format_args!("\n{shown} of {} selected{next}", counted(report.kernels, "kernel")));
    }
}

fn summary(file: &FileReport) -> String {
    if file.targets.is_empty() {
        return if file.problems.is_empty() { "no GPU code" } else { "no GPU code could be read" }.to_owned();
    }
    let mut table = Table::new(["target", "kind"], ["objects", "kernels", "decoded", "partial"]);
    for tally in &file.targets {
        table.row([
            known(tally.target.as_ref()),
            tally.ptx_version.map_or(tally.kind.to_string(), |version| format!("ptx {version}")),
            tally.objects.to_string(),
            tally.kernels.to_string(),
            format_bytes(tally.bytes),
            if tally.partial > 0 { tally.partial.to_string() } else { String::new() },
        ]);
    }
    let kinds = file.targets.chunk_by(|one, next| one.kind == next.kind).map(|tallies| {
        let objects = tallies.iter().map(|tally| tally.objects).fold(0, usize::saturating_add);
        let objects = match tallies[0].kind {
            Kind::Cubin => counted(objects, "CUBIN"),
            Kind::Ptx => format!("{objects} PTX"),
            Kind::Amdgpu => counted(objects, "AMDGPU code object"),
            Kind::Ir => counted(objects, "intermediate object"),
        };
        format!("{objects} for {}", counted(tallies.len(), "target"))
    });
    let kernels = counted(file.targets.iter().map(|tally| tally.kernels).fold(0, usize::saturating_add), "kernel");
    let partial = if file.coverage == Coverage::Partial { "; partial, as not all could be read" } else { "" };
    let inputs = match file.link_inputs {
        0 => String::new(),
        count => format!("; linked from {}", counted(count, "more object")),
    };
    format!("{}; {kernels}{inputs}{partial}\n\n{}", kinds.collect::<Vec<_>>().join(", "), table.text().trim_end())
}

fn heading(Chosen { object, number, .. }: &Chosen) -> String {
    let mut facts = vec![format!("{} bytes", known(object.bytes))];
    if object.compression.is_some() && object.bytes != Some(object.stored_bytes) {
        facts.push(format!("{} stored", object.stored_bytes));
    }
    let place = if object.place.is_empty() { String::new() } else { format!("in {} ", printable(&object.place)) };
    facts.push(format!("{place}at {:#x}", object.offset));
    facts.extend(object.target_mismatch.as_ref().map(|outer| format!("MISMATCH: its container says {outer}")));
    facts.extend(match object.linkage {
        Linkage::Unlinked => Some("not linked".to_owned()),
        Linkage::LinkInput => Some("an input of the linked code".to_owned()),
        Linkage::Whole | Linkage::LinkOutput => None,
    });
    facts.extend((object.coverage == Coverage::Partial).then(|| "partial".to_owned()));
    let sha256 = known(object.sha256.as_deref().map(printable));
    format!(
        "\n#{number} {} for {}: {}\n  sha256 {sha256}",
        object.kind,
        known(object.target.as_ref()),
        facts.join(", ")
    )
}

fn resources(kernel: &Kernel) -> String {
    let registers = known(kernel.registers);
    let mut facts = vec![match &kernel.amd {
        Some(amd) => format!("{registers} vector and {} scalar registers", known(amd.scalar_registers)),
        None if kernel.registers_virtual => format!("{registers} virtual registers"),
        None => format!("{registers} registers"),
    }];
    facts.push(match kernel.reserved_shared_bytes {
        0 => format!("shared {} B", known(kernel.shared_bytes)),
        reserved => format!("shared {} B ({reserved} the driver's)", known(kernel.shared_bytes)),
    });
    facts.push(format!("stack {} B", known(kernel.stack_bytes)));
    facts.extend((!kernel.registers_virtual).then(|| format!("spills {}", known(kernel.spills))));
    facts.extend(kernel.max_threads.map(|threads| format!("at most {threads} threads")));
    facts.join(", ")
}

fn params(kernel: &Kernel) -> String {
    let each: Vec<_> =
        kernel.params.iter().map(|param| format!("{}@{}", known(param.size), known(param.offset))).collect();
    if each.is_empty() { "no parameters".to_owned() } else { format!("parameters (size@offset): {}", each.join(" ")) }
}

fn verdict(file: &FileReport, gpu: &Gpu) -> String {
    let Some(verdict) = &file.verdict else { return format!("\nfor {gpu}: there is nothing to load") };
    let lines = |reasons: &[String], indent: &str| -> String {
        reasons.iter().map(|reason| format!("\n{indent}{}", printable(reason))).collect()
    };
    if verdict.members.is_empty() {
        return format!("\nfor {gpu}: {}{}", verdict.verdict, lines(&verdict.reasons, "  "));
    }
    // A wheel's reasons are its members', after one on its own damage.
    let own = verdict.reasons.len().saturating_sub(verdict.members.iter().map(|it| it.verdict.reasons.len()).sum());
    let member = |MemberVerdict { path, verdict }: &MemberVerdict| {
        format!("\n  {}: {}{}", printable(path), verdict.verdict, lines(&verdict.reasons, "    "))
    };
    let failing = verdict.members.iter().filter(|member| member.verdict.verdict == Loads::WillNotLoad).count();
    let headline = match (failing, verdict.members.len()) {
        (1.., all) if failing < all => {
            format!("{} of its {all} libraries will load, and {failing} will not", all - failing)
        }
        _ => verdict.verdict.to_string(),
    };
    format!(
        "\nfor {gpu}: {headline}{}{}",
        lines(&verdict.reasons[..own], "  "),
        String::from_iter(verdict.members.iter().map(member))
    )
}
