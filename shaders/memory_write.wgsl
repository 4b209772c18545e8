// Writes an array. Follows tiles.wgsl.

@group(0) @binding(0) var<storage, read_write> out: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> source: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> scaled: array<vec4<u32>>;

// The first word of each tile carries the launch's nonce.
fn put(at: u32, v: vec4<u32>) {
    if at < args.vectors {
        out[at] = v + vec4(select(0u, args.nonce, at % TILE_VECTORS == 0u), 0u, 0u, 0u);
    }
}

// Where a load goes. Clamping it, with no branch, lets all of a thread's loads be in flight at once.
fn inside(at: u32) -> u32 {
    return min(at, max(args.vectors, 1u) - 1u);
}

@compute @workgroup_size(threads)
fn write(place: Place) {
    let start = span_start(place);
    let base = scramble(scramble(args.first_tile + start / TILE_VECTORS) ^ args.seed);
    for (var step = 0u; step < depth; step++) {
        let at = start + step * threads + place.thread;
        put(at, pattern_vector(base, at));
    }
}

@compute @workgroup_size(threads)
fn copy(place: Place) {
    let first = span_start(place) + place.thread;
    var v: array<vec4<u32>, 8>;
    for (var step = 0u; step < depth; step++) {
        v[step] = source[inside(first + step * threads)];
    }
    for (var step = 0u; step < depth; step++) {
        put(first + step * threads, v[step]);
    }
}

// `seed` is the scalar.
@compute @workgroup_size(threads)
fn triad(place: Place) {
    let first = span_start(place) + place.thread;
    var v: array<vec4<u32>, 8>;
    for (var step = 0u; step < depth; step++) {
        let at = inside(first + step * threads);
        v[step] = source[at] + args.seed * scaled[at];
    }
    for (var step = 0u; step < depth; step++) {
        put(first + step * threads, v[step]);
    }
}
