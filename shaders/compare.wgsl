// Compares two buffers element by element, for the `kernel` probe. kernels/compare.cu is its twin, and describes it.
// `Wide` is declared before this text: f64 where those are compared, and otherwise f32, which every device has.

const SIGNED = 1u;
const F16 = 2u;
const BF16 = 3u;
const F64 = 5u;

struct Args {
    vectors: u32,
    first: u32,
    count: u32,
    kind: u32,
    bytes: u32,
    is_strict: u32,
    rel: f32,
    abs: f32,
}

override threads: u32;
var<immediate> args: Args;
@group(0) @binding(0) var<storage, read> found: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read> expected: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> report: array<atomic<u32>>;

// An element's low and high words.
fn element(vector: vec4<u32>, lane: u32) -> vec2<u32> {
    if args.bytes == 8u { return select(vector.xy, vector.zw, lane == 1u); }
    let bit = 8u * args.bytes * lane;
    return vec2(extractBits(vector[bit / 32u], bit % 32u, 8u * args.bytes), 0u);
}

// The distance between two unsigned 64-bit integers.
fn gap(one: vec2<u32>, other: vec2<u32>) -> f32 {
    let is_less = one.y < other.y || (one.y == other.y && one.x < other.x);
    let high = select(one, other, is_less);
    let low = select(other, one, is_less);
    return f32(high.y - low.y - u32(high.x < low.x)) * 4294967296.0 + f32(high.x - low.x);
}

fn narrow(bits: u32) -> f32 {
    if args.kind == F16 { return unpack2x16float(bits).x; }
    return bitcast<f32>(select(bits, bits << 16u, args.kind == BF16));
}

// The mantissa of an f64 with its sign, as a whole number, and the power of two that its last bit is worth.
fn mantissa(bits: vec2<u32>) -> Wide {
    let high = (bits.y & 0xfffffu) | select(0u, 0x100000u, (bits.y & 0x7ff00000u) != 0u);
    return (Wide(high) * 4294967296.0 + Wide(bits.x)) * select(Wide(1), Wide(-1), bits.y >> 31u == 1u);
}

fn power(bits: vec2<u32>) -> i32 {
    return max(i32(extractBits(bits.y, 20u, 11u)), 1) - 1075;
}

fn passes(own: vec2<u32>, wanted: vec2<u32>) -> bool {
    let sign = 1u << ((8u * args.bytes - 1u) % 32u);
    if args.kind < F16 {
        let top = select(vec2(sign, 0u), vec2(0u, sign), args.bytes == 8u);
        let bias = select(vec2(0u), top, args.kind == SIGNED);
        return gap(own ^ bias, wanted ^ bias) <= args.abs + args.rel * gap(wanted ^ bias, bias);
    }
    // A shader may assume that no float is a NaN or infinite, so those are told by their bits.
    let infinity = array(0x7c00u, 0x7f80u, 0x7f800000u, 0x7ff00000u)[args.kind - F16];
    let tops = select(vec2(own.x, wanted.x), vec2(own.y, wanted.y), args.kind == F64) & vec2(sign - 1u);
    if max(tops.x, tops.y) >= infinity {
        return all(own == wanted) && tops.x == infinity && (args.kind != F64 || own.x == 0u);
    }
    if args.kind == F64 {
        let a = ldexp(mantissa(own), power(own));
        let b = ldexp(mantissa(wanted), power(wanted));
        return abs(a - b) <= Wide(args.abs) + Wide(args.rel) * abs(b);
    }
    return abs(narrow(own.x) - narrow(wanted.x)) <= args.abs + args.rel * abs(narrow(wanted.x));
}

@compute @workgroup_size(threads)
fn compare(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let lanes = 16u / args.bytes;
    // The count and the complement of the first index: inside, and then outside.
    var wrong = vec4(0u);
    for (var vector = id.x; vector < args.vectors; vector += grid.x * threads) {
        let a = found[vector];
        let b = expected[vector];
        if all(a == b) && args.is_strict == 0u { continue; }
        for (var lane = 0u; lane < lanes; lane++) {
            let index = vector * lanes + lane;
            let own = element(a, lane);
            let wanted = element(b, lane);
            if index - args.first >= args.count {
                if any(own != wanted) { wrong = vec4(wrong.xy, wrong.z + 1u, max(wrong.w, ~index)); }
            } else if !passes(own, wanted) {
                wrong = vec4(wrong.x + 1u, max(wrong.y, ~index), wrong.zw);
            }
        }
    }
    if wrong.x > 0u {
        atomicAdd(&report[0], wrong.x);
        atomicMax(&report[1], wrong.y);
    }
    if wrong.z > 0u {
        atomicAdd(&report[2], wrong.z);
        atomicMax(&report[3], wrong.w);
    }
    if id.x % threads == 0u { atomicAdd(&report[4], 1u); }
}
