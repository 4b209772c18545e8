//! A token as a dispatch of `shaders/decode_chain.wgsl` for each buffer of weights, with no barrier between products.

use std::rc::Rc;

use super::chain::Product;
use super::replay::{Loaded, Replay};
use super::{stepwise, table};
use crate::measure::backend::{Device, Kernel, Launch, Memory, Op, Role, Shader};
use crate::measure::harness::Result;

/// The shader's.
const MAX_TASK_GROUPS: usize = 64;
/// Two cache lines for each dispatch.
const COUNTER_WORDS: u32 = 64;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub workgroups: u32,
    pub threads: u32,
    /// About how many bytes of weights a task has.
    pub task_bytes: usize,
}

pub fn replay(device: &dyn Device, loaded: &Rc<Loaded>, kernel: &Kernel, geometry: Geometry) -> Result<Replay> {
    let parts: Vec<_> = table::by_launch(&loaded.chain.products).collect();
    let counters = device.alloc(Memory::Device, 4 * u64::from(COUNTER_WORDS) * parts.len() as u64)?.whole();
    let mut launches = Vec::new();
    for (index, products) in (0..).zip(parts) {
        let (mut tasks, mut step, mut tasks_before) = (0, products[0].step, 0);
        let table = table::upload(device, products, |product: &Product| {
            if product.step != step {
                (step, tasks_before) = (product.step, tasks);
            }
            let task_groups = (geometry.task_bytes / product.group_bytes()).clamp(1, MAX_TASK_GROUPS);
            let first_task = tasks;
            tasks += product.groups().div_ceil(task_groups) as u32;
            [task_groups as u32, first_task, tasks, tasks_before]
        })?;
        let launch = Launch::linear(kernel, geometry.workgroups, geometry.threads)
            .with_buffers(stepwise::buffers(loaded, &products[0]))
            .with_buffers([(Role::Input, &table), (Role::Report, &counters)]);
        launches.push(launch.with_work(tasks).with_scalars([index * COUNTER_WORDS]));
    }
    let with_nonce = move |nonce: u32| launches.iter().map(|it| Op::Launch(it.clone().with_scalars([nonce]))).collect();
    Ok(Replay { loaded: loaded.clone(), counters: Some(counters), launches: Box::new(with_nonce) })
}

/// For the formats that a chain has.
pub fn kernel(loaded: &Loaded) -> Kernel {
    let formats = loaded.chain.products.iter().map(|product| product.format);
    let text = std::env::var("X_WGSL2")
        .map_or(include_str!("../../shaders/decode_chain.wgsl").into(), |path| std::fs::read_to_string(path).unwrap());
    Kernel::of_shader("multiply_chain", Shader::Wgsl(stepwise::wgsl(&text, formats)))
}

/// The launches to choose from, with their names.
pub fn candidates(device: &dyn Device, loaded: &Rc<Loaded>) -> Result<Vec<(String, Replay)>> {
    let (kernel, units) = (kernel(loaded), device.info().units.unwrap_or(1));
    let candidate = |(each, threads, kib): (u32, u32, usize)| {
        let geometry = Geometry { workgroups: each * units, threads, task_bytes: kib << 10 };
        let name = format!("{each} workgroups a unit, of {threads} threads, with tasks of {kib} KiB");
        Ok((name, replay(device, loaded, &kernel, geometry)?))
    };
    let mut all = vec![(4, 256, 37), (2, 512, 74), (8, 128, 19)];
    if let Ok(x) = std::env::var("X_TASKS") {
        all = x
            .split(',')
            .map(|p| {
                let v: Vec<u32> = p.split(':').map(|n| n.parse().unwrap()).collect();
                (v[0], v[1], v[2] as usize)
            })
            .collect();
    }
    all.into_iter().map(candidate).collect()
}
