// Work of a chosen length that stamps its own end, and the device's side of calibrating that stamp.
// generate: sync compute_75 12.2

#include "spin.cuh"
#include "stopwatch.cuh"

// `state` is a value that each launch carries on, and the count of launches.
extern "C" __global__ void spin(uint2* state, unsigned long long* end_ns, unsigned rounds, unsigned multiplier,
                                unsigned key) {
    const uint2 before = *state;
    unsigned value = before.x + key;
#pragma unroll 1
    for (unsigned round = 0; round < rounds; ++round) value = spin_round(value, multiplier);
    *state = make_uint2(value, before.y + 1);
    *end_ns = timer_ns();
}

// As in engine/measure/backend/cuda/calibration.rs.
struct SharedClocks {
    unsigned long long host_ns, rest_of_line[15], device_ns;
    long long lead_ns;
    unsigned long long step_ns, done;
};

extern "C" __global__ void handshake(volatile SharedClocks* clocks, unsigned cycles) {
    long long lead = -0x7fffffffffffffff;
    const long long start = clock64();
    do {
        const unsigned long long host_ns = clocks->host_ns;
        // The branch keeps the timer from being read before the load has returned.
        if (host_ns == 0) continue;
        const unsigned long long now = timer_ns();
        clocks->device_ns = now;
        lead = max(lead, (long long)(host_ns - now));
    } while (clock64() - start < cycles);
    clocks->lead_ns = lead;
    clocks->step_ns = timer_step();
    __threadfence_system();
    clocks->done = 1;
}
