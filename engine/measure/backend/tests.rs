//! Launches of kernels that are made at run time: on the stand-in CUDA driver, whose log shows what it was given, and
//! on lavapipe, which runs them.

use std::process::Command;

use half::{bf16, f16};

use super::*;
use crate::base::model::Fault;

fn first_device(backend: Backend) -> Box<dyn Device> {
    open(&discover(backend).unwrap().devices[0]).unwrap()
}

fn timed(launch: &Launch) -> Batch {
    Batch { timed: vec![Op::Launch(launch.clone())], ..Batch::default() }
}

fn run(device: &dyn Device, launch: &Launch) -> Result<()> {
    device.enqueue(timed(launch)).and_then(|()| device.wait()).map(drop)
}

fn zeros(device: &dyn Device, words: u64) -> Slice {
    let slice = device.alloc(Memory::Device, 4 * words).unwrap().whole();
    device.run(vec![Op::Fill { to: slice.clone(), word: 0 }]).unwrap();
    slice
}

#[rustfmt::skip]
fn one_of_each_type() -> [Scalar; 12] {
    [
        0xf1u8.into(), (-2i8).into(), 0xf003u16.into(), 0xf000_0000_0000_0007u64.into(), (-4i16).into(),
        0xf000_0005u32.into(), (-6i32).into(), (-8i64).into(), f16::from_f32(1.5).into(), 0.1f64.into(),
        bf16::from_f32(-2.5).into(), 3.25f32.into(),
    ]
}

/// The loader finds a driver only through a variable that is set when the process starts. So this starts the calling
/// test again beside the stand-in, runs `body` there, and returns its log of calls here.
fn log_on_stand_in(body: impl FnOnce(Box<dyn Device>)) -> Vec<String> {
    if std::env::var_os("CUDA_LOG").is_some() {
        body(first_device(Backend::Cuda));
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let (library, log) = (folder.path().join("libcuda.so"), folder.path().join("calls.log"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cuda-launches.c");
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library)
            .arg("-lm")
            .status()
            .unwrap()
            .success()
    );
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("CUDA_CARDS", "h100");
    let output = again.env("LD_LIBRARY_PATH", folder.path()).env("CUDA_LOG", &log).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    std::fs::read_to_string(log).unwrap().lines().map(String::from).collect()
}

fn calls<'a>(log: &'a [String], start: &str) -> Vec<&'a str> {
    log.iter().filter_map(|line| line.strip_prefix(start)).collect()
}

/// A kernel called `mine`, in a module called `mine`, whose parameters have these PTX types.
fn ptx_kernel(target: &str, types: &str) -> Kernel {
    let params = types.split_whitespace().enumerate().map(|(at, kind)| format!(".param .{kind} p{at}"));
    let params = params.collect::<Vec<_>>().join(", ");
    let text = format!(".version 8.2\n.target {target}\n.address_size 64\n.visible .entry mine({params}) {{ ret; }}\n");
    Kernel::of_ptx("mine", vec![Ptx { name: "mine".into(), text: text.into() }])
}

#[test]
fn cuda_gets_buffers_and_every_type_of_scalar_in_order_in_three_dimensions() {
    let log = log_on_stand_in(|device| {
        let kernel = ptx_kernel("sm_80", "u8 s8 u16 u64 s16 u64 u32 s32 s64 b16 f64 b16 f32 u64");
        let (buffer, scalars) = (zeros(&*device, 8), one_of_each_type());
        let launch = Launch::new(&kernel, Grid::Exact([70_000, 3, 2]), [8, 4, 2])
            .with_scalars(scalars[..5].iter().copied())
            .with_buffers([(Role::Input, &buffer.part(16, 16))])
            .with_scalars(scalars[5..].iter().copied())
            .with_buffers([(Role::Output, &buffer)]);
        run(&*device, &launch).unwrap();
    });
    let wanted = "sm_80 grid=70000,3,2 block=8,4,2 shared=0 (0xf1 0xfe 0xf003 0xf000000000000007 0xfffc device#1+16 \
                  0xf0000005 0xfffffffa 0xfffffffffffffff8 0x3e00 0x3fb999999999999a 0xc020 0x40500000 device#1+0)";
    assert_eq!(calls(&log, "cuLaunchKernel mine "), [wanted]);
}

