// saxpy as a grid-stride loop. Follows a line that declares `Vector`.

struct Args {
    accesses: u32,
    stride: u32,
    a: f32,
    blocks: u32,
}

override threads: u32;
var<immediate> args: Args;

@group(0) @binding(0) var<storage, read_write> y: array<Vector>;
@group(0) @binding(1) var<storage, read_write> x: array<Vector>;

@compute @workgroup_size(threads)
fn saxpy(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let block = id.y * grid.x + id.x;
    if block >= args.blocks {
        return;
    }
    for (var at = block * threads + thread; at < args.accesses; at += args.blocks * threads) {
        y[at * args.stride] += args.a * x[at * args.stride];
    }
}
