//! Judges whether the PCIe link limits the transfers, from the measured curves and the link's state under load.

use super::curve::Curve;
use crate::base::model::{Finding, Severity};
use crate::base::units::{MIB, format_bytes, format_quantity, format_seconds};
use crate::measure::host::pcie::NoLink;
use crate::results::record::{AerCounts, LinkRate, Pcie, PcieLink};

/// The least share of its line rate that a healthy link delivers. After packet overhead it usually gives 80 to 88%.
const HEALTHY: f64 = 0.7;
/// A healthy but busy host gave 54% one way and 80% the other. With both directions under `FAULTY`, half the lanes would
/// do as well. One direction alone must be under `FAULTY_ONE_WAY`.
const FAULTY: f64 = 0.5;
const FAULTY_ONE_WAY: f64 = 0.33;
/// Below this size no transfer says what the link can do.
const LARGE_BYTES: u64 = 64 * MIB;
/// Shares of the peak rate. A slab that reaches `CEILING` is as fast as any size, and one under `STALLED` gets a
/// warning.
const CEILING: f64 = 0.9;
const STALLED: f64 = 0.5;
const PINNING_MATTERS: f64 = 1.25;

pub struct Evidence {
    /// Before any transfer. An idle link trains down, so only its error counters are used.
    pub idle: Option<Pcie>,
    pub loaded: Result<Pcie, NoLink>,
    pub slab: Option<u64>,
    /// From pinned memory to the device, from the device to pinned memory, and from pageable memory to the device.
    pub h2d: Curve,
    pub d2h: Curve,
    pub pageable: Curve,
}

fn rate(gb_per_s: f64) -> String {
    format_quantity(gb_per_s, "GB/s")
}

pub fn line_rate(link: LinkRate) -> f64 {
    link.bytes_per_s() / 1e9
}

fn hop(link: &PcieLink) -> String {
    format!("{} to {}", link.device, link.port.as_deref().unwrap_or("a hidden port"))
}

/// The link and its surroundings, in one sentence.
pub fn describe(pcie: &Pcie) -> String {
    let shown = |link: Option<LinkRate>| link.map_or("unknown".into(), |link| link.to_string());
    let hops: Vec<_> = pcie.links.iter().map(|link| format!("{} at {}", hop(link), shown(link.trained))).collect();
    format!(
        "Under load the link is trained at {}, and wired for {}. Hops to the root: {}. NUMA node: {}. IOMMU: {}.",
        shown(pcie.trained),
        shown(pcie.wired),
        if hops.is_empty() { "hidden, so the driver was asked".into() } else { hops.join("; ") },
        pcie.numa_node.map_or("none".into(), |node| node.to_string()),
        pcie.iommu.as_deref().unwrap_or("unknown"),
    )
}

impl Evidence {
    /// The link under load, unless transfers outran it: Grace Hopper shows a PCIe link that its copies never cross.
    pub fn trained(&self) -> Option<LinkRate> {
        let fastest = self.h2d.peak().into_iter().chain(self.d2h.peak()).fold(0.0, f64::max);
        self.loaded.as_ref().ok()?.trained.filter(|link| fastest <= 1.05 * line_rate(*link))
    }

    /// How the error counters of each hop that has them moved.
    pub fn new_errors(&self) -> Vec<(String, AerCounts)> {
        let (Some(idle), Ok(loaded)) = (&self.idle, &self.loaded) else { return Vec::new() };
        let change = |(before, after): (&PcieLink, &PcieLink)| {
            let (old, new) = (before.aer?, after.aer?);
            let counts = AerCounts {
                correctable: new.correctable.saturating_sub(old.correctable),
                nonfatal: new.nonfatal.saturating_sub(old.nonfatal),
                fatal: new.fatal.saturating_sub(old.fatal),
            };
            Some((hop(after), counts))
        };
        idle.links.iter().zip(&loaded.links).filter_map(change).collect()
    }

