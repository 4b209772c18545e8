//! The saxpy kernels at each width, and their form for the host's cores.

use rayon::prelude::*;

use super::residence;
use crate::base::sys::now_ns;
use crate::measure::backend::{Kernel, Launch, Result, Shader};

/// A task of 256 KiB outweighs its scheduling.
const TASK_WORDS: usize = 1 << 16;

macro_rules! plain {
    ($width:literal, $vector:literal) => {
        Kernel {
            name: concat!("saxpy_", $width),
            ptx: &[crate::ptx!("workload")],
            shader: Some(Shader::Wgsl {
                parts: &[concat!("alias Vector = ", $vector, ";\n"), include_str!("../../shaders/workload.wgsl")],
                entry: "saxpy",
                constants: &[],
            }),
            cpu: Some(on_cpu::<{ $width / 4 }>),
        }
    };
}

macro_rules! watched {
    ($width:literal) => {
        Kernel {
            name: concat!("saxpy_watched_", $width),
            ptx: &[crate::ptx!("workload")],
            shader: None,
            cpu: Some(on_cpu::<{ $width / 4 }>),
        }
    };
}

static PLAIN: [Kernel; 3] = [plain!(4, "f32"), plain!(8, "vec2<f32>"), plain!(16, "vec4<f32>")];
static WATCHED: [Kernel; 3] = [watched!(4), watched!(8), watched!(16)];

pub fn all() -> Vec<&'static Kernel> {
    PLAIN.iter().chain(&WATCHED).collect()
}

/// A `watched` kernel takes a ledger as its third buffer.
pub fn saxpy(width: u32, watched: bool) -> &'static Kernel {
    &(if watched { &WATCHED } else { &PLAIN })[width.ilog2() as usize - 2]
}

/// A block is a task with one stretch of the arrays, so a grid of 1 keeps one core busy.
fn on_cpu<const LANES: usize>(launch: &Launch) -> Result<()> {
    let (accesses, step) = (launch.args[0] as usize, launch.args[1] as usize * LANES);
    let a = f32::from_bits(launch.args[2]);
    let (mut y, x) = (launch.buffers[0].1.words_mut()?, launch.buffers[1].1.words()?);
    let (y, x): (&mut [f32], &[f32]) = (bytemuck::cast_slice_mut(&mut y), bytemuck::cast_slice(&x));
    let reach = (accesses * step).min(y.len());
    let stretch = accesses.div_ceil(launch.blocks as usize).max(TASK_WORDS.div_ceil(step)) * step;
    let axpy = |y: &mut [f32], x: &[f32]| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
    let task = |(y, x): (&mut [f32], &[f32])| {
        let arrived = now_ns();
        if step == LANES {
            axpy(y, x);
        } else {
            y.chunks_mut(step).zip(x.chunks(step)).for_each(|(y, x)| axpy(&mut y[..LANES], &x[..LANES]));
        }
        (rayon::current_thread_index().unwrap_or_default(), arrived, now_ns())
    };
    let stays: Vec<_> = y[..reach].par_chunks_mut(stretch).zip(x.par_chunks(stretch)).map(task).collect();
    if let Some((_, ledger)) = launch.buffers.get(2) {
        let mut ledger = ledger.words_mut()?;
        stays.into_iter().for_each(|(core, arrived, left)| residence::sign_out(&mut ledger, core, arrived, left));
    }
    Ok(())
}
