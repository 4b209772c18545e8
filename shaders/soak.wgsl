// Checks the pattern that memory holds and writes the next, as probes/soak/pattern.rs defines them. A workgroup covers
// threads * DEPTH vectors, which divides a tile.

const DEPTH = 4u;
const TILE_VECTORS = 4096u;
const COUNTERS = 1024u;
const INVERTED = 1u;
const WALKING = 2u;
const UNKNOWN = 4u;
const MAX_LOGGED = 256u;

struct Args {
    vectors: u32,
    first_tile: u32,
    old_seed: u32,
    old_kind: u32,
    new_seed: u32,
    new_kind: u32,
    visit: u32,
    nonce: u32,
}

struct Report {
    sums: array<atomic<u32>, COUNTERS>,
    wrong: array<atomic<u32>, COUNTERS>,
    logged: atomic<u32>,
    log: array<array<u32, 3>, MAX_LOGGED>,
}

override threads: u32;
var<immediate> args: Args;
@group(0) @binding(0) var<storage, read_write> data: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> report: Report;

var<workgroup> total: atomic<u32>;
var<workgroup> total_wrong: atomic<u32>;

fn scramble(value: u32) -> u32 {
    var x = (value ^ (value >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

fn pattern(seed: u32, kind: u32, tile: u32, places: vec4<u32>) -> vec4<u32> {
    let stamp = scramble(tile ^ seed);
    let of_first = vec4(select(0u, stamp, places.x == 0u), 0u, 0u, 0u);
    var v: vec4<u32>;
    if (kind & WALKING) != 0u {
        v = (vec4(1u) << ((places + seed) & vec4(31u))) + of_first;
    } else {
        v = scramble(seed) + places * 0x9e3779b9u;
        v = (v ^ (v >> vec4(16u))) * 0x7feb352du;
        v = (v ^ (v >> vec4(15u))) + stamp - of_first;
    }
    return v ^ vec4(0u - (kind & INVERTED));
}

// Once the log is full its length is only read, so that a device whose every word is wrong does not queue on one
// atomic.
fn note_wrong(word: u32, found: u32) {
    atomicAdd(&total_wrong, 1u);
    if atomicLoad(&report.logged) < MAX_LOGGED {
        let slot = atomicAdd(&report.logged, 1u);
        if slot < MAX_LOGGED {
            report.log[slot] = array(args.visit, word, found);
        }
    }
}

// Gives the vector's part of its tile's digest.
fn renew(tile: u32, at: u32, found: vec4<u32>) -> u32 {
    let places = vec4(4u * (at % TILE_VECTORS)) + vec4(0u, 1u, 2u, 3u);
    let wanted = pattern(args.old_seed, args.old_kind, tile, places);
    data[at] = pattern(args.new_seed, args.new_kind, tile, places);
    if args.old_kind != UNKNOWN && any(found != wanted) {
        for (var lane = 0u; lane < 4u; lane++) {
            if found[lane] != wanted[lane] {
                note_wrong(4u * at + lane, found[lane]);
            }
        }
    }
    return dot(found, 2u * places + 1u);
}

@compute @workgroup_size(threads)
fn soak(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let start = (id.y * grid.x + id.x) * threads * DEPTH;
    if start + threads * DEPTH > args.vectors {
        return;
    }
    let tile = args.first_tile + start / TILE_VECTORS;
    let at = start + thread + threads * vec4(0u, 1u, 2u, 3u);
    let found = array(data[at.x], data[at.y], data[at.z], data[at.w]);
    atomicAdd(&total, renew(tile, at.x, found[0]) + renew(tile, at.y, found[1])
        + renew(tile, at.z, found[2]) + renew(tile, at.w, found[3]));
    workgroupBarrier();
    if thread == 0u && args.old_kind != UNKNOWN {
        let counter = tile * 33u % COUNTERS;
        atomicAdd(&report.sums[counter], atomicLoad(&total) * (scramble(tile ^ args.nonce) | 1u));
        if atomicLoad(&total_wrong) > 0u {
            atomicAdd(&report.wrong[counter], atomicLoad(&total_wrong));
        }
    }
}