    pub fn verdicts(&self) -> Vec<Finding> {
        if let Err(why @ (NoLink::Integrated | NoLink::NotAGpu)) = &self.loaded {
            let message = format!("There is no link to judge ({why}). These figures are of copies within one memory.");
            return [Finding::new("link_none", Severity::Note, message)].into_iter().chain(self.pinning()).collect();
        }
        let (training, large) = (self.training(), self.large_transfers());
        let is_short = large.as_ref().is_some_and(|finding| finding.kind == "link_short");
        // If only small transfers were measured, the fastest of them says nothing about the link's ceiling.
        let has_ceiling = self.h2d.0.last().is_some_and(|largest| largest.0 >= LARGE_BYTES);
        let slab = self.slab(is_short).filter(|finding| has_ceiling || finding.kind != "slab_at_ceiling");
        [training, self.errors(), large, slab, self.pinning()].into_iter().flatten().collect()
    }

    fn training(&self) -> Option<Finding> {
        let (pcie, trained) = (self.loaded.as_ref().ok()?, self.trained()?);
        let wired = pcie.wired?;
        if line_rate(trained) < line_rate(wired) {
            let slowest = pcie.links.iter().find(|link| link.trained == Some(trained));
            let seen = format!(
                "under load it runs at {trained} ({}){}, and is wired for {wired} ({})",
                rate(line_rate(trained)),
                slowest.map(|link| format!(" from {}", hop(link))).unwrap_or_default(),
                rate(line_rate(wired)),
            );
            let summary = "The link trained below its wiring";
            let remedy = "Reseat the card and any riser, and check the slot's speed and lane sharing in the firmware.";
            return Some(Finding::observed("link_below_wiring", Severity::Warn, summary, &seen, remedy));
        }
        let capable = pcie.capable.filter(|capable| line_rate(*capable) > line_rate(wired))?;
        let message = format!(
            "The card can run at {capable}, and its way to the root is wired for only {wired}. A better slot would \
             give it up to {:.1}× the bandwidth.",
            line_rate(capable) / line_rate(wired)
        );
        Some(Finding::new("link_narrow_slot", Severity::Note, message))
    }

    fn errors(&self) -> Option<Finding> {
        let moved = self.new_errors().into_iter().filter(|(_, counts)| *counts != AerCounts::default());
        let told = |(hop, AerCounts { correctable, nonfatal, fatal })| {
            format!("{correctable} correctable, {nonfatal} non-fatal and {fatal} fatal from {hop}")
        };
        let moved: Vec<_> = moved.map(told).collect();
        let summary = "The link counted errors during the transfers";
        let remedy = "Each costs a retry: reseat the card, and suspect a riser or cable.";
        (!moved.is_empty())
            .then(|| Finding::observed("link_errors", Severity::Warn, summary, &moved.join("; "), remedy))
    }

