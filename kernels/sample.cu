// Two ways to copy words. `selftest` gives one to the `kernel` probe as a user's kernel, and the other as its reference.
// generate: sample compute_75 12.2

extern "C" __global__ void sample_forward(const unsigned *x, unsigned *y, unsigned words) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < words) y[at] = x[at];
}

extern "C" __global__ void sample_backward(const unsigned *x, unsigned *y, unsigned words) {
    const unsigned at = words - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
    if (at < words) y[at] = x[at];
}
