// One lane's part of a matrix-vector product, in each format. probes/decode/chain.rs defines the product, and
// probes/decode/format.rs the tiles.

// Offsets and lengths are in 16-byte vectors, and `output` is in groups of four rows.
struct Args {
    groups: u32,
    // For the CPU's kernel. A pipeline has its own.
    format: u32,
    lanes: u32,
    weights: u32,
    input: u32,
    input_vectors: u32,
    output: u32,
    nonce: u32,
    // The weights of the next product, if they are known.
    next_weights: u32,
    next_vectors: u32,
}

override format: u32;
override lane_bytes: u32;
var<immediate> args: Args;

@group(0) @binding(0) var<storage, read> weights: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read> fields: array<vec2<u32>>;
@group(0) @binding(2) var<storage, read_write> outputs: array<vec4<i32>>;
@group(0) @binding(3) var<storage, read_write> activations: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read_write> activation_words: array<u32>;

const ONES = vec4(0x01010101u);
const NIBBLES = vec4(0x0f0f0f0fu);

// One thread's columns of one tile.
struct Lane {
    // Where the tile's quants end.
    fields: u32,
    lanes: u32,
    lane: u32,
    // Its place in the whole row.
    place: u32,
    rows: array<vec4<u32>, 4>,
}

// The input repeats if it is shorter than a row. Floats divide faster than integers, and are exact at these sizes.
fn input(at: u32) -> vec4<u32> {
    let repeats = u32((f32(at) + 0.5) / f32(args.input_vectors));
    return activations[args.input + at - repeats * args.input_vectors];
}

fn dot16(w: vec4<u32>, x: vec4<u32>) -> i32 {
    return dot4I8Packed(w.x, x.x) + dot4I8Packed(w.y, x.y) + dot4I8Packed(w.z, x.z) + dot4I8Packed(w.w, x.w);
}

fn dot_nibbles(w: vec4<u32>, low: vec4<u32>, high: vec4<u32>) -> i32 {
    return dot16(w & NIBBLES, low) + dot16((w >> vec4(4u)) & NIBBLES, high);
}

fn whole_halves(words: vec2<u32>) -> vec4<i32> {
    return vec4<i32>(vec4(unpack2x16float(words.x), unpack2x16float(words.y)));
}

fn widen(words: vec2<u32>) -> vec4<f32> {
    if format == 0u {
        return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
    }
    return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}

// Eight whole numbers times eight bytes stay under 2^24, so the sum is exact.
fn row_of_floats(w: vec4<u32>, low: vec4<f32>, high: vec4<f32>) -> i32 {
    return i32(dot(widen(w.xy), low) + dot(widen(w.zw), high));
}

fn floats(it: Lane) -> vec4<i32> {
    let both = input(it.place / 2u);
    let x = select(both.xy, both.zw, it.place % 2u == 1u);
    let low = vec4<f32>(unpack4xI8(x.x));
    let high = vec4<f32>(unpack4xI8(x.y));
    return vec4(row_of_floats(it.rows[0], low, high), row_of_floats(it.rows[1], low, high),
                row_of_floats(it.rows[2], low, high), row_of_floats(it.rows[3], low, high));
}

fn q8_0(it: Lane) -> vec4<i32> {
    let scales = fields[2u * it.fields + it.lane / 2u];
    let x = input(it.place);
    return whole_halves(scales) * vec4(dot16(it.rows[0], x), dot16(it.rows[1], x), dot16(it.rows[2], x), dot16(it.rows[3], x));
}

fn rows_of_nibbles(it: Lane, low: vec4<u32>, high: vec4<u32>) -> vec4<i32> {
    return vec4(dot_nibbles(it.rows[0], low, high), dot_nibbles(it.rows[1], low, high),
                dot_nibbles(it.rows[2], low, high), dot_nibbles(it.rows[3], low, high));
}

fn q4_0(it: Lane) -> vec4<i32> {
    let scales = fields[2u * it.fields + it.lane];
    let low = input(2u * it.place);
    let high = input(2u * it.place + 1u);
    return whole_halves(scales) * (rows_of_nibbles(it, low, high) - 8 * (dot16(ONES, low) + dot16(ONES, high)));
}

// The factors of a lane's sum of products, and of its sum of inputs.
fn q4_k_factors(header: vec4<u32>, lane: u32) -> vec2<i32> {
    let bytes = header.yzw >> vec3(lane % 4u * 8u);
    let later = (vec2(bytes.z, bytes.z >> 4u) & vec2(15u)) | ((bytes.xy >> vec2(2u)) & vec2(48u));
    return vec2<i32>(unpack2x16float(header.x)) * vec2<i32>(select(bytes.xy & vec2(63u), later, lane % 8u >= 4u));
}

