// saxpy as it is usually written: a grid-stride loop with one access to each array in a turn. The `watched` kernels
// also record how long each warp was on its SM, in the buffer that probes/workload/occupancy.rs reads.
// generate: workload compute_75 12.2

constexpr unsigned WARP_TIMES_ROWS = 1024;
constexpr unsigned ROW_COUNTERS = 16;

__device__ __forceinline__ float axpy(float a, float x, float y) { return a * x + y; }

__device__ __forceinline__ float2 axpy(float a, float2 x, float2 y) {
    return make_float2(a * x.x + y.x, a * x.y + y.y);
}

__device__ __forceinline__ float4 axpy(float a, float4 x, float4 y) {
    return make_float4(a * x.x + y.x, a * x.y + y.y, a * x.z + y.z, a * x.w + y.w);
}

template <typename Vector>
__device__ __forceinline__ void saxpy(Vector* __restrict__ y, const Vector* __restrict__ x, unsigned accesses,
                                      unsigned stride, unsigned a_bits, unsigned blocks) {
    // Unrolled, it would keep more loads in flight than `width` says.
#pragma unroll 1
    for (unsigned at = blockIdx.x * blockDim.x + threadIdx.x; at < accesses; at += blocks * blockDim.x) {
        y[at * stride] = axpy(__uint_as_float(a_bits), x[at * stride], y[at * stride]);
    }
}

__device__ __forceinline__ unsigned long long cycles() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(now) : : "memory");
    return now;
}

// A warp keeps its slot until its last store has left the SM's queues. Under load that is a tenth of its time, and no
// instruction waits for exactly that. On an H100 a shuffle issued behind the store returns a little earlier, and a load
// that hits L1 a little later, so half of the blocks wait for each. The atomics then hold the slot for a time that is
// not measured, so only one block in `every` records anything.
__device__ __forceinline__ void record_warp(unsigned long long* warp_times, unsigned long long start, unsigned every) {
    const unsigned lot = blockIdx.x * 0x9e3779b9u;
    if (((lot >> 8) & (every - 1)) != 0) return;
    unsigned echo;
    if (lot >> 31) {
        const unsigned long long* spare_row = warp_times + (WARP_TIMES_ROWS - 1) * ROW_COUNTERS;
        asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(echo) : "l"(__cvta_generic_to_global(spare_row)) : "memory");
    } else {
        echo = __shfl_sync(__activemask(), threadIdx.x, 0);
    }
    // This is never true, but it keeps the clock from being read before `echo` has start.
    if (echo == ~0u) return;
    const unsigned long long end = cycles();
    unsigned sm;
    asm("mov.u32 %0, %%smid;" : "=r"(sm));
    unsigned long long* row = warp_times + sm % WARP_TIMES_ROWS * ROW_COUNTERS;
    if (threadIdx.x % 32 == 0) {
        atomicAdd(row, end - start);
        atomicMax(row + 1, ~start);
        atomicMax(row + 2, end);
        if (threadIdx.x == 0) atomicAdd(row + 3, 1ull);
    }
}

#define WORDS unsigned accesses, unsigned stride, unsigned a_bits, unsigned blocks
#define KERNELS(WIDTH, Vector)                                                                                   \
    extern "C" __global__ void saxpy_##WIDTH(Vector* y, const Vector* x, WORDS) {                                \
        saxpy(y, x, accesses, stride, a_bits, blocks);                                                           \
    }                                                                                                            \
    extern "C" __global__ void saxpy_watched_##WIDTH(Vector* y, const Vector* x, unsigned long long* warp_times, \
                                                     WORDS, unsigned every) {                                    \
        const unsigned long long start = cycles();                                                               \
        saxpy(y, x, accesses, stride, a_bits, blocks);                                                           \
        record_warp(warp_times, start, every);                                                                   \
    }

KERNELS(4, float)
KERNELS(8, float2)
KERNELS(16, float4)
