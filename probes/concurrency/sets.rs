//! The sets of devices, the members that they need, and the memory that those take.

use crate::base::model::{DeviceInfo, DeviceSelector, Needs, Params, Room, UserKernel};
use crate::base::units::{GIB, MIB};
use crate::probes::memory::sizes::{fitting, whole_vectors};

/// Tallies, matrices and staging buffers, for each member.
const SPARE_BYTES: u64 = 32 * MIB;

/// A device that a set names twice is opened twice, as two members.
#[derive(Debug, Clone, PartialEq)]
pub struct Sets {
    /// Each member's device, and how many earlier members share it.
    pub members: Vec<(DeviceSelector, usize)>,
    /// Each set, as indices into `members`. The sets of one device come first, since the others are compared with them.
    pub sets: Vec<Vec<usize>>,
}

impl Sets {
    /// A run always names its sets. Where none is named, as in `selftest`, the device `own` works alone and then paired
    /// with itself.
    pub fn new(params: &Params, own: usize) -> Self {
        let mut given = params.device_sets("devices");
        if given.is_empty() {
            given.push(vec![DeviceSelector::Index(own); 2]);
        }
        let alone: Vec<_> = given.iter().flatten().map(|device| vec![device.clone()]).collect();
        let (mut members, mut sets) = (Vec::new(), Vec::new());
        for set in alone.iter().chain(&given) {
            let place = |(at, device): (usize, &DeviceSelector)| {
                let member = (device.clone(), set[..at].iter().filter(|earlier| *earlier == device).count());
                members.iter().position(|known| *known == member).unwrap_or_else(|| {
                    members.push(member);
                    members.len() - 1
                })
            };
            let set: Vec<_> = set.iter().enumerate().map(place).collect();
            if !sets.contains(&set) {
                sets.push(set);
            }
        }
        Self { members, sets }
    }

    /// The member that is the first on the same device.
    pub fn first_on_device(&self, member: usize) -> usize {
        self.members.iter().position(|(device, _)| *device == self.members[member].0).unwrap_or(member)
    }

    /// As it is written: `0,1`.
    pub fn name(&self, set: &[usize]) -> String {
        set.iter().map(|member| self.members[*member].0.to_string()).collect::<Vec<_>>().join(",")
    }

    /// `0`, and `0#2` for the second member on that device.
    pub fn member_name(&self, member: usize) -> String {
        match &self.members[member] {
            (device, 0) => device.to_string(),
            (device, earlier) => format!("{device}#{}", earlier + 1),
        }
    }

    /// Each source and destination of a peer copy: every two devices both ways, and a device that is named twice.
    pub fn pairs(&self) -> Vec<[usize; 2]> {
        let all = (0..self.members.len()).flat_map(|from| (0..self.members.len()).map(move |to| [from, to]));
        let is_wanted = |&[from, to]: &[usize; 2]| match (&self.members[from], &self.members[to]) {
            ((one, 0), (other, 0)) => one != other,
            ((one, 0), (other, 1)) => one == other,
            _ => false,
        };
        all.filter(is_wanted).collect()
    }

    pub fn device<'a>(&self, member: usize, known: &[&'a DeviceInfo]) -> Option<&'a DeviceInfo> {
        known.iter().copied().find(|device| self.members[member].0.matches(device))
    }

    /// The most members that draw on one pool of device memory.
    fn sharers(&self, room: &Room) -> u64 {
        let on_one_card = self.members.iter().map(|(_, earlier)| earlier + 1).max().unwrap_or(1);
        (if room.unified { self.members.len() } else { on_one_card }) as u64
    }
}

/// The bytes of each member's array, for each kind of work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sizes {
    pub read: u64,
    pub copy: u64,
    pub peer: u64,
}

impl Sizes {
    pub fn new(params: &Params, room: &Room, sets: &Sets) -> Self {
        let free = room.device_bytes / sets.sharers(room);
        let default = fitting(if room.host_only { GIB } else { 4 * GIB }, free, 4);
        let read = whole_vectors(params.size("size", free).unwrap_or(default));
        let copy = read.min(fitting(GIB, room.host_bytes / sets.members.len() as u64, 4));
        Self { read, copy, peer: copy.min(256 * MIB) }
    }
}

pub fn needs(params: &Params, room: &Room) -> Needs {
    let sets = Sets::new(params, 0);
    let (sizes, members) = (Sizes::new(params, room, &sets), sets.members.len() as u64);
    let wants = |work| params.selects("work", work);
    let pairs = if params.flag("peer") { sets.pairs().len() } else { 0 };
    let on_device = if wants("memory") || wants("kernel") { sizes.read } else { sizes.copy };
    let on_host = if wants("copy") { members * sizes.copy } else { u64::from(pairs > 0) * sizes.peer };
    let series = params.list("work").len() * (sets.sets.len() + sets.members.len());
    let seconds = params.number("seconds").unwrap_or_default();
    let pace = if room.host_only { 1e9 } else { 10e9 };
    Needs {
        seconds: (1.3 * series as f64 + 0.4 * pairs as f64) * seconds
            + members as f64 * (0.5 + on_device as f64 / pace),
        host_bytes: on_host,
        device_bytes: on_device.saturating_add(SPARE_BYTES).saturating_mul(sets.sharers(room)),
        disk_bytes: 0,
    }
}

/// Each member keeps a kernel's inputs and answers beside the copies that `size` bounds.
pub fn kernel_needs(kernel: &UserKernel, params: &Params, room: &Room, step: Needs) -> Needs {
    let (own, sharers) = (crate::probes::kernel::footprint(kernel, params, room), Sets::new(params, 0).sharers(room));
    Needs {
        seconds: step.seconds + 5.0,
        host_bytes: step.host_bytes + own.host_bytes,
        device_bytes: step.device_bytes + sharers * own.device_bytes,
        disk_bytes: own.disk_bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn params(devices: &str) -> Params {
        let mut params = super::super::SPEC.defaults();
        params.0.insert("devices".into(), devices.into());
        params
    }

    #[test]
    fn each_device_is_measured_alone_first_and_no_set_twice() {
        let sets = Sets::new(&params("0,1; 0; 2,0,0; 0,1"), 0);
        assert_eq!(Vec::from_iter(sets.sets.iter().map(|set| sets.name(set))), ["0", "1", "2", "0,1", "2,0,0"]);
        assert_eq!(Vec::from_iter(sets.sets[4].iter().map(|member| sets.member_name(*member))), ["2", "0", "0#2"]);
        let pairs = sets.pairs().into_iter().map(|pair| sets.name(&pair));
        assert_eq!(Vec::from_iter(pairs), ["0,1", "0,2", "0,0", "1,0", "1,2", "2,0", "2,1"]);
    }

    #[test]
    fn members_that_share_memory_share_its_room() {
        let room = |unified| Room { host_bytes: 16 * GIB, device_bytes: 16 * GIB, unified, host_only: false };
        let read =
            |devices, unified| Sizes::new(&params(devices), &room(unified), &Sets::new(&params(devices), 0)).read;
        assert_eq!([read("0,1", false), read("0,0", false), read("0,1,2,3", true)], [4 * GIB, 2 * GIB, GIB]);
        assert_eq!(needs(&params("0,1,2,3"), &room(true)).device_bytes, 4 * (GIB + SPARE_BYTES));
    }
}
