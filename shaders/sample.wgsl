// Two ways to copy words. `selftest` gives one to the `kernel` probe as a user's kernel, and the other as its reference.
// `Word` is declared before this text.

@group(0) @binding(0) var<storage, read> x: array<Word>;
@group(0) @binding(1) var<storage, read_write> y: array<Word>;
@group(0) @binding(2) var<uniform> words: u32;

@compute @workgroup_size(64)
fn sample_forward(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < words { y[id.x] = x[id.x]; }
}

@compute @workgroup_size(64)
fn sample_backward(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < words { y[words - 1u - id.x] = x[words - 1u - id.x]; }
}