#[test]
fn cuda_raises_the_limit_of_shared_memory_once_and_outside_the_timed_part() {
    let log = log_on_stand_in(|device| {
        let mut launch = Launch::linear(&ptx_kernel("sm_80", ""), 1, 32);
        for kib in [100, 100, 64, 227, 228] {
            launch.shared_bytes = kib << 10;
            let too_much = Error::Unsupported("a block has at most 232448 bytes of shared memory here".into());
            assert_eq!(run(&*device, &launch).err(), (kib == 228).then_some(too_much));
        }
    });
    assert_eq!(calls(&log, "cuFuncSetAttribute mine attribute=8 "), ["value=102400", "value=232448"]);
    let launched = calls(&log, "cuLaunchKernel mine sm_80 grid=1,1,1 block=32,1,1 shared=");
    assert_eq!(launched, ["102400 ()", "102400 ()", "65536 ()", "232448 ()"]);
    for calls in log.windows(3).filter(|calls| calls[1].starts_with("cuLaunchKernel mine")) {
        assert!(calls[0].starts_with("cuEventRecord") && calls[2].starts_with("cuEventRecord"), "{calls:?}");
    }
}

#[test]
fn cuda_keeps_two_kernels_of_one_name_apart_in_launches_and_in_graphs() {
    let log = log_on_stand_in(|device| {
        let [one, other] = ["sm_75", "sm_80"].map(|target| Launch::linear(&ptx_kernel(target, ""), 1, 1));
        [&one, &other, &one].into_iter().for_each(|launch| run(&*device, launch).unwrap());
        for launch in [&one, &one, &other] {
            device.round_trips().unwrap().round_trip(timed(launch), Submit::Graph).unwrap();
        }
    });
    let targets = Vec::from_iter(calls(&log, "cuLaunchKernel mine ").into_iter().map(|rest| &rest[..5]));
    assert_eq!(targets, ["sm_75", "sm_80", "sm_75", "sm_75", "sm_80"]);
    assert_eq!((calls(&log, "cuModuleGetFunction mine").len(), calls(&log, "cuGraphLaunch").len()), (2, 3));
}

/// A kernel called `mine`, whose binding 0 is the array `out`.
fn wgsl_kernel(text: &str) -> Kernel {
    let text = format!("{text}\n@group(0) @binding(0) var<storage, read_write> out: array<u32>;");
    Kernel::of_shader(
        "mine",
        Shader::Wgsl(Wgsl {
            text,
            entry: "main".into(),
            is_sized_by_launch: true,
            constants: Vec::new(),
            trusted: false,
        }),
    )
}

#[test]
fn a_shader_gets_every_type_of_scalar_and_a_read_only_buffer() {
    let kernel = wgsl_kernel(
        "enable wgpu_f64;
         struct Args {
             a: u32, b: i32, c: u32, d: u64, e: i32, f: u32, g: i32, h: i64, i: f32, j: f64, k: f32, l: f32, m: u32
         }
         var<immediate> args: Args;
         @group(0) @binding(1) var<storage, read> given: array<u32>;
         @compute @workgroup_size(1) fn main() {
             var same = array(
                 args.a == 0xf1, args.b == -2, args.c == 0xf003, args.d == 0xf000000000000007lu, args.e == -4,
                 args.f == 0xf0000005, args.g == -6, args.h == -8li, args.i == 1.5, args.j == 0.1lf, args.k == -2.5,
                 args.l == 3.25, args.m == 9, given[0] == 77);
             for (var at = 0; at < 14; at++) { out[at] = u32(same[at]); }
         }",
    );
    let device = first_device(Backend::Wgpu);
    let (out, given) = (zeros(&*device, 14), zeros(&*device, 1));
    device.write(&given, &77u32.to_ne_bytes()).unwrap();
    let launch = Launch::linear(&kernel, 1, 1).with_buffers([(Role::Output, &out)]).with_scalars(one_of_each_type());
    run(&*device, &launch.with_buffers([(Role::Input, &given)]).with_scalars([9u32])).unwrap();
    assert_eq!(device.read(&out).unwrap(), [1; 14]);
}

/// Each thread of a 3D grid writes its own coordinates, as decimal digits, to its own word.
const COORDINATES: &str = "override threads: u32; override threads_y: u32; override threads_z: u32;
    @compute @workgroup_size(threads, threads_y, threads_z)
    fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
        out[(id.z * grid.y * threads_y + id.y) * grid.x * threads + id.x] = 1000 + 100 * id.z + 10 * id.y + id.x;
    }";

