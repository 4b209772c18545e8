// Checks the pattern that memory holds and writes the next, as probes/soak/pattern.rs defines them. A block covers
// blockDim.x * DEPTH vectors, which divides a tile.
// generate: soak compute_75 12.2

#include "tiles.cuh"

constexpr int DEPTH = 4;
constexpr unsigned INVERTED = 1, WALKING = 2, UNKNOWN = 4;
constexpr unsigned MOST_LOGGED = 256;

struct Report {
    unsigned sums[COUNTERS], wrong[COUNTERS], logged, log[MOST_LOGGED][3];
};

struct Pattern {
    unsigned seed, kind, stamp;

    __device__ Pattern(unsigned seed, unsigned kind, unsigned tile) : seed(seed), kind(kind), stamp(mix(tile ^ seed)) {}

    __device__ __forceinline__ uint4 vector(unsigned place) const {
        uint4 v;
        if (kind & WALKING) {
            const unsigned first = 4 * place + seed;
            v = make_uint4(1u << (first & 31), 1u << ((first + 1) & 31), 1u << ((first + 2) & 31),
                           1u << ((first + 3) & 31));
            if (place == 0) v.x += stamp;
        } else {
            v = pattern_vector(mix(seed), place);
            v = make_uint4(place == 0 ? v.x : v.x + stamp, v.y + stamp, v.z + stamp, v.w + stamp);
        }
        const unsigned flip = kind & INVERTED ? ~0u : 0u;
        return make_uint4(v.x ^ flip, v.y ^ flip, v.z ^ flip, v.w ^ flip);
    }
};

// Gives 1 for a wrong word. A full log is only read, so that memory which is wrong throughout does not queue on it.
__device__ __noinline__ unsigned compare(Report* report, unsigned visit, unsigned word, unsigned found, unsigned wanted) {
    if (found == wanted) return 0;
    if (*static_cast<volatile unsigned*>(&report->logged) < MOST_LOGGED) {
        const unsigned slot = atomicAdd(&report->logged, 1);
        if (slot < MOST_LOGGED) {
            report->log[slot][0] = visit;
            report->log[slot][1] = word;
            report->log[slot][2] = found;
        }
    }
    return 1;
}

extern "C" __global__ void soak(uint4* data, Report* report, unsigned vectors, unsigned first_tile, unsigned old_seed,
                                unsigned old_kind, unsigned new_seed, unsigned new_kind, unsigned visit,
                                unsigned nonce) {
    const unsigned start = blockIdx.x * blockDim.x * DEPTH, tile = first_tile + start / TILE_VECTORS;
    if (start + blockDim.x * DEPTH > vectors) return;
    const Pattern held(old_seed, old_kind, tile), next(new_seed, new_kind, tile);
    const bool checks = old_kind != UNKNOWN;
    uint4 found[DEPTH];
    unsigned sum = 0, wrong = 0;
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) found[step] = __ldcs(data + start + step * blockDim.x + threadIdx.x);
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
        const unsigned at = start + step * blockDim.x + threadIdx.x, place = at % TILE_VECTORS, key = 8 * place + 1;
        const uint4 v = found[step], w = held.vector(place);
        data[at] = next.vector(place);
        sum += v.x * key + v.y * (key + 2) + v.z * (key + 4) + v.w * (key + 6);
        if (checks && ((v.x ^ w.x) | (v.y ^ w.y) | (v.z ^ w.z) | (v.w ^ w.w))) {
            wrong += compare(report, visit, 4 * at, v.x, w.x) + compare(report, visit, 4 * at + 1, v.y, w.y) +
                     compare(report, visit, 4 * at + 2, v.z, w.z) + compare(report, visit, 4 * at + 3, v.w, w.w);
        }
    }
    sum = warp_sum(sum);
    wrong = warp_sum(wrong);
    if (checks && threadIdx.x % 32 == 0) {
        atomicAdd(report->sums + tile * 33 % COUNTERS, sum * (mix(tile ^ nonce) | 1));
        if (wrong) atomicAdd(report->wrong + tile * 33 % COUNTERS, wrong);
    }
}
