//! The curves that the probe walks, and what it concludes from them.

use std::cell::Cell;

use memmap2::MmapMut;

use super::chain::Chain;
use super::walk::{Walker, link};
use super::{MEMORIES, ORDERS, kernels, levels, sizes};
use crate::base::model::{Case, Finding, Severity};
use crate::base::units::{MIB, format_bytes, format_quantity};
use crate::measure::backend::{Language, Memory, Slice};
use crate::measure::harness::{Harness, Measured, Result, Stop, WarmUp, tags};
use crate::probes::file_page::scratch::ScratchFile;
use crate::probes::memory::sizes::level;
use crate::probes::stopwatch::Variant;

/// A walk that costs this many times more for being spread out is worth a remark.
const COSTLY_SPREAD: f64 = 2.0;

type Points = Vec<(u64, Measured)>;

struct Cases<'a> {
    harness: &'a Harness<'a>,
    walker: Walker,
    seconds: f64,
    /// What one chain can span.
    most_bytes: u64,
    is_warm: Cell<bool>,
    /// Whether the lack of a cycle counter has been recorded.
    reported_no_cycles: Cell<bool>,
}

fn curve(points: &Points) -> (Vec<(u64, f64)>, Vec<&Measured>) {
    points.iter().map(|(bytes, measured)| ((*bytes, measured.median), measured)).unzip()
}

