//! Checks that a step fits in the free memory and disk. On unified memory, running out freezes the host with no OOM
//! kill, so this is checked before anything is allocated: for the whole plan, and again before each cell.

use camino::Utf8Path;

use super::Error;
use crate::base::model::{Amount, DeviceInfo, Load, LoadKind, Needs, Plan, Room};
use crate::base::sys;
use crate::base::units::{GIB, MIB, format_bytes};
use crate::measure::host::Root;
use crate::measure::host::memory::{self, Memory};

/// What a run always leaves free on a disk.
const DISK_RESERVE: u64 = GIB;

/// Assumed of a card that declares no size. Running out there fails an allocation, and harms nothing.
const UNKNOWN_CARD_BYTES: u64 = 4 * GIB;

/// The memory that is free at one moment.
#[derive(Debug, Clone, Copy)]
pub struct FreeMemory {
    memory: Memory,
    floor_bytes: u64,
    /// `None` where the device draws on the host's memory.
    device_bytes: Option<u64>,
    host_only: bool,
}

/// What a condition's loads take together.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoadFootprint {
    pub needs: Needs,
    /// For each load: what it allocates, if it is a `mem` load.
    pub fills: Vec<u64>,
    writes_files: bool,
}

impl LoadFootprint {
    /// The disk space that these loads and `probe` take, if they use the scratch folder at all.
    pub fn scratch_bytes(&self, probe: &Needs) -> Option<u64> {
        Some(self.needs.disk_bytes.saturating_add(probe.disk_bytes)).filter(|&bytes| bytes > 0 || self.writes_files)
    }
}

/// Leaves a margin: a context, the kernels and the process itself take memory that no spec counts, and the free amount
/// changes from moment to moment.
fn less_margin(bytes: u64) -> u64 {
    bytes - (bytes / 20).min(512 * MIB)
}

impl FreeMemory {
    /// `on_card` gives the free memory of a device that has its own. If it gives `None`, all of that counts as free.
    pub fn read(
        root: &Root,
        device: &DeviceInfo,
        floor: Option<Amount>,
        on_card: impl FnOnce() -> Option<u64>,
    ) -> Result<Self, String> {
        let device_bytes =
            (!device.is_unified()).then(|| on_card().or(device.memory_bytes).unwrap_or(UNKNOWN_CARD_BYTES));
        Ok(Self { device_bytes, host_only: !device.is_gpu(), ..Self::of_host(root, floor)? })
    }

    pub fn of_host(root: &Root, floor: Option<Amount>) -> Result<Self, String> {
        let memory = memory::read(root).map_err(|error| error.to_string())?;
        Ok(Self { memory, floor_bytes: memory.floor_bytes(floor), device_bytes: None, host_only: true })
    }

    /// What will be free once services that take so much of the host have started.
    pub fn beside_services(mut self, bytes: u64) -> Self {
        self.memory.available_bytes = self.memory.available_bytes.saturating_sub(bytes);
        self
    }

    fn spare_bytes(&self) -> u64 {
        self.memory.available_bytes.saturating_sub(self.floor_bytes)
    }

    /// What `needs` takes from the host, and from the card.
    fn pools(&self, needs: &Needs) -> (u64, u64) {
        match self.device_bytes {
            Some(_) => (needs.host_bytes, needs.device_bytes),
            None => (needs.host_bytes.saturating_add(needs.device_bytes), 0),
        }
    }

