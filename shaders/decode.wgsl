// One matrix-vector product of a token, with a workgroup for each group of four rows. Follows decode_formats.wgsl.

const PLACES = 128u;

override threads: u32;
var<workgroup> totals: array<atomic<i32>, 4>;

// Reads at PLACES places all over the next product, so that their addresses are already translated when it starts.
// The rare store, to a spare word, keeps the compiler from dropping the load.
fn touch_next_pages(thread: u32) {
    if weights[args.next_weights + thread * (args.next_vectors / PLACES)].x == args.nonce {
        activation_words[arrayLength(&activation_words) - 1u] = 0u;
    }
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
    // Several workgroups, so that every part of the device does it.
    if group < 32u && thread < PLACES && args.next_vectors > 0u {
        touch_next_pages(thread);
    }
    let start = args.weights + group * ((args.lanes * lane_bytes + 15u) / 16u);
    var sums = vec4(0);
    for (var place = thread; place < args.lanes; place += threads) {
        sums += sums_of(start, place);
    }
    sums = subgroupAdd(sums);
    if in_subgroup < 4u {
        atomicAdd(&totals[in_subgroup], select(sums.xy, sums.zw, in_subgroup >= 2u)[in_subgroup % 2u]);
    }
    workgroupBarrier();
    if thread == 0u {
        let y = vec4(atomicLoad(&totals[0]), atomicLoad(&totals[1]), atomicLoad(&totals[2]), atomicLoad(&totals[3]));
        outputs[args.output + group] = y;
        let bytes = ((vec4<u32>(y) + args.nonce) * 0x9e3779b9u) >> vec4(24u);
        activation_words[args.output + group] = pack4xU8(bytes) | ONES.x;
    }
}
