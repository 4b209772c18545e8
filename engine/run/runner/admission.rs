//! Checks that a step fits in the free memory and disk. On unified memory, running out freezes the host with no OOM
//! kill, so this is checked before anything is allocated: for the whole plan, and again before each cell.

use camino::Utf8Path;

use super::Error;
use super::guard::GuardedDevices;
use crate::base::model::{Amount, DeviceInfo, Entry, Load, LoadKind, Needs, Plan, Room};
use crate::base::sys;
use crate::base::units::{GIB, MIB, exact_bytes, format_bytes};
use crate::measure::host::Root;
use crate::measure::host::memory::{self, Memory};

/// What a run always leaves free on a disk.
const DISK_RESERVE: u64 = GIB;

/// Assumed of a card that declares no size. Running out there fails an allocation, and harms nothing.
const UNKNOWN_CARD_BYTES: u64 = 4 * GIB;

/// The lowest floor that is advised for a large board.
pub const LOWEST_ADVISED_FLOOR: u64 = 4 * GIB;

/// A step that wants no more than this of the host's memory may run under the default floor. Where the host was under
/// that floor from the start, so may one that can fit itself into `SMALL_ROOM_BYTES`.
const SMALL_STEP_BYTES: u64 = 128 * MIB;
const SMALL_ROOM_BYTES: u64 = 512 * MIB;
/// With its process and its GPU context, it may take this much of what was available when the run began.
const SMALL_STEP_ALLOWANCE: u64 = GIB;

/// The memory that is free at one moment.
#[derive(Debug, Clone, Copy)]
pub struct FreeMemory {
    memory: Memory,
    floor_bytes: u64,
    /// The floor is the default, and not one that the user chose.
    has_default_floor: bool,
    /// The most that a step may have above the floor.
    most_spare_bytes: u64,
    /// What the device can have without taking any of the host's: a card's memory, or an APU's carve-out.
    own_bytes: u64,
    /// The most of the host's that the device can have after that. None for a card.
    shared_bytes: Option<u64>,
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
    /// Of the device that `guard` knows by `index`.
    pub fn read(
        root: &Root,
        device: &DeviceInfo,
        floor: Option<Amount>,
        (guard, index): (&GuardedDevices, usize),
    ) -> Result<Self, String> {
        let host = Self { host_only: !device.is_gpu(), ..Self::of_host(root, floor)? };
        if !device.is_unified() {
            let own_bytes = guard.free_bytes(index).or(device.memory_bytes).unwrap_or(UNKNOWN_CARD_BYTES);
            return Ok(Self { own_bytes, shared_bytes: None, ..host });
        }
        let apu = guard.apu_memory(index).filter(|_| device.is_gpu());
        Ok(apu.map_or(host, |apu| Self { own_bytes: apu.vram_bytes, shared_bytes: Some(apu.gtt_bytes), ..host }))
    }

    pub fn of_host(root: &Root, floor: Option<Amount>) -> Result<Self, String> {
        let memory = memory::read(root).map_err(|error| error.to_string())?;
        let (floor_bytes, has_default_floor) = (memory.floor_bytes(floor), floor.is_none());
        Ok(Self {
            memory,
            floor_bytes,
            has_default_floor,
            most_spare_bytes: u64::MAX,
            own_bytes: 0,
            shared_bytes: Some(u64::MAX),
            host_only: true,
        })
    }

    pub fn available_bytes(&self) -> u64 {
        self.memory.available_bytes
    }

    pub fn floor_bytes(&self) -> u64 {
        self.floor_bytes
    }

    /// What will be free once services that take so much of the host have started.
    pub fn beside_services(mut self, bytes: u64) -> Self {
        self.memory.available_bytes = self.memory.available_bytes.saturating_sub(bytes);
        self
    }

    /// Counts as free what a driver has kept of the memory that earlier steps gave back.
    pub fn with_kept(mut self, bytes: u64) -> Self {
        self.memory.available_bytes += bytes;
        self
    }

