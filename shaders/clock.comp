// Each workgroup times its own work in cycles and in ticks. With `loads` its threads stream through an array; without,
// one thread works alone.
// generate: clock_timer CLOCKS=2
// generate: clock_counter CLOCKS=1

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
#include "stopwatch.glsl"

const uint DEPTH = 4;

layout(local_size_x = 256) in;
layout(binding = 0) buffer Sums { uint sums[]; };
layout(binding = 1) readonly buffer Source { uvec4 source[]; };
layout(binding = 2) buffer Records { uvec4 records[]; };
layout(push_constant) uniform Args { uint laps, rounds, loads, multiplier, nonce; };

void main() {
    bool leads = gl_LocalInvocationIndex == 0u;
    if (loads == 0u && !leads) return;
    uint threads = gl_NumWorkGroups.x * gl_WorkGroupSize.x, state = nonce + gl_WorkGroupID.x, sum = 0u;
    uint step_ticks = timer_step();
    Stopwatch watch = start_stopwatch();
    for (uint done = 0u, turn = 0u; done < laps * rounds; ++done, turn = turn + 1u == rounds ? 0u : turn + 1u) {
        [[unroll]] for (int steps = 0; steps < 16; ++steps) state = state * multiplier + 1u;
        if (loads != 0u) {
            [[unroll]] for (uint load = 0u; load < DEPTH; ++load) {
                uint at = (turn * DEPTH + load) * threads + gl_GlobalInvocationID.x;
                uvec4 v = source[at] * (8u * at + uvec4(1, 3, 5, 7));
                sum += v.x + v.y + v.z + v.w;
            }
        }
        lap(watch);
    }
    if (leads) records[gl_WorkGroupID.x] = stop(watch, step_ticks);
    atomicAdd(sums[gl_WorkGroupID.x], leads ? sum + state : sum);
}
