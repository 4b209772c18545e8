//! Operations per SM per clock, where NVIDIA has published them. GeForce parts get half with fp32 sums.

use super::format::Format;
use super::kernels::Variant;

/// The limit, and its source.
pub fn per_clock(sm: u32, variant: &Variant) -> Option<(u64, &'static str)> {
    let dense = dense_per_clock(sm, variant.format)?;
    Some(match variant.is_sparse {
        true => (2 * dense, "twice NVIDIA's dense rate for the architecture"),
        false => (dense, "NVIDIA's dense rate for the architecture"),
    })
}

fn dense_per_clock(sm: u32, format: Format) -> Option<u64> {
    let fp16 = match sm {
        86 | 89 | 120 | 121 => 1024,
        80 | 87 => 2048,
        90 => 4096,
        100 | 110 => 8192,
        _ => return None,
    };
    match format {
        Format::Fp16 | Format::Bf16 => Some(fp16),
        Format::Tf32 => Some(fp16 / 2),
        Format::Fp8 | Format::Int8 | Format::Fp6 | Format::Fp4 => Some(2 * fp16),
        Format::Mxfp4 | Format::Nvfp4 => Some(4 * fp16),
        Format::Fp32 => Some(if sm == 80 { 128 } else { 256 }),
        Format::Fp64 if sm == 90 => Some(128),
        Format::Fp64 | Format::Int4 => None,
    }
}

/// What a reader must know before taking a rate as the device's peak.
pub fn remark(sm: u32) -> Option<&'static str> {
    match sm {
        90 => Some("On sm_90 the peak is wgmma's. mma.sync has no fp8 there: the compiler converts to fp16."),
        100..120 => Some("These are mma.sync rates, not this device's peak, which needs tcgen05: see the gemm probe."),
        _ => None,
    }
}
