//! The work whose submission and completion are timed: a chain of launches.
//!
//! Each advances a shared value and adds to a counter, so that the oracle sees a launch that is lost.

use std::cell::RefCell;
use std::sync::LazyLock;

use crate::base::sys::{now_ns, thread_cpu_ns};
use crate::measure::backend::{
    Batch, Calibration, Clock, Device, Kernel, KernelSource, Launch, Memory, Op, Role, Shader, Slice, Submit, Timing,
    Wgsl,
};
use crate::measure::harness::{Checked, Mismatch, Result, Trial, compare};
use crate::probes::spin;

pub static SPIN: LazyLock<Kernel> = LazyLock::new(|| {
    let shader = Some(Shader::Wgsl(Wgsl::built_in(&[include_str!("../../shaders/spin.wgsl")], "spin")));
    Kernel::new(KernelSource { name: "spin".into(), ptx: vec![crate::ptx!("sync")], image: None, shader, cpu: None })
});

/// A chain of `spin` launches. As a trial it is timed by the device; [`HostTimed`] has the host time it.
#[derive(Clone)]
pub struct SpinChain {
    /// The value and the counter.
    state: Slice,
    /// When the last launch ended, where a kernel can read the device's clock.
    end: Slice,
    /// The rounds of each launch.
    rounds: Vec<u32>,
}

impl SpinChain {
    /// One launch that does next to nothing.
    pub fn new(device: &dyn Device) -> Result<Self> {
        device.prepare(&SPIN)?;
        let pair = || device.alloc(Memory::Device, 8).map(|buffer| buffer.whole());
        Ok(Self { state: pair()?, end: pair()?, rounds: vec![1] })
    }

    pub fn of_launches(&self, launches: usize) -> Self {
        Self { rounds: vec![1; launches], ..self.clone() }
    }

    /// This many rounds in one launch, or in several if the device cannot run one so long.
    pub fn of_rounds(&self, device: &dyn Device, rounds: u64) -> Self {
        let launches = rounds.div_ceil(spin::most_rounds(device.info()).into()).max(1);
        Self { rounds: vec![(rounds / launches).max(1) as u32; launches as usize], ..self.clone() }
    }
}

impl Trial for SpinChain {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        // The nonce is in the state and not in the arguments, so one graph serves every launch.
        let launch = |(key, rounds): (u32, &u32)| {
            let buffers = [(Role::Output, &self.state), (Role::Report, &self.end)];
            let launch = Launch::linear(&SPIN, 1, 1).with_buffers(buffers);
            Op::Launch(launch.with_work(*rounds).with_scalars([spin::MULTIPLIER, key]))
        };
        let timed = (0..).zip(&self.rounds).map(launch).collect();
        Ok(Batch { before: vec![Op::Fill { to: self.state.clone(), word: nonce }], timed, after: Vec::new() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let step = |value: u32, (key, rounds): (u32, &u32)| spin::after(value.wrapping_add(key), (*rounds).into());
        let (wanted, found) = ((0..).zip(&self.rounds).fold(nonce, step), device.read(&self.state)?);
        let (expected, found) = ([self.rounds.len() as u32, wanted], [found[1].wrapping_sub(nonce), found[0]]);
        let describe = |Mismatch { index, expected, found, .. }| match index {
            0 => format!("the counter shows {found} launches, not {expected}"),
            _ => format!("the launches left the value {found:#010x}, not {expected:#010x}"),
        };
        compare(expected, found, describe).map(Checked::Right)
    }
}

/// What the host measured of one launch, besides the launch's value.
#[derive(Clone, Copy, Default)]
pub struct HostTimes {
    pub submit_ns: f64,
    /// From the submission to the end of the work.
    pub work_ns: f64,
    pub lag_ns: f64,
    /// The error of the clock calibration behind `lag_ns`.
    pub error_ns: f64,
    /// The share of the time for which the waiting thread held its CPU.
    pub cpu_share: f64,
}

/// Work timed by the host: its whole round trip, or with [`Submit::Stamped`] only the lag after its end.
pub struct HostTimed {
    work: SpinChain,
    submit: Submit,
    pub times: RefCell<Vec<HostTimes>>,
}

impl HostTimed {
    pub fn new(work: SpinChain, submit: Submit) -> Self {
        Self { work, submit, times: RefCell::default() }
    }
}

impl Trial for HostTimed {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        self.work.batch(nonce)
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let (batch, began_ns, cpu_ns) = (self.batch(nonce)?, now_ns(), thread_cpu_ns());
        let trip = device.round_trips()?.round_trip(batch, self.submit)?;
        let cpu_share = (thread_cpu_ns() - cpu_ns) as f64 / (now_ns() - began_ns) as f64;
        let mut times =
            HostTimes { submit_ns: (trip.submitted_ns - trip.began_ns) as f64, cpu_share, ..HostTimes::default() };
        let mut elapsed_ns = (trip.woke_ns - trip.began_ns) as f64;
        if self.submit == Submit::Stamped {
            // The clocks are calibrated for each launch: in 60 ms they drift apart by about the lag that is being
            // measured.
            let calibration = Calibration::best_of(|| device.clock_calibration()?.calibrate())?;
            let end_ticks = match trip.end_ticks {
                Some(ticks) => ticks,
                None => bytemuck::pod_read_unaligned(bytemuck::cast_slice(&device.read(&self.work.end)?)),
            };
            times.lag_ns = calibration.between(end_ticks, trip.woke_ns);
            (times.work_ns, times.error_ns, elapsed_ns) =
                (elapsed_ns - times.lag_ns, calibration.error_ns, times.lag_ns);
        }
        self.times.borrow_mut().push(times);
        Ok(Timing { elapsed_ns, clock: Clock::Host })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let checked = self.work.check(device, nonce)?;
        let is_early = self.times.borrow().last().is_some_and(|times| times.work_ns < -times.error_ns);
        Ok(if is_early { checked.reporting(Err("its end is stamped before its submission")) } else { checked })
    }

    /// Each launch is a latency of its own, and the host's clock has seen every wait in it.
    fn is_continuous(&self) -> bool {
        false
    }
}
