//! The memory kernels, and the geometries in which they can be launched.

use std::fmt;
use std::sync::LazyLock;

use super::{cpu, on_chip};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Kernel, KernelSource, Launch, Result, Shader, Wgsl};

/// One kernel with 1, 2, 4 and 8 vectors to a thread, or the first few of those.
pub type Family = Vec<Kernel>;

const READ_WGSL: &str = include_str!("../../shaders/memory_read.wgsl");
const WRITE_WGSL: &str = include_str!("../../shaders/memory_write.wgsl");

fn family(name: &str, wgsl: &str, cpu: fn(&Launch) -> Result<()>) -> Family {
    [1, 2, 4, 8]
        .map(|depth| {
            let wgsl = Wgsl::built_in(&[include_str!("../../shaders/tiles.wgsl"), wgsl], name);
            Kernel::new(KernelSource {
                name: format!("{name}_{depth}"),
                ptx: vec![crate::ptx!("memory")],
                image: None,
                shader: Some(Shader::Wgsl(Wgsl { constants: vec![("depth".into(), depth.into())], ..wgsl })),
                cpu: Some(cpu),
            })
        })
        .into()
}

/// Its loads ask L2 to evict their lines last.
fn evicting_last(name: &str) -> Family {
    [1, 2]
        .map(|depth| Kernel::of_ptx(format!("{name}_evict_last_{depth}"), vec![crate::ptx!("memory_evict_last")]))
        .into()
}

pub static READ: LazyLock<Family> = LazyLock::new(|| family("read", READ_WGSL, cpu::read));
pub static READ_UNCHECKED: LazyLock<Family> =
    LazyLock::new(|| family("read_unchecked", READ_WGSL, cpu::read_unchecked));
pub static WRITE: LazyLock<Family> = LazyLock::new(|| family("write", WRITE_WGSL, cpu::write));
pub static COPY: LazyLock<Family> = LazyLock::new(|| family("copy", WRITE_WGSL, cpu::copy));
pub static TRIAD: LazyLock<Family> = LazyLock::new(|| family("triad", WRITE_WGSL, cpu::triad));
pub static COPY_EVICT_LAST: LazyLock<Family> = LazyLock::new(|| evicting_last("copy"));
pub static TRIAD_EVICT_LAST: LazyLock<Family> = LazyLock::new(|| evicting_last("triad"));

pub fn all() -> Vec<&'static Kernel> {
    let streaming = [&*READ, &READ_UNCHECKED, &WRITE, &COPY, &TRIAD, &COPY_EVICT_LAST, &TRIAD_EVICT_LAST];
    streaming.into_iter().flatten().chain(&*on_chip::KERNELS).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub threads: u32,
    /// The 16-byte vectors that each thread has in flight.
    pub depth: u32,
}

impl Geometry {
    /// Fits every device, for work that is not timed.
    pub const PLAIN: Self = Self { threads: 128, depth: 8 };

    pub fn candidates(device: &DeviceInfo) -> Vec<Self> {
        if !device.is_gpu() {
            return vec![Self::PLAIN];
        }
        let all =
            [128, 256, 512, 1024].into_iter().flat_map(|threads| [1, 2, 4, 8].map(|depth| Self { threads, depth }));
        all.filter(|geometry| geometry.threads * geometry.depth <= 4096).collect()
    }

    pub fn pick(self, family: &Family) -> &Kernel {
        &family[self.depth.ilog2() as usize]
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads × {} vectors", self.threads, self.depth)
    }
}
