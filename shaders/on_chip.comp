// Reads a region of 16 KiB over and over, from L2 or from shared memory, as probes/memory/on_chip.rs defines it.
// generate: reread_l2 SHARED=0
// generate: reread_shared SHARED=1

#version 460
#extension GL_EXT_control_flow_attributes : require

const uint THREADS = 256, DEPTH = 4, REGION_VECTORS = THREADS * DEPTH;

layout(local_size_x = THREADS) in;
layout(push_constant) uniform Args { uint laps, regions, nonce; };
// Coherent loads pass L1 by.
layout(binding = 0) coherent buffer In { uvec4 source[]; };
layout(binding = 1) buffer Answers { uint answers[]; };

shared uint total;
#if SHARED
shared uvec4 region[REGION_VECTORS];
#define LOAD(AT) region[AT]
#else
#define LOAD(AT) source[start + AT]
#endif

uint scramble(uint x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
}

void main() {
    uint thread = gl_LocalInvocationIndex, start = gl_WorkGroupID.x % regions * REGION_VECTORS;
    if (thread == 0u) total = 0u;
#if SHARED
    for (uint at = thread; at < REGION_VECTORS; at += THREADS) region[at] = source[start + at];
#endif
    barrier();
    uvec4 sums = uvec4(0u);
    for (uint lap = 0u; lap < laps; ++lap) {
        // The offset is always 0. It keeps the compiler from loading once for all laps.
        uint first = thread + (lap & regions >> 31);
        uvec4 v[DEPTH];
        [[unroll]] for (uint step = 0u; step < DEPTH; ++step) v[step] = LOAD(first + step * THREADS);
        [[unroll]] for (uint step = 0u; step < DEPTH; ++step) sums = 5u * sums + v[step];
    }
    uint sum = 0u;
    [[unroll]] for (uint word = 0u; word < 4u; ++word) sum += sums[word] * (scramble(4u * thread + word) | 1u);
    atomicAdd(total, sum);
    barrier();
    if (thread == 0u) answers[gl_WorkGroupID.x] += total * (scramble(gl_WorkGroupID.x ^ nonce) | 1u);
}
