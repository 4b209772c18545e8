//! Loads the user's own file onto the device, in each of three ways, from the disk and from the page cache.

mod cases;
mod files;
mod load;
mod oracle;
mod page_cache;
mod ways;

use std::sync::LazyLock;

use super::{Probe, Run};
use crate::base::model::{Backend, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::units::{GIB, MIB};
use crate::probes::file_page::scratch::BLOCK_BYTES;
use oracle::PAGE_BYTES;

const MAX_DEFAULT_THREADS: u64 = 16;
const MAX_PIECE_BYTES: u64 = 256 * MIB;
/// What a driver may take to stage a copy from a mapping.
const DRIVER_STAGING_BYTES: u64 = 32 * MIB;
/// A slow disk, so that the step's timeout is generous.
const ASSUMED_BYTES_PER_S: f64 = 400e6;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: cases::run,
        // It checks the bytes with `file_page`'s kernel.
        kernels: Vec::new,
        selftest: &[("size", "400001B"), ("window", "256KiB"), ("piece", "64KiB"), ("threads", "2"), ("loads", "1")],
    },
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| {
    let param = |name, kind, default, help| ParamSpec { name, kind, default, help };
    ProbeSpec {
        summary: "Loading a model's file onto the device, cold and cached: mapped, by threads, and with O_DIRECT",
        manual: include_str!("spec.md"),
        section: Some(include_str!("section.md.j2")),
        backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
        params: vec![
            param(
                "model",
                Kind::Path,
                None,
                "Any file, a GGUF shard or a folder of weights. By default a scratch file",
            ),
            param("size", Kind::Size, None, "Of the scratch file. By default 1 GiB, or what fits"),
            param("ways", Kind::List(&Kind::Choice(&ways::NAMES)), None, "By default all three"),
            param("cache", Kind::List(&Kind::Choice(&page_cache::NAMES)), None, "By default both"),
            param("loads", Kind::Count(1, 1000), None, "For each case. By default 3, and fewer past 1 GiB"),
            param("threads", Kind::Count(1, 256), None, "That read. By default one less than the cores, from 4 to 16"),
            param("piece", Kind::Bytes, Some("4MiB"), "What a thread reads at a time: whole 64 KiB, up to 256 MiB"),
            param(
                "window",
                Kind::Size,
                None,
                "The device's buffer, which a larger file reuses. By default up to 4 GiB",
            ),
        ],
        metrics: vec![
            MetricSpec::higher("best", "GB/s", "The bandwidth of the fastest way").headline().uneven(),
            MetricSpec::higher("bandwidth", "GB/s", "The file's bytes over the time of one load").uneven(),
            MetricSpec::lower("duration", "s", "The time of one load").uneven(),
            MetricSpec::neutral("host_memory", "MiB", "The load's peak on the host: its buffers and its page cache"),
            MetricSpec::neutral("host_buffers", "MiB", "The part of host_memory that the kernel cannot reclaim"),
        ],
        case_keys: vec![("cache".into(), Kind::Choice(&page_cache::NAMES)), ("way".into(), Kind::Choice(&ways::NAMES))],
        needs,
        ..ProbeSpec::named("file_load")
    }
});

/// The sizes of a load, which `needs` and the run must agree on.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Sizes {
    /// Of all the files together.
    file_bytes: u64,
    window_bytes: u64,
    piece_bytes: u64,
    threads: u64,
    loads: u64,
}

impl Sizes {
    fn new(params: &Params, room: &Room, file_bytes: u64, default_threads: u64) -> Self {
        let whole_blocks = |bytes: u64| (bytes / BLOCK_BYTES).max(1) * BLOCK_BYTES;
        // On unified memory the window competes with the page cache.
        let fitting = (room.device_bytes / if room.unified { 8 } else { 2 }).min(4 * GIB);
        let window_bytes = whole_blocks(params.size("window", room.device_bytes).unwrap_or(fitting))
            .min(file_bytes.max(1).next_multiple_of(BLOCK_BYTES));
        let piece_bytes =
            whole_blocks(params.count("piece").unwrap_or_default().min(MAX_PIECE_BYTES)).min(window_bytes);
        let threads = params.count("threads").unwrap_or(default_threads).min(window_bytes.div_ceil(piece_bytes));
        let loads = params.count("loads").unwrap_or((3 * GIB / file_bytes.max(1)).clamp(1, 3));
        Self { file_bytes, window_bytes, piece_bytes, threads, loads }
    }

    /// Each thread fills one buffer while the device copies from another.
    fn stages(&self) -> u64 {
        2 * self.threads
    }

    /// The list of a window's pages, and the digest of each.
    fn list_bytes(&self) -> u64 {
        8 * self.window_bytes / PAGE_BYTES
    }

    /// Without the page cache, which the kernel takes back when it needs to.
    fn host_bytes(&self) -> u64 {
        let digests = 4 * self.file_bytes.div_ceil(PAGE_BYTES) + self.list_bytes();
        self.stages() * self.piece_bytes + digests + DRIVER_STAGING_BYTES
    }

    fn device_bytes(&self) -> u64 {
        self.window_bytes + self.list_bytes()
    }

    /// What the page cache can hold beside the load's own buffers.
    fn cache_room_bytes(&self, room: &Room) -> u64 {
        room.host_bytes.saturating_sub(self.host_bytes() + if room.unified { self.device_bytes() } else { 0 })
    }
}

fn scratch_bytes(params: &Params, room: &Room) -> u64 {
    params.size("size", room.host_bytes).unwrap_or((room.host_bytes / 4).min(GIB)).max(1)
}

fn needs(params: &Params, room: &Room) -> Needs {
    let (file_bytes, disk_bytes) = match params.text("model") {
        // A model that is missing now may be there when the step runs, which then says what is wrong.
        Some(path) => (files::total_bytes(path.into()).unwrap_or(4 * GIB), 0),
        None => (scratch_bytes(params, room), scratch_bytes(params, room)),
    };
    let sizes = Sizes::new(params, room, file_bytes, MAX_DEFAULT_THREADS);
    let selected = |key, names: &[&str]| names.iter().filter(|name| params.selects(key, name)).count() as u64;
    // The oracle reads the file once more.
    let passes = 1 + sizes.loads * selected("ways", &ways::NAMES) * selected("cache", &page_cache::NAMES);
    Needs {
        seconds: 1.0 + (passes as f64 * file_bytes as f64 + disk_bytes as f64) / ASSUMED_BYTES_PER_S,
        // The scratch folder may be in memory.
        host_bytes: sizes.host_bytes().saturating_add(disk_bytes),
        device_bytes: sizes.device_bytes(),
        disk_bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_far_larger_than_the_memory_still_fits_and_cannot_be_cached() {
        let room = Room { host_bytes: 2 * GIB, device_bytes: 2 * GIB, unified: true, host_only: false };
        let sizes = Sizes::new(&SPEC.defaults(), &room, 60 * GIB + 1, MAX_DEFAULT_THREADS);
        assert_eq!((sizes.window_bytes, sizes.loads), (256 * MIB, 1));
        assert!(sizes.host_bytes() + sizes.device_bytes() < GIB / 2);
        assert!(sizes.cache_room_bytes(&room) < 2 * GIB - 256 * MIB);
    }

    #[test]
    fn one_byte_takes_one_block_and_one_thread() {
        let sizes = Sizes::new(&SPEC.defaults(), &Room::NOMINAL, 1, MAX_DEFAULT_THREADS);
        assert_eq!((sizes.window_bytes, sizes.piece_bytes, sizes.threads), (BLOCK_BYTES, BLOCK_BYTES, 1));
    }
}
