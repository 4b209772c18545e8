//! How much work one file may cause. Offsets can alias and streams can expand, so its size alone bounds nothing.

use std::sync::atomic::{AtomicU64, Ordering};

use super::problem::Problem;
use super::{Kernel, Options};
use crate::base::units::{MIB, format_bytes};

/// What a record is charged, whatever its text: several times its size, since it is printed too.
pub const RECORD_COST: usize = 1024;
pub const PARAM_COST: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The most that one payload decodes to.
    pub payload_bytes: u64,
    /// The most that all of one file's decode to. By default it grows with the file.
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
    /// Apart from the decoding, which is paid for first: else a bomb would cost the objects before it their kernels.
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

    pub fn go_on(&self) -> Result<(), Problem> {
        match self.cancelled.is_some_and(|cancelled| cancelled()) {
            true => Err(Problem::limit("the reading was cancelled")),
            false => Ok(()),
        }
    }

    /// Pays for decoding `bytes`, if they are within `most`.
    pub fn decode(&self, bytes: u64, most: u64) -> Result<(), Problem> {
        if bytes > most {
            let (bytes, most) = (format_bytes(bytes), format_bytes(most));
            return Err(Problem::limit(format!("its {bytes} are over the limit of {most}: raise --max-payload")));
        }
        take(&self.decoding_left, bytes).then_some(()).ok_or_else(|| self.spent())
    }

    /// Pays for looking through `bytes` of tables, or for keeping as many. Once this has failed, it always does.
    pub fn read(&self, bytes: usize) -> Result<(), Problem> {
        if !take(&self.reading_left, bytes as u64) {
            self.reading_left.store(0, Ordering::Relaxed);
            return Err(self.spent());
        }
        Ok(())
    }

    /// Pays for a kernel's record, whose parameters are paid for as they are read.
    pub fn keep(&self, kernel: &Kernel) -> Result<(), Problem> {
        self.read(RECORD_COST + kernel.name.len())
    }

    fn spent(&self) -> Problem {
        Problem::limit(format!("the file's budget of {} is spent: raise --max-total", format_bytes(self.total_bytes)))
    }
}

fn take(left: &AtomicU64, bytes: u64) -> bool {
    left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).is_ok()
}
