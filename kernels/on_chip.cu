// Reads a region of 16 KiB over and over, from L2 or from shared memory, as probes/memory/on_chip.rs defines it.
// Shared memory delivers 32 words a cycle, so the checksum can afford one instruction a word.
// generate: on_chip compute_75 12.2

#include "tiles.cuh"

constexpr unsigned THREADS = 256, DEPTH = 4, REGION_VECTORS = THREADS * DEPTH;

#define PARAMS const uint4 *in, unsigned *answers, unsigned laps, unsigned regions, unsigned nonce

// `load` takes the index of a vector in the region.
template <typename Load> __device__ __forceinline__ void reread(PARAMS, Load load) {
    uint4 sums = {};
#pragma unroll 2
    for (unsigned lap = 0; lap < laps; ++lap) {
        uint4 v[DEPTH];
#pragma unroll
        for (unsigned step = 0; step < DEPTH; ++step) v[step] = load(step * THREADS + threadIdx.x);
#pragma unroll
        for (const uint4& it : v) sums = {5 * sums.x + it.x, 5 * sums.y + it.y, 5 * sums.z + it.z, 5 * sums.w + it.w};
    }
    const auto key = [](unsigned word) { return mix(4 * threadIdx.x + word) | 1; };
    const unsigned sum = warp_sum(sums.x * key(0) + sums.y * key(1) + sums.z * key(2) + sums.w * key(3));
    if (threadIdx.x % 32 == 0) atomicAdd(answers + blockIdx.x, sum * (mix(blockIdx.x ^ nonce) | 1));
}

// A relaxed load at the device's scope passes L1 by, and the compiler must repeat it.
extern "C" __global__ void __launch_bounds__(THREADS) reread_l2(PARAMS) {
    const uint4* region = in + blockIdx.x % regions * REGION_VECTORS;
    reread(in, answers, laps, regions, nonce, [=](unsigned at) {
        uint4 v;
        asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "l"(region + at));
        return v;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) reread_shared(PARAMS) {
    __shared__ uint4 region[REGION_VECTORS];
    for (unsigned at = threadIdx.x; at < REGION_VECTORS; at += THREADS) {
        region[at] = in[blockIdx.x % regions * REGION_VECTORS + at];
    }
    __syncthreads();
    const unsigned start = __cvta_generic_to_shared(region);
    reread(in, answers, laps, regions, nonce, [=](unsigned at) {
        uint4 v;
        asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "r"(start + 16 * at));
        return v;
    });
}