impl Cases<'_> {
    /// Gives each chain its memory: the start of `buffer`, or without one, a new file.
    fn place(&self, chain: &Chain, buffer: Option<&Slice>) -> Result<Slice> {
        if let Some(buffer) = buffer {
            let memory = buffer.part(0, chain.bytes());
            return link(self.harness.device(), chain, &memory).map(|()| memory);
        }
        let file = ScratchFile::create(&self.harness.job.scratch_dir, chain.bytes())?;
        let mut draft = MmapMut::map_anon(chain.bytes() as usize).map_err(|error| Stop::Failed(error.to_string()))?;
        chain.link(bytemuck::cast_slice_mut(&mut draft));
        file.write(0, &draft)?;
        drop(draft);
        file.map_resident(self.harness.device(), 0, chain.bytes())
    }

    fn point(&self, metric: &'static str, tags: &Case, chain: Chain, buffer: Option<&Slice>) -> Result<Measured> {
        let harness = self.harness;
        let walk = self.walker.walk(harness, chain, self.place(&chain, buffer)?)?;
        if !self.is_warm.replace(true) {
            harness.warm_up(&walk, WarmUp::UntilSteady((6.0 * self.seconds).min(0.3)))?;
        }
        let (measured, cycles) = walk.measure(harness, metric, tags, self.seconds)?;
        match cycles {
            Some(cycles) if metric == "latency" => harness.derive("latency_cycles", tags, cycles, &[&measured])?,
            None if !self.reported_no_cycles.replace(true) => {
                let lacking = "the device gives a kernel no counter of its own cycles";
                harness.case(&["latency_cycles"], &Case::new(), || Err::<(), _>(Stop::Unsupported(lacking.into())));
            }
            _ => {}
        }
        Ok(measured)
    }

    fn fitting(&self, bytes: u64, stride: u64) -> Result<()> {
        let why = match bytes {
            _ if bytes > self.most_bytes => format!("one buffer holds at most {} here", format_bytes(self.most_bytes)),
            _ if bytes < 2 * stride => format!("the size holds fewer than two strides of {}", format_bytes(stride)),
            _ => return Ok(()),
        };
        Err(Stop::Unsupported(why))
    }

    /// Every size and order in one kind of memory.
    fn latencies(&self, memory: &str) -> Result<()> {
        let (harness, params, stride) = (self.harness, self.harness.params(), sizes::stride(self.harness.params()));
        let sizes = |order| sizes::of(params, &harness.job.room, self.most_bytes, memory, order);
        let largest = sizes(ORDERS[0]).into_iter().rfind(|bytes| *bytes <= self.most_bytes).unwrap_or(4);
        let alloc = |memory| harness.device().alloc(memory, largest.next_multiple_of(4)).map(|it| Some(it.whole()));
        let buffer = match memory {
            "device" => alloc(Memory::Addressable)?,
            "pinned" => alloc(Memory::Pinned)?,
            "pageable" => alloc(Memory::Pageable)?,
            // Whether a file can be walked at all is found once, with a small one.
            _ => self.place(&Chain::new(4096, 128, None), None).map(|_| None)?,
        };
        for order in ORDERS.into_iter().filter(|order| params.selects("order", order)) {
            let point = |bytes: u64| {
                let keys = [("memory", memory.into()), ("order", order.into()), ("stride", stride.into())];
                let case = tags(keys).into_iter().chain(tags([("size", bytes.into())])).collect();
                let measure = || {
                    self.fitting(bytes, stride)?;
                    let chain = Chain::new(bytes, stride, (order == "random").then(|| harness.nonce()));
                    self.point("latency", &case, chain, buffer.as_ref())
                };
                Some((bytes, harness.case(&["latency"], &case, measure)?))
            };
            let points = sizes(order).into_iter().filter_map(point).collect();
            // At a wider stride the lines that are touched are only a part of the size.
            if memory == "device" && order == "random" && stride <= 128 {
                self.caches(&points)?;
            }
        }
        Ok(())
    }

    fn caches(&self, points: &Points) -> Result<()> {
        let (harness, (curve, from)) = (self.harness, curve(points));
        let found = levels::levels(&curve, |bytes| level(harness.info(), bytes) == "dram");
        for level in &found {
            let case = tags([("level", level.name.into())]);
            harness.derive("level_latency", &case, level.latency_ns, &from)?;
            if let Some(bytes) = level.bytes {
                harness.derive("cache_size", &case, bytes as f64 / MIB as f64, &from)?;
            }
        }
        if let ([_, .., last, dram], Some(bytes)) = (&found[..], harness.info().cache_bytes)
            && dram.bytes.is_none()
            && harness.info().is_gpu()
        {
            let case = tags([("level", last.name.into())]);
            harness.declare("cache_size", &case, bytes as f64 / MIB as f64, "the driver's last-level cache");
        }
        Ok(())
    }

    fn translation(&self) -> Result<()> {
        let harness = self.harness;
        let spans = sizes::tlb_spans(harness.params(), &harness.job.room, self.most_bytes);
        let buffer = harness.device().alloc(Memory::Addressable, spans[spans.len() - 1])?.whole();
        let point = |span: u64| {
            let stride = span / sizes::TLB_NODES;
            let case = tags([("size", span.into()), ("stride", stride.into())]);
            let chain = Chain::new(span, stride, Some(harness.nonce()));
            let measure = || self.point("tlb_latency", &case, chain, Some(&buffer));
            Some((span, harness.case(&["tlb_latency"], &case, measure)?))
        };
        let points = spans.into_iter().filter_map(point).collect();
        let (curve, from) = curve(&points);
        let [(_, near_ns), .., (span, far_ns)] = curve[..] else { return Ok(()) };
        let Some(reach) = levels::reach(&curve) else {
            harness.note(format!("Address translation costs nothing up to {}, the widest span.", format_bytes(span)));
            return Ok(());
        };
        if far_ns >= COSTLY_SPREAD * near_ns && harness.info().is_gpu() {
            let summary = format!("Loads that are scattered over more than {} miss the TLB", format_bytes(reach));
            let (far, near) = (format_quantity(far_ns, "ns"), format_quantity(near_ns, "ns"));
            let seen = format!("over {} a cached line takes {far}, against {near}", format_bytes(span));
            let remedy = "Keep rows that are gathered together close to each other, and in large pages.";
            harness.report(Finding::observed("tlb_limited", Severity::Note, &summary, &seen, remedy));
        }
        harness.derive("tlb_reach", &Case::new(), reach as f64 / MIB as f64, &from)
    }
}

fn variant(harness: &Harness) -> Result<Variant> {
    if harness.device().prepare(&kernels::BY_ADDRESS).is_ok() {
        return Ok(Variant { kernel: &kernels::BY_ADDRESS, has_timer: true });
    }
    if harness.device().language() == Language::Shader {
        harness.note("Each hop includes what the Vulkan driver adds to index a bound buffer, some tens of cycles.");
    }
    Variant::choose(harness, &*kernels::CHASE)
}

pub fn run(harness: &Harness) -> Result<()> {
    let params = harness.params();
    let cases = Cases {
        harness,
        walker: Walker::new(harness.device(), variant(harness)?)?,
        seconds: params.number("seconds").unwrap_or_default(),
        most_bytes: harness.device().max_buffer_bytes().min(sizes::MAX_BYTES),
        is_warm: Cell::new(false),
        reported_no_cycles: Cell::new(false),
    };
    let is_wanted = |memory: &&str| params.selects("memory", memory) && params.selects("metrics", "latency");
    for memory in MEMORIES.into_iter().filter(is_wanted) {
        harness.case(&["latency"], &tags([("memory", memory.into())]), || cases.latencies(memory));
    }
    if params.selects("metrics", "tlb_latency") {
        harness.case(&["tlb_latency"], &Case::new(), || cases.translation());
    }
    Ok(())
}
