// The sum of an array. Each workgroup adds up its part in shared memory, and then adds that to the total.

override BLOCK: u32 = 256;
// The vectors that each thread reads.
override EACH: u32 = 8;

@group(0) @binding(0) var<storage, read> x: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;

var<workgroup> sums: array<u32, BLOCK>;

@compute @workgroup_size(BLOCK)
fn reduce(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var own = vec4(0u);
    for (var turn = 0u; turn < EACH; turn++) {
        let at = (group.x * EACH + turn) * BLOCK + thread;
        if at < arrayLength(&x) { own += x[at]; }
    }
    sums[thread] = own.x + own.y + own.z + own.w;
    for (var half = BLOCK / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if thread < half { sums[thread] += sums[thread + half]; }
    }
    if thread == 0u { atomicAdd(&total, sums[0]); }
}

// The reference: each thread adds its own vectors to the total.
@compute @workgroup_size(64)
fn plain(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    var own = 0u;
    for (var at = id.x; at < arrayLength(&x); at += grid.x * 64u) { own += dot(x[at], vec4(1u)); }
    atomicAdd(&total, own);
}
