// What the matrix shaders share, as probes/mma/oracle.rs defines it. A workgroup has 128 invocations.

layout(local_size_x = 128) in;
layout(binding = 1) buffer Answers { uint answers[]; };
layout(push_constant) uniform Args { uint rounds, passes, nonce; };

uint scramble(uint x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
}

uint weighed(uint word, uint at) { return (word ^ (word >> 16) ^ 0x5bd1e995u) * (2 * at + 1); }

uint remember(uint history, uint digest) { return history * 0x9e3779b9u + digest; }

uint answer(uint history, uint lane, uint worker) {
    return history * (scramble(lane) | 1) * (scramble(worker ^ nonce) | 1);
}
