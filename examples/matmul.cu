// C = A × B, for square matrices in row order whose side is a multiple of TILE and of DEPTH.

// A block works out TILE × TILE elements of C, and each of its threads EACH × EACH of those, in registers. The block
// walks along its rows of A and its columns of B, and stages DEPTH of each at a time in shared memory.
template <int TILE, int EACH, int DEPTH>
__global__ void __launch_bounds__(TILE * TILE / (EACH * EACH))
    tiled(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c, int n) {
    constexpr int SIDE = TILE / EACH;
    // A is stored transposed, and padded so that those stores spread over the banks.
    __shared__ __align__(16) float a_tile[DEPTH][TILE + 4], b_tile[DEPTH][TILE];
    const int thread = threadIdx.y * SIDE + threadIdx.x, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    float sums[EACH][EACH] = {};

    for (int start = 0; start < n; start += DEPTH) {
#pragma unroll
        for (int at = thread; at < TILE * DEPTH; at += SIDE * SIDE) {
            a_tile[at % DEPTH][at / DEPTH] = a[(size_t)(top + at / DEPTH) * n + start + at % DEPTH];
            b_tile[at / TILE][at % TILE] = b[(size_t)(start + at / TILE) * n + left + at % TILE];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
#pragma unroll
                for (int j = 0; j < EACH; ++j) {
                    sums[i][j] += a_tile[k][threadIdx.y * EACH + i] * b_tile[k][j * SIDE + threadIdx.x];
                }
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
#pragma unroll
        for (int j = 0; j < EACH; ++j) {
            c[(size_t)(top + threadIdx.y * EACH + i) * n + left + j * SIDE + threadIdx.x] = sums[i][j];
        }
    }
}

// The reference: a thread for each element, and nothing to get wrong.
__global__ void plain(const float *a, const float *b, float *c, int n) {
    const size_t row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    double sum = 0;
    for (size_t k = 0; k < n; ++k) sum += (double)a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
