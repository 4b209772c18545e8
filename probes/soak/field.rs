//! The memory under soak, in segments that are visited in turn. A visit checks the pattern that a segment has held
//! since the last one, and writes the next.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use super::damage::{Damage, WrongWord};
use super::pattern::Pattern;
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
        shader: Some(Shader::Wgsl(Wgsl::built_in(&[include_str!("../../shaders/soak.wgsl")], "soak"))),
        cpu: Some(super::cpu::soak),
    })
});
/// As the kernels have them.
const THREADS: u32 = 256;
const VECTORS_A_THREAD: u32 = 4;

/// A launch's report, by word: checksums, counts of wrong words, the log's length, and the log. An entry of that is a
/// visit, the index of a word in its segment, and what the word held.
pub const WRONG: usize = COUNTERS;
pub const LOGGED: usize = 2 * COUNTERS;
pub const LOG: usize = LOGGED + 1;
pub const MOST_LOGGED: usize = 256;
const REPORT_BYTES: u64 = (4 * (LOG + 3 * MOST_LOGGED) as u64).next_multiple_of(VECTOR_BYTES);

struct Segment {
    data: Slice,
    offset: u64,
    generation: Cell<u32>,
}

pub struct Field {
    segments: Vec<Segment>,
    report: Slice,
    seed: u32,
    visits: Cell<u64>,
}

struct Visit<'a> {
    segment: &'a Segment,
    held: Pattern,
    next: Pattern,
}

impl Visit<'_> {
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

impl Field {
    /// `bytes` is whole tiles. Each segment is filled as it is made, so that memory goes at a pace that can be watched.
    pub fn new(device: &dyn Device, bytes: u64, seed: u32) -> Result<Self> {
        // Short enough for a driver's watchdog, and for matrix work to come between.
        let most = device.max_buffer_bytes().min(if device.info().is_gpu() { GIB } else { 128 * MIB });
        let report = device.alloc(Memory::Device, REPORT_BYTES)?.whole();
        let mut field = Self { segments: Vec::new(), report, seed, visits: Cell::new(0) };
        for offset in (0..bytes).step_by(most as usize) {
            let data = device.alloc(Memory::Device, most.min(bytes - offset))?.whole();
            // Neighbours hold different patterns, so that no launch's rate is that of one pattern alone.
            let segment = Segment { data, offset, generation: Cell::new(field.segments.len() as u32) };
            field.fill(device, &segment)?;
            field.segments.push(segment);
        }
        Ok(field)
    }

    fn fill(&self, device: &dyn Device, segment: &Segment) -> Result<()> {
        let visit = Visit { segment, held: Pattern::UNKNOWN, next: Pattern::nth(self.seed, segment.generation.get()) };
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
    pub fn sweep(&self, count: u64) -> Sweep<'_> {
        let visit = |index: u64| {
            let segment = &self.segments[(index % self.segments()) as usize];
            let held = Pattern::nth(self.seed, segment.generation.get());
            segment.generation.update(|generation| generation.wrapping_add(1));
            Visit { segment, held, next: Pattern::nth(self.seed, segment.generation.get()) }
        };
        let first = self.visits.replace(self.visits.get() + count);
        let (wanted, damage) = Default::default();
        Sweep { field: self, visits: (first..first + count).map(visit).collect(), is_timed: true, wanted, damage }
    }
}

pub struct Sweep<'a> {
    field: &'a Field,
    visits: Vec<Visit<'a>>,
    pub is_timed: bool,
    wanted: RefCell<Vec<u32>>,
    /// What the oracle found, if it rejected the launch.
    pub damage: RefCell<Damage>,
}

impl Sweep<'_> {
    /// Read plus written.
    pub fn bytes(&self) -> u64 {
        2 * self.visits.iter().map(|visit| visit.segment.data.bytes()).sum::<u64>()
    }

    /// The host's own generator says what the word should have held. A device that is failing may log anything.
    fn wrong_word(&self, &[visit, index, found]: &[u32; 3]) -> Option<WrongWord> {
        let Visit { segment, held, .. } = self.visits.get(visit as usize)?;
        let offset = segment.offset + 4 * u64::from(index);
        let wanted = held.word((offset / TILE_BYTES) as u32, (offset % TILE_BYTES / 4) as u32);
        Some(WrongWord { offset, found, wanted, pattern: held.name() })
    }
}

impl Trial for Sweep<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let report = &self.field.report;
        let launches = (0..).zip(&self.visits).map(|(index, visit)| visit.launch(report, index, nonce)).collect();
        let (timed, after) = if self.is_timed { (launches, Vec::new()) } else { (Vec::new(), launches) };
        Ok(Batch { before: vec![Op::Fill { to: report.clone(), word: 0 }], timed, after })
    }

    /// The oracle works while the device does.
    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        let mut wanted = vec![0; COUNTERS];
        self.visits.iter().for_each(|visit| visit.held.add_to(&mut wanted, visit.tiles(), nonce));
        self.wanted.replace(wanted);
        Ok(device.wait()?)
    }

    fn check(&self, device: &dyn Device, _: u32) -> Result<Checked> {
        let report = device.read(&self.field.report)?;
        let words: u64 = report[WRONG..LOGGED].iter().map(|count| u64::from(*count)).sum();
        if words > 0 {
            let log = report[LOG..].as_chunks().0.iter().take(MOST_LOGGED.min(report[LOGGED] as usize));
            let damage = Damage::of(words, log.filter_map(|entry| self.wrong_word(entry)));
            let detail = damage.to_string();
            self.damage.replace(damage);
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
            let mut visited = self.visits.iter().take(self.field.segments.len());
            visited.try_for_each(|visit| self.field.fill(device, visit.segment))?;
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
        let field = Field::new(&*device, 3 * TILE_BYTES, 7).unwrap();
        for generation in 0..4 {
            for (offset, bits) in [(0x2_0010, 0b101), (0x14, 1 << 31), (0x18, 1 << 31)] {
                let word = field.segments[0].data.part(offset, 4);
                device.write(&word, &(device.read(&word).unwrap()[0] ^ bits).to_ne_bytes()).unwrap();
            }
            let Err(Stop::Wrong(detail)) = field.sweep(1).attempt(&*device, 9) else { panic!("in {generation}") };
            assert!(detail.starts_with("3 wrong words: offset 0x14, bit 31 "), "{detail}");
            assert!(detail.contains("offset 0x20010, bits 0, 2 "), "{detail}");
        }
        field.sweep(5).attempt(&*device, 10).unwrap();
        assert_eq!(field.passes(), 9);
    }
}