    /// What `loads` would take if started now. `scratch_in_memory` says that the scratch folder is a tmpfs, where a file
    /// takes memory.
    pub fn footprint(&self, loads: &[Load], scratch_in_memory: bool) -> LoadFootprint {
        let (mut needs, mut fills, mut writes_files) = (Needs::default(), vec![0; loads.len()], false);
        let add = |sum: &mut u64, bytes| *sum = sum.saturating_add(bytes);
        let mut by_percent = Vec::new();
        for (load, fill) in loads.iter().zip(&mut fills) {
            match load.kind {
                LoadKind::Mem { fill: Amount::Bytes(bytes), .. } => {
                    *fill = bytes;
                    add(&mut needs.host_bytes, bytes);
                }
                LoadKind::Mem { fill: Amount::Percent(percent), .. } => by_percent.push((fill, percent)),
                LoadKind::Io { size_bytes } => {
                    writes_files = true;
                    add(if scratch_in_memory { &mut needs.host_bytes } else { &mut needs.disk_bytes }, size_bytes);
                }
                LoadKind::Gpu { size_bytes, .. } => add(&mut needs.device_bytes, size_bytes),
                LoadKind::Cpu { .. } | LoadKind::Command { .. } | LoadKind::Endpoint { .. } => {}
            }
        }
        // A fill to a percentage comes last, since it counts what is in use already, the other loads included.
        for (fill, percent) in by_percent {
            let to_leave = (self.memory.total_bytes as f64 * (1.0 - percent / 100.0)) as u64;
            *fill = self.memory.available_bytes.saturating_sub(self.pools(&needs).0).saturating_sub(to_leave);
            add(&mut needs.host_bytes, *fill);
        }
        LoadFootprint { needs, fills, writes_files }
    }

    /// The memory that a probe may use, so that it fits beside each of `footprints`.
    pub fn room<'a>(&self, footprints: impl IntoIterator<Item = &'a LoadFootprint>) -> Room {
        let pools = footprints.into_iter().map(|footprint| self.pools(&footprint.needs));
        let (host, card) = pools.fold((0, 0), |most, pools| (most.0.max(pools.0), most.1.max(pools.1)));
        let host_bytes = less_margin(self.spare_bytes().saturating_sub(host));
        let device_bytes = self.device_bytes.map_or(host_bytes, |free| less_margin(free.saturating_sub(card)));
        Room { host_bytes, device_bytes, unified: self.device_bytes.is_none(), host_only: self.host_only }
    }

    /// The error says why `probe` does not fit beside `loads`, and what to do.
    pub fn admit(&self, probe: &Needs, loads: &Needs) -> Result<(), String> {
        let (probe, loads) = (self.pools(probe), self.pools(loads));
        let wanted = |probe: u64, loads: u64| match loads {
            0 => format_bytes(probe),
            _ => format!("{} ({} of it for the loads)", format_bytes(probe.saturating_add(loads)), format_bytes(loads)),
        };
        let (available, floor) = (format_bytes(self.memory.available_bytes), format_bytes(self.floor_bytes));
        if self.memory.available_bytes < self.floor_bytes {
            return Err(format!(
                "the host has {available} of memory available, under the memory floor of {floor}; free some, or lower \
                 memory-floor"
            ));
        }
        if probe.0.saturating_add(loads.0) > self.spare_bytes() {
            return Err(format!(
                "it needs {} of memory, and {} is free above the memory floor ({available} available, {floor} kept); \
                 use a smaller size or load, free some memory, or lower memory-floor",
                wanted(probe.0, loads.0),
                format_bytes(self.spare_bytes())
            ));
        }
        match self.device_bytes {
            Some(free) if probe.1.saturating_add(loads.1) > free => Err(format!(
                "it needs {} of device memory, and {} is free; use a smaller size, or a percentage such as 50%",
                wanted(probe.1, loads.1),
                format_bytes(free)
            )),
            _ => Ok(()),
        }
    }
}

/// Fails if writing `bytes` under `folder` would leave less than the reserve.
pub fn admit_disk(folder: &Utf8Path, bytes: u64) -> Result<(), String> {
    let disk = sys::disk::of(folder).ok();
    // A tmpfs is bounded by the memory floor, and is often smaller than the reserve.
    let reserve = if disk.is_some_and(|disk| disk.in_memory) { MIB } else { DISK_RESERVE };
    match disk.and_then(|disk| disk.free_bytes) {
        Some(free) if free < bytes.saturating_add(reserve) => Err(format!(
            "the disk of {folder} has {} free, and the run {}leaves {} of it; free some, or choose another --out or \
             scratch-dir",
            format_bytes(free),
            if bytes > 0 { format!("needs {} there and ", format_bytes(bytes)) } else { String::new() },
            format_bytes(reserve)
        )),
        _ => Ok(()),
    }
}

