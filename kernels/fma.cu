// Products by plain fused multiply-adds. Each lane has 4 rows of A, and all share the 4 columns of B. Those
// come as parameters: with all three operands in registers, bank conflicts cost Hopper 16% in fp32 and 20% in fp64.
// generate: fma compute_75 12.2

#include "product.cuh"

// A pass repeats its 32 instructions, so that the loop's own are under 1% of those issued.
constexpr int STEPS = 2, SIDE = 4, REPEATS = 16;

__device__ __forceinline__ unsigned word(float sum) { return __float_as_uint(sum); }
__device__ __forceinline__ unsigned word(double sum) { return __double2hiint(sum) + __double2loint(sum); }

// A parameter is a float, or the upper word of a double whose lower word is zero.
__device__ __forceinline__ void widen(float& value, unsigned word) { value = __uint_as_float(word); }
__device__ __forceinline__ void widen(double& value, unsigned word) { value = __hiloint2double(word, 0); }

template <typename Real> __device__ __forceinline__ void product(PRODUCT_PARAMS, const unsigned (&columns)[STEPS * SIDE]) {
    const Stopwatch stopwatch;
    const Real* values = reinterpret_cast<const Real*>(operands);
    Real a[STEPS * SIDE], b[STEPS * SIDE];
#pragma unroll
    for (int at = 0; at < STEPS * SIDE; ++at) {
        a[at] = values[32 * at + lane()];
        widen(b[at], columns[at]);
    }
    unsigned history = 0;
#pragma unroll 1
    for (unsigned round = 0; round < rounds; ++round) {
        Real sums[SIDE * SIDE] = {};
#pragma unroll 1
        for (unsigned pass = 0; pass < passes; ++pass) {
#pragma unroll
            for (int at = 0; at < REPEATS * STEPS * SIDE * SIDE; ++at) {
                const int first = at / (SIDE * SIDE) % STEPS * SIDE, sum = at % (SIDE * SIDE);
                sums[sum] = fma(a[first + sum / SIDE], b[first + sum % SIDE], sums[sum]);
            }
        }
        unsigned words[SIDE * SIDE];
#pragma unroll
        for (int at = 0; at < SIDE * SIDE; ++at) words[at] = word(sums[at]);
        history = remember(history, words);
    }
    answer(answers, history, nonce);
    stopwatch.report(clocks);
}

#define KERNEL(NAME, REAL)                                                                                          \
    extern "C" __global__ void __launch_bounds__(512, 1) NAME(PRODUCT_PARAMS, unsigned b0, unsigned b1, unsigned b2, \
                                                              unsigned b3, unsigned b4, unsigned b5, unsigned b6,   \
                                                              unsigned b7) {                                        \
        product<REAL>(PRODUCT_ARGS, {b0, b1, b2, b3, b4, b5, b6, b7});                                              \
    }

KERNEL(fma_fp32, float)
KERNEL(fma_fp64, double)
