// The pattern and the tally of an array, as probes/memory/pattern.rs defines them.
#pragma once

constexpr unsigned TILE_VECTORS = 4096;
constexpr unsigned COUNTERS = 1024;

__device__ __forceinline__ unsigned mix(unsigned x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
}

__device__ __forceinline__ unsigned pattern_word(unsigned base, unsigned place) {
    unsigned x = base + place * 0x9e3779b9u;
    x = (x ^ (x >> 16)) * 0x7feb352du;
    return x ^ (x >> 15);
}

// The four words of the vector at `place` in its tile.
__device__ __forceinline__ uint4 pattern_vector(unsigned base, unsigned place) {
    const unsigned word = 4 * place;
    return make_uint4(pattern_word(base, word), pattern_word(base, word + 1), pattern_word(base, word + 2),
                      pattern_word(base, word + 3));
}

__device__ __forceinline__ unsigned fold(unsigned word) { return word ^ (word >> 16) ^ 0x5bd1e995u; }

__device__ __forceinline__ unsigned digest_vector(uint4 v, unsigned place) {
    const unsigned key = 8 * place + 1;
    return fold(v.x) * key + fold(v.y) * (key + 2) + fold(v.z) * (key + 4) + fold(v.w) * (key + 6);
}

__device__ __forceinline__ unsigned warp_sum(unsigned value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(0xffffffffu, value, distance);
    }
    return value;
}
