// Reads listed rows of a table, and gives a digest of each, as probes/file_page/table.rs defines it. A workgroup takes
// one row at a time.

struct Args {
    count: u32,
    first: u32,
    row_vectors: u32,
    nonce: u32,
}

const DEPTH = 5u;

override threads: u32;
var<immediate> args: Args;
@group(0) @binding(0) var<storage, read_write> digests: array<u32>;
@group(0) @binding(1) var<storage, read_write> table: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> list: array<u32>;

var<workgroup> total: atomic<u32>;

@compute @workgroup_size(threads)
fn read_rows(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var item = args.first + id.y * grid.x + id.x; item < args.first + args.count; item += grid.x * grid.y) {
        let row = list[item] * args.row_vectors;
        var sum = 0u;
        for (var start = thread; start < args.row_vectors; start += DEPTH * threads) {
            // Clamped, with no branch, so that all of the loads are in flight at once.
            for (var load = 0u; load < DEPTH; load++) {
                let at = start + load * threads;
                let v = table[row + min(at, args.row_vectors - 1u)];
                let part = dot(v ^ (v >> vec4(16u)), vec4(8u * at) + vec4(1u, 3u, 5u, 7u));
                sum += select(0u, part, at < args.row_vectors);
            }
        }
        atomicAdd(&total, sum);
        workgroupBarrier();
        if thread == 0u {
            digests[item] = atomicExchange(&total, 0u) + args.nonce * (2u * item + 3u);
        }
        workgroupBarrier();
    }
}
