// The pattern and the tally of an array, as probes/memory/pattern.rs defines them. A workgroup covers
// threads * depth vectors, which divides a tile.

const TILE_VECTORS = 4096u;
const COUNTERS = 1024u;

struct Args {
    vectors: u32,
    first_tile: u32,
    seed: u32,
    nonce: u32,
}

override threads: u32;
override depth: u32;
var<immediate> args: Args;

struct Place {
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
}

// The index of the workgroup's first vector.
fn span_start(place: Place) -> u32 {
    return (place.id.y * place.grid.x + place.id.x) * threads * depth;
}

fn scramble(value: u32) -> u32 {
    var x = (value ^ (value >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

// The places in their tile of the four words of vector `at`.
fn word_places(at: u32) -> vec4<u32> {
    return vec4(4u * (at % TILE_VECTORS)) + vec4(0u, 1u, 2u, 3u);
}

fn pattern_vector(base: u32, at: u32) -> vec4<u32> {
    var x = vec4(base) + word_places(at) * 0x9e3779b9u;
    x = (x ^ (x >> vec4(16u))) * 0x7feb352du;
    return x ^ (x >> vec4(15u));
}

fn digest_vector(v: vec4<u32>, at: u32) -> u32 {
    return dot(v ^ (v >> vec4(16u)) ^ vec4(0x5bd1e995u), 2u * word_places(at) + 1u);
}
