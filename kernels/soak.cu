// Checks the pattern that memory holds and writes the next, as probes/soak/pattern.rs defines them. A block covers
// THREADS * DEPTH vectors, which divides a tile.
// generate: soak compute_75 12.2

#include "tiles.cuh"

constexpr int THREADS = 256, DEPTH = 4;
constexpr unsigned INVERTED = 1, WALKING = 2, UNKNOWN = 4;
constexpr unsigned MAX_LOGGED = 256;

struct Report {
    unsigned sums[COUNTERS], wrong[COUNTERS], logged, log[MAX_LOGGED][3];
};

template <bool WALKS> struct Pattern {
    unsigned seed, kind, stamp;

    __device__ Pattern(unsigned seed, unsigned kind, unsigned tile) : seed(seed), kind(kind), stamp(mix(tile ^ seed)) {}

    __device__ __forceinline__ uint4 vector(unsigned place) const {
        uint4 v;
        if (WALKS) {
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

struct Args {
    unsigned vectors, first_tile, old_seed, old_kind, new_seed, new_kind, visit, nonce;
};

// Returns 1 for a wrong word, and logs it. Once the log is full its length is only read, so that a device whose every
// word is wrong does not queue on one atomic.
__device__ unsigned compare(Report* report, unsigned visit, unsigned word, unsigned found, unsigned wanted) {
    if (found == wanted) return 0;
    if (*static_cast<volatile unsigned*>(&report->logged) < MAX_LOGGED) {
        const unsigned slot = atomicAdd(&report->logged, 1);
        if (slot < MAX_LOGGED) {
            report->log[slot][0] = visit;
            report->log[slot][1] = word;
            report->log[slot][2] = found;
        }
    }
    return 1;
}

__device__ __noinline__ unsigned compare(Report* report, unsigned visit, unsigned at, uint4 v, uint4 w) {
    return compare(report, visit, 4 * at, v.x, w.x) + compare(report, visit, 4 * at + 1, v.y, w.y) +
           compare(report, visit, 4 * at + 2, v.z, w.z) + compare(report, visit, 4 * at + 3, v.w, w.w);
}

template <bool WALKS> __device__ void check(const uint4* data, Report* report, const Args args, unsigned first) {
    const unsigned tile = args.first_tile + first / TILE_VECTORS, first_place = first % TILE_VECTORS;
    const Pattern<WALKS> held(args.old_seed, args.old_kind, tile);
    uint4 found[DEPTH];
    unsigned sum = 0, differences = 0;
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) found[step] = (data + first)[step * THREADS];
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
        const unsigned place = first_place + step * THREADS, key = 8 * place + 1;
        const uint4 v = found[step], w = held.vector(place);
        sum += v.x * key + v.y * (key + 2) + v.z * (key + 4) + v.w * (key + 6);
        differences |= (v.x ^ w.x) | (v.y ^ w.y) | (v.z ^ w.z) | (v.w ^ w.w);
    }
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) atomicAdd(report->sums + tile * 33 % COUNTERS, sum * (mix(tile ^ args.nonce) | 1));
    if (!__any_sync(0xffffffffu, differences != 0)) return;
    unsigned wrong = 0;
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
        const unsigned offset = step * THREADS;
        wrong += compare(report, args.visit, first + offset, found[step], held.vector(first_place + offset));
    }
    wrong = warp_sum(wrong);
    if (threadIdx.x % 32 == 0) atomicAdd(report->wrong + tile * 33 % COUNTERS, wrong);
}

template <bool WALKS> __device__ void write(uint4* data, const Args args, unsigned first) {
    const Pattern<WALKS> next(args.new_seed, args.new_kind, args.first_tile + first / TILE_VECTORS);
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
        (data + first)[step * THREADS] = next.vector(first % TILE_VECTORS + step * THREADS);
    }
}

// The stores wait for the check. On an H100 the kernel ran at 1,700 GB/s where they followed the loads of the same
// lines closely, and at 2,900 where they came late.
extern "C" __global__ void __launch_bounds__(THREADS)
    soak(uint4* data, Report* report, unsigned vectors, unsigned first_tile, unsigned old_seed, unsigned old_kind,
         unsigned new_seed, unsigned new_kind, unsigned visit, unsigned nonce) {
    const Args args{vectors, first_tile, old_seed, old_kind, new_seed, new_kind, visit, nonce};
    const unsigned start = blockIdx.x * THREADS * DEPTH, first = start + threadIdx.x;
    if (start + THREADS * DEPTH > vectors) return;
    if (old_kind != UNKNOWN) {
        old_kind & WALKING ? check<true>(data, report, args, first) : check<false>(data, report, args, first);
    }
    new_kind & WALKING ? write<true>(data, args, first) : write<false>(data, args, first);
}