/// Refuses a plan that names a CPU which this process may not use.
pub fn admit_cpus(plan: &Plan) -> Result<(), Error> {
    let allowed = sys::cpus::allowed().map_err(|error| Error::Unavailable(format!("cannot list the CPUs: {error}")))?;
    let check = |cpus: &[usize], asker: &dyn Fn() -> String| match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        None => Ok(()),
        Some(cpu) => {
            let runs = allowed.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
            let allowed = runs.collect::<Vec<_>>().join(",");
            Err(Error::Invalid(format!("{} asks for CPU {cpu}, but the allowed CPUs here are {allowed}", asker())))
        }
    };
    for entry in &plan.entries {
        check(&entry.settings.pin_cpus, &|| format!("pin-cpus of {}", entry.id))?;
        for (name, condition) in entry.under.iter().filter_map(|name| plan.conditions.get_key_value(name)) {
            condition.loads.iter().try_for_each(|load| check(&load.cpus, &|| format!("a load of {name}")))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host with 128 GiB, of which it keeps 12.
    fn free(available_gib: u64, card_gib: Option<u64>) -> FreeMemory {
        let memory = Memory {
            total_bytes: 128 * GIB,
            available_bytes: available_gib * GIB,
            cgroup_limit_bytes: None,
            page_cache_bytes: 0,
            swap_total_bytes: 0,
            swap_used_bytes: 0,
        };
        FreeMemory { memory, floor_bytes: 12 * GIB, device_bytes: card_gib.map(|gib| gib * GIB), host_only: false }
    }

    fn on_device(gib: u64) -> Needs {
        Needs { device_bytes: gib * GIB, ..Needs::default() }
    }

    fn mem(fill: Amount) -> Load {
        Load { kind: LoadKind::Mem { fill, stream: false }, cpus: Vec::new() }
    }

    #[test]
    fn on_unified_memory_a_probe_and_its_loads_share_one_pool() {
        let loads = free(32, None).footprint(&[mem(Amount::Bytes(8 * GIB))], false).needs;
        assert!(free(32, None).admit(&on_device(16), &Needs::default()).is_ok());
        assert!(
            free(32, None).admit(&on_device(16), &loads).unwrap_err().contains("24 GiB (8 GiB of it for the loads)")
        );
        assert!(free(32, Some(80)).admit(&on_device(16), &loads).is_ok());
        assert!(free(32, Some(8)).admit(&on_device(16), &loads).unwrap_err().contains("device memory"));
    }

    #[test]
    fn a_fill_counts_what_is_in_use_and_what_the_other_loads_take() {
        let loads = [mem(Amount::Percent(75.0)), mem(Amount::Bytes(8 * GIB)), mem(Amount::Percent(50.0))];
        assert_eq!(free(100, None).footprint(&loads, false).fills, [60 * GIB, 8 * GIB, 0]);
        assert_eq!(free(28, None).footprint(&loads[..1], false).fills, [0]);
    }

    #[test]
    fn a_probe_that_takes_all_of_its_room_fits_under_every_condition() {
        let free = free(28, None);
        let footprints = [LoadFootprint::default(), free.footprint(&[mem(Amount::Percent(80.0))], false)];
        let room = free.room(&footprints);
        assert!(room.unified && room.device_bytes == room.host_bytes && room.host_bytes > 13 * GIB);
        let probe = Needs { device_bytes: room.device_bytes, ..Needs::default() };
        assert!(footprints.iter().all(|footprint| free.admit(&probe, &footprint.needs).is_ok()));
    }
}
