//! Submissions that the host times up to its wake-up, and the calibration of the device's timestamps. The host waits on
//! a timeline semaphore of its own, since wgpu's wait also frees resources, which would count as the driver's lag.

use ash::vk;
use wgpu::hal::api::Vulkan;

use super::{Wgpu, failed};
use crate::base::sys::now_ns;
use crate::measure::backend::{
    Batch, Calibration, ClockCalibration, Error, Op, Result, RoundTrip, RoundTrips, Submit, Wait, WaitModes,
};

impl Wgpu {
    /// Submits the commands and waits for them. Gives the host's time before, in between and after.
    fn submit_and_wait(&self, commands: wgpu::CommandBuffer) -> Result<[u64; 3]> {
        // SAFETY: the handle only makes a semaphore and has it signalled.
        let queue = unsafe { self.queue.as_hal::<Vulkan>() }.ok_or_else(|| failed("the queue is not Vulkan's"))?;
        let device = queue.raw_device();
        let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: wgpu turns timeline semaphores on, which every Vulkan 1.2 device has. This one is waited for only
        // once its submission has been taken, and destroyed only when the device is idle.
        unsafe {
            let create = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
            let fence = [device.create_semaphore(&create, None).map_err(failed)?];
            let signalled = vk::SemaphoreWaitInfo::default().semaphores(&fence).values(&[1]);
            let wait = |how| loop {
                match how {
                    Wait::Auto | Wait::Blocking => return device.wait_semaphores(&signalled, u64::MAX),
                    _ if device.get_semaphore_counter_value(fence[0])? == 1 => return Ok(()),
                    Wait::Yield => std::thread::yield_now(),
                    Wait::Spin => std::hint::spin_loop(),
                }
            };
            queue.add_signal_semaphore(fence[0], Some(1));
            let began_ns = now_ns();
            let submission = self.queue.submit([commands]);
            let submitted_ns = now_ns();
            let waited = submission.map(|_| wait(self.waiting.get()));
            let woke_ns = now_ns();
            queue.remove_signal_semaphore(fence[0]);
            let finished = self.finish(None);
            device.destroy_semaphore(fence[0], None);
            finished?;
            waited.ok_or_else(|| failed("the queue refused the commands"))?.map_err(failed)?;
            Ok([began_ns, submitted_ns, woke_ns])
        }
    }
}

impl WaitModes for Wgpu {
    fn set_wait(&self, wait: Wait) -> Result<()> {
        self.waiting.set(wait);
        Ok(())
    }
}

impl RoundTrips for Wgpu {
    fn round_trip(&self, batch: Batch, submit: Submit) -> Result<RoundTrip> {
        if !batch.before.is_empty() {
            self.submit(&batch.before)?;
            self.finish(None)?;
        }
        let mut encoder = self.encoder();
        let launches = batch.timed.iter().map(|op| if let Op::Launch(launch) = op { Some(launch) } else { None });
        match launches.collect::<Option<Vec<_>>>() {
            Some(launches) => self.dispatch(&mut encoder, &launches, None)?,
            None => self.encode(&mut encoder, &batch.timed)?,
        }
        let timer = self.timer.as_ref().filter(|_| submit == Submit::Stamped);
        timer.inspect(|timer| timer.start(&mut encoder));
        let [began_ns, submitted_ns, woke_ns] = self.submit_and_wait(encoder.finish())?;
        let mut encoder = self.encoder();
        timer.inspect(|timer| timer.stop(&mut encoder));
        self.encode(&mut encoder, &batch.after)?;
        self.send(encoder, batch.timed.iter().chain(&batch.after))?;
        self.finish(None)?;
        let end_ticks = timer.map(|timer| timer.ticks()).transpose()?.map(|[end_of_work, _]| end_of_work);
        Ok(RoundTrip { began_ns, submitted_ns, woke_ns, end_ticks })
    }
}

impl ClockCalibration for Wgpu {
    fn calibrate(&self) -> Result<Calibration> {
        // SAFETY: the handle is only asked for the time.
        let hal = unsafe { self.device.as_hal::<Vulkan>() }.ok_or_else(|| failed("the device is not Vulkan's"))?;
        if self.timer.is_none() || !hal.enabled_device_extensions().contains(&ash::ext::calibrated_timestamps::NAME) {
            let lacking =
                "the Vulkan driver cannot tie its timestamps to CLOCK_MONOTONIC (VK_EXT_calibrated_timestamps)";
            return Err(Error::Unsupported(lacking.into()));
        }
        let clocks =
            ash::ext::calibrated_timestamps::Device::new(hal.shared_instance().raw_instance(), hal.raw_device());
        let domains = CLOCKS.map(|domain| vk::CalibratedTimestampInfoEXT::default().time_domain(domain));
        let before_ns = now_ns();
        // SAFETY: the extension was turned on because the device lists both domains.
        let (times, deviation_ns) = unsafe { clocks.get_calibrated_timestamps(&domains) }.map_err(failed)?;
        // The driver reads one clock after the other, so the true host time lies within the deviation of the one that
        // it gives. It also lies within the call, which narrows the range.
        let latest_ns = now_ns().min(times[1].saturating_add(deviation_ns));
        let earliest_ns = before_ns.max(times[1].saturating_sub(deviation_ns));
        let width_ns = latest_ns.checked_sub(earliest_ns).ok_or_else(|| failed("its host time is not this host's"))?;
        let (host_ns, tick_ns) = (earliest_ns + width_ns / 2, self.queue.get_timestamp_period().into());
        Ok(Calibration { ticks: times[0], host_ns, tick_ns, error_ns: width_ns as f64 / 2.0 })
    }
}

const CLOCKS: [vk::TimeDomainEXT; 2] = [vk::TimeDomainEXT::DEVICE, vk::TimeDomainEXT::CLOCK_MONOTONIC];

pub(super) fn can_calibrate(hal: &wgpu::hal::vulkan::Adapter) -> bool {
    let shared = hal.shared_instance();
    let clocks = ash::ext::calibrated_timestamps::Instance::new(shared.entry(), shared.raw_instance());
    hal.physical_device_capabilities().supports_extension(ash::ext::calibrated_timestamps::NAME)
        // SAFETY: the device has the extension.
        && unsafe { clocks.get_physical_device_calibrateable_time_domains(hal.raw_physical_device()) }
            .is_ok_and(|listed| CLOCKS.iter().all(|domain| listed.contains(domain)))
}
