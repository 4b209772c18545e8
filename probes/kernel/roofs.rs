//! The device's roofline, as far as the entry's kernels need it. Analysis divides their rates by it.

use super::{PEAK_BANDWIDTH, PEAK_THROUGHPUT};
use crate::base::lists::unique;
use crate::base::model::{Case, Params, Point, ROOF, ROOF_SIZE, Room};
use crate::base::units::{GIB, MIB};
use crate::measure::backend::Memory;
use crate::measure::harness::{Harness, Series, Trial, tags};
use crate::probes::memory::on_chip::Reread;
use crate::probes::memory::pass::Pass;
use crate::probes::memory::sizes::{fitting, whole_vectors};
use crate::probes::mma;

/// Of each roof's series, at most.
const SECONDS: f64 = 0.1;

pub fn read_bytes(params: &Params, room: &Room) -> u64 {
    let usual = fitting(if room.host_only { 32 * MIB } else { 2 * GIB }, room.device_bytes, 4);
    whole_vectors(params.size(ROOF_SIZE, room.device_bytes).unwrap_or(usual))
}

pub fn measure(harness: &Harness, points: &[Point]) {
    let (device, params) = (harness.device(), harness.params());
    let seconds = SECONDS.min(params.number("seconds").unwrap_or_default() / 4.0);
    let kernels = || points.iter().filter_map(|point| point.work.kernel());
    if kernels().any(|kernel| kernel.bytes.is_some()) {
        harness.case(&[PEAK_BANDWIDTH], &Case::new(), || {
            let measure = |trial: &dyn Trial, conversion| {
                harness.measure(&Series::new(PEAK_BANDWIDTH, &Case::new(), conversion, seconds), trial)
            };
            let reread = match params.text(ROOF) {
                Some("l2") => Reread::of_l2(harness, params.size(ROOF_SIZE, harness.job.room.device_bytes), seconds)?,
                Some("shared") => Reread::of_shared(harness, seconds)?,
                _ => {
                    let read =
                        Pass::reading(device, Memory::Device, read_bytes(params, &harness.job.room), harness.nonce())?;
                    let read = read.tuned(harness, PEAK_BANDWIDTH, seconds / 2.0)?;
                    return measure(&read, read.conversion());
                }
            };
            measure(&reread, reread.conversion())
        });
    }
    for format in unique(kernels().filter_map(|kernel| Some(kernel.flops.as_ref()?.format.as_str()))) {
        let case = tags([("format", format.into())]);
        harness.case(&[PEAK_THROUGHPUT], &case, || {
            let product = mma::fastest_work(device, format, harness.nonce(), seconds)?;
            harness.measure(&Series::new(PEAK_THROUGHPUT, &case, product.conversion(), seconds), &product)
        });
    }
}
