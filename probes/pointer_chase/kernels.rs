//! The kernels that link a chain and walk it.

use std::hint::black_box;
use std::sync::LazyLock;

use super::chain::{Chain, LEG, extend_checksum};
use crate::base::sys::now_ns;
use crate::measure::backend::{Kernel, KernelSource, Launch, Result, Shader, ShaderFeature};
use crate::probes::stopwatch::{Record, UNKNOWN_UNIT};

pub const THREADS: u32 = 256;

pub static LINK: LazyLock<Kernel> = LazyLock::new(|| {
    let shader = Some(Shader::spirv(include_bytes!("../../shaders/spirv/chase_link.spv"), &[]));
    Kernel::new(KernelSource {
        name: "link_chain".into(),
        ptx: vec![crate::ptx!("chase")],
        image: None,
        shader,
        cpu: None,
    })
});

/// With the device's timer and the cycle counter, with the counter alone, and with neither.
pub static CHASE: LazyLock<[Kernel; 3]> = LazyLock::new(|| {
    use ShaderFeature::{DeviceClock, SubgroupClock};
    let timer = Shader::spirv(include_bytes!("../../shaders/spirv/chase_timer.spv"), &[SubgroupClock, DeviceClock]);
    let counter = Shader::spirv(include_bytes!("../../shaders/spirv/chase_counter.spv"), &[SubgroupClock]);
    let plain = Shader::spirv(include_bytes!("../../shaders/spirv/chase_plain.spv"), &[]);
    let ptx = vec![crate::ptx!("chase")];
    [
        Kernel::new(KernelSource { name: "chase".into(), ptx, image: None, shader: Some(timer), cpu: Some(chase) }),
        Kernel::of_shader("chase_counter", counter),
        Kernel::of_shader("chase_plain", plain),
    ]
});

/// The first of [`CHASE`], for a device whose shaders can follow a pointer.
pub static BY_ADDRESS: LazyLock<Kernel> = LazyLock::new(|| {
    let needs = [ShaderFeature::SubgroupClock, ShaderFeature::DeviceClock, ShaderFeature::BufferAddress];
    Kernel::of_shader("chase_address", Shader::spirv(include_bytes!("../../shaders/spirv/chase_address.spv"), &needs))
});

pub fn all() -> Vec<&'static Kernel> {
    CHASE.iter().chain([&*BY_ADDRESS, &*LINK]).collect()
}

/// The sweep and the walk, both on the one core that takes the launch.
fn chase(launch: &Launch) -> Result<()> {
    let [chain @ .., start, swept, legs, nonce] = launch.words::<8>()?;
    let chain = Chain::of_args(chain);
    let memory: &[u32] = &launch.buffer(1)?.words()?;
    let link = |place| memory[chain.word(place) as usize];
    let sum = black_box((start..chain.nodes).chain(0..start).take(swept as usize).map(link).fold(0, u32::wrapping_add));

    let (mut at, mut checksum) = (chain.word(start), nonce);
    let began_ns = now_ns();
    for _ in 0..legs {
        checksum = extend_checksum(checksum, at);
        for _ in 0..LEG {
            // A damaged link ends in a wrong answer, and not in a crash.
            let Some(next) = memory.get(at as usize) else { break };
            at = *next;
        }
    }
    let at = black_box(at);
    let record = Record { ticks: (now_ns() - began_ns) as i32, unit: UNKNOWN_UNIT, ..Record::default() };
    let mut out = launch.buffer(0)?.words_mut()?;
    (out[0], out[1], out[2]) = (at, checksum, out[2].wrapping_add(sum));
    launch.buffer(2)?.words_mut()?.copy_from_slice(bytemuck::cast_slice(&[record]));
    Ok(())
}
