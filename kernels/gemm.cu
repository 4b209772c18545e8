// Makes the operands of a library's product, and checks every element of its output, as probes/gemm/oracle.rs defines.
// A block takes one row.
// generate: gemm compute_75 12.2

#include "tiles.cuh"

constexpr unsigned LINES = 64;

// Which of the distinct lines a row is. Each run of 64 rows has them all, in an order of its own.
__device__ __forceinline__ unsigned line_of(unsigned row, unsigned seed) {
    const unsigned key = mix(row / LINES ^ seed);
    return (row * (key | 1) + (key >> 16)) % LINES;
}

extern "C" __global__ void gemm_operand(uint4* rows, const uint4* lines, unsigned vectors, unsigned seed) {
    const uint4* line = lines + line_of(blockIdx.x, seed) * vectors;
    for (unsigned at = threadIdx.x; at < vectors; at += blockDim.x) rows[1ull * blockIdx.x * vectors + at] = line[at];
}

// `bounds` has the least and the greatest right value for each line of the inputs and each of the weights.
// `tally` counts the elements that are right, and keeps the first row that has one which is not.
#define CHECK_PARAMS                                                                                             \
    const uint4 *output, const float2 *bounds, unsigned *tally, unsigned columns, unsigned vectors, unsigned input_seed, \
        unsigned weight_seed

// `value` takes a word, and the place of an element in it.
template <int PER_WORD, typename Value> __device__ __forceinline__ void check(CHECK_PARAMS, Value value) {
    __shared__ float2 of_row[LINES];
    if (threadIdx.x < LINES) of_row[threadIdx.x] = bounds[line_of(blockIdx.x, input_seed) * LINES + threadIdx.x];
    __syncthreads();
    unsigned wrong = 0;
#pragma unroll 4
    for (unsigned at = threadIdx.x; at < vectors; at += blockDim.x) {
        const uint4 v = __ldcs(output + 1ull * blockIdx.x * vectors + at);
        const unsigned words[] = {v.x, v.y, v.z, v.w}, first = at * 4 * PER_WORD;
        // A vector lies inside one run of 64, so its lines are evenly spaced.
        const unsigned line = line_of(first, weight_seed), spacing = line_of(first + 1, weight_seed) - line;
#pragma unroll
        for (unsigned place = 0; place < 4 * PER_WORD; ++place) {
            const float2 allowed = of_row[(line + place * spacing) % LINES];
            const float found = value(words[place / PER_WORD], place % PER_WORD);
            wrong += first + place < columns && !(allowed.x <= found && found <= allowed.y);
        }
    }
    if (wrong) {
        atomicSub(tally, wrong);
        atomicMin(tally + 1, blockIdx.x);
    }
    if (threadIdx.x == 0) atomicAdd(tally, columns);
}

#define KERNEL(TYPE, PER_WORD, VALUE)                                                      \
    extern "C" __global__ void gemm_check_##TYPE(CHECK_PARAMS) {                           \
        check<PER_WORD>(output, bounds, tally, columns, vectors, input_seed, weight_seed, \
                        [](unsigned word, unsigned place) -> float { return VALUE; });     \
    }

__device__ __forceinline__ float half_value(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

KERNEL(f16, 2, half_value(word >> 16 * place))
KERNEL(bf16, 2, __uint_as_float(word >> 16 * place << 16))
KERNEL(f32, 1, __uint_as_float(word))
KERNEL(i32, 1, static_cast<int>(word))
