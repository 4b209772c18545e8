//! Which device each entry runs on, and whether it is the one that was meant.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;

use indexmap::IndexMap;

use super::{Error, Notice, Observer, Stop, device_sets, discover};
use crate::base::model::{Backend, DeviceInfo, DeviceSelector, Discovery, Plan};

pub struct Chosen {
    pub devices: Vec<DeviceInfo>,
    /// By entry, for each device that it names: an index into `devices`.
    pub by_entry: BTreeMap<String, Vec<usize>>,
    /// Why `auto` took the backend that it did.
    pub why: Option<String>,
    pub warnings: Vec<String>,
}

/// Each backend's devices, so that it is asked only once.
struct Discoveries<'a>(BTreeMap<Backend, Discovery>, Discover<'a>);

/// Lists the devices of a backend.
pub type Discover<'a> = &'a dyn Fn(Backend) -> Result<Discovery, Error>;

impl Discoveries<'_> {
    fn of(&mut self, backend: Backend) -> Result<&Discovery, Error> {
        Ok(match self.0.entry(backend) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(slot) => slot.insert(self.1(backend)?),
        })
    }
}

/// `0 (NVIDIA H100), 1 (NVIDIA H100)`, for a message.
pub fn names(devices: &[DeviceInfo]) -> String {
    devices.iter().map(|device| format!("{} ({})", device.index, device.name)).collect::<Vec<_>>().join(", ")
}

fn listing(discovery: &Discovery) -> String {
    format!("the {} backend has {}", discovery.backend, names(&discovery.devices))
}

/// The devices that `selectors` name, or without any the default one.
pub fn select<'a>(discovery: &'a Discovery, selectors: &[DeviceSelector]) -> Result<Vec<&'a DeviceInfo>, Error> {
    let mut named = Vec::new();
    for selector in selectors {
        let matching: Vec<_> = discovery.devices.iter().filter(|device| selector.matches(device)).collect();
        let (listing, remedy) = (listing(discovery), "`echolock devices` shows their UUIDs and addresses");
        match matching[..] {
            [device] if named.contains(&device) => {
                return Err(Error::Invalid(format!("device {} is named twice", device.index)));
            }
            [device] => named.push(device),
            [] => return Err(Error::Unavailable(format!("there is no device {selector}: {listing}; {remedy}"))),
            _ => return Err(Error::Invalid(format!("{selector} fits several devices: {listing}; {remedy}"))),
        }
    }
    named.extend(discovery.devices.first().filter(|_| selectors.is_empty()));
    Ok(named)
}

/// Finds each entry's devices, and resolves the device sets in `plan`.
pub fn choose(plan: &mut Plan, discover: Discover, observer: Observer) -> Result<Chosen, Error> {
    let mut discoveries = Discoveries(BTreeMap::new(), discover);
    let (mut devices, mut by_entry) = (IndexMap::new(), BTreeMap::new());
    for entry in &mut plan.entries {
        let discovery = discoveries.of(entry.settings.backend)?;
        let in_sets = device_sets::resolve(entry, discovery)?;
        let named = match in_sets.first().filter(|_| entry.settings.devices.is_empty()) {
            Some(first) => vec![*first],
            None => select(discovery, &entry.settings.devices)?,
        };
        let mut index_of = |device: &DeviceInfo| {
            let (index, known) = devices.insert_full((device.backend, device.index), device.clone());
            if known.is_none() {
                observer(Notice::Device { device, why: discovery.why.as_deref() });
            }
            index
        };
        by_entry.insert(entry.id.clone(), named.into_iter().map(&mut index_of).collect());
        in_sets.into_iter().for_each(|device| _ = index_of(device));
    }
    let why = discoveries.0.get(&Backend::Auto).and_then(|discovery| discovery.why.clone());
    Ok(Chosen {
        devices: devices.into_values().collect(),
        by_entry,
        why,
        warnings: discoveries.0.into_values().flat_map(|found| found.warnings).collect(),
    })
}

/// Checks that the devices are the plan's `board`. With `any_board` a mismatch takes the board's figures out of the plan,
/// and the note that says so is returned.
pub fn match_board(plan: &mut Plan, devices: &[DeviceInfo], any_board: bool) -> Result<Option<String>, Error> {
    let Some(board) = &plan.board else { return Ok(None) };
    // A board's plan may measure the host's side too, and the CPU has a name of its own.
    let has_gpu = devices.iter().any(|device| device.backend != Backend::Cpu);
    let mut judged = devices.iter().filter(|device| !has_gpu || device.backend != Backend::Cpu);
    let Some(other) = judged.find(|device| !device.name.to_lowercase().contains(&board.to_lowercase())) else {
        return Ok(None);
    };
    let mismatch = format!("the plan is for the board \"{board}\", and the device is {}", other.name);
    if !any_board {
        return Err(Error::Unavailable(format!(
            "{mismatch}; choose another with --device, or pass --any-board to run it without its declared figures and \
             expectations"
        )));
    }
    for entry in &mut plan.entries {
        entry.declared.clear();
        entry.expect.clear();
    }
    Ok(Some(format!("{mismatch}, so its declared figures and expectations are left out")))
}

/// The devices of an earlier run as they are listed now, since an index may change at a reboot.
pub fn find_again(before: &[DeviceInfo], stop: &Stop) -> Result<Vec<DeviceInfo>, Error> {
    let discover = |backend| discover(backend, stop);
    let mut discoveries = Discoveries(BTreeMap::new(), &discover);
    before.iter().map(|device| same_device(device, discoveries.of(device.backend)?)).collect()
}

fn same_device(before: &DeviceInfo, now: &Discovery) -> Result<DeviceInfo, Error> {
    let same = |device: &&DeviceInfo| {
        (&device.name, &device.uuid) == (&before.name, &before.uuid)
            && (device.uuid.is_some() || device.pci == before.pci)
    };
    let refusal = |why| Error::Unavailable(format!("{why}; one run holds one device and driver, so start a new run"));
    let Some(found) = now.devices.iter().find(same) else {
        let uuid = before.uuid.as_ref().map(|uuid| format!(" (GPU-{uuid})")).unwrap_or_default();
        return Err(refusal(format!("the run began on the device {}{uuid}, and {}", before.name, listing(now))));
    };
    if found.driver != before.driver {
        let [old, new] = [before, found].map(|device| device.driver.as_deref().unwrap_or("unknown"));
        return Err(refusal(format!("the run began with driver {old}, and {} now has {new}", found.name)));
    }
    Ok(found.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::DeviceKind;

    #[test]
    fn a_card_is_found_again_by_its_uuid_and_not_its_place() {
        let card = |index, uuid: &str, driver: &str| DeviceInfo {
            uuid: Some(uuid.into()),
            driver: Some(driver.into()),
            ..DeviceInfo::new(Backend::Cuda, index, "H100", DeviceKind::Discrete)
        };
        let devices = vec![card(0, "bb", "580"), card(1, "aa", "580")];
        let now = Discovery { backend: Backend::Cuda, devices, why: None, warnings: Vec::new() };
        assert_eq!(same_device(&card(0, "aa", "580"), &now).unwrap().index, 1);
        assert!(same_device(&card(0, "cc", "580"), &now).unwrap_err().to_string().contains("GPU-cc"));
        assert!(same_device(&card(0, "aa", "575"), &now).unwrap_err().to_string().contains("driver 575"));
    }
}