    /// With a lower floor for a step that needs next to nothing. `first_available` is what was available when the run began.
    pub fn for_step(self, needs: impl Fn(&Room) -> Needs, first_available: u64) -> Self {
        let floor_bytes = first_available.saturating_sub(SMALL_STEP_ALLOWANCE).max(GIB);
        let lowered = Self { floor_bytes, most_spare_bytes: SMALL_ROOM_BYTES, ..self };
        let is_small = self.of_the_host(&needs(&Room::NOMINAL)) <= SMALL_STEP_BYTES;
        let shrinks =
            || first_available < self.floor_bytes && self.of_the_host(&needs(&lowered.room([]))) <= SMALL_ROOM_BYTES;
        if self.has_default_floor && floor_bytes < self.floor_bytes && (is_small || shrinks()) { lowered } else { self }
    }

    /// [`Self::for_step`], for the largest step of `entry`. A service may grow as it likes, so it gets the whole floor.
    pub fn for_entry(self, plan: &Plan, entry: &Entry, first_available: Option<u64>) -> Self {
        let has_service = entry.is_service() || entry.points.iter().any(|point| !point.with.is_empty());
        let is_short =
            |first: &u64| first.saturating_sub(SMALL_STEP_ALLOWANCE) < self.floor_bytes && self.has_default_floor;
        let Some(first_available) = first_available.filter(|first| !has_service && is_short(first)) else {
            return self;
        };
        let conditions = entry.under.iter().filter_map(|name| plan.conditions.get(name));
        let loads = conditions.map(|it| self.footprint(&it.loads, true).needs).fold(Needs::default(), Needs::then);
        // One step's needs stand for a whole sweep's, where it measures them all.
        let probe = |room: &Room| {
            entry.scheduled_points().iter().map(|point| entry.needs(point, room)).fold(Needs::default(), Needs::then)
        };
        self.for_step(|room| together(&probe(room), &loads), first_available)
    }

    fn spare_bytes(&self) -> u64 {
        self.memory.available_bytes.saturating_sub(self.floor_bytes).min(self.most_spare_bytes)
    }

    /// What `needs` takes of the host's memory.
    pub fn of_the_host(&self, needs: &Needs) -> u64 {
        let mapped = self.shared_bytes.map_or(0, |_| needs.device_bytes.saturating_sub(self.own_bytes));
        needs.host_bytes.saturating_add(mapped)
    }

    /// All that the device can have, if the host has `spare_bytes` for it.
    fn device_bytes(&self, spare_bytes: u64) -> u64 {
        self.own_bytes.saturating_add(self.shared_bytes.unwrap_or(0).min(spare_bytes))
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
            *fill = self.memory.available_bytes.saturating_sub(self.of_the_host(&needs)).saturating_sub(to_leave);
            add(&mut needs.host_bytes, *fill);
        }
        LoadFootprint { needs, fills, writes_files }
    }

    /// The memory that a probe may use, so that it fits beside each of `footprints`.
    pub fn room<'a>(&self, footprints: impl IntoIterator<Item = &'a LoadFootprint>) -> Room {
        let beside = |loads: &Needs| {
            let host = self.spare_bytes().saturating_sub(self.of_the_host(loads));
            let device = self.device_bytes(self.spare_bytes().saturating_sub(loads.host_bytes));
            (host, device.saturating_sub(loads.device_bytes))
        };
        let each = footprints.into_iter().map(|footprint| beside(&footprint.needs));
        let (host, device) = each.fold(beside(&Needs::default()), |least, it| (least.0.min(it.0), least.1.min(it.1)));
        let (host_bytes, device_bytes) = (less_margin(host), less_margin(device));
        Room { host_bytes, device_bytes, unified: self.shared_bytes.is_some(), host_only: self.host_only }
    }

    /// The error says why `probe` does not fit beside `loads`, and what to do.
    pub fn admit(&self, probe: &Needs, loads: &Needs) -> Result<(), String> {
        let both = together(probe, loads);
        let wanted = |both: u64, loads: u64| match loads {
            0 => format_bytes(both),
            _ => format!("{} ({} of it for the loads)", format_bytes(both), format_bytes(loads)),
        };
        let (available, floor) = (format_bytes(self.memory.available_bytes), format_bytes(self.floor_bytes));
        if self.memory.available_bytes < self.floor_bytes {
            return Err(format!(
                "the host has {available} of memory available, under the memory floor of {floor}; free some{}",
                self.floor_advice()
            ));
        }
        if self.of_the_host(&both) > self.spare_bytes() {
            return Err(format!(
                "it needs {} of memory, and {} is free above the memory floor ({available} available, {floor} kept); \
                 use a smaller size or load, or free some memory{}",
                wanted(self.of_the_host(&both), self.of_the_host(loads)),
                format_bytes(self.spare_bytes()),
                self.floor_advice()
            ));
        }
        match self.device_bytes(u64::MAX) {
            free if both.device_bytes > free => Err(format!(
                "it needs {} of device memory, and {} is free; use a smaller size, or a percentage such as 50%",
                wanted(both.device_bytes, loads.device_bytes),
                format_bytes(free)
            )),
            _ => Ok(()),
        }
    }

    fn floor_advice(&self) -> String {
        match self.floor_bytes > LOWEST_ADVISED_FLOOR {
            true => format!(". Beside a large model, lower memory-floor to {}", exact_bytes(LOWEST_ADVISED_FLOOR)),
            false => ". A lower memory-floor risks freezing the host".into(),
        }
    }
}

