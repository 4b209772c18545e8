//! The memory under soak, in segments that are visited in turn. A visit checks the pattern that a segment has held
//! since the last one, and writes the next.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use super::pattern::Pattern;
use super::wrong_words::{WrongWord, WrongWords};
use crate::base::units::{GIB, MIB};
use crate::measure::backend::{
    Batch, Device, Kernel, KernelSource, Launch, Memory, Op, Role, Shader, Slice, Timing, Wgsl,
};
use crate::measure::harness::{Checked, Result, Stop, Trial, compare};
use crate::probes::memory::array::VECTOR_BYTES;
use crate::probes::memory::pattern::{COUNTERS, TILE_BYTES};

pub static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new(KernelSource {
        name: "soak".into(),
        ptx: vec![crate::ptx!("soak")],
        image: None,
        shader: Some(Shader::Wgsl(Wgsl::built_in(&[include_str!("../../shaders/soak.wgsl")], "soak"))),
        cpu: Some(super::cpu::soak),
    })
});
/// These must match the constants in the kernels' sources.
const THREADS: u32 = 256;
const VECTORS_A_THREAD: u32 = 4;

/// Where the parts of a launch's report start, in words: first the checksums, then the counts of wrong words, the log's
/// length, and the log. Each entry of the log is three words: the visit's index, the wrong word's index in its segment,
/// and its value.
pub const WRONG: usize = COUNTERS;
pub const LOGGED: usize = 2 * COUNTERS;
pub const LOG: usize = LOGGED + 1;
pub const MAX_LOGGED: usize = 256;
const REPORT_BYTES: u64 = (4 * (LOG + 3 * MAX_LOGGED) as u64).next_multiple_of(VECTOR_BYTES);

struct Segment {
    data: Slice,
    offset: u64,
    generation: Cell<u32>,
}

pub struct SoakedMemory {
    segments: Vec<Segment>,
    report: Slice,
    seed: u32,
    visits: Cell<u64>,
}

struct SegmentVisit<'a> {
    segment: &'a Segment,
    held: Pattern,
    next: Pattern,
}

impl SegmentVisit<'_> {
    fn tiles(&self) -> std::ops::Range<u32> {
        let Segment { data, offset, .. } = self.segment;
        (offset / TILE_BYTES) as u32..((offset + data.bytes()) / TILE_BYTES) as u32
    }

    fn launch(&self, report: &Slice, index: u32, nonce: u32) -> Op {
        let (Self { segment, held, next }, vectors) = (self, (self.segment.data.bytes() / VECTOR_BYTES) as u32);
        let launch = Launch::linear(&KERNEL, vectors / (THREADS * VECTORS_A_THREAD), THREADS)
            .with_buffers([(Role::Output, &segment.data), (Role::Report, report)])
            .with_work(vectors)
            .with_scalars([self.tiles().start, held.seed, held.kind, next.seed, next.kind, index, nonce]);
        Op::Launch(launch)
    }
}

impl SoakedMemory {
    /// `bytes` is whole tiles. Each segment is filled as it is allocated, so that free memory falls slowly enough for
    /// the memory floor to stop the run in time.
    pub fn new(device: &dyn Device, bytes: u64, seed: u32) -> Result<Self> {
        // A segment is small enough that one visit ends before a driver's watchdog fires, and that matrix work can come
        // between visits.
        let most = device.max_buffer_bytes().min(if device.info().is_gpu() { GIB } else { 128 * MIB });
        let report = device.alloc(Memory::Device, REPORT_BYTES)?.whole();
        let mut memory = Self { segments: Vec::new(), report, seed, visits: Cell::new(0) };
        for offset in (0..bytes).step_by(most as usize) {
            let data = device.alloc(Memory::Device, most.min(bytes - offset))?.whole();
            // Neighbours hold different patterns, so that no launch's rate is that of one pattern alone.
            let segment = Segment { data, offset, generation: Cell::new(memory.segments.len() as u32) };
            memory.fill(device, &segment)?;
            memory.segments.push(segment);
        }
        Ok(memory)
    }

    fn fill(&self, device: &dyn Device, segment: &Segment) -> Result<()> {
        let visit =
            SegmentVisit { segment, held: Pattern::UNKNOWN, next: Pattern::nth(self.seed, segment.generation.get()) };
        Ok(device.run(vec![visit.launch(&self.report, 0, 0)])?)
    }

    pub fn segments(&self) -> u64 {
        self.segments.len() as u64
    }

    /// How many times every word has been checked.
    pub fn passes(&self) -> u64 {
        self.visits.get() / self.segments()
    }

