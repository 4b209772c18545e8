//! What one SM holds, from a table or from what a device declares.

use serde::Serialize;

use crate::base::model::DeviceInfo;

/// Architecture, threads, blocks, and shared memory in KiB, from CUDA's `cuda_occupancy.h` and CCCL's
/// `arch_traits.h`. sm_101 is Thor's name before CUDA 13.
const TABLE: [(u32, u32, u32, u32); 13] = [
    (75, 1024, 16, 64),
    (80, 2048, 32, 164),
    (86, 1536, 16, 100),
    (87, 1536, 16, 164),
    (88, 1536, 16, 100),
    (89, 1536, 24, 100),
    (90, 2048, 32, 228),
    (100, 2048, 32, 228),
    (101, 1536, 24, 228),
    (103, 2048, 32, 228),
    (110, 1536, 24, 228),
    (120, 1536, 24, 100),
    (121, 1536, 24, 100),
];

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the limits of sm_{0} are not known: use {known}, or a device that declares its own", known = known())]
    UnknownArch(u32),
    #[error("{0} is not a CUDA device, and only those declare the limits that occupancy needs")]
    NotCuda(String),
    #[error("{device} declares no usable {limit}: name its architecture instead")]
    Undeclared { device: String, limit: &'static str },
}

fn known() -> String {
    Limits::known_sms().map(|sm| format!("sm_{sm}")).collect::<Vec<_>>().join(", ")
}

/// It can be made only by its constructors, which ensure that no divisor is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    pub sm: u32,
    pub warp_size: u32,
    pub max_threads_per_block: u32,
    pub max_threads_per_sm: u32,
    pub max_blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub registers_per_block: u32,
    pub shared_bytes_per_sm: u32,
    /// The most that a block gets without opting in.
    pub shared_bytes_per_block: u32,
    pub shared_bytes_per_block_optin: u32,
    pub reserved_shared_bytes_per_block: u32,
    pub shared_unit_bytes: u32,
    /// Barriers limit occupancy from sm_90 on.
    pub barriers_per_sm: Option<u32>,
}

fn shared_unit_bytes(sm: u32) -> u32 {
    if sm < 80 { 256 } else { 128 }
}

fn barriers_per_sm(sm: u32, blocks: u32) -> Option<u32> {
    (sm >= 90).then_some(if blocks == 32 { 2 * blocks } else { blocks })
}

impl Limits {
    /// The architectures of the table, oldest first.
    pub fn known_sms() -> impl Iterator<Item = u32> {
        TABLE.iter().map(|row| row.0)
    }

    pub fn of_sm(sm: u32) -> Result<Self, Error> {
        let (_, threads, blocks, shared_kib) = *TABLE.iter().find(|row| row.0 == sm).ok_or(Error::UnknownArch(sm))?;
        let reserved = if sm < 80 { 0 } else { 1024 };
        Ok(Self {
            sm,
            warp_size: 32,
            max_threads_per_block: 1024,
            max_threads_per_sm: threads,
            max_blocks_per_sm: blocks,
            registers_per_sm: 65_536,
            registers_per_block: 65_536,
            shared_bytes_per_sm: shared_kib << 10,
            shared_bytes_per_block: 48 << 10,
            shared_bytes_per_block_optin: (shared_kib << 10) - reserved,
            reserved_shared_bytes_per_block: reserved,
            shared_unit_bytes: shared_unit_bytes(sm),
            barriers_per_sm: barriers_per_sm(sm, blocks),
        })
    }

    /// As a live device declares them, or one in an `env.json`. Its architecture need not be in the table.
    pub fn of_device(device: &DeviceInfo) -> Result<Self, Error> {
        let sm = device.sm.ok_or_else(|| Error::NotCuda(device.name.clone()))?;
        // The bounds keep a damaged file from dividing by 0, or from asking for a sweep without end.
        let declared = |limit: &'static str, least: u32, most: u32| {
            let value = device.limits.get(limit).and_then(|value| u32::try_from(value.as_u64()?).ok());
            value
                .filter(|value| (least..=most).contains(value))
                .ok_or_else(|| Error::Undeclared { device: device.name.clone(), limit })
        };
        let max_blocks_per_sm = declared("max_blocks_per_sm", 1, 1 << 10)?;
        Ok(Self {
            sm,
            warp_size: declared("warp_size", 8, 128)?,
            max_threads_per_block: declared("max_threads_per_block", 128, 1 << 13)?,
            max_threads_per_sm: declared("max_threads_per_sm", 128, 1 << 16)?,
            max_blocks_per_sm,
            registers_per_sm: declared("registers_per_sm", 1, 1 << 24)?,
            registers_per_block: declared("registers_per_block", 1, 1 << 24)?,
            shared_bytes_per_sm: declared("shared_bytes_per_sm", 1, 1 << 26)?,
            shared_bytes_per_block: declared("shared_bytes_per_block", 1, 1 << 26)?,
            shared_bytes_per_block_optin: declared("shared_bytes_per_block_optin", 1, 1 << 26)?,
            reserved_shared_bytes_per_block: declared("reserved_shared_bytes_per_block", 0, 1 << 26)?,
            shared_unit_bytes: shared_unit_bytes(sm),
            barriers_per_sm: barriers_per_sm(sm, max_blocks_per_sm),
        })
    }

    pub fn max_warps_per_sm(&self) -> u32 {
        self.max_threads_per_sm / self.warp_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceKind};

    #[test]
    fn a_device_gives_its_own_limits_or_names_the_one_it_lacks() {
        let table = Limits::of_sm(121).unwrap();
        let mut device = DeviceInfo::new(Backend::Cuda, 0, "GB10", DeviceKind::Integrated);
        assert_eq!(Limits::of_device(&device), Err(Error::NotCuda("GB10".into())));
        device.sm = Some(121);
        device.limits = serde_json::from_value(serde_json::to_value(table).unwrap()).unwrap();
        assert_eq!(Limits::of_device(&device), Ok(table));
        device.limits.insert("warp_size".into(), 0u64.into());
        assert!(matches!(Limits::of_device(&device), Err(Error::Undeclared { limit: "warp_size", .. })));
    }
}
