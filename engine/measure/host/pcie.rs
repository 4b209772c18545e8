//! A GPU's PCIe links up to the root complex, as trained and as wired.
//!
//! This reads and does not judge: an idle link trains down to save power, so a verdict needs a reading under load.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::gpu::nvidia;
use super::nvml::Query;
use super::root::{Root, cpu_list, entries, integer, integer_field, text};
use super::sensor::Sensor;
use crate::base::model::{DeviceInfo, DeviceKind, PciAddress};
use crate::results::record::{AerCounts, LinkRate, Pcie, PcieLink};

const NVML_LIMIT: Duration = Duration::from_secs(10);
const AMD: &str = "0x1002";
const INTEL: &str = "0x8086";
/// The upstream ports of the switches inside Arc cards: the A series' two, then the B series'.
const ARC_SWITCHES: [&str; 3] = ["0x4fa0", "0x4fa1", "0xe2ff"];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NoLink {
    /// GB10 shows Gen1 x1, which means nothing: its GPU is on NVLink-C2C.
    #[error("not applicable: the GPU is integrated, and reaches memory without PCIe")]
    Integrated,
    #[error("not applicable: the device is not a GPU")]
    NotAGpu,
    #[error("the driver gives no PCI address")]
    NoAddress,
    #[error("neither sysfs nor NVML shows a link for {0}")]
    Hidden(PciAddress),
}

/// One PCI function on the path from the GPU to the root complex.
struct Node(PathBuf);

impl Node {
    fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn is(&self, file: &str, value: &str) -> bool {
        text(self.0.join(file)).as_deref() == Some(value)
    }

    /// `which` is `current` or `max`. `Unknown`, a width of 0 and a failed read are all no rate.
    fn rate(&self, which: &str) -> Option<LinkRate> {
        let speed: f64 = text(self.0.join(format!("{which}_link_speed")))?.split(' ').next()?.parse().ok()?;
        let generation = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].iter().position(|known| *known == speed)? as u32 + 1;
        let width = integer(self.0.join(format!("{which}_link_width"))).filter(|width| (1..=32).contains(width))?;
        Some(LinkRate { generation, width: width as u32 })
    }

    fn aer(&self) -> Option<AerCounts> {
        let total = |kind, key| integer_field(&text(self.0.join(format!("aer_dev_{kind}")))?, key);
        Some(AerCounts {
            correctable: total("correctable", "TOTAL_ERR_COR")?,
            nonfatal: total("nonfatal", "TOTAL_ERR_NONFATAL")?,
            fatal: total("fatal", "TOTAL_ERR_FATAL")?,
        })
    }
}

/// The GPU, then each bridge above it.
fn chain(device: &Path) -> Vec<Node> {
    let Ok(real) = device.canonicalize() else { return Vec::new() };
    let nodes = real.ancestors().map(|dir| Node(dir.to_owned()));
    nodes.take_while(|node| node.name().contains('.') && node.name().parse::<PciAddress>().is_ok()).collect()
}

/// Drops the GPU function and the port above it where a switch inside the card makes their link meaningless: always
/// full speed on AMD's Navi, always Gen1 x1 on Intel's Arc. The switch's upstream port then stands for the card.
fn from_card_edge(chain: &[Node]) -> &[Node] {
    let [gpu, inner, outer, ..] = chain else { return chain };
    let all_by = |vendor| [gpu, inner, outer].iter().all(|node| node.is("vendor", vendor));
    // Intel also makes root ports and Thunderbolt switches, so its vendor id alone proves nothing.
    let nominal = inner.rate("max") == Some(LinkRate { generation: 1, width: 1 });
    let arc = all_by(INTEL) && (nominal || ARC_SWITCHES.iter().any(|id| outer.is("device", id)));
    if all_by(AMD) || arc { &chain[2..] } else { chain }
}

