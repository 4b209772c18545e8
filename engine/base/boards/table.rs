//! The boards. A matrix figure marked GEMM is a library's, which a kernel of bare instructions may well exceed.

use super::{Board, Figure, Typical};
use crate::base::units::GIB;

type Select = &'static [(&'static str, &'static str)];

const fn memory(metric: &'static str, low: f64, high: f64, source: &'static str) -> Typical {
    typical("memory", metric, &[], [low, high], source)
}

const fn mma(select: Select, low: f64, high: f64, source: &'static str) -> Typical {
    typical("mma", "throughput", select, [low, high], source)
}

const fn typical(
    probe: &'static str,
    metric: &'static str,
    select: Select,
    range: [f64; 2],
    source: &'static str,
) -> Typical {
    Typical { probe, metric, select, low: range[0], high: range[1], source }
}

const fn latency(select: Select, range: [f64; 2], source: &'static str) -> Typical {
    typical("pointer_chase", "level_latency", select, range, source)
}

const fn decode(range: [f64; 2], source: &'static str) -> Typical {
    typical("decode", "share", &[("shape", "llama-3.2-1b"), ("format", "Q4_0")], range, source)
}

const HOPPER_CLOCK: Option<Figure> = Some(Figure { value: 1980.0, source: "what its driver declares" });
const ON_H200: &str = "echolock through CUDA on one H200, driver 580";
const ON_H200S: &str = "echolock through CUDA on several H200s, driver 580";
const BF16: &[(&str, &str)] = &[("format", "bf16")];
const SPARSE_NVFP4: Select = &[("format", "nvfp4"), ("sparsity", "2:4")];
const HOPPER_ADVERTISED: Option<Typical> =
    Some(mma(&[("format", "fp8"), ("sparsity", "2:4")], 3958.0, 3958.0, "NVIDIA H100 and H200 SXM specifications"));
const BF16_SQUARE: Select = &[("format", "bf16"), ("shape", "8192x8192x8192")];
const THOR_GEMM: &str = "an owner's GEMM: zzc0721/torch-performance-test-data#151";
const GB10_OWNERS: &str = "owners' reports: baristahaus/echolock, swesty/gb10-kernel-lab";
const H100_CHASE: &str = "a plain chase on one H100, driver 580";
const H100_PEERS: &str = "nvbandwidth on one H100, driver 580";