fn q4_k(it: Lane) -> vec4<i32> {
    let headers = it.fields + it.lane / 8u * 4u;
    let a = q4_k_factors(weights[headers], it.lane);
    let b = q4_k_factors(weights[headers + 1u], it.lane);
    let c = q4_k_factors(weights[headers + 2u], it.lane);
    let d = q4_k_factors(weights[headers + 3u], it.lane);
    let low = input(2u * it.place);
    let high = input(2u * it.place + 1u);
    let total = dot16(ONES, low) + dot16(ONES, high);
    return vec4(a.x, b.x, c.x, d.x) * rows_of_nibbles(it, low, high) - vec4(a.y, b.y, c.y, d.y) * total;
}

fn half_of_q6_k(nibbles: vec4<u32>, top: u32, x: vec4<u32>) -> i32 {
    let high = vec4(top << 4u, top << 2u, top, top >> 2u) & vec4(0x30303030u);
    return dot16((nibbles & NIBBLES) | high, x) - 32 * dot16(ONES, x);
}

fn row_of_q6_k(w: vec4<u32>, tops: vec2<u32>, scales: vec2<i32>, low: vec4<u32>, high: vec4<u32>) -> i32 {
    return scales.x * half_of_q6_k(w, tops.x, low) + scales.y * half_of_q6_k(w >> vec4(4u), tops.y, high);
}

fn q6_k(it: Lane) -> vec4<i32> {
    let first = weights[it.fields + it.lane];
    let second = weights[it.fields + it.lanes + it.lane];
    let scales = fields[2u * it.fields + 4u * it.lanes + it.lane];
    let shared_scales = fields[2u * it.fields + 5u * it.lanes + it.lane / 8u];
    let low = input(2u * it.place);
    let high = input(2u * it.place + 1u);
    return whole_halves(shared_scales) * vec4(row_of_q6_k(it.rows[0], first.xy, unpack4xI8(scales.x).xy, low, high),
                                              row_of_q6_k(it.rows[1], first.zw, unpack4xI8(scales.x).zw, low, high),
                                              row_of_q6_k(it.rows[2], second.xy, unpack4xI8(scales.y).xy, low, high),
                                              row_of_q6_k(it.rows[3], second.zw, unpack4xI8(scales.y).zw, low, high));
}

// The low nibbles as E2M1. Up to 4 a nibble is its own doubled value; 5, 6 and 7 are 6, 8 and 12.
fn half_of_mxfp4(nibbles: vec4<u32>, x: vec4<u32>) -> i32 {
    let more = nibbles & (((nibbles >> vec4(2u)) & ONES) * 3u);
    let size = (nibbles & (ONES * 7u)) + more + (more & (more << vec4(1u)));
    return dot16(size, x) - 2 * dot16(size & (((nibbles >> vec4(3u)) & ONES) * 15u), x);
}

fn row_of_mxfp4(w: vec4<u32>, low: vec4<u32>, high: vec4<u32>) -> i32 {
    return half_of_mxfp4(w, low) + half_of_mxfp4(w >> vec4(4u), high);
}

fn mxfp4(it: Lane) -> vec4<i32> {
    let pair = fields[2u * it.fields + it.lane / 2u];
    let low = input(2u * it.place);
    let high = input(2u * it.place + 1u);
    let sums = vec4(row_of_mxfp4(it.rows[0], low, high), row_of_mxfp4(it.rows[1], low, high),
                    row_of_mxfp4(it.rows[2], low, high), row_of_mxfp4(it.rows[3], low, high));
    return sums << (unpack4xU8(select(pair.x, pair.y, it.lane % 2u == 1u)) - 128u);
}

// The four sums of one lane of the group that begins at `start`.
fn sums_of(start: u32, place: u32) -> vec4<i32> {
    let lane = place % 32u;
    let lanes = min(32u, args.lanes - (place - lane));
    let tile = start + place / 32u * 2u * lane_bytes;
    let at = tile + lane;
    let rows = array(weights[at], weights[at + lanes], weights[at + 2u * lanes], weights[at + 3u * lanes]);
    let it = Lane(tile + 4u * lanes, lanes, lane, place, rows);
    switch format {
        case 0u, 1u: { return floats(it); }
        case 2u: { return q8_0(it); }
        case 3u: { return q4_0(it); }
        case 4u: { return q4_k(it); }
        case 5u: { return q6_k(it); }
        default: { return mxfp4(it); }
    }
}
