// Products by Hopper's `wgmma`, m64n256, with A in registers and B in shared memory. Each warp holds the same 16 rows
// of A, in the fragments of `mma.sync`; and B's fragments, stored register by register, are the core matrices of the
// unswizzled K-major layout. So the operands are packed as for mma_sync.cu, and for `wgmma.sp` as for mma_sparse.cu.
// generate: wgmma compute_90a 12.2 SPARSE=0
// generate: wgmma_sparse compute_90a 12.2 SPARSE=1

#include "product.cuh"

// A pass is four instructions. A sparse one takes twice as much of B, so there two steps are each done twice.
constexpr int PASS = 4, STEPS = PASS >> SPARSE, SUMS = 128, STEP_WORDS = 256 * 8 << SPARSE;
// Between core matrices, in units of 16 bytes: 128 bytes along K, and a step's two or four of those along N.
constexpr unsigned long long STRIDES = 8ull << 16 | 16ull << SPARSE << 32;

// Keeps the compiler from moving a use of the accumulators across a fence or a wait.
__device__ __forceinline__ void pin(unsigned (&sums)[SUMS]) {
#pragma unroll
    for (int at = 0; at < SUMS; ++at) asm volatile("" : "+r"(sums[at])::"memory");
}

template <typename Multiply> __device__ __forceinline__ void product(PRODUCT_PARAMS, Multiply multiply) {
    const Stopwatch stopwatch;
    __shared__ __align__(128) uint4 b[STEPS * STEP_WORDS / 4];
    unsigned a[STEPS * 4], metadata[STEPS] = {};
#pragma unroll
    for (int at = 0; at < STEPS * 4; ++at) a[at] = operands[32 * at + lane()];
#if SPARSE
    for (int step = 0; step < STEPS; ++step) metadata[step] = operands[STEPS * (128 + STEP_WORDS) + 32 * step + lane()];
#endif
    const uint4* b_words = reinterpret_cast<const uint4*>(operands + 32 * STEPS * 4);
#pragma unroll
    for (int at = 0; at < STEPS * STEP_WORDS / 4; at += 256) b[at + threadIdx.x] = b_words[at + threadIdx.x];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const unsigned long long descriptor = STRIDES | (__cvta_generic_to_shared(b) & 0x3ffff) >> 4;

    // One warpgroup alone can keep the tensor cores busy. The second starts late, so that each folds its sums while the
    // other multiplies.
    if (threadIdx.x >= 128) __nanosleep(4000);
    unsigned history = 0;
#pragma unroll 1
    for (unsigned round = 0; round < rounds; ++round) {
        unsigned sums[SUMS] = {};
        pin(sums);
#pragma unroll 1
        for (unsigned pass = 0; pass < passes; ++pass) {
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
            for (int at = 0; at < PASS; ++at) {
                const int step = at % STEPS;
                multiply(sums, a + 4 * step, descriptor + step * STEP_WORDS / 4, metadata[step]);
            }
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(sums);
        history = remember(history, sums);
    }
    answer(answers, history, nonce);
    stopwatch.report(clocks);
}

#define SUM_NAMES \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
    "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, " \
    "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, " \
    "%65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, " \
    "%86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, " \
    "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, " \
    "%124, %125, %126, %127"
#define SUMS_4(AT) "+r"(d[AT]), "+r"(d[AT + 1]), "+r"(d[AT + 2]), "+r"(d[AT + 3])
#define SUMS_16(AT) SUMS_4(AT), SUMS_4(AT + 4), SUMS_4(AT + 8), SUMS_4(AT + 12)
#define SUMS_64(AT) SUMS_16(AT), SUMS_16(AT + 16), SUMS_16(AT + 32), SUMS_16(AT + 48)

#if SPARSE
#define NAME(FORMAT) wgmma_sparse_##FORMAT
#define WGMMA(DENSE_K, SPARSE_K) "wgmma.mma_async.sp.sync.aligned.m64n256k" #SPARSE_K
#define METADATA "%133, 0, "
#else
#define NAME(FORMAT) wgmma_##FORMAT
#define WGMMA(DENSE_K, SPARSE_K) "wgmma.mma_async.sync.aligned.m64n256k" #DENSE_K
#define METADATA
#endif

// FLAGS: add to the sums; then where the format has them, the signs of A and B, and no transposition.
#define KERNEL(FORMAT, FORM, FLAGS)                                                                         \
    extern "C" __global__ void __launch_bounds__(256, 1) NAME(FORMAT)(PRODUCT_PARAMS) {                     \
        product(PRODUCT_ARGS, [](unsigned* d, const unsigned* a, unsigned long long b, unsigned metadata) { \
            asm volatile(FORM " {" SUM_NAMES "}, {%128, %129, %130, %131}, %132, " METADATA FLAGS ";"       \
                         : SUMS_64(0), SUMS_64(64)                                                          \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(metadata));              \
        });                                                                                                 \
    }

KERNEL(fp16, WGMMA(16, 32) ".f32.f16.f16", "1, 1, 1, 0")
KERNEL(bf16, WGMMA(16, 32) ".f32.bf16.bf16", "1, 1, 1, 0")
KERNEL(tf32, WGMMA(8, 16) ".f32.tf32.tf32", "1, 1, 1")
KERNEL(fp8, WGMMA(32, 64) ".f32.e4m3.e4m3", "1, 1, 1")
KERNEL(int8, WGMMA(32, 64) ".s32.s8.s8", "1")
