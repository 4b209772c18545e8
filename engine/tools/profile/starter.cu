// Run `echolock profile kernel.cu --watch`, change one thing, and save.
//
// To try: STRIDE 8, which wastes bandwidth; BLOCKS 4, which starves the GPU; float in the place of float4.

#include <cstdio>
#include <cstdlib>

using Vector = float4;
constexpr int BYTES = 256 << 20;
constexpr int STRIDE = 1;
constexpr int COUNT = BYTES / sizeof(Vector) / STRIDE;
constexpr int THREADS = 256;
constexpr int BLOCKS = (COUNT + THREADS - 1) / THREADS;

__global__ void saxpy(float a, const Vector* __restrict__ x, Vector* __restrict__ y) {
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < COUNT; at += gridDim.x * blockDim.x) {
        Vector from = x[at * STRIDE], to = y[at * STRIDE];
        for (int lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) {
            reinterpret_cast<float*>(&to)[lane] += a * reinterpret_cast<float*>(&from)[lane];
        }
        y[at * STRIDE] = to;
    }
}

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(error));
        std::exit(1);
    }
}

int main() {
    Vector *x, *y;
    check(cudaMalloc(&x, BYTES));
    check(cudaMalloc(&y, BYTES));
    // Bytes of 0x40 make a float of about 3.004.
    check(cudaMemset(x, 0x40, BYTES));
    check(cudaMemset(y, 0, BYTES));

    saxpy<<<BLOCKS, THREADS>>>(2.0f, x, y);
    check(cudaGetLastError());

    // A fast wrong answer is no use.
    float input, result;
    check(cudaMemcpy(&input, x + (COUNT - 1) * STRIDE, sizeof(float), cudaMemcpyDeviceToHost));
    check(cudaMemcpy(&result, y + (COUNT - 1) * STRIDE, sizeof(float), cudaMemcpyDeviceToHost));
    if (result != 2.0f * input) {
        std::fprintf(stderr, "wrong answer: %g, not %g\n", result, 2.0f * input);
        return 1;
    }
}
