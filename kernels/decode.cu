// One token's chain of matrix-vector products, in one launch of one block for each SM. probes/decode/chain.rs defines
// the chain, and probes/decode/format.rs the tiles.
//
// A block takes an equal share of each product's rows. Its last warps copy the tiles to shared memory, whichever product
// they belong to, so memory stays busy while the others wait for their input.
//
// Only sm_90 copies in bulk. For sm_120 and sm_121, ptxas 13.0 adds a call to a routine of the driver to each bulk
// copy, which we have not been able to try.
// generate: decode_sm90a compute_90a 12.2
// generate: decode_sm80 compute_80 12.2
// generate: decode_sm75 compute_75 12.2

#include "decode_formats.cuh"
#include "decode_ring.cuh"
#include "tiles.cuh"

// The sizes of the parts of shared memory, as in probes/decode/persistent.rs.
constexpr unsigned MAX_PRODUCTS = 256, MAX_GROUPS = 256;
constexpr unsigned MAX_THREADS = 32 * (16 + FETCHERS);
// A thread that has polled this often, which takes seconds, stops waiting. The oracle then rejects the token.
constexpr unsigned MAX_POLLS = 1 << 22;

// As probes/decode/persistent.rs writes it. Offsets and lengths are in 16-byte vectors, and `output` is in groups of four rows.
struct __align__(16) Product {
    unsigned format, lane_bytes, lanes, groups;
    unsigned weights, expert_vectors, expert_choices, output;
    unsigned input, input_vectors, column_vectors, is_routed;
    // It takes no input if the product before it has taken the same.
    unsigned step, takes_input, ends_step, unused;
};

// This block's share of a product: what a warp needs to find a tile.
struct __align__(16) Share {
    unsigned weights, tiles, tiles_inverse;
    unsigned short lanes;
    unsigned char lane_bytes, is_routed;

    __device__ __forceinline__ unsigned group_tiles() const { return (lanes + 31) / 32; }
    __device__ __forceinline__ unsigned group_of(unsigned tile) const { return __umulhi(2 * tile, tiles_inverse); }
};

// And what the block needs before and after it.
struct __align__(16) Ends {
    unsigned input, output;
    unsigned short input_vectors, column_vectors, step;
    unsigned char format, ends_step;
};

__device__ __forceinline__ unsigned vectors_of(unsigned lanes, unsigned lane_bytes) {
    return (lanes * lane_bytes + 15) / 16;
}

// Keeps `ahead` tiles on their way for as long as the ring has room. More would only queue up, and the outputs and the
// polls for the next input would have to queue behind them.
__device__ __forceinline__ void fetch(const uint4* weights, const Share* shares, unsigned count, const Ring& ring,
                                      unsigned index, unsigned ahead, const volatile unsigned& inputs_taken) {
    Cursor next = {index, 0}, oldest = next;
    for (unsigned at = 0; at < count; ++at) {
        const Share share = shares[at];
        const unsigned group_tiles = share.group_tiles(), tile_vectors = 2 * share.lane_bytes;
        const unsigned lacking = group_tiles * tile_vectors - vectors_of(share.lanes, share.lane_bytes);
        while (share.is_routed && inputs_taken <= at) {}
        for (; index < share.tiles; index += FETCHERS) {
            const unsigned group = share.group_of(index);
            const unsigned vectors = tile_vectors - (index + 1 == (group + 1) * group_tiles ? lacking : 0);
            const uint4* from = weights + (share.weights + index * tile_vectors - group * lacking);
            wait_for(ring.used(next), next.parity ^ 1);
            if (ahead > 0) {
                --ahead;
            } else {
                wait_for(ring.arrived(oldest), oldest.parity);
                oldest.advance(FETCHERS, ring.slots);
            }
            __syncwarp();
            start_copy(ring.tile(next), from, vectors, ring.arrived(next));
            next.advance(FETCHERS, ring.slots);
        }
        index -= share.tiles;
    }
    // The copies of a warp that has ended might never pass their barriers.
    for (; oldest.slot != next.slot || oldest.parity != next.parity; oldest.advance(FETCHERS, ring.slots)) {
        wait_for(ring.arrived(oldest), oldest.parity);
    }
}

