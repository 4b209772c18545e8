//! The saxpy kernels at each width, and their form for the host's cores.

use std::sync::LazyLock;

use rayon::prelude::*;

use super::occupancy;
use crate::base::sys::now_ns;
use crate::measure::backend::{Error, Kernel, KernelSource, Launch, Result, Scalar, Shader, Wgsl};

/// A task of 256 KiB costs little to schedule.
const TASK_WORDS: usize = 1 << 16;

/// The kernel whose accesses are of `LANES` floats, as WGSL's type `vector` is.
fn of_width<const LANES: usize>(name: &str, vector: Option<&str>) -> Kernel {
    let parts = |vector| ["alias Vector = ", vector, ";\n", include_str!("../../shaders/workload.wgsl")];
    Kernel::new(KernelSource {
        name: format!("{name}_{}", 4 * LANES),
        ptx: vec![crate::ptx!("workload")],
        image: None,
        shader: vector.map(|vector| Shader::Wgsl(Wgsl::built_in(&parts(vector), "saxpy"))),
        cpu: Some(on_cpu::<LANES>),
    })
}

static PLAIN: LazyLock<[Kernel; 3]> = LazyLock::new(|| {
    [
        of_width::<1>("saxpy", Some("f32")),
        of_width::<2>("saxpy", Some("vec2<f32>")),
        of_width::<4>("saxpy", Some("vec4<f32>")),
    ]
});
static WATCHED: LazyLock<[Kernel; 3]> =
    LazyLock::new(|| [of_width::<1>, of_width::<2>, of_width::<4>].map(|kernel| kernel("saxpy_watched", None)));

pub fn all() -> Vec<&'static Kernel> {
    PLAIN.iter().chain(&*WATCHED).collect()
}

/// A `watched` kernel records its warps' times in a third buffer.
pub fn saxpy(width: u32, watched: bool) -> &'static Kernel {
    &(if watched { &WATCHED } else { &PLAIN })[width.ilog2() as usize - 2]
}

/// A block is a task with one stretch of the arrays, so a grid of 1 keeps one core busy.
fn on_cpu<const LANES: usize>(launch: &Launch) -> Result<()> {
    let [accesses, stride] = launch.words()?.map(|word| word as usize);
    let Some(Scalar::F32(a)) = launch.scalars().nth(2) else {
        return Err(Error::Failed("the third scalar of saxpy must be f32".into()));
    };
    let step = stride * LANES;
    let (mut y, x) = (launch.buffer(0)?.words_mut()?, launch.buffer(1)?.words()?);
    let (y, x): (&mut [f32], &[f32]) = (bytemuck::cast_slice_mut(&mut y), bytemuck::cast_slice(&x));
    let reach = (accesses * step).min(y.len());
    let stretch = accesses.div_ceil(launch.grid.dimensions()[0] as usize).max(TASK_WORDS.div_ceil(step)) * step;
    let axpy = |y: &mut [f32], x: &[f32]| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
    let task = |(y, x): (&mut [f32], &[f32])| {
        let start = now_ns();
        if step == LANES {
            axpy(y, x);
        } else {
            y.chunks_mut(step).zip(x.chunks(step)).for_each(|(y, x)| axpy(&mut y[..LANES], &x[..LANES]));
        }
        (rayon::current_thread_index().unwrap_or_default(), start, now_ns())
    };
    let durations: Vec<_> = y[..reach].par_chunks_mut(stretch).zip(x.par_chunks(stretch)).map(task).collect();
    if let Some((_, warp_times)) = launch.buffers().nth(2) {
        let mut warp_times = warp_times.words_mut()?;
        durations.into_iter().for_each(|(core, start, end)| occupancy::record_warp(&mut warp_times, core, start, end));
    }
    Ok(())
}
