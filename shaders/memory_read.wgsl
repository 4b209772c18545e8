// Reads an array into its tally. Follows tiles.wgsl.

@group(0) @binding(0) var<storage, read_write> source: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> tally: array<atomic<u32>>;

var<workgroup> total: atomic<u32>;

@compute @workgroup_size(threads)
fn read(place: Place) {
    let start = span_start(place);
    var sum = 0u;
    // A loop with no test inside is unrolled, so that all of its loads are in flight at once.
    if start + threads * depth <= args.vectors {
        for (var step = 0u; step < depth; step++) {
            let at = start + step * threads + place.thread;
            sum += digest_vector(source[at], at);
        }
    } else {
        for (var at = start + place.thread; at < args.vectors; at += threads) {
            sum += digest_vector(source[at], at);
        }
    }
    atomicAdd(&total, sum);
    workgroupBarrier();
    if place.thread == 0u {
        let tile = args.first_tile + start / TILE_VECTORS;
        atomicAdd(&tally[tile * 33u % COUNTERS], atomicLoad(&total) * (scramble(tile ^ args.nonce) | 1u));
    }
}

// The same loads, used just enough that the compiler keeps them. It shows what the checksum costs.
@compute @workgroup_size(threads)
fn read_unchecked(place: Place) {
    var sum = vec4(0u);
    for (var step = 0u; step < depth; step++) {
        sum ^= source[min(span_start(place) + step * threads + place.thread, args.vectors - 1u)];
    }
    if (sum.x ^ sum.y ^ sum.z ^ sum.w) == args.nonce {
        atomicStore(&tally[0], args.nonce);
    }
}
