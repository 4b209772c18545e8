// Keeps the device busy for a moment.
// generate: pause compute_75 12.2

extern "C" __global__ void pause(unsigned cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {
    }
}
