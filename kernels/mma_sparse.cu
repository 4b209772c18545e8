// Products by `mma.sp`. A has the registers of a dense tile, and stands for twice its K; so B has twice the registers.
// generate: mma_sparse_sm80 compute_80 12.2
// generate: mma_sparse_sm89 compute_89 12.4
// generate: mma_sparse_sm100 compute_100 12.8
// generate: mma_sparse_sm120a compute_120a 12.8
// generate: mma_sparse_sm121a compute_121a 13.0

constexpr bool SPARSE = true;
#include "fragments.cuh"

// Our metadata is always in order. Blackwell is slow unless it is told so, which takes a newer driver than older GPUs need.
#if __CUDA_ARCH__ < 1000
#define MMA "mma.sp.sync.aligned."
#else
#define MMA "mma.sp::ordered_metadata.sync.aligned."
#endif

#define FACTORS \
    "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[0]), "r"(b.r[1]), "r"(b.r[2]), "r"(b.r[3]), "r"(a.metadata)
// The selector 0 takes the metadata from each quad's first two lanes, or from all four where it needs them.
#define REGISTERS " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0"
#define PLAIN(NAME, FORM) KERNEL(NAME, false, { asm volatile(MMA FORM REGISTERS ";" : SUMS : FACTORS); })

#define BLOCK_SCALED(NAME, VECTOR, SCALE)                                                  \
    KERNEL(NAME, true, {                                                                   \
        asm volatile(MMA "m16n8k128.row.col.kind::mxf4nvf4.block_scale.scale_vec::" VECTOR \
                         ".f32.e2m1.e2m1.f32." SCALE REGISTERS ", %13, {0, 0}, %14, {0, 0};" \
                     : SUMS                                                                \
                     : FACTORS, "r"(a.scales), "r"(b.scales));                             \
    })

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 1000
PLAIN(mma_sparse_fp16, "m16n8k32.row.col.f32.f16.f16.f32")
PLAIN(mma_sparse_bf16, "m16n8k32.row.col.f32.bf16.bf16.f32")
PLAIN(mma_sparse_tf32, "m16n8k16.row.col.f32.tf32.tf32.f32")
PLAIN(mma_sparse_int8, "m16n8k64.row.col.s32.s8.s8.s32")
PLAIN(mma_sparse_int4, "m16n8k128.row.col.s32.s4.s4.s32")
#endif
#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ == 1000
PLAIN(mma_sparse_fp8, "m16n8k64.row.col.f32.e4m3.e4m3.f32")
#endif
#if __CUDA_ARCH__ >= 1200
PLAIN(mma_sparse_fp4, "m16n8k64.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32")
BLOCK_SCALED(mma_sparse_mxfp4, "2X", "ue8m0")
BLOCK_SCALED(mma_sparse_nvfp4, "4X", "ue4m3")
#endif
