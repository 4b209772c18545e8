// Reads listed rows of a table, and gives a digest of each, as probes/file_page/table.rs defines it. A block is one
// warp, which takes one row at a time.
// generate: rows compute_75 12.2

constexpr unsigned DEPTH = 5;

extern "C" __global__ void read_rows(unsigned* digests, const uint4* table, const unsigned* list, unsigned count,
                                     unsigned first, unsigned row_vectors, unsigned nonce) {
#pragma unroll 1
    for (unsigned item = first + blockIdx.x; item < first + count; item += gridDim.x) {
        const uint4* row = table + (unsigned long long)list[item] * row_vectors;
        unsigned sum = 0;
        for (unsigned start = threadIdx.x; start < row_vectors; start += DEPTH * 32) {
            uint4 v[DEPTH];
#pragma unroll
            for (unsigned load = 0; load < DEPTH; ++load) {
                const unsigned at = start + load * 32;
                v[load] = at < row_vectors ? row[at] : make_uint4(0, 0, 0, 0);
            }
#pragma unroll
            for (unsigned load = 0; load < DEPTH; ++load) {
                const unsigned key = 8 * (start + load * 32) + 1;
                sum += (v[load].x ^ (v[load].x >> 16)) * key + (v[load].y ^ (v[load].y >> 16)) * (key + 2) +
                       (v[load].z ^ (v[load].z >> 16)) * (key + 4) + (v[load].w ^ (v[load].w >> 16)) * (key + 6);
            }
        }
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, distance);
        if (threadIdx.x == 0) digests[item] = sum + nonce * (2 * item + 3);
    }
}