/// The space that two things take at the same time.
fn together(one: &Needs, other: &Needs) -> Needs {
    Needs {
        host_bytes: one.host_bytes.saturating_add(other.host_bytes),
        device_bytes: one.device_bytes.saturating_add(other.device_bytes),
        ..Needs::default()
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

/// Whether a run directory could be made under `folder`.
pub fn can_keep_runs(folder: &Utf8Path) -> bool {
    sys::disk::check_writable(folder).is_ok() && admit_disk(folder, 0).is_ok()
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
        let (own_bytes, shared_bytes) = card_gib.map_or((0, Some(u64::MAX)), |gib| (gib * GIB, None));
        FreeMemory {
            memory,
            floor_bytes: 12 * GIB,
            has_default_floor: true,
            most_spare_bytes: u64::MAX,
            own_bytes,
            shared_bytes,
            host_only: false,
        }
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
    fn an_apu_has_its_carve_out_and_what_its_driver_will_map_of_the_hosts() {
        let apu = |available, vram: u64, gtt: u64| FreeMemory {
            own_bytes: vram * GIB,
            shared_bytes: Some(gtt * GIB),
            ..free(available, None)
        };
        assert_eq!(apu(40, 0, 16).room([]).device_bytes, less_margin(16 * GIB));
        assert!(apu(40, 0, 16).admit(&on_device(17), &Needs::default()).unwrap_err().contains("16 GiB is free"));
        assert_eq!(apu(20, 96, 16).room([]).device_bytes, less_margin(104 * GIB));
        assert!(apu(20, 96, 16).admit(&on_device(104), &Needs::default()).is_ok());
        assert!(apu(20, 96, 16).admit(&on_device(105), &Needs::default()).unwrap_err().contains("memory floor"));
    }

    #[test]
    fn only_a_step_that_needs_next_to_nothing_may_run_under_the_default_floor() {
        let admits = |free: FreeMemory, needs: Needs| {
            free.for_step(|_| needs, free.available_bytes()).admit(&needs, &Needs::default()).is_ok()
        };
        let small = Needs { device_bytes: 64 * MIB, ..Needs::default() };
        assert!(admits(free(8, None), small) && admits(free(8, Some(80)), on_device(16)));
        assert!(!admits(free(8, None), on_device(1)) && !admits(free(1, None), small));
        assert!(!admits(FreeMemory { has_default_floor: false, ..free(8, None) }, small));
        assert!(
            free(6, None).for_step(|_| small, 8 * GIB).admit(&small, &Needs::default()).is_err(),
            "memory has fallen"
        );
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
