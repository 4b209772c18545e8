#version 450
// Products by cooperative matrices, in the shapes that NVIDIA, AMD, Intel and lavapipe list. A worker is a subgroup.
// The driver picks their size, so a workgroup always does the work of 16, however many it has.
// generate: fp16_16x16x16 FP16 M=16 N=16 K=16
// generate: fp16_8x16x16 FP16 M=8 N=16 K=16
// generate: fp16_8x8x16 FP16 M=8 N=8 K=16
// generate: fp16_8x8x8 FP16 M=8 N=8 K=8
// generate: bf16_16x16x16 BF16 M=16 N=16 K=16
// generate: bf16_8x16x16 BF16 M=8 N=16 K=16
// generate: bf16_8x8x16 BF16 M=8 N=8 K=16
// generate: fp8_16x16x32 FP8 M=16 N=16 K=32
// generate: fp8_16x16x16 FP8 M=16 N=16 K=16
// generate: int8_16x16x32 INT8 M=16 N=16 K=32
// generate: int8_16x16x16 INT8 M=16 N=16 K=16
// generate: int8_8x16x32 INT8 M=8 N=16 K=32
// generate: int8_8x8x32 INT8 M=8 N=8 K=32
// generate: int8_8x8x8 INT8 M=8 N=8 K=8
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#pragma use_vulkan_memory_model

#if defined(FP16)
#define OPERAND float16_t
#define PER_WORD 2
#elif defined(BF16)
#extension GL_EXT_bfloat16 : require
#define OPERAND bfloat16_t
#define PER_WORD 2
#elif defined(FP8)
#extension GL_EXT_float_e4m3 : require
#define OPERAND floate4m3_t
#define PER_WORD 4
#else
#define OPERAND int8_t
#define PER_WORD 4
#endif

#ifdef INT8
#define SUM int
#define WORD uint
#else
#define SUM float
#define WORD floatBitsToUint
#endif

#include "product.glsl"

const uint WORKERS = 16, STEPS = 2, SIDE = 2, ROW_WORDS = K / PER_WORD;

layout(binding = 0) readonly buffer Operands { uint operands[]; };

// Vulkan does not say which invocation holds which element, so a tile is stored here and read back by position.
shared SUM tiles[WORKERS * M * N];

#define Sums coopmat<SUM, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

void synchronise() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

void main() {
    coopmat<OPERAND, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a[STEPS * SIDE];
    coopmat<OPERAND, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b[STEPS * SIDE];
    [[unroll]] for (uint at = 0; at < STEPS * SIDE; ++at) {
        uint b_row = STEPS * SIDE * M + at * N;
        coopMatLoad(a[at], operands, at * M * ROW_WORDS, ROW_WORDS, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(b[at], operands, b_row * ROW_WORDS, ROW_WORDS, gl_CooperativeMatrixLayoutColumnMajor);
    }
    uint scratch = gl_SubgroupID * M * N;
    [[dont_unroll]] for (uint slot = gl_SubgroupID; slot < WORKERS; slot += gl_NumSubgroups) {
        uint history = 0;
        [[dont_unroll]] for (uint turn = 0; turn < rounds; ++turn) {
            Sums sums[SIDE * SIDE];
            [[unroll]] for (uint tile = 0; tile < SIDE * SIDE; ++tile) sums[tile] = Sums(0);
            [[dont_unroll]] for (uint pass = 0; pass < passes; ++pass) {
                [[unroll]] for (uint at = 0; at < STEPS * SIDE * SIDE; ++at) {
                    uint first = at / (SIDE * SIDE) * SIDE, tile = at % (SIDE * SIDE);
                    sums[tile] = coopMatMulAdd(a[first + tile / SIDE], b[first + tile % SIDE], sums[tile]);
                }
            }
            uint digest = 0;
            [[unroll]] for (uint tile = 0; tile < SIDE * SIDE; ++tile) {
                coopMatStore(sums[tile], tiles, scratch, N, gl_CooperativeMatrixLayoutRowMajor);
                synchronise();
                for (uint at = gl_SubgroupInvocationID; at < M * N; at += 128 / gl_NumSubgroups) {
                    digest += weighed(WORD(tiles[scratch + at]), tile * M * N + at);
                }
                synchronise();
            }
            history = remember(history, digest);
        }
        uint worker = gl_WorkGroupID.x * WORKERS + slot;
        atomicAdd(answers[worker], answer(history, 0, worker), gl_ScopeQueueFamily, 0, 0);
    }
}
