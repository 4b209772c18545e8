// One matrix-vector product of a token, with a workgroup for each group of four rows. Follows decode_formats.wgsl.

struct Args {
    groups: u32,
    format: u32,
    lane_bytes: u32,
    lanes: u32,
    weights: u32,
    input: u32,
    input_vectors: u32,
    // In groups.
    output: u32,
    nonce: u32,
}

var<immediate> args: Args;
var<workgroup> totals: array<atomic<i32>, 4>;

fn activation_vector(at: u32) -> vec4<u32> {
    return activations[at];
}

@compute @workgroup_size(threads)
fn multiply(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_invocation_id) in_subgroup: u32,
) {
    let group = id.y * grid.x + id.x;
    if group >= args.groups {
        return;
    }
    shape = Shape(args.format, args.lane_bytes, args.lanes, args.input, args.input_vectors);
    var sums = vec4(0);
    for (var place = thread; place < args.lanes; place += threads) {
        sums += sums_of(args.weights + group * group_vectors(), place);
    }
    sums = subgroupAdd(sums);
    if in_subgroup < 4u {
        atomicAdd(&totals[in_subgroup], select(sums.xy, sums.zw, in_subgroup >= 2u)[in_subgroup % 2u]);
    }
    workgroupBarrier();
    if thread == 0u {
        let y = vec4(atomicLoad(&totals[0]), atomicLoad(&totals[1]), atomicLoad(&totals[2]), atomicLoad(&totals[3]));
        send(args.output + group, y, args.nonce);
    }
}
