// Products by `mma.sync`, with every operand in registers. All formats have the fragments of a 16x8 tile whose rows of
// K are 32 bytes, so they differ only in the instruction. One module to a generation, since a driver that is too old
// for one rejects all of it.
// generate: mma_sm75 compute_75 12.2
// generate: mma_sm80 compute_80 12.2
// generate: mma_sm89 compute_89 12.4
// generate: mma_sm120a compute_120a 12.8
// generate: mma_sm121a compute_121a 13.0

constexpr bool SPARSE = false;
#include "fragments.cuh"

#define FACTORS "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[0]), "r"(b.r[1])
#define REGISTERS " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"
#define PLAIN(NAME, FORM) KERNEL(NAME, false, { asm volatile("mma.sync.aligned." FORM REGISTERS ";" : SUMS : FACTORS); })

// The selectors {0, 0} take the scales from the low bytes of each quad's first two lanes for A, and its first for B.
#define BLOCK_SCALED(NAME, VECTOR, SCALE)                                                                    \
    KERNEL(NAME, true, {                                                                                     \
        asm volatile("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::" VECTOR       \
                     ".f32.e2m1.e2m1.f32." SCALE REGISTERS ", %10, {0, 0}, %11, {0, 0};"                     \
                     : SUMS                                                                                  \
                     : FACTORS, "r"(a.scales), "r"(b.scales));                                               \
    })

#if __CUDA_ARCH__ == 750
// Turing's instructions take half of K, and for integers half of the rows.
__device__ __forceinline__ void half_fp16(unsigned* d, unsigned upper, unsigned lower, unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : SUMS
                 : "r"(upper), "r"(lower), "r"(b));
}

__device__ __forceinline__ void quarter_int8(unsigned* d, unsigned a, unsigned b) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(d[0]), "+r"(d[1])
                 : "r"(a), "r"(b));
}

KERNEL(mma_fp16, false, {
    half_fp16(d, a.r[0], a.r[1], b.r[0]);
    half_fp16(d, a.r[2], a.r[3], b.r[1]);
})
KERNEL(mma_int8, false, {
    for (int at = 0; at < 4; ++at) quarter_int8(d + at % 2 * 2, a.r[at], b.r[at / 2]);
})
#elif __CUDA_ARCH__ == 800
PLAIN(mma_fp16, "m16n8k16.row.col.f32.f16.f16.f32")
PLAIN(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
PLAIN(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")
PLAIN(mma_int8, "m16n8k32.row.col.s32.s8.s8.s32")
PLAIN(mma_int4, "m16n8k64.row.col.s32.s4.s4.s32")
#elif __CUDA_ARCH__ == 890
PLAIN(mma_fp8, "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#else
PLAIN(mma_fp4, "m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32")
PLAIN(mma_fp6, "m16n8k32.row.col.kind::f8f6f4.f32.e3m2.e3m2.f32")
BLOCK_SCALED(mma_mxfp4, "2X", "ue8m0")
BLOCK_SCALED(mma_nvfp4, "4X", "ue4m3")
#endif
