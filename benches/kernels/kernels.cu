// The kernels of timing.kdl and tuning.kdl.

#ifndef each
#define each 1
#endif

// y = 2x + 1. A thread takes `each` elements, a block's width apart.
extern "C" __global__ void scale(const float *x, float *y, int n) {
#pragma unroll
    for (int step = 0; step < each; ++step) {
        const int at = (blockIdx.x * each + step) * blockDim.x + threadIdx.x;
        if (at < n) y[at] = 2 * x[at] + 1;
    }
}

extern "C" __global__ void plain_scale(const float *x, float *y, int n) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) y[at] = x[at] + x[at] + 1;
}

// A chain of multiply-adds, whose time does not depend on memory.
extern "C" __global__ void chain(const unsigned *x, unsigned *y, int steps) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned value = x[at];
    for (int step = 0; step < steps; ++step) value = value * value + step;
    y[at] = value + x[at];
}

extern "C" __global__ void plain_chain(const unsigned *x, unsigned *y, int steps) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    y[at] = x[at];
    for (int step = 0; step < steps; ++step) y[at] = y[at] * y[at] + step;
    y[at] += x[at];
}
