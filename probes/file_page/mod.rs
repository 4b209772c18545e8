//! A device's reads of a mapped file, while it is in the page cache and after it has been evicted.

pub mod kernel;
mod phases;
mod read;
pub mod scratch;
mod table;

use std::sync::LazyLock;

use super::memory::sizes::{fitting, whole_vectors};
use super::{Probe, Run};
use crate::base::model::{Backend, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::units::MIB;

const MAX_ROW_BYTES: u64 = MIB;
/// A limit on the rows, since the host keeps a few words for each.
const MAX_ROWS: u64 = 1 << 25;
const MIN_ROWS: u64 = 16;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: phases::run,
        kernels: || vec![&*kernel::READ_ROWS],
        selftest: &[("size", "320KiB"), ("seconds", "1ms")],
    },
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Reads of a mapped file: resident in the page cache, cold from the disk, and resident again",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "Of the file, in whole rows. By default 512 MiB, or what fits",
        },
        ParamSpec {
            name: "row",
            kind: Kind::Bytes,
            default: Some("2560B"),
            help: "Of each row: a multiple of 16 B, up to 1 MiB",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.3"),
            help: "The longest that a resident phase is measured",
        },
        ParamSpec {
            name: "evict_file",
            kind: Kind::Path,
            default: None,
            help: "Evict by reading this file, which must be larger than the free memory, and not by posix_fadvise",
        },
        ParamSpec {
            name: "staged",
            kind: Kind::Flag,
            default: Some("false"),
            help: "Stage the rows through pinned memory even where the file can be mapped",
        },
    ],
    metrics: vec![
        MetricSpec::higher("resident_sequential", "GB/s", "Every row in order, from the page cache")
            .headline()
            .uneven(),
        MetricSpec::higher("resident_random", "GB/s", "Every row in random order, from the page cache").uneven(),
        MetricSpec::lower(
            "cold_row",
            "µs",
            "The wait for one random row that is not in memory, and comes from the disk",
        )
        .uneven(),
        MetricSpec::higher("cold_parallel", "GB/s", "Random rows from the disk, all asked for at once").uneven(),
        MetricSpec::higher("resident_again", "GB/s", "Every row in order, once the host has read the file back")
            .uneven(),
    ],
    case_keys: vec![("path".into(), Kind::Choice(&phases::PATHS))],
    needs,
    ..ProbeSpec::named("file_page")
});

/// The number of rows, and the bytes of each.
fn shape(params: &Params, room: &Room) -> (u32, u64) {
    let row_bytes = whole_vectors(params.count("row").unwrap_or_default().min(MAX_ROW_BYTES));
    let bytes = params.size("size", room.host_bytes).unwrap_or(fitting(512 * MIB, room.host_bytes, 4));
    ((bytes / row_bytes).clamp(MIN_ROWS, MAX_ROWS) as u32, row_bytes)
}

fn needs(params: &Params, room: &Room) -> Needs {
    let (rows, row_bytes) = shape(params, room);
    let (disk_bytes, lists) =
        ((u64::from(rows) * row_bytes).next_multiple_of(scratch::BLOCK_BYTES), 8 * u64::from(rows));
    // An evict-file is larger than the memory, and is read at a disk's pace.
    let through_disk = 2 * disk_bytes + params.text("evict_file").map_or(0, |_| 2 * room.host_bytes);
    Needs {
        seconds: 1.0 + 5.0 * params.number("seconds").unwrap_or_default() + through_disk as f64 / 500e6,
        host_bytes: disk_bytes + 2 * lists + 3 * read::STAGE_BYTES,
        device_bytes: lists + MIB,
        disk_bytes,
    }
}