pub static BOARDS: &[Board] = &[
    // NVIDIA GB10 (DGX Spark)
    Board {
        names: &["gb10", "dgx-spark", "spark"],
        memory_bytes: 128 * GIB,
        is_unified: true,
        is: |name, _| name.contains("gb10") && !name.contains("gb100"),
        plan: Some("gb10-nightly"),
        bandwidth: Figure { value: 273.0, source: "NVIDIA DGX Spark specification" },
        default_clock_mhz: Some(Figure { value: 2418.0, source: "an owner's report of nvidia-smi, driver 580" }),
        advertised: Some(mma(SPARSE_NVFP4, 1000.0, 1000.0, "NVIDIA DGX Spark specification")),
        typical: &[
            memory("read", 231.0, 246.0, GB10_OWNERS),
            memory("read_pinned", 174.0, 216.0, GB10_OWNERS),
            memory("read_pageable", 161.0, 161.0, GB10_OWNERS),
            memory("h2d_pinned", 59.0, 59.0, GB10_OWNERS),
            memory("contention", 0.7, 0.7, GB10_OWNERS),
            latency(&[("level", "L1")], [21.0, 21.0], GB10_OWNERS),
            latency(&[("level", "L2")], [152.0, 164.0], GB10_OWNERS),
            latency(&[("level", "DRAM")], [416.0, 416.0], GB10_OWNERS),
            typical("file_page", "resident_sequential", &[], [28.8, 169.0], GB10_OWNERS),
            decode([0.74, 0.9], "llama.cpp's published rates for larger models, 183 to 221 GB/s, over owners' read"),
            typical("sync", "wake_lag", &[("mode", "spin")], [3.0, 3.0], GB10_OWNERS),
            mma(BF16, 105.0, 124.0, GB10_OWNERS),
            mma(&[("format", "fp8")], 210.0, 249.0, GB10_OWNERS),
            mma(&[("format", "nvfp4")], 498.0, 511.0, "owners' reports: swesty/gb10-kernel-lab, secYOUre/nvfp4bench"),
            mma(SPARSE_NVFP4, 1022.0, 1022.0, "an owner's unchecked kernel: secYOUre/nvfp4bench"),
        ],
    },
    // NVIDIA Jetson AGX Orin
    Board {
        names: &["jetson-orin", "agx-orin", "orin"],
        memory_bytes: 64 * GIB,
        is_unified: true,
        // Every module calls itself Orin. The NX and the Nano have at most 16 GB, and half the bus.
        is: |name, device| name.contains("orin") && device.memory_bytes.is_some_and(|bytes| bytes > 20 * GIB),
        plan: Some("jetson-orin"),
        bandwidth: Figure { value: 204.8, source: "NVIDIA Jetson AGX Orin specification" },
        default_clock_mhz: None,
        advertised: None,
        typical: &[
            memory("read", 153.0, 153.0, "an owner's report: infinigence/ApxInf"),
            mma(BF16, 34.0, 34.0, "an owner's GEMM: infinigence/ApxInf"),
        ],
    },
    // NVIDIA Jetson AGX Thor
    Board {
        names: &["jetson-thor", "agx-thor", "thor"],
        memory_bytes: 128 * GIB,
        is_unified: true,
        is: |name, _| name.split_whitespace().any(|word| word == "thor"),
        plan: None,
        bandwidth: Figure { value: 273.0, source: "NVIDIA Jetson AGX Thor specification" },
        default_clock_mhz: None,
        advertised: None,
        typical: &[
            memory("read", 260.0, 260.0, "an owner's report: infinigence/ApxInf#78"),
            typical("gemm", "throughput", BF16_SQUARE, [135.0, 135.0], THOR_GEMM),
        ],
    },
    // NVIDIA GeForce RTX 5090
    Board {
        names: &["rtx5090", "5090"],
        memory_bytes: 32 * GIB,
        is_unified: false,
        is: |name, _| name.ends_with("rtx 5090"),
        plan: Some("rtx5090"),
        bandwidth: Figure { value: 1792.0, source: "NVIDIA GeForce RTX 5090 specification" },
        default_clock_mhz: None,
        advertised: Some(mma(SPARSE_NVFP4, 3352.0, 3352.0, "NVIDIA GeForce RTX 5090 specification")),
        typical: &[
            memory("read", 1674.0, 1674.0, "an owner's report: Don-Chad/ninfer-3090#17"),
            mma(BF16, 240.0, 240.0, "an owner's GEMM: zzc0721/torch-performance-test-data#96"),
        ],
    },
    // AMD Ryzen AI Max (Strix Halo)
    Board {
        names: &["strix-halo"],
        memory_bytes: 128 * GIB,
        is_unified: true,
        is: |name, _| ["8060s", "8050s", "gfx1151", "strix_halo"].iter().any(|part| name.contains(part)),
        plan: Some("strix-halo"),
        bandwidth: Figure { value: 256.0, source: "AMD Ryzen AI Max specification: 256-bit LPDDR5X-8000" },
        default_clock_mhz: None,
        advertised: None,
        typical: &[
            memory("read", 212.0, 212.0, "an owner's report: llm-tracker.info"),
            mma(BF16, 37.0, 37.0, "an owner's GEMM: llm-tracker.info"),
        ],
    },
    // NVIDIA H100 SXM 80GB
    Board {
        names: &["h100"],
        memory_bytes: 80 * GIB,
        is_unified: false,
        is: |name, _| name.contains("h100 80gb hbm3"),
        plan: Some("h100"),
        bandwidth: Figure { value: 3352.0, source: "NVIDIA H100 SXM specification" },
        default_clock_mhz: HOPPER_CLOCK,
        advertised: HOPPER_ADVERTISED,
        typical: &[
            memory("read", 3159.0, 3233.0, "BabelStream's Dot and a checked read kernel on one H100, driver 580"),
            memory("write", 3294.0, 3294.0, "a write kernel on one H100, driver 580"),
            memory("copy", 2997.0, 3050.0, "nvbandwidth, BabelStream and the driver's copy on one H100, driver 580"),
            memory("triad", 3081.0, 3081.0, "BabelStream on one H100, driver 580"),
            decode([0.76, 0.76], ON_H200),
            memory("read_pinned", 51.2, 51.2, H100_PEERS),
            memory("h2d_pinned", 55.2, 55.2, H100_PEERS),
            memory("d2h_pinned", 55.3, 55.3, H100_PEERS),
            latency(&[("level", "L1")], [20.4, 20.4], H100_CHASE),
            latency(&[("level", "L2")], [143.0, 143.0], H100_CHASE),
            latency(&[("level", "DRAM")], [348.0, 348.0], H100_CHASE),
            mma(&[("format", "bf16"), ("instruction", "wgmma")], 854.0, 988.0, "cuBLASLt and echolock on H100s"),
        ],
    },
    // NVIDIA H200 SXM
    Board {
        names: &["h200"],
        memory_bytes: 141 * GIB,
        is_unified: false,
        is: |name, _| name == "nvidia h200",
        plan: None,
        bandwidth: Figure { value: 4814.0, source: "the driver: 2 × memory clock × bus width" },
        default_clock_mhz: HOPPER_CLOCK,
        advertised: HOPPER_ADVERTISED,
        typical: &[
            memory("read", 4625.0, 4705.0, ON_H200S),
            decode([0.76, 0.76], ON_H200),
            mma(&[("format", "bf16"), ("instruction", "wgmma"), ("window", "burst")], 952.0, 976.0, ON_H200S),
            mma(&[("format", "bf16"), ("instruction", "wgmma"), ("window", "sustained")], 898.0, 898.0, ON_H200),
        ],
    },
];