__device__ __forceinline__ int sum_of_warp(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(0xffffffffu, value);
#else
    return warp_sum(value);
#endif
}

// Adds every `warps`-th tile of a product to the block's sums, from tile `index` on.
template <typename Format>
__device__ __forceinline__ void multiply(const Share& share, const Ring& ring, Cursor& next, unsigned& index,
                                         unsigned warps, const uint4* x, int* sums) {
    const unsigned lane = threadIdx.x % 32, group_tiles = share.group_tiles();
    for (; index < share.tiles; index += warps) {
        const unsigned group = share.group_of(index), first_lane = 32 * (index - group * group_tiles);
        const unsigned lanes = min(32u, share.lanes - first_lane);
        const uint4* tile = (const uint4*)__cvta_shared_to_generic(ring.tile(next));
        int rows[4] = {};
        wait_for(ring.arrived(next), next.parity);
        if (lane < lanes) Format::multiply(tile, lanes, lane, x, first_lane + lane, rows);
        const int a = sum_of_warp(rows[0]), b = sum_of_warp(rows[1]), c = sum_of_warp(rows[2]), d = sum_of_warp(rows[3]);
        if (lane < 4) atomicAdd(sums + 4 * group + lane, lane & 2 ? (lane & 1 ? d : c) : (lane & 1 ? b : a));
        __syncwarp();
        if (lane == 0) pass(ring.used(next));
        next.advance(warps, ring.slots);
    }
}

__device__ __forceinline__ unsigned load_now(const unsigned* from) {
    unsigned word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
    return word;
}

__device__ __forceinline__ uint4 load_now(const uint4* from) {
    uint4 v;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from) : "memory");
    return v;
}

