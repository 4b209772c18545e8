// One token's chain of matrix-vector products, in one launch of one block for each SM. probes/decode/chain.rs defines
// the chain, and probes/decode/format.rs the tiles.
//
// A block takes an equal share of each product's rows, and deals its tiles to its warps in turn. Each warp copies its
// next SLOTS tiles to shared memory ahead of time, whichever product they belong to. So memory stays busy while the
// block waits for its input, which is ready when none of its words is zero.
// generate: decode_sm80 compute_80 12.2 SLOTS=4
// generate: decode_sm75 compute_75 12.2 SLOTS=1

#include "decode_formats.cuh"
#include "tiles.cuh"

// The sizes of the parts of shared memory, as in probes/decode/persistent.rs.
constexpr unsigned MAX_PRODUCTS = 256, MAX_GROUPS = 256;
#ifndef MAX_THREADS
#define MAX_THREADS 512
#endif
// A block that has asked this often for its input, which takes seconds, stops waiting. The oracle then rejects the token.
constexpr unsigned MAX_POLLS = 1 << 22;

// As the host writes it. Offsets and lengths are in 16-byte vectors, and `output` is in groups of four rows.
struct Product {
    unsigned format, lane_bytes, lanes, groups;
    unsigned weights, expert_vectors, expert_choices, output;
    unsigned input, input_vectors, column_vectors, fetch_end;
};

// This block's share of a product: what a warp needs to find a tile.
struct __align__(16) Share {
    unsigned weights, tiles, tiles_inverse;
    unsigned short lanes, lane_bytes;
};

// A share, unpacked.
struct Tiling {
    unsigned weights, tiles, tiles_inverse, lanes, group_tiles, tile_vectors, last_vectors;

    Tiling() = default;
    __device__ __forceinline__ Tiling(const Share share)
        : weights(share.weights), tiles(share.tiles), tiles_inverse(share.tiles_inverse), lanes(share.lanes),
          group_tiles((lanes + 31) / 32), tile_vectors(2 * share.lane_bytes),
          last_vectors(((lanes + 32 - 32 * group_tiles) * share.lane_bytes + 15) / 16) {}

    __device__ __forceinline__ unsigned group_of(unsigned tile) const { return __umulhi(2 * tile, tiles_inverse); }
};

// And what the block needs before and after it.
struct __align__(16) Ends {
    unsigned input, input_vectors, output;
    unsigned short column_vectors;
    unsigned char format, fetch_more;
};

__device__ __forceinline__ unsigned vectors_of(unsigned lanes, unsigned lane_bytes) {
    return (lanes * lane_bytes + 15) / 16;
}

// One warp's tiles in shared memory, and its place in the chain.
struct Ring {
    const uint4* weights;
    const Share* shares;
    unsigned slots, slot_bytes, lane, warps;
    // The tile to fetch next, and the product at which fetching must stop for now.
    unsigned product, index, end;
    unsigned fetch_slot, use_slot;
    Tiling tiling;
#ifdef BULK
    unsigned barriers, parity;
#endif
#ifdef EVICT
    unsigned long long policy;
#endif

    __device__ __forceinline__ void fetch() {
        while (index >= tiling.tiles && product < end) {
            index -= tiling.tiles;
            tiling = shares[product++];
        }
        if (index < tiling.tiles) {
            const unsigned group = tiling.group_of(index);
            const bool is_last = index + 1 == (group + 1) * tiling.group_tiles;
            const unsigned vectors = is_last ? tiling.last_vectors : tiling.tile_vectors;
            const uint4* from = weights + (tiling.weights + index * tiling.tile_vectors -
                                           group * (tiling.tile_vectors - tiling.last_vectors));
            const unsigned to = slots + fetch_slot * slot_bytes;
#ifdef BULK
            if (lane == 0) {
                const unsigned barrier = barriers + 8 * fetch_slot;
                asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(16 * vectors) : "memory");
#ifdef EVICT
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from), "r"(16 * vectors), "r"(barrier), "l"(policy) : "memory");
#else
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(16 * vectors), "r"(barrier) : "memory");
#endif
            }
#else
#pragma unroll
            for (int at = 0; at < MAX_TILE_VECTORS; at += 32) {
                if (at == 160 && vectors <= 160) break;
                copy(to + 16 * lane, from + lane, at, vectors - lane);
            }
