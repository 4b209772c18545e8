// Each block times its own work in cycles and in nanoseconds. With `loads` its threads stream through an array;
// without, one thread works alone.
// generate: clock compute_75 12.2

#include "spin.cuh"
#include "stopwatch.cuh"

constexpr unsigned DEPTH = 4;

extern "C" __global__ void __launch_bounds__(256, 4)
    count_cycles(unsigned* sums, const uint4* in, Record* records, unsigned laps, unsigned rounds, unsigned loads,
                 unsigned multiplier, unsigned nonce) {
    if (!loads && threadIdx.x) return;
    const unsigned step = threadIdx.x ? 0 : timer_step();
    const unsigned threads = gridDim.x * blockDim.x, thread = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned state = nonce + blockIdx.x, sum = 0;
    const Stopwatch watch{};
    for (unsigned lap = 0; lap < laps; ++lap) {
#pragma unroll 1
        for (unsigned round = 0; round < rounds; ++round) {
            state = spin_round(state, multiplier);
            if (!loads) continue;
            const unsigned first = round * DEPTH * threads + thread;
            uint4 v[DEPTH];
#pragma unroll
            for (unsigned load = 0; load < DEPTH; ++load) v[load] = __ldcs(in + first + load * threads);
#pragma unroll
            for (unsigned load = 0; load < DEPTH; ++load) {
                const unsigned key = 8 * (first + load * threads) + 1;
                sum += v[load].x * key + v[load].y * (key + 2) + v[load].z * (key + 4) + v[load].w * (key + 6);
            }
        }
    }
    if (threadIdx.x == 0) records[blockIdx.x] = watch.stop(step);
    atomicAdd(sums + blockIdx.x, threadIdx.x ? sum : sum + state);
}
