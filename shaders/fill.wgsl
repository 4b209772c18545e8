// Sets every word of a buffer. A workgroup covers 1,024 words.

struct Args {
    words: u32,
    word: u32,
}

override threads: u32;
var<immediate> args: Args;
@group(0) @binding(0) var<storage, read_write> out: array<u32>;

@compute @workgroup_size(threads)
fn fill(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let start = (id.y * grid.x + id.x) * 1024u;
    for (var at = start + thread; at < min(start + 1024u, args.words); at += threads) {
        out[at] = args.word;
    }
}
