#version 450
// Products by plain fused multiply-adds, as in kernels/fma.cu. A worker is 32 invocations, whatever a subgroup is.
// generate: fma_fp32 REAL=float
// generate: fma_fp64 REAL=double
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require

#include "product.glsl"

const uint STEPS = 2, SIDE = 4, REPEATS = 16;

layout(binding = 0) readonly buffer Operands { REAL values[]; };

uint word_of_float(float sum) { return floatBitsToUint(sum); }
#define word_of_double(sum) (unpackDouble2x32(sum).x + unpackDouble2x32(sum).y)
#define JOIN(a, b) a##b
#define WORD(type) JOIN(word_of_, type)

void main() {
    uint lane = gl_LocalInvocationIndex % 32, worker = gl_GlobalInvocationID.x / 32;
    REAL a[STEPS * SIDE], b[STEPS * SIDE];
    [[unroll]] for (uint at = 0; at < STEPS * SIDE; ++at) {
        a[at] = values[32 * at + lane];
        b[at] = values[32 * STEPS * SIDE + at];
    }
    uint history = 0;
    [[dont_unroll]] for (uint turn = 0; turn < rounds; ++turn) {
        // Without `precise`, a compiler may take the unchanging products out of the loop.
        precise REAL sums[SIDE * SIDE];
        [[unroll]] for (uint at = 0; at < SIDE * SIDE; ++at) sums[at] = REAL(0);
        [[dont_unroll]] for (uint pass = 0; pass < passes; ++pass) {
            [[unroll]] for (uint repeat = 0; repeat < REPEATS * STEPS; ++repeat) {
                uint first = repeat % STEPS * SIDE;
                [[unroll]] for (uint at = 0; at < SIDE * SIDE; ++at) {
                    sums[at] = fma(a[first + at / SIDE], b[first + at % SIDE], sums[at]);
                }
            }
        }
        uint digest = 0;
        [[unroll]] for (uint at = 0; at < SIDE * SIDE; ++at) digest += weighed(WORD(REAL)(sums[at]), at);
        history = remember(history, digest);
    }
    atomicAdd(answers[worker], answer(history, lane, worker));
}