#[test]
fn a_shader_runs_in_three_dimensions_and_the_fault_wrapper_halves_its_grid() {
    let (device, kernel) = (first_device(Backend::Wgpu), wgsl_kernel(COORDINATES));
    let wanted = Vec::from_iter((0..4 * 6 * 8).map(|at| 1000 + 100 * (at / 24) + 10 * (at / 4 % 6) + at % 4));
    let written = |device: &dyn Device, grid, block| {
        let out = zeros(device, 4 * 6 * 8);
        let launch = Launch::new(&kernel, Grid::Exact(grid), block).with_buffers([(Role::Output, &out)]);
        device.round_trips()?.round_trip(timed(&launch), Submit::Direct)?;
        device.read(&out)
    };
    assert_eq!(written(&*device, [2, 2, 4], [2, 3, 2]).unwrap(), wanted);
    assert_eq!(written(&*device, [2, 6, 2], [2, 1, 4]).unwrap(), wanted);
    for (grid, block) in [([1, 1, 1], [32, 32, 2]), ([1, 1 << 20, 1], [1, 1, 1])] {
        assert!(matches!(written(&*device, grid, block), Err(Error::Unsupported(why)) if why.contains("at most")));
    }
    let halved = written(&Faulty::new(device, Fault::HalfWork), [2, 2, 4], [2, 3, 2]).unwrap();
    assert_eq!(halved, [&wanted[..96], &[0; 96]].concat());
}

#[test]
fn a_shader_sizes_its_shared_memory_by_the_launch() {
    let reverse = wgsl_kernel(
        "override threads: u32; override shared_bytes: u32;
         var<workgroup> staged: array<u32, shared_bytes / 4>;
         @compute @workgroup_size(threads) fn main(@builtin(local_invocation_index) thread: u32) {
             let words = shared_bytes / 4;
             for (var at = thread; at < words; at += threads) { staged[at] = at; }
             workgroupBarrier();
             for (var at = thread; at < words; at += threads) { out[at] = staged[words - 1 - at]; }
         }",
    );
    let device = first_device(Backend::Wgpu);
    let reversed = |kernel, words: u32| {
        let out = zeros(&*device, words.into());
        let mut launch = Launch::linear(kernel, 1, 16).with_buffers([(Role::Output, &out)]);
        launch.shared_bytes = 4 * words;
        run(&*device, &launch).and_then(|()| device.read(&out))
    };
    for words in [40, 2000] {
        assert_eq!(reversed(&reverse, words).unwrap(), Vec::from_iter((0..words).rev()));
    }
    assert!(matches!(reversed(&reverse, 1 << 18), Err(Error::Unsupported(why)) if why.contains("shared memory")));
    let refusal = reversed(&wgsl_kernel(COORDINATES), 40).unwrap_err().to_string();
    assert_eq!(refusal, "the launch sets shared_bytes, and mine declares no `override shared_bytes`");
}

#[test]
fn two_shaders_of_one_name_are_kept_apart_and_a_broken_one_gives_its_line() {
    let device = first_device(Backend::Wgpu);
    let out = zeros(&*device, 1);
    // Each kernel is dropped before the next is made, and so could have its address.
    let written = |value: &str| {
        let kernel = wgsl_kernel(&format!("@compute @workgroup_size(1) fn main() {{ out[0] = {value}; }}"));
        run(&*device, &Launch::linear(&kernel, 1, 1).with_buffers([(Role::Output, &out)]))
            .and_then(|()| device.read(&out))
    };
    assert_eq!([written("1"), written("2")], [Ok(vec![1]), Ok(vec![2])]);
    assert!(written("nothing").unwrap_err().to_string().contains("mine:1:"));
}

#[test]
fn a_capability_that_a_device_lacks_is_refused_through_the_fault_wrapper_too() {
    let device = Faulty::new(first_device(Backend::Cpu), Fault::HalfWork);
    assert!(device.file_mapping().is_ok() && device.peer_copies().is_ok() && device.round_trips().is_ok());
    let refusals = [device.wait_modes().err(), device.clock_calibration().err(), device.kernel_resources().err()];
    assert!(refusals.iter().all(|refusal| matches!(refusal, Some(Error::Unsupported(_)))));
}
