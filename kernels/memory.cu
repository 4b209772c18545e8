// Streaming over arrays in 16-byte vectors. A block covers blockDim.x * DEPTH vectors, which divides a tile, and each
// thread issues all of its loads before it uses the first. Every kernel takes the same four words.
// generate: memory compute_75 12.2
// generate: memory_evict_last compute_80 12.2

#include "tiles.cuh"

struct Args {
    unsigned vectors, first_tile, seed, nonce;
};

template <int DEPTH> struct Span {
    unsigned first, tile;
    bool whole;

    // If `halved`, blocks take turns between the array's two halves.
    __device__ explicit Span(const Args& args, bool halved = false) {
        const unsigned block = halved ? blockIdx.x / 2 + blockIdx.x % 2 * ((gridDim.x + 1) / 2) : blockIdx.x;
        const unsigned start = block * blockDim.x * DEPTH;
        first = start + threadIdx.x;
        tile = args.first_tile + start / TILE_VECTORS;
        whole = start + blockDim.x * DEPTH <= args.vectors;
    }

    // Calls `each` with the step and the index of this thread's vectors. Only an array's last block checks bounds.
    template <typename Each> __device__ __forceinline__ void visit(const Args& args, Each each) const {
#pragma unroll
        for (int step = 0; step < DEPTH; ++step) {
            const unsigned at = first + step * blockDim.x;
            if (whole || at < args.vectors) each(step, at);
        }
    }
};

// The first word of each tile carries the launch's nonce.
__device__ __forceinline__ void put(uint4* out, unsigned at, uint4 v, const Args& args) {
    if (at % TILE_VECTORS == 0) v.x += args.nonce;
    out[at] = v;
}

// `seed` says whether to read as two streams.
template <int DEPTH> __device__ void read(const uint4* in, unsigned* tally, const Args args) {
    const Span<DEPTH> span(args, args.seed);
    uint4 v[DEPTH];
    unsigned sum = 0;
    span.visit(args, [&](int step, unsigned at) { v[step] = __ldcs(in + at); });
    span.visit(args, [&](int step, unsigned at) { sum += digest_vector(v[step], at % TILE_VECTORS); });
    // One atomic for each block. An H200 does two atomics a nanosecond, so one for each warp would limit the rate.
    __shared__ unsigned of_warps[32];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    sum = warp_sum(threadIdx.x < blockDim.x / 32 ? of_warps[threadIdx.x] : 0);
    if (threadIdx.x == 0) atomicAdd(tally + span.tile * 33 % COUNTERS, sum * (mix(span.tile ^ args.nonce) | 1));
}

// The same loads, used just enough that the compiler keeps them. It shows what the checksum costs.
template <int DEPTH> __device__ void read_unchecked(const uint4* in, unsigned* tally, const Args args) {
    const Span<DEPTH> span(args, args.seed);
    uint4 v[DEPTH];
    unsigned sum = 0;
    span.visit(args, [&](int step, unsigned at) { v[step] = __ldcs(in + at); });
    span.visit(args, [&](int step, unsigned) { sum ^= v[step].x ^ v[step].y ^ v[step].z ^ v[step].w; });
    if (sum == args.nonce) *tally = sum;
}

template <int DEPTH> __device__ void write(uint4* out, const Args args) {
    const Span<DEPTH> span(args);
    const unsigned base = mix(mix(span.tile) ^ args.seed);
    span.visit(args, [&](int, unsigned at) { put(out, at, pattern_vector(base, at % TILE_VECTORS), args); });
}

// A load of `copy` and `triad`. From sm_80 it can ask L2 to evict its line last. Written lines then leave sooner, and an
// H200's memory serves the mix of reads and writes 1.5% faster.
__device__ __forceinline__ uint4 load(const uint4* from) {
#if __CUDA_ARCH__ < 800
    return __ldg(from);
#else
    unsigned long long policy;
    uint4 v;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from), "l"(policy));
    return v;
#endif
}

template <int DEPTH> __device__ void copy(uint4* out, const uint4* in, const Args args) {
    const Span<DEPTH> span(args);
    uint4 v[DEPTH];
    span.visit(args, [&](int step, unsigned at) { v[step] = load(in + at); });
    span.visit(args, [&](int step, unsigned at) { put(out, at, v[step], args); });
}

// `seed` is the scalar.
template <int DEPTH> __device__ void triad(uint4* out, const uint4* in, const uint4* scaled, const Args args) {
    const Span<DEPTH> span(args);
    uint4 b[DEPTH], c[DEPTH];
    span.visit(args, [&](int step, unsigned at) {
        b[step] = load(in + at);
        c[step] = load(scaled + at);
    });
    span.visit(args, [&](int step, unsigned at) {
        const uint4 x = b[step], y = c[step];
        const unsigned s = args.seed;
        put(out, at, make_uint4(x.x + s * y.x, x.y + s * y.y, x.z + s * y.z, x.w + s * y.w), args);
    });
}

#define WORDS unsigned vectors, unsigned first_tile, unsigned seed, unsigned nonce
#define ARGS Args{vectors, first_tile, seed, nonce}
#define COPYING(SUFFIX, DEPTH)                                                                           \
    extern "C" __global__ void copy_##SUFFIX(uint4* out, const uint4* in, WORDS) {                       \
        copy<DEPTH>(out, in, ARGS);                                                                      \
    }                                                                                                    \
    extern "C" __global__ void triad_##SUFFIX(uint4* out, const uint4* in, const uint4* scaled, WORDS) { \
        triad<DEPTH>(out, in, scaled, ARGS);                                                             \
    }
#define KERNELS(DEPTH)                                                                           \
    extern "C" __global__ void read_##DEPTH(const uint4* in, unsigned* tally, WORDS) {           \
        read<DEPTH>(in, tally, ARGS);                                                            \
    }                                                                                            \
    extern "C" __global__ void read_unchecked_##DEPTH(const uint4* in, unsigned* tally, WORDS) { \
        read_unchecked<DEPTH>(in, tally, ARGS);                                                  \
    }                                                                                            \
    extern "C" __global__ void write_##DEPTH(uint4* out, WORDS) { write<DEPTH>(out, ARGS); }     \
    COPYING(DEPTH, DEPTH)

#if __CUDA_ARCH__ < 800
KERNELS(1)
KERNELS(2)
KERNELS(4)
KERNELS(8)
#else
COPYING(evict_last_1, 1)
COPYING(evict_last_2, 2)
#endif
