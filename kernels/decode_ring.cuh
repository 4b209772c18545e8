// A ring of tiles in shared memory, between the warps that fetch and those that multiply. Each slot has two barriers:
// one that passes when a tile has arrived, and one when it has been used.
#pragma once

// The warps that fetch. Each takes every FETCHERS-th tile.
constexpr unsigned FETCHERS = 4;
constexpr unsigned MAX_SLOTS = 96;

struct Barriers {
    unsigned long long arrived, used;
};

__device__ __forceinline__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#if __CUDA_ARCH__ >= 800

__device__ __forceinline__ void init_barriers(unsigned barriers) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barriers), "n"(__CUDA_ARCH__ >= 900 ? 1 : 32) : "memory");
    asm volatile("mbarrier.init.shared.b64 [%0 + 8], 1;" ::"r"(barriers) : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

__device__ __forceinline__ void pass(unsigned barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

// Waits until the barrier has passed for a lap of this parity.
__device__ __forceinline__ void wait_for(unsigned barrier, unsigned parity) {
#if __CUDA_ARCH__ >= 900
#define TEST "mbarrier.try_wait"
#else
#define TEST "mbarrier.test_wait"
#endif
    asm volatile("{ .reg .pred done; again: " TEST ".parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(barrier), "r"(parity) : "memory");
}

#else

// sm_75 has no mbarrier, so a barrier is the parity of the laps for which it has passed.
__device__ __forceinline__ volatile unsigned& laps(unsigned barrier) { return *(unsigned*)__cvta_shared_to_generic(barrier); }

__device__ __forceinline__ void init_barriers(unsigned barriers) { laps(barriers) = laps(barriers + 8) = 0; }

__device__ __forceinline__ void pass(unsigned barrier) {
    __threadfence_block();
    laps(barrier) ^= 1;
}

__device__ __forceinline__ void wait_for(unsigned barrier, unsigned parity) {
    while (laps(barrier) == parity) __nanosleep(20);
    __threadfence_block();
}

#endif

// A whole warp starts the copy of a tile, which passes `barrier` when it has ended.
__device__ __forceinline__ void start_copy(unsigned to, const uint4* from, unsigned vectors, unsigned barrier) {
    const unsigned lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 900
    if (lane > 0) return;
    // No weight is read twice, so the cache should let it go first.
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(16 * vectors) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                 ::"r"(to), "l"(from), "r"(16 * vectors), "r"(barrier), "l"(policy) : "memory");
#elif __CUDA_ARCH__ >= 800
    // No cache hint here: for sm_90, ptxas 13.0 makes an illegal instruction of `cp.async` with one.
    to += 16 * lane, from += lane;
#pragma unroll
    for (int at = 0; at < MAX_TILE_VECTORS; at += 32) {
        asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, %3; @p cp.async.cg.shared.global [%0], [%1], 16; }"
                     ::"r"(to + 16 * at), "l"(from + at), "r"(vectors - lane), "r"(at) : "memory");
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
#else
    uint4 v[(MAX_TILE_VECTORS + 31) / 32];
#pragma unroll
    for (int at = 0; at < MAX_TILE_VECTORS; at += 32) v[at / 32] = __ldcs(from + min(at + lane, vectors - 1));
#pragma unroll
    for (int at = 0; at < MAX_TILE_VECTORS; at += 32) {
        if (at + lane < vectors) ((uint4*)__cvta_shared_to_generic(to))[at + lane] = v[at / 32];
    }
    __syncwarp();
    if (lane == 0) pass(barrier);
#endif
}

// A warp's place in the ring. The ring's length is a multiple of every warp's stride, so a slot always has the same two
// warps, and neither can be more than a lap ahead.
struct Cursor {
    unsigned slot, parity;

    __device__ __forceinline__ void advance(unsigned stride, unsigned slots) {
        slot += stride;
        if (slot >= slots) slot -= slots, parity ^= 1;
    }
};

struct Ring {
    unsigned barriers, tiles, slots, slot_bytes;

    __device__ __forceinline__ unsigned arrived(Cursor at) const { return barriers + sizeof(Barriers) * at.slot; }
    __device__ __forceinline__ unsigned used(Cursor at) const { return arrived(at) + 8; }
    __device__ __forceinline__ unsigned tile(Cursor at) const { return tiles + slot_bytes * at.slot; }
};