// Of the warps that multiply.
__device__ __forceinline__ void synchronise(unsigned threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

__device__ __forceinline__ bool is_written(uint4 v) { return v.x & v.y & v.z & v.w & 1; }

// Waits until all blocks have finished the step before, and then copies its activations to `x`.
//
// Only one thread polls, and only the count of finished blocks: polls of the activations would hold up their writers.
// A block adds itself to that count with no fence, which would take longer than all the rest. So an activation may still
// be on its way, and is read again while it is zero.
__device__ __forceinline__ void take_input(const uint4* input, const Ends& ends, const unsigned* finished, uint4* x,
                                           unsigned threads, unsigned& polls) {
    const auto from = [&](unsigned at) { return input + (at < ends.input_vectors ? at : at % ends.input_vectors); };
    unsigned at = threadIdx.x;
    const uint4 *first = from(at), *second = from(min(at + threads, ends.column_vectors - 1u));
    // Makes the compiler work the addresses out before the wait, and not after it.
    asm volatile("" : "+l"(first), "+l"(second));
    if (threadIdx.x == threads - 1) {
        while (load_now(finished) < ends.step * gridDim.x && ++polls < MAX_POLLS) {}
    }
    synchronise(threads);
    while (at < ends.column_vectors) {
        const bool has_two = at + threads < ends.column_vectors;
        uint4 a, b = make_uint4(1, 1, 1, 1);
        do {
            a = load_now(first);
            if (has_two) b = load_now(second);
        } while (!(is_written(a) & is_written(b)) && ++polls < MAX_POLLS);
        x[at] = a;
        if (has_two) x[at + threads] = b;
        if ((at += 2 * threads) < ends.column_vectors) first = from(at), second = from(at + threads);
    }
}

__device__ __forceinline__ unsigned activations_of(int4 sums, unsigned nonce) {
    const auto spread = [&](int sum) { return (sum + nonce) * 0x9e3779b9u; };
    const unsigned low = permute(spread(sums.x), spread(sums.y), 0x73), high = permute(spread(sums.z), spread(sums.w), 0x73);
    return permute(low, high, 0x5410) | 0x01010101u;
}

// The warps that multiply are a multiple of FETCHERS, `slots` is a multiple of them, and `ahead` is from 1 to
// `slots / FETCHERS`.
extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    decode_chain(const uint4* weights, const Product* products, int4* outputs, unsigned* activations, unsigned* finished,
                 unsigned count, unsigned slots, unsigned slot_vectors, unsigned ahead, unsigned nonce) {
    __shared__ Share shares[MAX_PRODUCTS];
    __shared__ Ends all_ends[MAX_PRODUCTS];
    __shared__ int4 sums[MAX_GROUPS];
    __shared__ Barriers barriers[MAX_SLOTS];
    __shared__ volatile unsigned inputs_taken;
    extern __shared__ __align__(128) uint4 tiles[];

    if (threadIdx.x == 0) inputs_taken = 0;
    if (threadIdx.x < slots) init_barriers(shared_address(barriers + threadIdx.x));
    for (unsigned at = threadIdx.x; at < MAX_GROUPS; at += blockDim.x) sums[at] = make_int4(0, 0, 0, 0);
    for (unsigned at = threadIdx.x; at < count; at += blockDim.x) {
        const Product p = products[at];
        // The blocks that get a group less are not always the same.
        const unsigned block = (blockIdx.x + 37 * at) % gridDim.x, group_tiles = (p.lanes + 31) / 32;
        const unsigned first = p.groups * block / gridDim.x, groups = p.groups * (block + 1) / gridDim.x - first;
        const unsigned start = p.weights + mix(nonce ^ p.output) % p.expert_choices * p.expert_vectors;
        shares[at] = {start + first * vectors_of(p.lanes, p.lane_bytes), groups * group_tiles,
                      (0x7fffffffu + group_tiles) / group_tiles, (unsigned short)p.lanes, (unsigned char)p.lane_bytes,
                      (unsigned char)p.is_routed};
        all_ends[at] = {p.input, p.output + first, (unsigned short)min(p.input_vectors, p.column_vectors),
                        (unsigned short)(p.takes_input * p.column_vectors), (unsigned short)p.step, (unsigned char)p.format,
                        (unsigned char)p.ends_step};
    }
    __syncthreads();

    const Ring ring = {shared_address(barriers), shared_address(tiles), slots, 16 * slot_vectors};
    const unsigned warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0), warps = blockDim.x / 32 - FETCHERS;
    if (warp >= warps) return fetch(weights, shares, count, ring, warp - warps, ahead, inputs_taken);

    uint4* x = tiles + slots * slot_vectors;
    Cursor next = {warp, 0};
    unsigned index = warp, polls = 0;
    for (unsigned at = 0; at < count; ++at) {
        const Ends ends = all_ends[at];
        const Share share = shares[at];
        if (ends.column_vectors) take_input((const uint4*)activations + ends.input, ends, finished, x, 32 * warps, polls);
        synchronise(32 * warps);
        if (threadIdx.x == 0) inputs_taken = at + 1;
        switch (ends.format) {
            case 0: multiply<F16>(share, ring, next, index, warps, x, (int*)sums); break;
            case 1: multiply<Bf16>(share, ring, next, index, warps, x, (int*)sums); break;
            case 2: multiply<Q8_0>(share, ring, next, index, warps, x, (int*)sums); break;
            case 3: multiply<Q4_0>(share, ring, next, index, warps, x, (int*)sums); break;
            case 4: multiply<Q4_K>(share, ring, next, index, warps, x, (int*)sums); break;
            case 5: multiply<Q6_K>(share, ring, next, index, warps, x, (int*)sums); break;
            default: multiply<Mxfp4>(share, ring, next, index, warps, x, (int*)sums);
        }
        index -= share.tiles;
        const unsigned groups = share.group_of(share.tiles);
        unsigned* to = activations + ends.output + threadIdx.x;
        asm volatile("" : "+l"(to));  // As in `take_input`.
        synchronise(32 * warps);
        if (threadIdx.x == 32 * warps - 1 && ends.ends_step) atomicAdd(finished, 1);
        for (unsigned group = threadIdx.x; group < groups; group += 32 * warps, to += 32 * warps) {
            const int4 y = sums[group];
            const unsigned word = activations_of(y, nonce);
            asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
            outputs[ends.output + group] = y;
            sums[group] = make_int4(0, 0, 0, 0);
        }
    }
}