#endif
            index += warps;
            fetch_slot = fetch_slot + 1 == SLOTS ? 0 : fetch_slot + 1;
        }
#if __CUDA_ARCH__ >= 800 && !defined(BULK)
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    }

    __device__ __forceinline__ void copy(unsigned to, const uint4* from, int at, int left) {
#if __CUDA_ARCH__ >= 800
#ifdef EVICT
        asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, %3; @p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %4; }" ::"r"(to + 16 * at), "l"(from + at), "r"(left), "r"(at), "l"(policy) : "memory");
#else
        asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, %3; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(to + 16 * at), "l"(from + at), "r"(left), "r"(at) : "memory");
#endif
#else
        if (left > at) ((uint4*)__cvta_shared_to_generic(to))[at] = __ldcs(from + at);
#endif
    }

    // Waits for the oldest tile.
    __device__ __forceinline__ const uint4* next() {
#ifdef BULK
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(barriers + 8 * use_slot), "r"(parity) : "memory");
        parity ^= use_slot + 1 == SLOTS;
#else
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(SLOTS - 1) : "memory");
#endif
        __syncwarp();
#endif
        const uint4* tile = (const uint4*)__cvta_shared_to_generic(slots + use_slot * slot_bytes);
        use_slot = use_slot + 1 == SLOTS ? 0 : use_slot + 1;
        return tile;
    }
};

__device__ __forceinline__ int sum_of_warp(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(0xffffffffu, value);
#else
    return warp_sum(value);
#endif
}

// Adds this warp's tiles of a product to the block's sums, from tile `index` on. It does not refill the last one's slot,
// which can wait until the outputs have been sent.
template <typename Format>
__device__ __forceinline__ void multiply(Ring& ring, const Tiling& tiling, unsigned& index, const uint4* x, int* sums) {
    for (;;) {
        const unsigned group = tiling.group_of(index), first_lane = 32 * (index - group * tiling.group_tiles);
        const unsigned lanes = min(32u, tiling.lanes - first_lane);
        const uint4* tile = ring.next();
        int rows[4] = {};
        if (ring.lane < lanes) Format::multiply(tile, lanes, ring.lane, x, first_lane + ring.lane, rows);
        const int a = sum_of_warp(rows[0]), b = sum_of_warp(rows[1]), c = sum_of_warp(rows[2]), d = sum_of_warp(rows[3]);
        const int own = ring.lane & 2 ? (ring.lane & 1 ? d : c) : (ring.lane & 1 ? b : a);
        if (ring.lane < 4) atomicAdd(sums + 4 * group + ring.lane, own);
        __syncwarp();
        if ((index += ring.warps) >= tiling.tiles) return;
        ring.fetch();
    }
}

__device__ __forceinline__ uint4 load_now(const uint4* from) {
    uint4 v;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from) : "memory");
    return v;
}

// Waits for all of the last step's outputs, and repeats or cuts them to the columns of this one.
__device__ __forceinline__ void take_input(const uint4* input, const Ends& ends, uint4* x, unsigned& polls) {
    constexpr int AT_ONCE = 4;
    for (unsigned first = threadIdx.x; first < ends.input_vectors; first += AT_ONCE * blockDim.x) {
        uint4 v[AT_ONCE];
        bool missing[AT_ONCE], any;
#pragma unroll
        for (int step = 0; step < AT_ONCE; ++step) missing[step] = first + step * blockDim.x < ends.input_vectors;
        do {
            any = false;
#pragma unroll
            for (int step = 0; step < AT_ONCE; ++step) {
                if (missing[step]) v[step] = load_now(input + first + step * blockDim.x);
            }
#pragma unroll
            for (int step = 0; step < AT_ONCE; ++step) {
                missing[step] = missing[step] && !(v[step].x & v[step].y & v[step].z & v[step].w & 1);
                any |= missing[step];
            }
#ifdef NOWAIT
            any = false;
#endif
#ifdef SLEEP
            if (any) __nanosleep(SLEEP);
#endif
        } while (any && ++polls < MAX_POLLS);
#pragma unroll
        for (int step = 0; step < AT_ONCE; ++step) {
            if (first + step * blockDim.x >= ends.input_vectors) break;
#pragma unroll 1
            for (unsigned at = first + step * blockDim.x; at < ends.column_vectors; at += ends.input_vectors) x[at] = v[step];
        }
    }
}