/// A link joins a device to the port above it. A switch's own two ports have none between them, so the chain is
/// taken two nodes at a time.
fn link(ends: &[Node]) -> PcieLink {
    let both =
        |a: LinkRate, b: LinkRate| LinkRate { generation: a.generation.min(b.generation), width: a.width.min(b.width) };
    let sum = |a: AerCounts, b: AerCounts| AerCounts {
        correctable: a.correctable.saturating_add(b.correctable),
        nonfatal: a.nonfatal.saturating_add(b.nonfatal),
        fatal: a.fatal.saturating_add(b.fatal),
    };
    let abilities: Option<Vec<_>> = ends.iter().map(|end| end.rate("max")).collect();
    PcieLink {
        device: ends[0].name(),
        port: ends.get(1).map(Node::name),
        trained: ends.iter().find_map(|end| end.rate("current")),
        wired: abilities.filter(|known| known.len() == 2).and_then(|known| known.into_iter().reduce(both)),
        aer: ends.iter().filter_map(Node::aer).reduce(sum),
    }
}

fn slowest(rates: impl Iterator<Item = LinkRate>) -> Option<LinkRate> {
    rates.min_by(|a, b| a.bytes_per_s().total_cmp(&b.bytes_per_s()))
}

/// The link as it is at this moment.
pub fn read(root: &Root, device: &DeviceInfo) -> Result<Pcie, NoLink> {
    match device.kind {
        DeviceKind::Discrete => {}
        DeviceKind::Integrated => return Err(NoLink::Integrated),
        DeviceKind::Software | DeviceKind::Host => return Err(NoLink::NotAGpu),
    }
    let address = device.pci.ok_or(NoLink::NoAddress)?;
    let dir = root.join(format!("sys/bus/pci/devices/{address}"));
    let chain = chain(&dir);
    let outside = from_card_edge(&chain);
    let links: Vec<_> = outside.chunks(2).map(link).collect();
    let mut pcie = Pcie {
        trained: slowest(links.iter().filter_map(|link| link.trained)),
        wired: slowest(links.iter().filter_map(|link| link.wired)),
        capable: outside.first().and_then(|card| card.rate("max")),
        numa_node: text(dir.join("numa_node")).and_then(|node| node.parse().ok()),
        local_cpus: cpu_list(dir.join("local_cpulist")),
        iommu: match dir.join("iommu_group") {
            group if group.exists() => group_mode(&group).map(str::to_owned),
            _ => dir.exists().then(|| "off".into()),
        },
        links,
    };
    // A virtual machine hides the real port, or shows an emulated one. The GPU itself still knows its link.
    if pcie.trained.is_none() || pcie.wired.is_none() {
        let (root, device) = (root.clone(), device.clone());
        let nvml = Sensor::new(move || {
            let (board, _) = nvidia::find(&root, &device)?;
            Ok([Query::Link, Query::MaxLink].map(|query| board.query::<LinkRate>(query).ok()))
        });
        let rates = nvml.with_timeout(NVML_LIMIT).read().unwrap_or_default();
        let [trained, wired] = rates.map(|rate| rate.filter(|rate| rate.bytes_per_s() > 0.0));
        (pcie.trained, pcie.wired) = (pcie.trained.or(trained), pcie.wired.or(wired));
    }
    if chain.is_empty() && pcie.trained.is_none() { Err(NoLink::Hidden(address)) } else { Ok(pcie) }
}

fn group_mode(group: &Path) -> Option<&'static str> {
    match text(group.join("type"))?.as_str() {
        "identity" => Some("passthrough"),
        "DMA" | "DMA-FQ" | "unmanaged" => Some("translated"),
        "blocked" => Some("blocked"),
        _ => None,
    }
}

/// The modes of all the IOMMU's groups; `on` where the kernel is too old to tell them.
pub(super) fn iommu(root: &Root) -> Option<String> {
    let dir = root.join("sys/kernel/iommu_groups");
    let groups = entries(&dir);
    let modes = std::collections::BTreeSet::from_iter(groups.iter().filter_map(|(_, group)| group_mode(group)));
    match (groups.is_empty(), modes.is_empty()) {
        (true, _) => root.join("sys/kernel").exists().then(|| "off".into()),
        (false, true) => Some("on".into()),
        (false, false) => Some(Vec::from_iter(modes).join("+")),
    }
}

#[cfg(test)]
pub(crate) mod fake {
    use super::*;
    use crate::base::model::Backend;
    use crate::measure::host::root::tree;