    /// The next `count` visits, to be launched once.
    pub fn next_launch(&self, count: u64) -> MemoryLaunch<'_> {
        let visit = |index: u64| {
            let segment = &self.segments[(index % self.segments()) as usize];
            let held = Pattern::nth(self.seed, segment.generation.get());
            segment.generation.update(|generation| generation.wrapping_add(1));
            SegmentVisit { segment, held, next: Pattern::nth(self.seed, segment.generation.get()) }
        };
        let first = self.visits.replace(self.visits.get() + count);
        let (wanted, wrong_words) = Default::default();
        MemoryLaunch {
            memory: self,
            visits: (first..first + count).map(visit).collect(),
            is_timed: true,
            wanted,
            wrong_words,
        }
    }
}

pub struct MemoryLaunch<'a> {
    memory: &'a SoakedMemory,
    visits: Vec<SegmentVisit<'a>>,
    pub is_timed: bool,
    wanted: RefCell<Vec<u32>>,
    /// What the oracle found, if it rejected the launch.
    pub wrong_words: RefCell<WrongWords>,
}

impl MemoryLaunch<'_> {
    /// The bytes that it reads plus those that it writes.
    pub fn bytes(&self) -> u64 {
        2 * self.visits.iter().map(|visit| visit.segment.data.bytes()).sum::<u64>()
    }

    /// Reads one entry of the log. The expected value comes from the host's generator, and an entry that names no visit
    /// is dropped, since a failing device may log anything.
    fn wrong_word(&self, &[visit, index, found]: &[u32; 3]) -> Option<WrongWord> {
        let SegmentVisit { segment, held, .. } = self.visits.get(visit as usize)?;
        let offset = segment.offset + 4 * u64::from(index);
        let wanted = held.word((offset / TILE_BYTES) as u32, (offset % TILE_BYTES / 4) as u32);
        Some(WrongWord { offset, found, wanted, pattern: held.name() })
    }
}

impl Trial for MemoryLaunch<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let report = &self.memory.report;
        let launches = (0..).zip(&self.visits).map(|(index, visit)| visit.launch(report, index, nonce)).collect();
        let (timed, after) = if self.is_timed { (launches, Vec::new()) } else { (Vec::new(), launches) };
        Ok(Batch { before: vec![Op::Fill { to: report.clone(), word: 0 }], timed, after })
    }

    /// Computes the expected checksums on the host while the device runs.
    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        let mut wanted = vec![0; COUNTERS];
        self.visits.iter().for_each(|visit| visit.held.add_to(&mut wanted, visit.tiles(), nonce));
        self.wanted.replace(wanted);
        Ok(device.wait()?)
    }

    fn check(&self, device: &dyn Device, _: u32) -> Result<Checked> {
        let report = device.read(&self.memory.report)?;
        let words: u64 = report[WRONG..LOGGED].iter().map(|count| u64::from(*count)).sum();
        if words > 0 {
            let log = report[LOG..].as_chunks().0.iter().take(MAX_LOGGED.min(report[LOGGED] as usize));
            let wrong_words = WrongWords::of(words, log.filter_map(|entry| self.wrong_word(entry)));
            let detail = wrong_words.to_string();
            self.wrong_words.replace(wrong_words);
            return Err(Stop::Wrong(detail));
        }
        let compared = compare(self.wanted.borrow().iter(), &report[..COUNTERS], |mismatch| {
            format!(
                "{} checksums differ from the oracle's though the device saw no wrong word, so it left work undone or \
                 computed it wrongly",
                mismatch.differing
            )
        });
        if compared.is_err() {
            // These segments now hold unknown data. Left so, the next launch would report them as bad memory.
            let mut visited = self.visits.iter().take(self.memory.segments.len());
            visited.try_for_each(|visit| self.memory.fill(device, visit.segment))?;
        }
        compared.map(Checked::Right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::Backend;
    use crate::measure::backend;

    #[test]
    fn each_wrong_word_is_counted_once_with_its_address_and_bits() {
        let device = backend::open(&backend::discover(Backend::Cpu).unwrap().devices[0]).unwrap();
        let memory = SoakedMemory::new(&*device, 3 * TILE_BYTES, 7).unwrap();
        for generation in 0..4 {
            for (offset, bits) in [(0x2_0010, 0b101), (0x14, 1 << 31), (0x18, 1 << 31)] {
                let word = memory.segments[0].data.part(offset, 4);
                device.write(&word, &(device.read(&word).unwrap()[0] ^ bits).to_ne_bytes()).unwrap();
            }
            let Err(Stop::Wrong(detail)) = memory.next_launch(1).attempt(&*device, 9) else {
                panic!("in {generation}")
            };
            assert!(detail.starts_with("3 wrong words: offset 0x14, bit 31 "), "{detail}");
            assert!(detail.contains("offset 0x20010, bits 0, 2 "), "{detail}");
        }
        memory.next_launch(5).attempt(&*device, 10).unwrap();
        assert_eq!(memory.passes(), 9);
    }
}