__device__ __forceinline__ unsigned activation(int sum, unsigned nonce) { return (sum + nonce) * 0x9e3779b9u >> 24 | 1; }

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    decode_chain(const uint4* weights, const Product* products, int4* outputs, unsigned* activations, unsigned count,
                 unsigned slot_vectors, unsigned nonce) {
    __shared__ Share shares[MAX_PRODUCTS];
    __shared__ Ends all_ends[MAX_PRODUCTS];
    __shared__ unsigned short group_counts[MAX_PRODUCTS];
    __shared__ int4 sums[MAX_GROUPS];
    extern __shared__ __align__(128) uint4 slots[];
    uint4* x = slots + blockDim.x / 32 * SLOTS * slot_vectors;

    for (unsigned at = threadIdx.x; at < MAX_GROUPS; at += blockDim.x) sums[at] = make_int4(0, 0, 0, 0);
    for (unsigned at = threadIdx.x; at < count; at += blockDim.x) {
        const Product p = products[at];
        // The blocks that get a group less are not always the same.
        const unsigned block = (blockIdx.x + 37 * at) % gridDim.x, tiles = (p.lanes + 31) / 32;
        const unsigned first = p.groups * block / gridDim.x, groups = p.groups * (block + 1) / gridDim.x - first;
        const unsigned start = p.weights + mix(nonce ^ p.output) % p.expert_choices * p.expert_vectors;
        shares[at] = {start + first * vectors_of(p.lanes, p.lane_bytes), groups * tiles, (0x7fffffffu + tiles) / tiles,
                      (unsigned short)p.lanes, (unsigned short)p.lane_bytes};
        all_ends[at] = {p.input, p.input_vectors, p.output + first, (unsigned short)p.column_vectors,
                        (unsigned char)p.format, (unsigned char)(min(p.fetch_end, count) - at - 1)};
        group_counts[at] = groups;
    }
    const unsigned warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    Ring ring = {weights, shares, (unsigned)__cvta_generic_to_shared(slots + warp * SLOTS * slot_vectors), 16 * slot_vectors, threadIdx.x % 32, blockDim.x / 32, 0, warp};
#ifdef BULK
    __shared__ unsigned long long barriers[32 * SLOTS];
    ring.barriers = __cvta_generic_to_shared(barriers + warp * SLOTS);
    if (ring.lane < SLOTS) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(ring.barriers + 8 * ring.lane) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
#ifdef EVICT
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(ring.policy));
#endif
    __syncthreads();

    unsigned index = warp, polls = 0;
    for (unsigned at = 0; at < count; ++at) {
        const Ends ends = all_ends[at];
        const Tiling share = shares[at];
        const unsigned groups = group_counts[at];
        take_input((const uint4*)activations + ends.input, ends, x, polls);
        __syncthreads();
        // Routed experts are not known until now, so nothing from here on has been fetched.
        if (at == ring.end) {
            ring.end = at + 1 + ends.fetch_more;
#pragma unroll 1
            for (int slot = 0; slot < SLOTS; ++slot) ring.fetch();
        }
        const bool has_tiles = index < share.tiles;
        if (has_tiles) switch (ends.format) {
            case 0: multiply<F16>(ring, share, index, x, (int*)sums); break;
            case 1: multiply<Bf16>(ring, share, index, x, (int*)sums); break;
            case 2: multiply<Q8_0>(ring, share, index, x, (int*)sums); break;
            case 3: multiply<Q4_0>(ring, share, index, x, (int*)sums); break;
            case 4: multiply<Q4_K>(ring, share, index, x, (int*)sums); break;
            case 5: multiply<Q6_K>(ring, share, index, x, (int*)sums); break;
            default: multiply<Mxfp4>(ring, share, index, x, (int*)sums);
        }
        __syncthreads();
        for (unsigned group = threadIdx.x; group < groups; group += blockDim.x) {
            const int4 y = sums[group];
            const unsigned word = activation(y.x, nonce) | activation(y.y, nonce) << 8 | activation(y.z, nonce) << 16 |
                                  activation(y.w, nonce) << 24;
            asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(activations + ends.output + group), "r"(word) : "memory");
            outputs[ends.output + group] = y;
            sums[group] = make_int4(0, 0, 0, 0);
        }
        index -= share.tiles;
        if (has_tiles) ring.fetch();
    }
}
