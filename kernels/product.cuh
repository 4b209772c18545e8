// What the matrix kernels share: the digest of a round, and the worker's answer, as probes/mma/oracle.rs defines them.
// A worker is a warp. Every kernel takes the same parameters.
#pragma once

#include "tiles.cuh"

#define PRODUCT_PARAMS \
    const unsigned *operands, unsigned *answers, unsigned *clocks, unsigned rounds, unsigned passes, unsigned nonce
#define PRODUCT_ARGS operands, answers, clocks, rounds, passes, nonce

__device__ __forceinline__ unsigned lane() { return threadIdx.x % 32; }

// Folds a round's accumulators into the history of all rounds.
template <int COUNT> __device__ __forceinline__ unsigned remember(unsigned history, const unsigned (&words)[COUNT]) {
    unsigned digest = 0;
#pragma unroll
    for (int at = 0; at < COUNT; ++at) digest += fold(words[at]) * (2 * at + 1);
    return history * 0x9e3779b9u + digest;
}

__device__ __forceinline__ void answer(unsigned* answers, unsigned history, unsigned nonce) {
    const unsigned worker = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    const unsigned sum = warp_sum(history * (mix(lane()) | 1));
    if (lane() == 0) answers[worker] += sum * (mix(worker ^ nonce) | 1);
}

// The cycles and the nanoseconds that a block took, which give the clock that it really ran at.
struct Stopwatch {
    unsigned cycles, ns;

    __device__ Stopwatch() {
        asm volatile("mov.u32 %0, %%clock; mov.u32 %1, %%globaltimer_lo;" : "=r"(cycles), "=r"(ns)::"memory");
    }

    __device__ void report(unsigned* clocks) const {
        const Stopwatch now;
        if (threadIdx.x != 0) return;
        clocks[2 * blockIdx.x] = now.cycles - cycles;
        clocks[2 * blockIdx.x + 1] = now.ns - ns;
    }
};
