//! The `mem` load: takes memory and holds it, reading it over and over if asked to.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread};

use anyhow::{Context, ensure};

use super::{Counts, LoadMonitor, LoadReport, LoadThreads, word};
use crate::base::sys;
use crate::base::units::format_bytes;

/// Memory is taken in pieces of this many words, so that the supervisor can stop a fill that nears the floor.
const PIECE_WORDS: u64 = 1 << 17;

/// More threads would fill memory faster than the supervisor checks the floor.
const MAX_THREADS: usize = 8;

/// The share of its memory that must be resident. Swap may take the rest.
const RESIDENT_SHARE: f64 = 0.95;

#[derive(Default)]
struct Bytes {
    filled: AtomicU64,
    read: AtomicU64,
}

pub struct Mem {
    target_bytes: u64,
    stream: bool,
    bytes: Arc<Bytes>,
}

pub fn start(fill_bytes: u64, stream: bool, seed: u64, threads: &LoadThreads) -> anyhow::Result<Mem> {
    let words = fill_bytes / 8;
    let count = sys::cpus::allowed().context("cannot list the allowed CPUs")?.len().min(MAX_THREADS) as u64;
    let bytes = Arc::new(Bytes::default());
    for thread in 0..count {
        let (bytes, share) = (bytes.clone(), words * thread / count..words * (thread + 1) / count);
        threads.spawn(move || hold(share, stream, seed, &bytes))?;
    }
    Ok(Mem { target_bytes: words * 8, stream, bytes })
}

fn hold(words: std::ops::Range<u64>, stream: bool, seed: u64, bytes: &Bytes) -> anyhow::Result<Infallible> {
    let sum = |piece: &[u64]| piece.iter().fold(0u64, |sum, word| sum.wrapping_add(*word));
    let mut pieces = Vec::new();
    for first in words.clone().step_by(PIECE_WORDS as usize) {
        let count = PIECE_WORDS.min(words.end - first);
        let mut piece = Vec::new();
        piece.try_reserve_exact(count as usize).context("the host refused it memory; see `ulimit -v`")?;
        piece.extend((first..first + count).map(|index| word(seed, index)));
        bytes.filled.fetch_add(count * 8, Relaxed);
        pieces.push((sum(&piece), piece));
    }
    loop {
        if !stream || pieces.is_empty() {
            thread::park();
            continue;
        }
        for (expected, piece) in std::hint::black_box(&pieces) {
            ensure!(sum(piece) == *expected, "the memory that it held changed; test the host's RAM");
            bytes.read.fetch_add(piece.len() as u64 * 8, Relaxed);
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

impl LoadMonitor for Mem {
    fn counts(&self) -> Counts {
        [self.bytes.read.load(Relaxed) as f64, 0.0, 0.0]
    }

    fn report(&self, [read, ..]: Counts, seconds: f64) -> LoadReport {
        let filled = self.bytes.filled.load(Relaxed);
        let held = resident_bytes().map_or(filled, |resident| resident.min(filled));
        let mut detail =
            format!("{} resident, for a target of {}", format_bytes(held), format_bytes(self.target_bytes));
        if self.target_bytes == 0 {
            detail = "nothing to take, as that much memory was in use already".into();
        } else if self.stream {
            detail += &format!(", read at {:.2} GB/s", read / seconds / 1e9);
        }
        let on_target = filled == self.target_bytes && held as f64 >= RESIDENT_SHARE * filled as f64;
        LoadReport {
            achieved: held as f64,
            target: Some(self.target_bytes as f64),
            unit: "B".into(),
            on_target,
            detail,
        }
    }
}