    /// Vendor, then current and highest rate as (GT/s, width).
    pub type Hop = (&'static str, (&'static str, u32), (&'static str, u32));

    /// A tree with one card.
    pub struct Machine {
        _dir: tempfile::TempDir,
        pub root: Root,
        pub gpu: DeviceInfo,
        card: PathBuf,
    }

    impl Machine {
        /// From the root down to the GPU.
        pub fn new(hops: &[Hop]) -> Self {
            let (mut dir, mut files) = (String::from("sys/devices/pci0000:00"), Vec::new());
            for (bus, (vendor, current, max)) in hops.iter().enumerate() {
                dir += &format!("/0000:{bus:02x}:00.0");
                files.push((format!("{dir}/vendor"), vendor.to_string()));
                for (which, (speed, width)) in [("current", current), ("max", max)] {
                    files.push((format!("{dir}/{which}_link_speed"), format!("{speed} GT/s PCIe\n")));
                    files.push((format!("{dir}/{which}_link_width"), width.to_string()));
                }
            }
            for (kind, total) in [("correctable", "COR"), ("nonfatal", "NONFATAL"), ("fatal", "FATAL")] {
                files.push((format!("{dir}/aer_dev_{kind}"), format!("TOTAL_ERR_{total} 0\n")));
            }
            let (_dir, root) = tree(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>());
            let (address, card) = (format!("0000:{:02x}:00.0", hops.len() - 1), root.join(dir));
            std::fs::create_dir_all(root.join("sys/bus/pci/devices")).unwrap();
            std::os::unix::fs::symlink(&card, root.join("sys/bus/pci/devices").join(&address)).unwrap();
            let gpu = DeviceInfo::new(Backend::Wgpu, 0, "", DeviceKind::Discrete);
            Self { _dir, root, gpu: DeviceInfo { pci: address.parse().ok(), ..gpu }, card }
        }

        /// Sets a file of the GPU's own.
        pub fn write(&self, name: &str, text: &str) {
            let path = self.card.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::fake::{Hop, Machine};
    use super::*;

    fn check(hops: &[Hop], trained: &str, wired: &str, links: usize) {
        let machine = Machine::new(hops);
        let pcie = read(&machine.root, &machine.gpu).unwrap();
        let shown = |rate: Option<LinkRate>| rate.map_or("none".into(), |rate| rate.to_string());
        assert_eq!((shown(pcie.trained), shown(pcie.wired), pcie.links.len()), (trained.into(), wired.into(), links));
    }

    const GEN5: (&str, u32) = ("32.0", 16);
    const GEN4: (&str, u32) = ("16.0", 16);

    #[test]
    fn a_link_is_wired_for_the_lesser_of_its_ends() {
        check(&[(INTEL, ("8", 8), ("32.0", 8)), ("0x10de", ("8", 8), GEN4)], "Gen3 x8", "Gen4 x8", 1);
    }

    #[test]
    fn the_slowest_link_up_to_the_root_counts() {
        let narrow = ("8.0", 4);
        let hops = [(INTEL, narrow, narrow), ("0x1000", narrow, GEN5), ("0x1000", GEN5, GEN5), ("0x10de", GEN5, GEN5)];
        check(&hops, "Gen3 x4", "Gen3 x4", 2);
    }

    #[test]
    fn the_switch_inside_a_card_is_passed_over() {
        let (slot, nominal) = (("8.0", 8), ("2.5", 1));
        check(
            &[("0x1022", slot, GEN5), (AMD, slot, GEN4), (AMD, GEN4, GEN4), (AMD, GEN4, GEN4)],
            "Gen3 x8",
            "Gen4 x16",
            1,
        );
        let arc = [(INTEL, GEN4, GEN5), (INTEL, GEN4, GEN4), (INTEL, nominal, nominal), (INTEL, nominal, nominal)];
        check(&arc, "Gen4 x16", "Gen4 x16", 1);
    }

    #[test]
    fn a_hidden_port_leaves_the_wiring_unknown() {
        check(&[("0x10de", GEN5, GEN5)], "Gen5 x16", "none", 1);
        check(&[("0x10de", ("Unknown", 0), GEN5)], "none", "none", 1);
    }
}
