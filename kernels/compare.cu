// Compares two buffers element by element, for the `kernel` probe. shaders/compare.wgsl is its twin.
// generate: compare compute_75 12.2

enum Type : unsigned { UNSIGNED, SIGNED, F16, BF16, F32, F64 };

__device__ float to_float(unsigned bits, unsigned type) {
    if (type == F16) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
        return value;
    }
    return __uint_as_float(type == BF16 ? bits << 16 : bits);
}

// A NaN is close to nothing, and an infinity only to itself.
template <class Real> __device__ bool is_close(Real found, Real expected, float rel, float abs) {
    const Real size = fabs(expected);
    return found == expected || (size - size == 0 && fabs(found - expected) <= abs + rel * size);
}

__device__ bool passes(unsigned long long found, unsigned long long expected, unsigned type, unsigned bytes, float rel,
                       float abs) {
    if (type == F64) return is_close(__longlong_as_double(found), __longlong_as_double(expected), rel, abs);
    if (type >= F16) return is_close(to_float(found, type), to_float(expected, type), rel, abs);
    // With the sign bit flipped, signed numbers are in the order of unsigned ones, and zero is at `bias`.
    const unsigned long long bias = type == SIGNED ? 1ull << (8 * bytes - 1) : 0, a = found ^ bias, b = expected ^ bias;
    return (float)(max(a, b) - min(a, b)) <= abs + rel * (float)(max(b, bias) - min(b, bias));
}

// The elements from `first` on, `count` of them, must be close, and all others equal. For each of the two kinds `report`
// gets how many are not, and the complement of the first one's index. Its last word counts the blocks that ran.
// Equal bits pass unless `is_strict`, which finds NaNs.
extern "C" __global__ void compare(const ulonglong2 *found, const ulonglong2 *expected, unsigned *report,
                                   unsigned vectors, unsigned first, unsigned count, unsigned type, unsigned bytes,
                                   unsigned is_strict, float rel, float abs) {
    const unsigned lanes = 16 / bytes;
    const unsigned long long mask = ~0ull >> (64 - 8 * bytes);
    unsigned inside = 0, first_inside = 0, outside = 0, first_outside = 0;
    for (unsigned vector = blockIdx.x * blockDim.x + threadIdx.x; vector < vectors; vector += gridDim.x * blockDim.x) {
        const ulonglong2 a = found[vector], b = expected[vector];
        if (a.x == b.x && a.y == b.y && !is_strict) continue;
        for (unsigned lane = 0; lane < lanes; ++lane) {
            const unsigned bit = 8 * bytes * lane, index = vector * lanes + lane;
            const unsigned long long own = (bit < 64 ? a.x : a.y) >> bit % 64 & mask;
            const unsigned long long wanted = (bit < 64 ? b.x : b.y) >> bit % 64 & mask;
            if (index - first >= count) {
                if (own != wanted) ++outside, first_outside = max(first_outside, ~index);
            } else if (!passes(own, wanted, type, bytes, rel, abs)) {
                ++inside, first_inside = max(first_inside, ~index);
            }
        }
    }
    if (inside) atomicAdd(report, inside), atomicMax(report + 1, first_inside);
    if (outside) atomicAdd(report + 2, outside), atomicMax(report + 3, first_outside);
    if (threadIdx.x == 0) atomicAdd(report + 4, 1);
}
