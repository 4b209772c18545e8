// A kernel's own clocks, and the record that probes/stopwatch.rs reads.
#pragma once

__device__ __forceinline__ unsigned long long timer_ns() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
    return now;
}

// The least that the timer moves by, or 0 if it stood still throughout.
__device__ inline unsigned timer_step() {
    unsigned least = 0, last = timer_ns();
    for (int look = 0, steps = 0; look < 4096 && steps < 4; ++look) {
        const unsigned now = timer_ns();
        if (now == last) continue;
        least = steps++ ? min(least, now - last) : now - last;
        last = now;
    }
    return least;
}

struct Record {
    unsigned cycles, ticks, step, unit;
};

struct Stopwatch {
    unsigned long long start_ns = timer_ns();
    long long start_cycles = clock64();

    __device__ Record stop(unsigned step) const {
        const unsigned ticks = timer_ns() - start_ns, cycles = clock64() - start_cycles;
        unsigned unit;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
        return {cycles, ticks, step, unit};
    }
};