    fn iommu_advice(&self) -> &'static str {
        let Ok(pcie) = &self.loaded else { return "" };
        let is_guest = pcie.links.last().is_none_or(|link| link.port.is_none());
        match pcie.iommu.as_deref() {
            Some("translated") => " The IOMMU translates every access: compare a boot with iommu=pt.",
            _ if is_guest => " This looks like a virtual machine, which cannot see its host's IOMMU or its neighbours.",
            Some("passthrough" | "off") => " The IOMMU is not translating, so it is not the cause.",
            _ => "",
        }
    }

    fn large_transfers(&self) -> Option<Finding> {
        let (h2d, d2h) = (self.h2d.peak()?, self.d2h.peak()?);
        let reach = format!("pinned transfers reach {} to the device and {} back", rate(h2d), rate(d2h));
        let unjudged = |why: String| {
            let seen = format!("{reach}, but {why}");
            Some(Finding::observed("link_unjudged", Severity::Note, "The link is not judged", &seen, ""))
        };
        let trained = match (self.trained(), self.loaded.as_ref().map(|pcie| pcie.trained)) {
            (Some(trained), _) => trained,
            (None, Ok(Some(shown))) => return unjudged(format!("{shown} carries less, so they go another way")),
            (None, Ok(None)) => return unjudged("its speed cannot be read".into()),
            (None, Err(why)) => return unjudged(why.to_string()),
        };
        let share = h2d.min(d2h) / line_rate(trained);
        let evidence = format!(
            "{reach}, the lesser being {:.0}% of the {} of {trained}; the best hosts give 80 to 88%",
            share * 100.0,
            rate(line_rate(trained))
        );
        let found =
            |kind, severity, summary, remedy: &str| Some(Finding::observed(kind, severity, summary, &evidence, remedy));
        if share >= HEALTHY {
            return found("link_delivers", Severity::Note, "The link delivers what it trained for", "");
        }
        if self.h2d.0.last()?.0 < LARGE_BYTES {
            return unjudged(format!("none was as large as {}", format_bytes(LARGE_BYTES)));
        }
        if h2d.max(d2h) / line_rate(trained) >= FAULTY && share >= FAULTY_ONE_WAY {
            let summary = "The host holds the link back, as many do";
            return found("link_short", Severity::Note, summary, self.iommu_advice().trim_start());
        }
        let remedy = format!(
            "Look at the host: its memory's speed and NUMA node, and other traffic through the same switch or chipset.{}",
            self.iommu_advice()
        );
        found("link_short", Severity::Warn, "Even large transfers fall short of the trained link", &remedy)
    }

    fn slab(&self, link_is_short: bool) -> Option<Finding> {
        let (size, peak) = (self.slab?, self.h2d.peak()?);
        let reached = self.h2d.at(size)?;
        let evidence = format!(
            "slabs of {} go to the device at {}, {:.0}% of the best size's {}",
            format_bytes(size),
            rate(reached),
            reached / peak * 100.0,
            rate(peak)
        );
        let Some((enough_bytes, rate_then)) =
            self.h2d.first_to_reach(CEILING, size).filter(|_| reached < CEILING * peak)
        else {
            let (kind, summary, remedy) = match (reached < CEILING * peak, link_is_short) {
                (true, _) => ("slab_too_large", "Smaller transfers are faster here", ""),
                (false, true) => ("slab_not_the_cause", "The slab's size is not the cause", ""),
                (false, false) => (
                    "slab_at_ceiling",
                    "The slab reaches the link's ceiling",
                    "If your engine streams more slowly than that, look at the engine: its reads, its buffers, and the \
                     gaps between its copies.",
                ),
            };
            return Some(Finding::observed(kind, Severity::Note, summary, &evidence, remedy));
        };
        let (kind, severity, how) = match reached < STALLED * peak {
            true => ("slab_stalls", Severity::Warn, "stalls far below"),
            false => ("slab_below_ceiling", Severity::Note, "stays below"),
        };
        let remedy = format!(
            "The cause is the cost of each transfer, on the link or in the IOMMU: a slab takes {} longer than its bytes \
             need. Transfers of {} clear it, at {}.{}",
            format_seconds((size as f64 / reached - size as f64 / peak) / 1e9),
            format_bytes(enough_bytes),
            rate(rate_then),
            self.iommu_advice()
        );
        Some(Finding::observed(kind, severity, &format!("The slab {how} large transfers"), &evidence, &remedy))
    }

    fn pinning(&self) -> Option<Finding> {
        let size = self.slab.or(self.pageable.0.last().map(|point| point.0))?;
        let (pinned, pageable) = (self.h2d.at(size)?, self.pageable.at(size)?);
        let evidence = format!(
            "transfers of {} go to the device at {} from pinned memory, and at {} from pageable",
            format_bytes(size),
            rate(pinned),
            rate(pageable)
        );
        let (kind, summary, remedy) = match pinned / pageable {
            gain @ PINNING_MATTERS.. => {
                ("pinning_matters", format!("Pinning matters, by {gain:.1}×"), "Stream from pinned buffers.")
            }
            _ => ("pinning_does_not_matter", "Pinning does not matter".into(), ""),
        };
        Some(Finding::observed(kind, Severity::Note, &summary, &evidence, remedy))
    }
}
