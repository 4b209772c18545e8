//! Copies from one device's memory to another's.

use super::work::Content;
use crate::base::sys::now_ns;
use crate::measure::backend::{self, Batch, Clock, Device, Memory, Op, Route, Timing};
use crate::measure::harness::{Checked, Conversion, Harness, Result, Series, Trial, tags};
use crate::probes::memory::array::Array;
use crate::probes::memory::pass::Pass;

/// For an API with no copy between devices: out to the host's memory, and then in.
struct StagedCopy<'a> {
    source: &'a dyn Device,
    from: Array,
    stage: Array,
    onward: Pass,
}

impl Trial for StagedCopy<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        Ok(Batch { before: self.stage.poison(nonce)?, timed: self.from.copies_to(&self.stage), after: Vec::new() })
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let Batch { before, timed, after } = self.onward.batch(nonce)?;
        device.run(before)?;
        self.source.enqueue(self.batch(nonce)?)?;
        let (out, start_ns) = (self.source.wait()?, now_ns());
        // The destination cannot copy from the source's pinned memory directly, so it uploads that like any host
        // memory.
        for op in &timed {
            if let Op::Copy { from, to } = op {
                device.write(to, bytemuck::cast_slice(&from.words()?))?;
            }
        }
        let elapsed_ns = out.elapsed_ns + (now_ns() - start_ns) as f64;
        device.run(after)?;
        Ok(Timing { elapsed_ns, clock: Clock::Host })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.onward.check(device, nonce)
    }
}

/// The destination issues the copy, and checks it.
pub fn measure(harness: &Harness, [from, to]: [&Harness; 2], content: &Content, seconds: f64) {
    let (source, device) = (from.device(), to.device());
    let route = device.peer_copies().and_then(|copies| copies.enable_peer(from.info()));
    let name = |member: &Harness| member.info().index.to_string().into();
    let way = if route == Ok(Route::Direct) { "direct" } else { "staged" };
    let case = tags([("from", name(from)), ("to", name(to)), ("route", way.into())]);
    harness.case(&["peer_copy"], &case, || {
        let from = content.array(source, Memory::Device)?;
        let trial: Box<dyn Trial> = match route {
            Ok(_) => Box::new(content.copy_in(device, from)?),
            Err(backend::Error::Unsupported(_)) => {
                let stage = Array::new(source, Memory::Pinned, content.bytes)?;
                Box::new(StagedCopy { source, from, onward: content.copy_in(device, stage.clone())?, stage })
            }
            Err(error) => return Err(error.into()),
        };
        let series = Series::new("peer_copy", &case, Conversion::Bytes(content.bytes), seconds);
        to.measure(&Series { loaded: false, ..series }, &*trial)
    });
}
