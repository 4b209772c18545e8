// One lane's part of a tile, in each format of probes/decode/format.rs. `multiply` gets the tile, how many lanes it has,
// this lane, the input, and this lane's place in the whole row. It gives the sums of the tile's four rows.
#pragma once

constexpr int MAX_TILE_VECTORS = 210;
constexpr unsigned NIBBLES = 0x0f0f0f0fu;

// Unsigned bytes times signed bytes.
__device__ __forceinline__ int dot(unsigned weights, unsigned x, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(x));
    return sum;
}

__device__ __forceinline__ int dot(uint4 w, unsigned mask, uint4 x, int sum) {
    return dot(w.w & mask, x.w, dot(w.z & mask, x.z, dot(w.y & mask, x.y, dot(w.x & mask, x.x, sum))));
}

__device__ __forceinline__ int sum_of(uint4 x, int sum) { return dot(make_uint4(~0u, ~0u, ~0u, ~0u), 0x01010101u, x, sum); }

// The low nibbles times `low`, and the high ones times `high`.
__device__ __forceinline__ int dot_nibbles(uint4 w, uint4 low, uint4 high, int sum) {
    return dot(w, NIBBLES, low, sum) + (dot(w, ~NIBBLES, high, 0) >> 4);
}

__device__ __forceinline__ int whole_half(unsigned word, int half) {
    int value;
    asm("cvt.rzi.s32.f16 %0, %1;" : "=r"(value) : "h"((unsigned short)(word >> 16 * half)));
    return value;
}

// Of four 16-bit fields.
__device__ __forceinline__ int whole_half(uint2 words, int row) { return whole_half(row < 2 ? words.x : words.y, row % 2); }

__device__ __forceinline__ unsigned word_of(uint4 v, int at) { return at == 0 ? v.x : at == 1 ? v.y : at == 2 ? v.z : v.w; }

__device__ __forceinline__ unsigned permute(unsigned low, unsigned high, unsigned selector) {
    unsigned bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
    return bytes;
}

#define MULTIPLY                                                                                                \
    __device__ __forceinline__ static void multiply(const uint4* tile, unsigned lanes, unsigned lane, const uint4* x, \
                                                    unsigned place, int (&rows)[4])

// Eight whole numbers times eight bytes stay under 2^24, so the sums of floats are exact.
template <bool BRAIN> struct Floats {
    __device__ __forceinline__ static float widen(unsigned word, int half) {
        if (BRAIN) return __uint_as_float(half ? word & 0xffff0000u : word << 16);
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(word >> 16 * half)));
        return value;
    }

    MULTIPLY {
        const uint2 bytes = ((const uint2*)x)[place];
        float inputs[8];
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            // The byte plus 128, as the low bits of 2^23.
            const unsigned bits = permute((at < 4 ? bytes.x : bytes.y) ^ 0x80808080u, 0x4b000000u, 0x7440 + at % 4);
            inputs[at] = __uint_as_float(bits) - 8388736.0f;
        }
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const uint4 w = tile[row * lanes + lane];
            float sum = 0;
#pragma unroll
            for (int at = 0; at < 8; ++at) sum += widen(word_of(w, at / 2), at % 2) * inputs[at];
            rows[row] = __float2int_rz(sum);
        }
    }
};
using F16 = Floats<false>;
using Bf16 = Floats<true>;

struct Q8_0 {
    MULTIPLY {
        const uint4 inputs = x[place];
        const uint2 scales = ((const uint2*)(tile + 4 * lanes))[lane / 2];
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const uint4 w = tile[row * lanes + lane];
            int sum = 0;
#pragma unroll
            for (int at = 0; at < 4; ++at) {
                asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(word_of(w, at)), "r"(word_of(inputs, at)));
            }
            rows[row] = whole_half(scales, row) * sum;
        }
    }
};

struct Q4_0 {
    MULTIPLY {
        const uint4 low = x[2 * place], high = x[2 * place + 1];
        const uint2 scales = ((const uint2*)(tile + 4 * lanes))[lane];
        const int offset = -8 * sum_of(low, sum_of(high, 0));
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            rows[row] = whole_half(scales, row) * dot_nibbles(tile[row * lanes + lane], low, high, offset);
        }
    }
};

struct Q4_K {
    MULTIPLY {
        const uint4 low = x[2 * place], high = x[2 * place + 1];
        const int total = sum_of(low, sum_of(high, 0));
        const unsigned shift = lane % 4 * 8;
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const uint4 header = tile[4 * lanes + lane / 8 * 4 + row];
            const unsigned a = header.y >> shift, b = header.z >> shift, c = header.w >> shift;
            const int scale = lane & 4 ? (c & 15) | (a >> 2 & 48) : a & 63;
            const int least = lane & 4 ? (c >> 4 & 15) | (b >> 2 & 48) : b & 63;
            rows[row] = whole_half(header.x, 0) * scale * dot_nibbles(tile[row * lanes + lane], low, high, 0) -
                        whole_half(header.x, 1) * least * total;
        }
    }
};

struct Q6_K {
    MULTIPLY {
        const uint4 inputs[2] = {x[2 * place], x[2 * place + 1]};
        const uint4 tops[2] = {tile[4 * lanes + lane], tile[5 * lanes + lane]};
        const uint2* fields = (const uint2*)(tile + 6 * lanes);
        const uint2 scales = fields[lane], shared_scales = fields[lanes + lane / 8];
        const int offsets[2] = {-32 * sum_of(inputs[0], 0), -32 * sum_of(inputs[1], 0)};
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const uint4 w = tile[row * lanes + lane];
            int sum = 0;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const unsigned top = word_of(tops[row / 2], row % 2 * 2 + half);
                int part = offsets[half];
#pragma unroll
                for (int at = 0; at < 4; ++at) {
                    const unsigned high = (at < 2 ? top << (4 - 2 * at) : top >> (2 * at - 4)) & 0x30303030u;
                    part = dot((word_of(w, at) >> 4 * half & NIBBLES) | high, word_of(inputs[half], at), part);
                }
                sum += part * (signed char)((row < 2 ? scales.x : scales.y) >> (row % 2 * 16 + half * 8));
            }
            rows[row] = whole_half(shared_scales, row) * sum;
        }
    }
};

// `prmt` looks four nibbles up in a table of eight bytes, and gives zero for a nibble whose sign is set.
struct Mxfp4 {
    MULTIPLY {
        const uint4 low = x[2 * place], high = x[2 * place + 1];
        const unsigned exponents = ((const unsigned*)(tile + 4 * lanes))[lane];
        unsigned inputs[8];
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            inputs[at] = permute(word_of(low, at / 2), word_of(high, at / 2), at % 2 ? 0x7362 : 0x5140);
        }
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const uint4 w = tile[row * lanes + lane];
            int positive = 0, negative = 0;
#pragma unroll
            for (int at = 0; at < 8; ++at) {
                const unsigned nibbles = word_of(w, at / 2) >> at % 2 * 16;
                positive = dot(permute(0x03020100u, 0x0c080604u, nibbles), inputs[at], positive);
                negative = dot(permute(0x03020100u, 0x0c080604u, nibbles ^ 0x8888), inputs[at], negative);
            }
            rows[row] = (positive - negative) << ((exponents >> 8 * row & 255) - 128);
        }
    }
};
