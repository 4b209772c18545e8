//! The kernels that link a chain and walk it.

use std::hint::black_box;

use super::chain::{Chain, LEG, extend_trail};
use crate::base::sys::now_ns;
use crate::measure::backend::{Kernel, Launch, Needs, Result, Shader};
use crate::probes::stopwatch::{Record, UNKNOWN_UNIT};

pub const THREADS: u32 = 256;

pub static LINK: Kernel = Kernel {
    name: "link_chain",
    ptx: &[crate::ptx!("chase")],
    shader: Some(Shader::Spirv { bytes: include_bytes!("../../shaders/spirv/chase_link.spv"), needs: &[] }),
    cpu: None,
};

/// From the most clocks to none.
pub static CHASE: [Kernel; 3] = [
    Kernel {
        name: "chase",
        ptx: &[crate::ptx!("chase")],
        shader: Some(Shader::Spirv {
            bytes: include_bytes!("../../shaders/spirv/chase_timer.spv"),
            needs: &[Needs::SubgroupClock, Needs::DeviceClock],
        }),
        cpu: Some(chase),
    },
    Kernel {
        name: "chase_counter",
        ptx: &[],
        shader: Some(Shader::Spirv {
            bytes: include_bytes!("../../shaders/spirv/chase_counter.spv"),
            needs: &[Needs::SubgroupClock],
        }),
        cpu: None,
    },
    Kernel {
        name: "chase_plain",
        ptx: &[],
        shader: Some(Shader::Spirv { bytes: include_bytes!("../../shaders/spirv/chase_plain.spv"), needs: &[] }),
        cpu: None,
    },
];

pub fn all() -> Vec<&'static Kernel> {
    CHASE.iter().chain([&LINK]).collect()
}

/// The sweep and the walk, both on the one core that takes the launch.
fn chase(launch: &Launch) -> Result<()> {
    let arg = |index: usize| launch.args[index];
    let (chain, [start, swept, legs, nonce]) = (Chain::of_args([0, 1, 2, 3].map(arg)), [4, 5, 6, 7].map(arg));
    let memory: &[u32] = &launch.buffers[1].1.words()?;
    let link = |place| memory[chain.word(place) as usize];
    let sum = black_box((start..chain.nodes).chain(0..start).take(swept as usize).map(link).fold(0, u32::wrapping_add));

    let (mut at, mut trail) = (chain.word(start), nonce);
    let began_ns = now_ns();
    for _ in 0..legs {
        trail = extend_trail(trail, at);
        for _ in 0..LEG {
            // A damaged link ends in a wrong answer, and not in a crash.
            let Some(next) = memory.get(at as usize) else { break };
            at = *next;
        }
    }
    let at = black_box(at);
    let record = Record { ticks: (now_ns() - began_ns) as i32, unit: UNKNOWN_UNIT, ..Record::default() };
    let mut out = launch.buffers[0].1.words_mut()?;
    (out[0], out[1], out[2]) = (at, trail, out[2].wrapping_add(sum));
    launch.buffers[2].1.words_mut()?.copy_from_slice(bytemuck::cast_slice(&[record]));
    Ok(())
}
