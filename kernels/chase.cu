// A chain of dependent loads, as probes/pointer_chase/chain.rs defines it. A node holds the index of the next one's
// word.
// generate: chase compute_75 12.2

#include "stopwatch.cuh"

constexpr unsigned LEG = 32;

struct Chain {
    unsigned nodes, stride_words, skew_mask, seed;

    __device__ unsigned scramble(unsigned x, unsigned bits, unsigned key) const {
        const unsigned mask = (1u << bits) - 1, shift = bits / 2 + 1;
        x = (x * 0x9e3779b9u + key) & mask;
        x = ((x ^ (x >> shift)) * 0x7feb352du + (key >> 11)) & mask;
        x = ((x ^ (x >> shift)) * 0x846ca68bu) & mask;
        return x ^ (x >> shift);
    }

    // The word of the node at this place in the cycle.
    __device__ unsigned word(unsigned place) const {
        unsigned node = place;
        if (seed) {
            const unsigned bits = 31 - __clz(nodes), rest = nodes - (1u << bits);
            if (node >> bits == 0) node = scramble(node, bits, seed);
            if (node >= rest) node = rest + scramble(node - rest, bits, ~seed);
            if (node >> bits == 0) node = scramble(node, bits, seed * 3);
        }
        return node * stride_words + ((node * 0x9e3779b9u >> 7) & skew_mask);
    }
};

#define CHAIN unsigned nodes, unsigned stride_words, unsigned skew_mask, unsigned seed

extern "C" __global__ void link_chain(unsigned* memory, CHAIN) {
    const Chain chain{nodes, stride_words, skew_mask, seed};
    const unsigned place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place < nodes) memory[chain.word(place)] = chain.word(place + 1 == nodes ? 0 : place + 1);
}

// One block. It first touches `swept` nodes, in the cycle's order from `start`, and then one thread walks.
extern "C" __global__ void chase(unsigned* out, const unsigned* memory, Record* record, CHAIN, unsigned start,
                                 unsigned swept, unsigned legs, unsigned nonce) {
    const Chain chain{nodes, stride_words, skew_mask, seed};
    unsigned sum = 0;
#pragma unroll 4
    for (unsigned step = threadIdx.x; step < swept; step += blockDim.x) {
        const unsigned place = start + step;
        sum += memory[chain.word(place < nodes ? place : place - nodes)];
    }
    atomicAdd(out + 2, sum);
    __syncthreads();
    if (threadIdx.x) return;

    // An offset that is always 0 keeps the pointer in a register. As a parameter it would be fetched for each leg.
    memory += legs >> 31;
    asm volatile("" : "+l"(memory));
    __builtin_assume(__isGlobal(memory));
    unsigned at = chain.word(start), checksum = nonce;
    const Stopwatch watch{};
#pragma unroll 1
    for (unsigned leg = 0; leg < legs; ++leg) {
        checksum = checksum * 0x9e3779b9u + at;
#pragma unroll
        for (unsigned hop = 0; hop < LEG; ++hop) at = memory[at];
    }
    // The store waits for the last load, and the stopwatch for the store.
    *(volatile unsigned*)out = at;
    *record = watch.stop(0);
    out[1] = checksum;
}
