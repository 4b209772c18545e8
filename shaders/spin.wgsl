// Work of a chosen length, as probes/spin.rs defines it. `state` is a value that each launch passes to the next, and
// the count of launches.

struct Args {
    rounds: u32,
    multiplier: u32,
    key: u32,
}

override threads: u32;
var<immediate> args: Args;
@group(0) @binding(0) var<storage, read_write> state: vec2<u32>;

fn four_steps(value: u32) -> u32 {
    let m = args.multiplier;
    return (((value * m + 1u) * m + 1u) * m + 1u) * m + 1u;
}

@compute @workgroup_size(threads)
fn spin() {
    let before = state;
    var value = before.x + args.key;
    for (var done = 0u; done < args.rounds; done++) {
        value = four_steps(four_steps(four_steps(four_steps(value))));
    }
    state = vec2(value, before.y + 1u);
}
