//! One load of all the files, as a trial. They pass through the device's window a part at a time, and the clock stops
//! while a part is checked.

use std::cell::{Cell, RefCell};

use super::oracle::{Oracle, PAGE_BYTES};
use super::page_cache::{PageCache, State};
use super::ways::Loader;
use crate::base::sys::pages;
use crate::measure::backend::{Batch, Clock, Device, Slice, Timing};
use crate::measure::harness::{Checked, Result, Stop, Trial};

pub struct Load<'a> {
    pub loader: Loader,
    pub state: State,
    pub cache: &'a PageCache<'a>,
    pub oracle: &'a Oracle,
    pub window: &'a Slice,
    pub peak: Cell<Peak>,
    /// The oracle's answer for the last load. It is taken in `launch`, since the next part overwrites the window.
    pub checked: RefCell<Result<Checked>>,
}

/// The most that was seen at the end of any part.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    /// All of the process's memory that no file is behind.
    pub anonymous_bytes: u64,
    pub cached_bytes: u64,
}

impl Load<'_> {
    /// For each part, the index of its file and its offset in that.
    fn parts(&self) -> Vec<(usize, u64)> {
        let offsets = |bytes| (0..bytes).step_by(self.window.bytes() as usize);
        let files = self.cache.files.iter().enumerate();
        files.flat_map(|(index, file)| offsets(file.bytes).map(move |offset| (index, offset))).collect()
    }

    fn observe_memory(&self, with_cache: bool) -> Result<()> {
        let cached_bytes = if with_cache { self.cache.resident_bytes()? } else { 0 };
        self.peak.update(|peak| Peak {
            anonymous_bytes: peak.anonymous_bytes.max(pages::anonymous_bytes().unwrap_or_default()),
            cached_bytes: peak.cached_bytes.max(cached_bytes),
        });
        Ok(())
    }
}

impl Trial for Load<'_> {
    fn batch(&self, _: u32) -> Result<Batch> {
        Err(Stop::Failed("a load is more than one batch".into()))
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        self.cache.enter(self.state)?;
        let (parts, mut elapsed_ns) = (self.parts(), 0);
        // The page cache is fullest after the last part, unless each part is dropped from it.
        let fullest = if self.cache.releases() { 0 } else { parts.len() - 1 };
        for (number, (index, offset)) in parts.into_iter().enumerate() {
            let (file, nonce) = (&self.cache.files[index], nonce.wrapping_add(number as u32));
            let window =
                self.window.part(0, self.window.bytes().min((file.bytes - offset).next_multiple_of(PAGE_BYTES)));
            self.oracle.poison(device, &window, nonce)?;
            elapsed_ns += self.loader.load(device, (index, file), offset, &window)?;
            self.observe_memory(number == fullest)?;
            self.cache.release(file, offset, window.bytes());
            *self.checked.borrow_mut() = self.oracle.check(device, (index, file), offset, &window, nonce);
            if self.checked.borrow().is_err() {
                break;
            }
        }
        Ok(Timing { elapsed_ns: elapsed_ns as f64, clock: Clock::Host })
    }

    fn check(&self, _: &dyn Device, _: u32) -> Result<Checked> {
        self.checked.borrow().clone()
    }

    /// Evictions and checks come between the loads.
    fn is_continuous(&self) -> bool {
        false
    }
}
