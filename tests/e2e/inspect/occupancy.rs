//! `occupancy`, against NVIDIA's `cuda_occupancy.h` behind a stand-in driver.

use super::*;

/// Architecture, and the threads, blocks and KiB of shared memory of its SM.
const CHIPS: [[u32; 4]; 13] = [
    [75, 1024, 16, 64],
    [80, 2048, 32, 164],
    [86, 1536, 16, 100],
    [87, 1536, 16, 164],
    [88, 1536, 16, 100],
    [89, 1536, 24, 100],
    [90, 2048, 32, 228],
    [100, 2048, 32, 228],
    [101, 1536, 24, 228],
    [103, 2048, 32, 228],
    [110, 1536, 24, 228],
    [120, 1536, 24, 100],
    [121, 1536, 24, 100],
];

fn with_calculator(sandbox: Sandbox) -> Sandbox {
    let header = tools().join("cuda-13.0/nvidia/cu13/include/cuda_occupancy.h");
    let compile = format!("cc -O2 -shared -fPIC -DCALCULATOR='\"{}\"' '{FIXTURES}/calculator.c'", header.display());
    tool(&sandbox, &format!("{compile} -o libcuda.so.1 && ln -s libcuda.so.1 libcuda.so"));
    sandbox
}

fn on(sandbox: &Sandbox, [sm, threads, blocks, shared]: [u32; 4], line: &str) -> Ran {
    let chip = format!("SM={sm} THREADS={threads} BLOCKS={blocks} SHARED_KIB={shared} REGISTERS=32 EXTRA=0");
    Ran::of(&mut sandbox.shell(&format!("env -u CUDA_VISIBLE_DEVICES LD_LIBRARY_PATH=. {chip} {line}")))
}

#[test]
fn every_architecture_equals_nvidias_calculator() {
    let sandbox = with_calculator(Sandbox::new());
    for chip in CHIPS {
        for registers in [16, 41, 72, 255] {
            let report = on(&sandbox, chip, &format!("REGISTERS={registers} $0 occupancy --verify --format json"));
            let report = report.exits(0).json();
            assert!(report["cases"].as_u64().unwrap() > 30_000 && report["table_agrees"] == true, "{report}");
        }
    }
    on(&sandbox, CHIPS[6], "EXTRA=1 $0 occupancy --verify").exits(1).says("and the driver says");
}

#[test]
fn a_device_here_or_in_another_machines_env_stands_for_its_architecture() {
    let sandbox = with_calculator(with_samples("nvidia"));
    let (gb10, question) = (CHIPS[12], "occupancy --block 16x16 --registers 40 --shared 48KiB --format json");
    let from_table = sandbox.run(&format!("{question} --arch sm_121")).exits(0).json();
    assert_eq!(line(&from_table, "blocks_per_sm warps_per_sm limiters"), "2 16 [shared]");
    assert_eq!(on(&sandbox, gb10, &format!("$0 {question}")).exits(0).json(), from_table);
    sandbox.write("run/env.json", on(&sandbox, gb10, "$0 env --backend cuda").exits(0).stdout);
    assert_eq!(sandbox.run(&format!("{question} --env run")).exits(0).json(), from_table);
    sandbox.run(&format!("{question} --env run/env.json --device 3")).exits(2).says("no CUDA device 3");

    let too_old = "for sm_121 with a CUDA 12.8 driver: will not load";
    on(&sandbox, gb10, "$0 inspect none.fatbin --for 0").exits(1).says(too_old);
    on(&sandbox, gb10, "$0 inspect none.fatbin --for here --driver 13.0").exits(0).says("JIT from PTX");
    sandbox.run("inspect none.fatbin --env run --for").exits(1).says(too_old);
}

#[test]
fn the_answer_comes_with_advice_and_a_sweep() {
    let sandbox = Sandbox::new();
    let full =
        sandbox.run("occupancy --arch sm_86 --block 256 --registers 32 --shared 0 --format json").exits(0).json();
    assert_eq!(line(&full, "blocks_per_sm warps_per_sm occupancy limiters"), "6 48 1.0 [warps]");
    insta::assert_snapshot!(sandbox.run("occupancy --arch sm_121 --block 256 --registers 72").exits(0).stdout);
    sandbox.run("occupancy --arch sm_90 --block 1024 --registers 128").exits(0).says("cannot launch");
    sandbox.run("occupancy --arch sm_61 --block 32 --registers 8").exits(2).says("sm_75");
    sandbox.run("occupancy --arch sm_90 --block 0 --registers 8").exits(2).says("not a block size");
}

#[test]
fn a_kernel_of_a_binary_brings_its_own_figures() {
    let sandbox = with_samples("nvidia");
    let ask = |question: &str| sandbox.run(&format!("occupancy {question} --format json"));
    // The CUBIN counts the driver's 1 KiB into the kernel's 12,000 bytes, and it must not count twice.
    let reverse = ask("hopper.cubin --kernel reverse --shared 100").exits(0).json();
    assert_eq!(line(&reverse, "arch block shared_bytes barriers blocks_per_sm"), "sm_90 256 12100 4 8");
    assert_eq!(ask("hopper.cubin --kernel reverse --block 512").exits(0).json()["blocks_per_sm"], 0);
    assert_eq!(items(&ask("blackwell.o --arch sm_120").exits(0).json()["kernels"]).len(), 8);
    sandbox.run("occupancy ampere.cubin --arch sm_86").exits(0).says("demo::reverse<3000>(float*)");
    ask("ampere.ptx --arch sm_86").exits(2).says("virtual");
    ask("ampere.cubin --arch sm_90").exits(2).says("it has CUBINs for sm_80");
    ask("ampere.cubin --kernel nothing").exits(2).says("no such kernel");
}
