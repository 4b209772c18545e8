//! How much work one file may cause. Its size is no bound, since many entries can point at the same bytes and a
//! compressed stream can expand without limit.

use std::sync::atomic::{AtomicU64, Ordering};

use super::problem::Problem;
use super::{Kernel, Options};
use crate::base::units::{MIB, format_bytes};

/// The bytes charged for each object or kernel that is kept: several times its size in memory, since it is printed too.
pub const RECORD_COST: usize = 1024;
pub const PARAM_COST: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The most that one payload decodes to.
    pub payload_bytes: u64,
    /// The most that all of one file's payloads decode to. By default it grows with the file.
    pub total_bytes: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { payload_bytes: 128 * MIB, total_bytes: None }
    }
}

pub struct Budget<'a> {
    pub payload_bytes: u64,
    total_bytes: u64,
    decoding_left: AtomicU64,
    /// Decoding is charged before anything is parsed. With one shared budget, a decompression bomb would use it up, and
    /// the kernels of the sound objects before the bomb could not be read.
    reading_left: AtomicU64,
    cancelled: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl<'a> Budget<'a> {
    pub fn new(options: &Options<'a>, file_bytes: u64) -> Self {
        let Limits { payload_bytes, total_bytes } = options.limits;
        let scaled = payload_bytes.max(128 * MIB).saturating_mul(2).saturating_add(file_bytes.saturating_mul(64));
        let total_bytes = total_bytes.unwrap_or(scaled);
        Self {
            payload_bytes,
            total_bytes,
            decoding_left: total_bytes.into(),
            reading_left: total_bytes.max(scaled).into(),
            cancelled: options.cancelled,
        }
    }

    pub fn check_cancelled(&self) -> Result<(), Problem> {
        match self.cancelled.is_some_and(|cancelled| cancelled()) {
            true => Err(Problem::limit("the reading was cancelled")),
            false => Ok(()),
        }
    }

    /// Charges for decoding `bytes`. Fails if that is over `most`, or over what is left.
    pub fn charge_decoding(&self, bytes: u64, most: u64) -> Result<(), Problem> {
        if bytes > most {
            let (bytes, most) = (format_bytes(bytes), format_bytes(most));
            return Err(Problem::limit(format!("its {bytes} are over the limit of {most}: raise --max-payload")));
        }
        take(&self.decoding_left, bytes).then_some(()).ok_or_else(|| self.exhausted())
    }

    /// Charges for scanning `bytes` of tables, or for keeping that many in memory. After one failure it always fails.
    pub fn charge_reading(&self, bytes: usize) -> Result<(), Problem> {
        if !take(&self.reading_left, bytes as u64) {
            self.reading_left.store(0, Ordering::Relaxed);
            return Err(self.exhausted());
        }
        Ok(())
    }

    /// Charges for keeping a kernel. Its parameters are charged as they are read.
    pub fn charge_kernel(&self, kernel: &Kernel) -> Result<(), Problem> {
        self.charge_reading(RECORD_COST + kernel.name.len())
    }

    fn exhausted(&self) -> Problem {
        Problem::limit(format!("the file's budget of {} is spent: raise --max-total", format_bytes(self.total_bytes)))
    }
}

fn take(left: &AtomicU64, bytes: u64) -> bool {
    left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).is_ok()
}
