// A shader's own clocks, and the record that probes/stopwatch.rs reads. CLOCKS is 2 with the device's timer and the
// cycle counter, 1 with the counter alone, and 0 with neither.

#if CLOCKS >= 1
#extension GL_ARB_shader_clock : require
#define CYCLES clock2x32ARB().x
#else
#define CYCLES 0u
#endif
#if CLOCKS >= 2
#extension GL_EXT_shader_realtime_clock : require
#define TICKS clockRealtime2x32EXT().x
#else
#define TICKS 0u
#endif

// AMD's RDNA 2 and 3 count cycles in 20 bits, so the count is taken in short laps.
const uint COUNTER_MASK = 0xfffffu;
// Vulkan does not say where a workgroup runs.
const uint UNKNOWN_UNIT = 0xffffffffu;

struct Stopwatch {
    uint start_ticks, counter, cycles;
};

Stopwatch start_stopwatch() {
    return Stopwatch(TICKS, CYCLES, 0u);
}

void lap(inout Stopwatch watch) {
    uint now = CYCLES;
    watch.cycles += (now - watch.counter) & COUNTER_MASK;
    watch.counter = now;
}

uvec4 stop(inout Stopwatch watch, uint timer_step) {
    uint ticks = TICKS - watch.start_ticks;
    lap(watch);
    return uvec4(watch.cycles, ticks, timer_step, UNKNOWN_UNIT);
}

// The least that the timer moves by, or 0 if it stood still throughout.
uint timer_step() {
    uint least = 0u, last = TICKS;
    for (uint look = 0u, steps = 0u; CLOCKS >= 2 && look < 4096u && steps < 4u; ++look) {
        uint now = TICKS;
        if (now != last) {
            least = steps++ == 0u ? now - last : min(least, now - last);
            last = now;
        }
    }
    return least;
}
