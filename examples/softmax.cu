// Softmax over each row of a matrix. A block of BLOCK threads takes one row, and keeps it in registers between its
// three passes, so the row is read from memory once.

#ifndef BLOCK
#define BLOCK 256
#endif
#ifndef COLUMNS
#define COLUMNS 4096
#endif

constexpr int PER_THREAD = (COLUMNS + BLOCK - 1) / BLOCK;

// Combines one value from each thread of the block, and gives every thread the result.
template <class Combine> __device__ float across_block(float value, Combine combine) {
    __shared__ float of_warp[BLOCK / 32];
    for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < BLOCK / 32; ++warp) value = combine(value, of_warp[warp]);
    return value;
}

__global__ void __launch_bounds__(BLOCK) softmax(const float *__restrict__ x, float *__restrict__ y) {
    const size_t row = (size_t)blockIdx.x * COLUMNS;
    float own[PER_THREAD], most = -3.4e38f, sum = 0;
#pragma unroll
    for (int at = 0; at < PER_THREAD; ++at) {
        const int column = at * BLOCK + threadIdx.x;
        own[at] = column < COLUMNS ? x[row + column] : -3.4e38f;
        most = fmaxf(most, own[at]);
    }
    most = across_block(most, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
    for (int at = 0; at < PER_THREAD; ++at) sum += own[at] = __expf(own[at] - most);
    const float scale = 1 / across_block(sum, [](float a, float b) { return a + b; });
#pragma unroll
    for (int at = 0; at < PER_THREAD; ++at) {
        const int column = at * BLOCK + threadIdx.x;
        if (column < COLUMNS) y[row + column] = own[at] * scale;
    }
}
