// The loop of the `mma.sync` and `mma.sp` kernels, with every operand in registers. probes/mma/packing.rs lays them out.
#pragma once

#include "product.cuh"

constexpr int STEPS = 2, TILES_M = 2, TILES_N = 4;

// `scales` is only for a block-scaled format, and `metadata` for a sparse A.
template <int REGISTERS> struct Fragment {
    unsigned r[REGISTERS], scales, metadata;
};
using A = Fragment<4>;
using B = Fragment<SPARSE ? 4 : 2>;

// Each of these returns the words that follow.
template <int COUNT, int REGISTERS>
__device__ __forceinline__ const unsigned* load(Fragment<REGISTERS> (&fragments)[COUNT], const unsigned* words) {
#pragma unroll
    for (int at = 0; at < COUNT * REGISTERS; ++at) fragments[at / REGISTERS].r[at % REGISTERS] = words[32 * at];
    return words + 32 * COUNT * REGISTERS;
}

template <int COUNT, typename Of>
__device__ __forceinline__ const unsigned* load(Of (&fragments)[COUNT], unsigned Of::*field, const unsigned* words) {
#pragma unroll
    for (int at = 0; at < COUNT; ++at) fragments[at].*field = words[32 * at];
    return words + 32 * COUNT;
}

template <bool SCALED, typename Multiply> __device__ __forceinline__ void product(PRODUCT_PARAMS, Multiply multiply) {
    const Stopwatch stopwatch;
    A a[STEPS * TILES_M];
    B b[STEPS * TILES_N];
    const unsigned* rest = load(b, load(a, operands + lane()));
    if (SPARSE) rest = load(a, &A::metadata, rest);
    if (SCALED) load(b, &B::scales, load(a, &A::scales, rest));
    unsigned history = 0;
#pragma unroll 1
    for (unsigned round = 0; round < rounds; ++round) {
        unsigned sums[4 * TILES_M * TILES_N] = {};
#pragma unroll 1
        for (unsigned pass = 0; pass < passes; ++pass) {
#pragma unroll
            for (int at = 0; at < STEPS * TILES_M * TILES_N; ++at) {
                const int step = at / (TILES_M * TILES_N), tile = at % (TILES_M * TILES_N);
                multiply(sums + 4 * tile, a[step * TILES_M + tile / TILES_N], b[step * TILES_N + tile % TILES_N]);
            }
        }
        history = remember(history, sums);
    }
    answer(answers, history, nonce);
    stopwatch.report(clocks);
}

#define KERNEL(NAME, SCALED, BODY)                                                   \
    extern "C" __global__ void __launch_bounds__(512, 1) NAME(PRODUCT_PARAMS) {      \
        product<SCALED>(PRODUCT_ARGS, [](unsigned* d, const A& a, const B& b) BODY); \
    }

#define SUMS "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
