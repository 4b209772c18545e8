// Runs `mma.sp` once in each format on random registers, and prints those and the sums. It knows nothing of layouts.
// The tests hold their model of the instruction to its output, tests/fixtures/mma-sp-hopper.txt. To make that again:
//
//     nvcc -arch=sm_90 record_sparse.cu -o record && ./record
#include <cstdio>
#include <random>
#include <vector>

// Register by register, then lane by lane: 4 of A, 4 of B, the metadata, and then 4 of sums.
constexpr int B = 4 * 32, METADATA = 8 * 32, SUMS = 9 * 32, WORDS = 13 * 32;

#define KERNEL(NAME, FORM)                                                                                   \
    __global__ void NAME(unsigned* words) {                                                                  \
        unsigned *r = words + threadIdx.x, d[4] = {};                                                        \
        asm("mma.sp::ordered_metadata.sync.aligned." FORM                                                    \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"             \
            : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                 \
            : "r"(r[0]), "r"(r[32]), "r"(r[64]), "r"(r[96]), "r"(r[B]), "r"(r[B + 32]), "r"(r[B + 64]),      \
              "r"(r[B + 96]), "r"(r[METADATA]));                                                             \
        for (int at = 0; at < 4; ++at) r[SUMS + 32 * at] = d[at];                                            \
    }

KERNEL(fp16, "m16n8k32.row.col.f32.f16.f16.f32")
KERNEL(bf16, "m16n8k32.row.col.f32.bf16.bf16.f32")
KERNEL(tf32, "m16n8k16.row.col.f32.tf32.tf32.f32")
KERNEL(fp8, "m16n8k64.row.col.f32.e4m3.e4m3.f32")
KERNEL(int8, "m16n8k64.row.col.s32.s8.s8.s32")
KERNEL(int4s, "m16n8k128.row.col.s32.s4.s4.s32")

using Choices = std::vector<unsigned>;

// `values` are the bits of a few small integers, and `patterns` the metadata that the manual allows.
void record(const char* name, void (*kernel)(unsigned*), int bits, Choices values, Choices patterns) {
    static std::mt19937 random;
    unsigned words[WORDS] = {}, *on_device;
    for (int at = 0; at < SUMS; ++at) {
        const Choices& choices = at < METADATA ? values : patterns;
        for (int bit = 0; bit < 32; bit += at < METADATA ? bits : 4) words[at] |= choices[random() % choices.size()] << bit;
    }
    cudaMalloc(&on_device, sizeof words);
    cudaMemcpy(on_device, words, sizeof words, cudaMemcpyDefault);
    kernel<<<1, 32>>>(on_device);
    if (cudaMemcpy(words, on_device, sizeof words, cudaMemcpyDefault) != cudaSuccess) exit(1);
    printf("%s", name);
    for (unsigned word : words) printf(" %x", word);
    printf("\n");
}

int main() {
    const Choices two_of_four = {0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110};
    record("fp16", fp16, 16, {0x3c00, 0x4000, 0x4200, 0xbc00, 0xc000}, two_of_four);
    record("bf16", bf16, 16, {0x3f80, 0x4000, 0x4040, 0xbf80, 0xc000}, two_of_four);
    record("tf32", tf32, 32, {0x3f800000, 0x40000000, 0x40400000, 0xbf800000, 0xc0000000}, {0b0100, 0b1110});
    record("fp8", fp8, 8, {0x38, 0x40, 0x44, 0xb8, 0xc0}, two_of_four);
    record("int8", int8, 8, {1, 2, 3, 0xff, 0xfe}, two_of_four);
    record("int4", int4s, 4, {1, 2, 3, 0xf, 0xe}, two_of_four);
}
