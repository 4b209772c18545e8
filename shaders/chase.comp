// A chain of dependent loads, as probes/pointer_chase/chain.rs defines it. A node holds the index of the next one's
// word.
// generate: chase_address CLOCKS=2 BY_ADDRESS
// generate: chase_timer CLOCKS=2
// generate: chase_counter CLOCKS=1
// generate: chase_plain CLOCKS=0
// generate: chase_link CLOCKS=0 LINK

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
#ifdef BY_ADDRESS
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#include "stopwatch.glsl"

const uint LEG = 32;
// Reading the counter costs as much as two hops in L1. With this many legs between, a hop may take 8,192 cycles.
const uint LEGS_PER_LAP = 4;

layout(local_size_x = 256) in;
layout(push_constant) uniform Args {
    uint nodes, stride_words, skew_mask, seed;
#ifndef LINK
    uint start, swept, legs, nonce;
#endif
#ifdef BY_ADDRESS
    uint64_t address;
#endif
};

uint scramble(uint x, uint bits, uint key) {
    uint mask = (1u << bits) - 1u, shift = bits / 2u + 1u;
    x = (x * 0x9e3779b9u + key) & mask;
    x = ((x ^ (x >> shift)) * 0x7feb352du + (key >> 11)) & mask;
    x = ((x ^ (x >> shift)) * 0x846ca68bu) & mask;
    return x ^ (x >> shift);
}

// The word of the node at this place in the cycle.
uint word(uint place) {
    uint node = place;
    if (seed != 0u) {
        uint bits = findMSB(nodes), rest = nodes - (1u << bits);
        if (node >> bits == 0u) node = scramble(node, bits, seed);
        if (node >= rest) node = rest + scramble(node - rest, bits, ~seed);
        if (node >> bits == 0u) node = scramble(node, bits, seed * 3u);
    }
    return node * stride_words + ((node * 0x9e3779b9u >> 7) & skew_mask);
}

#ifdef LINK

layout(binding = 0) buffer Memory { uint memory[]; };

void main() {
    uint place = gl_WorkGroupID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;
    if (place < nodes) memory[word(place)] = word(place + 1u == nodes ? 0u : place + 1u);
}

#else

layout(binding = 0) buffer Out { uint end, checksum, swept_sum; } result;
layout(binding = 1) buffer Memory { uint memory[]; };
layout(binding = 2) buffer Record { uvec4 record; };

// Indexing a bound buffer adds 20 cycles to each hop on an H200, and a pointer adds none.
#ifdef BY_ADDRESS
layout(buffer_reference, buffer_reference_align = 4) buffer Node { uint next; };
#define NODE(AT) Node(address + uint64_t(AT) * 4ul).next
#else
#define NODE(AT) memory[AT]
#endif

// One workgroup. It first touches `swept` nodes, in the cycle's order from `start`, and then one thread walks.
void main() {
    uint sum = 0u;
    for (uint done = gl_LocalInvocationIndex; done < swept; done += gl_WorkGroupSize.x) {
        uint place = start + done;
        sum += memory[word(place < nodes ? place : place - nodes)];
    }
    atomicAdd(result.swept_sum, sum);
    barrier();
    if (gl_LocalInvocationIndex != 0u) return;

    uint at = word(start), checksum = nonce;
    Stopwatch watch = start_stopwatch();
    for (uint leg = 0u; leg < legs; lap(watch)) {
        [[dont_unroll]] for (uint last = min(leg + LEGS_PER_LAP, legs); leg < last; ++leg) {
            checksum = checksum * 0x9e3779b9u + at;
            [[unroll]] for (uint hop = 0u; hop < LEG; ++hop) at = NODE(at);
        }
    }
    result.end = at;
    record = stop(watch, 0u);
    result.checksum = checksum;
    // Never true. RADV takes a buffer that nothing writes for a constant one, and walks it through the scalar cache.
    if (nodes == 0u) NODE(at) = checksum;
}

#endif
