// Work of a chosen length, as probes/spin.rs defines it.
#pragma once

// The multiplier is an argument, so that the compiler cannot fold the steps into one.
__device__ __forceinline__ unsigned spin_round(unsigned state, unsigned multiplier) {
#pragma unroll
    for (int step = 0; step < 16; ++step) state = state * multiplier + 1;
    return state;
}
