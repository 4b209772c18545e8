//! Finds the offset between the device's timer and the host's clock. For a moment each side keeps writing its own time
//! to pinned memory and reading the other's. A time that is read was written earlier, so the host's readings give an
//! upper bound on the offset, and the device's a lower bound.
//!
//! Neither side waits for the other, so a launch that blocks or loads lazily only widens the bounds.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::Cuda;
use crate::base::sys::now_ns;
use crate::measure::backend::{Calibration, ClockCalibration, Device, Error, Kernel, Launch, Memory, Result, Role};

pub static CALIBRATE_CLOCK: LazyLock<Kernel> = LazyLock::new(|| Kernel::of_ptx("handshake", vec![crate::ptx!("sync")]));
const CYCLES: u32 = 60_000;
/// The longest that the host polls. Another process may keep the kernel off the device for longer.
const WATCH_NS: u64 = 20_000_000;

/// As in `kernels/sync.cu`. Each side writes a cache line of its own.
#[repr(C)]
#[derive(Default)]
struct SharedClocks {
    host_ns: AtomicU64,
    _rest_of_line: [u64; 15],
    device_ns: AtomicU64,
    /// The most that the device saw the host's clock ahead of its own.
    lead_ns: AtomicU64,
    step_ns: AtomicU64,
    done: AtomicU64,
}

impl SharedClocks {
    fn exchange(&self, launch: impl FnOnce() -> Result<()>, wait: impl FnOnce() -> Result<()>) -> Result<Calibration> {
        self.device_ns.store(0, SeqCst);
        self.done.store(0, SeqCst);
        let began_ns = now_ns();
        self.host_ns.store(began_ns, SeqCst);
        launch()?;
        let mut most = i64::MAX;
        let mut look = || {
            let (device_ns, host_ns) = (self.device_ns.load(SeqCst), now_ns());
            self.host_ns.store(host_ns, SeqCst);
            if device_ns != 0 {
                most = most.min(host_ns.wrapping_sub(device_ns) as i64);
            }
            host_ns
        };
        while look() - began_ns < WATCH_NS && self.done.load(SeqCst) == 0 {}
        wait()?;
        look();
        // The timer may have been up to a step behind the true time when it was read.
        let (ticks, step_ns) = (self.device_ns.load(SeqCst), self.step_ns.load(SeqCst) as i64);
        let least = (self.lead_ns.load(SeqCst) as i64).saturating_sub(step_ns);
        let width = most.checked_sub(least).filter(|width| *width >= 0 && ticks != 0);
        let width = width.ok_or_else(|| Error::Failed("the device's timer jumped while it was calibrated".into()))?;
        // The timer moves in steps, so on average a timestamp is half a step earlier than the true time.
        let host_ns = ticks.wrapping_add_signed(least + (width + step_ns) / 2);
        Ok(Calibration { host_ns, ticks, tick_ns: 1.0, error_ns: (width + step_ns) as f64 / 2.0 })
    }
}

impl ClockCalibration for Cuda {
    fn calibrate(&self) -> Result<Calibration> {
        self.prepare(&CALIBRATE_CLOCK)?;
        let buffer = match self.shared_clocks.take() {
            Some(buffer) => buffer,
            None => self.allocate(Memory::Pinned, size_of::<SharedClocks>() as u64)?,
        };
        self.shared_clocks.replace(Some(buffer.clone()));
        // SAFETY: the buffer is page-aligned, outlives the reference, and is reached only through these atomics.
        let clocks: &SharedClocks =
            unsafe { &*std::ptr::with_exposed_provenance(super::address(&buffer.whole())? as usize) };
        let launch =
            Launch::linear(&CALIBRATE_CLOCK, 1, 1).with_buffers([(Role::Report, &buffer.whole())]).with_work(CYCLES);
        clocks.exchange(|| self.launch(&launch), || Ok(self.stream.synchronize()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The device's timer counts from 1970.
    const AHEAD_NS: u64 = 1_800_000_000_000_000_000;

    /// What the kernel does, with a timer that leaps by `jump_ns` when it is read for the host.
    fn kernel(clocks: &SharedClocks, jump_ns: u64) {
        let mut lead = i64::MIN;
        for _ in 0..2000 {
            lead = lead.max(clocks.host_ns.load(SeqCst).wrapping_sub(now_ns() + AHEAD_NS) as i64);
            clocks.device_ns.store(now_ns() + AHEAD_NS + jump_ns, SeqCst);
        }
        clocks.lead_ns.store(lead as u64, SeqCst);
        clocks.done.store(1, SeqCst);
    }

    fn brackets_the_offset(calibration: Result<Calibration>) -> bool {
        let (calibration, now) = (calibration.unwrap(), now_ns());
        calibration.between(now + AHEAD_NS, now).abs() <= calibration.error_ns + 1.0
    }

    #[test]
    fn the_offset_lies_within_the_stated_error() {
        let clocks = SharedClocks::default();
        std::thread::scope(|scope| {
            let running = std::cell::Cell::new(None);
            let launch = || {
                running.set(Some(scope.spawn(|| kernel(&clocks, 0))));
                Ok(())
            };
            let wait = || running.take().unwrap().join().map_err(|_| Error::Failed(String::new()));
            assert!(brackets_the_offset(clocks.exchange(launch, wait)));
        });
    }

    #[test]
    fn a_launch_that_blocks_or_starts_only_when_waited_for_does_not_deadlock() {
        let clocks = SharedClocks::default();
        let run = || {
            kernel(&clocks, 0);
            Ok(())
        };
        assert!(brackets_the_offset(clocks.exchange(run, || Ok(()))));
        assert!(brackets_the_offset(clocks.exchange(|| Ok(()), run)));
    }

    #[test]
    fn a_timer_that_jumps_is_a_failure() {
        let clocks = SharedClocks::default();
        let run = || {
            kernel(&clocks, 3_600_000_000_000);
            Ok(())
        };
        assert!(clocks.exchange(run, || Ok(())).unwrap_err().to_string().contains("jumped"));
    }
}
