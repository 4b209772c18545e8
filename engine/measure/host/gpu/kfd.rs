//! The ROCm processes on an AMD GPU.

use std::path::Path;

use super::Client;
use crate::base::model::PciAddress;
use crate::measure::host::processes::has_open;
use crate::measure::host::root::{Root, entries, integer, integer_field, numbered, text};
use crate::results::record::ProcessKind;

/// KFD's number for each GPU, its address and its properties.
fn gpus(root: &Root) -> Vec<(u64, PciAddress, String)> {
    let node = |(_, dir): (u32, std::path::PathBuf)| {
        let id = integer(dir.join("gpu_id")).filter(|&id| id != 0)?;
        let properties = text(dir.join("properties"))?;
        let location = integer_field(&properties, "location_id")?;
        let domain = integer_field(&properties, "domain").unwrap_or(0) as u32;
        Some((id, PciAddress { domain, bus: (location >> 8) as u8, device: (location as u8) >> 3 }, properties))
    };
    numbered(root.join("sys/class/kfd/kfd/topology/nodes"), "").into_iter().filter_map(node).collect()
}

/// KFD's number for the GPU at `pci`, and whether the machine has several GPUs.
pub(super) fn identify(root: &Root, pci: Option<PciAddress>) -> (Option<u64>, bool) {
    let gpus = gpus(root);
    (gpus.iter().find(|(_, at, _)| Some(*at) == pci).map(|(id, ..)| *id), gpus.len() > 1)
}

/// What a compiler calls the AMD GPU at `pci`, such as `gfx1151`.
pub fn amd_processor(root: &Root, pci: PciAddress) -> Option<String> {
    let (.., properties) = gpus(root).into_iter().find(|(_, at, _)| *at == pci)?;
    let version = integer_field(&properties, "gfx_target_version").filter(|version| *version > 0)?;
    Some(format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
}

/// A process gets a `vram_` file for every GPU, so among several only memory or a queue shows which one it uses.
fn uses(process: &Path, id: u64) -> bool {
    integer(process.join(format!("vram_{id}"))).is_some_and(|bytes| bytes > 0)
        || entries(process.join("queues")).iter().any(|(_, queue)| integer(queue.join("gpuid")) == Some(id))
}

pub(super) fn clients(root: &Root, (id, several): (Option<u64>, bool)) -> Vec<Client> {
    let client = |pid, memory_bytes| Client { pid, kind: ProcessKind::Compute, memory_bytes };
    let listed = root.join("sys/class/kfd/kfd/proc");
    if listed.exists() {
        let all = numbered(listed, "").into_iter().filter(|(_, dir)| !several || id.is_none_or(|id| uses(dir, id)));
        all.map(|(pid, dir)| client(pid, id.and_then(|id| integer(dir.join(format!("vram_{id}")))))).collect()
    } else if root.is_live() && !root.join("dev/kfd").exists() {
        Vec::new()
    } else {
        let all = numbered(root.join("proc"), "").into_iter();
        all.filter(|(_, dir)| has_open(dir, "/dev/kfd")).map(|(pid, _)| client(pid, None)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_version_is_decimal_and_a_processors_name_is_not() {
        let machine = tempfile::tempdir().unwrap();
        for (node, version) in [(1, 110_501), (2, 90_010)] {
            let dir = machine.path().join(format!("sys/class/kfd/kfd/topology/nodes/{node}"));
            std::fs::create_dir_all(&dir).unwrap();
            std::fs::write(dir.join("gpu_id"), "7").unwrap();
            let properties = format!("location_id {}\ngfx_target_version {version}\n", node << 8);
            std::fs::write(dir.join("properties"), properties).unwrap();
        }
        let root = Root::new(Some(machine.path())).unwrap();
        let named = [1, 2, 3].map(|bus| amd_processor(&root, PciAddress { domain: 0, bus, device: 0 }));
        assert_eq!(named, [Some("gfx1151".into()), Some("gfx90a".into()), None]);
    }
}
