//! The same work on several devices at once, against those devices alone, and copies between them.

mod peer;
mod round;
mod scaling;
mod sets;
mod work;

use scaling::Scaling;
use sets::{Sets, Sizes};
use work::{Content, MemberWork};

use std::sync::LazyLock;

use super::{Probe, Run};
use crate::base::model::{Backend, Job, Kind, MetricSpec, ParamSpec, ProbeSpec, WorkKind};
use crate::measure::harness::{Harness, Result, Stop, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: Vec::new,
        selftest: &[("size", "272KiB"), ("seconds", "2ms"), ("work", "memory,matrix,copy")],
    },
};

const WORKS: [&str; 4] = ["memory", "matrix", "copy", "kernel"];

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "What sets of busy devices deliver together, against the same devices alone, and copies between them",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
        ParamSpec {
            name: "devices",
            kind: Kind::DeviceSets,
            default: None,
            help: "Repeat it for each set. A device may be named twice. By default each device, then all",
        },
        ParamSpec {
            name: "work",
            kind: Kind::List(&Kind::Choice(&WORKS)),
            default: Some("memory"),
            help: "Reads of device memory, matrix products, copies from pinned host memory, or the entry's own kernel",
        },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "Of the array on each member of a set. By default 4 GiB (1 GiB on a CPU), or what fits",
        },
        ParamSpec { name: "seconds", kind: Kind::Seconds, default: Some("1"), help: "How long each set is measured" },
        ParamSpec {
            name: "peer",
            kind: Kind::Flag,
            default: Some("true"),
            help: "Whether to measure copies between every two devices",
        },
    ],
    metrics: vec![
        MetricSpec::higher("aggregate", "GB/s", "The bytes of all members of a set, over the wall time").headline(),
        MetricSpec::higher("aggregate_matrix", "TFLOPS", "The same for matrix work").headline(),
        MetricSpec::higher("efficiency", "ratio", "The aggregate over the sum of the same devices alone").headline(),
        MetricSpec::higher("scaling", "devices", "How many devices' worth of work the best set of each `count` does"),
        MetricSpec::higher("per_device", "GB/s", "A member's bytes over its own time, while the others work"),
        MetricSpec::higher("per_device_matrix", "TFLOPS", "The same for matrix work"),
        MetricSpec::higher("per_device_efficiency", "ratio", "A member's rate over its rate alone"),
        MetricSpec::neutral("wall_time", "ms", "Of one round, from the first member's start to the last one's end"),
        MetricSpec::neutral(
            "overlap",
            "ratio",
            "The share of the shortest launch in which all are proven to have been running",
        ),
        MetricSpec::neutral("sm_clock", "MHz", "A member's clock while the set worked, where the driver gives it"),
        MetricSpec::neutral("power", "W", "A member's power as the set ended, where the driver gives it"),
        MetricSpec::higher("read", "GB/s", "`memory`'s `read`, on each device alone"),
        MetricSpec::neutral(
            "agreement",
            "ratio",
            "One device's `aggregate` over its `read`, which must be within 2% of 1",
        ),
        MetricSpec::higher(
            "peer_copy",
            "GB/s",
            "A copy `from` one device `to` another; its `route` is direct or staged",
        )
        .headline(),
    ],
    case_keys: vec![
        ("work".into(), Kind::Choice(&WORKS)),
        ("devices".into(), Kind::Text),
        ("count".into(), Kind::Count(1, 64)),
        ("member".into(), Kind::Text),
        ("from".into(), Kind::Text),
        ("to".into(), Kind::Text),
        ("route".into(), Kind::Choice(&["direct", "staged"])),
    ],
    needs: sets::needs,
    kernel_needs: sets::kernel_needs,
    work: WorkKind::BuiltInOrKernel,
    ..ProbeSpec::named("concurrency")
});

fn run(harness: &Harness) -> Result<()> {
    let (job, params) = (harness.job, harness.params());
    let sets = Sets::new(params, job.device.index);
    let (sizes, seconds) = (Sizes::new(params, &job.room, &sets), params.number("seconds").unwrap_or_default());
    let known: Vec<_> = [&job.device].into_iter().chain(&job.peers).collect();
    let job_of = |member: usize| {
        let gone = || Stop::Failed(format!("device {} is no longer listed under that index", sets.member_name(member)));
        Ok(Job {
            device: sets.device(member, &known).ok_or_else(gone)?.clone(),
            seed: harness.nonce().into(),
            ..job.clone()
        })
    };
    let jobs = (0..sets.members.len()).map(job_of).collect::<Result<Vec<_>>>()?;
    let members = jobs.iter().map(|job| harness.open_another(job)).collect::<Result<Vec<_>>>()?;

    for work in WORKS.into_iter().filter(|work| params.selects("work", work)) {
        let kernel = job.work.kernel().filter(|_| work == "kernel");
        let counts_operations = work == "matrix" || kernel.is_some_and(|kernel| kernel.bytes.is_none());
        let loads = harness.case(&scaling::metrics(counts_operations)[..1], &tags([("work", work.into())]), || {
            if let Some(kernel) = kernel {
                super::kernel::guest::record_origin(harness);
                return members.iter().map(|it| MemberWork::launching(it, kernel, seconds, sizes.read)).collect();
            }
            let bytes = match work {
                "kernel" => return Err(Stop::Unsupported("only a plan can name a kernel".into())),
                "matrix" => return members.iter().map(|member| MemberWork::multiplying(member, seconds)).collect(),
                "memory" => sizes.read,
                _ => sizes.copy,
            };
            let content = Content::new(bytes, harness.nonce());
            let load = |member| match work {
                "memory" => MemberWork::reading(member, &content, seconds),
                _ => MemberWork::copying(member, &content),
            };
            members.iter().map(load).collect()
        });
        if let Some(loads) = loads {
            Scaling { harness, sets: &sets, work, counts_operations, seconds, members: &members, loads }.run();
        }
    }
    if let pairs @ [_, ..] = &sets.pairs()[..]
        && params.flag("peer")
    {
        let content = Content::new(sizes.peer, harness.nonce());
        pairs.iter().for_each(|pair| peer::measure(harness, pair.map(|at| &members[at]), &content, seconds / 5.0));
    }
    Ok(())
}
