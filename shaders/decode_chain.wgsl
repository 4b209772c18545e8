// Many products of a token in one dispatch. Follows decode_formats.wgsl.
//
// The products are cut into tasks, which the workgroups take in order from a counter. A task waits only for earlier ones,
// which running workgroups already hold, so the grid may be of any size. While it waits it brings its weights into the
// cache, so memory stays busy.

// As probes/decode/table.rs writes it.
struct Product {
    format: u32,
    lane_bytes: u32,
    lanes: u32,
    groups: u32,
    weights: u32,
    expert_vectors: u32,
    expert_choices: u32,
    output: u32,
    input: u32,
    input_vectors: u32,
    column_vectors: u32,
    is_routed: u32,
    task_groups: u32,
    first_task: u32,
    end_task: u32,
    // Those of the steps before this product's.
    tasks_before: u32,
}

struct Args {
    tasks: u32,
    // The place of this dispatch's counters: the tasks that are taken, and a cache line later those that are finished.
    counters: u32,
    nonce: u32,
}

const MAX_TASK_GROUPS = 64u;
// A thread that has asked this often, which takes about a second, stops waiting. The oracle then rejects the token.
const MAX_POLLS = 0x200000u;

@group(0) @binding(5) var<storage, read> products: array<Product>;
@group(0) @binding(6) var<storage, read_write> counters: array<atomic<u32>>;

var<immediate> args: Args;
var<private> polls: u32;
var<workgroup> next_task: u32;
var<workgroup> totals: array<atomic<i32>, 4u * MAX_TASK_GROUPS>;

// WGSL cannot order a task's activations before its count, so one that is still zero is read again.
fn activation_vector(at: u32) -> vec4<u32> {
    var v = activations[at];
    for (; (v.x & v.y & v.z & v.w & 1u) == 0u && polls < MAX_POLLS; polls++) {
        v = vec4(atomicLoad(&activation_words[4u * at]), atomicLoad(&activation_words[4u * at + 1u]),
                 atomicLoad(&activation_words[4u * at + 2u]), atomicLoad(&activation_words[4u * at + 3u]));
    }
    return v;
}

fn scramble(value: u32) -> u32 {
    var x = (value ^ (value >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

// Reads a word of each 32 bytes, which is how much a cache fetches.
fn prefetch(start: u32, vectors: u32, thread: u32) -> u32 {
    var bits = 0u;
    let last = start + vectors - 1u;
    for (var at = start + 2u * thread; at <= last; at += 8u * threads) {
        bits ^= weights[at].x ^ weights[min(at + 2u * threads, last)].x ^ weights[min(at + 4u * threads, last)].x
            ^ weights[min(at + 6u * threads, last)].x;
    }
    return bits;
}

fn take_total(at: u32) -> i32 {
    return atomicExchange(&totals[at], 0);
}

@compute @workgroup_size(threads)
fn multiply(
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_invocation_id) in_subgroup: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_threads: u32,
) {
    let is_leader = thread == threads - 1u;
    if is_leader {
        next_task = atomicAdd(&counters[args.counters], 1u);
    }
    workgroupBarrier();
    var index = 0u;
    var known_finished = 0u;
    var prefetched = 0u;
    for (var task = next_task; task < args.tasks; task = next_task) {
        while task >= products[index].end_task {
            index++;
        }
        let p = products[index];
        shape = Shape(p.format, p.lane_bytes, p.lanes, p.input, p.input_vectors);
        let first = (task - p.first_task) * p.task_groups;
        let groups = min(p.task_groups, p.groups - first);
        let start = p.weights + scramble(args.nonce ^ p.output) % p.expert_choices * p.expert_vectors + first * group_vectors();
        if known_finished < p.tasks_before {
            // Routed experts are not known before their input is.
            if p.is_routed == 0u {
                prefetched ^= prefetch(start, groups * group_vectors(), thread);
            }
            while is_leader && atomicLoad(&counters[args.counters + 32u]) < p.tasks_before && polls < MAX_POLLS {
                polls++;
            }
            known_finished = p.tasks_before;
        }
        workgroupBarrier();
        var taken = 0u;
        if is_leader {
            taken = atomicAdd(&counters[args.counters], 1u);
        }

        let slices = (p.lanes + subgroup_threads - 1u) / subgroup_threads;
        for (var slice = subgroup; slice < groups * slices; slice += threads / subgroup_threads) {
            let group = slice / slices;
            let place = (slice - group * slices) * subgroup_threads + in_subgroup;
            var sums = vec4(0);
            if place < p.lanes {
                sums = sums_of(start + group * group_vectors(), place);
            }
            sums = subgroupAdd(sums);
            if in_subgroup < 4u {
                atomicAdd(&totals[4u * group + in_subgroup], select(sums.xy, sums.zw, in_subgroup >= 2u)[in_subgroup % 2u]);
            }
        }
        if is_leader {
            next_task = taken;
        }
        workgroupBarrier();
        if thread < groups {
            let at = 4u * thread;
            send(p.output + first + thread, vec4(take_total(at), take_total(at + 1u), take_total(at + 2u), take_total(at + 3u)), args.nonce);
        }
        if is_leader {
            atomicAdd(&counters[args.counters + 32u], 1u);
        }
    }
    // Only so that the compiler keeps the prefetches.
    if prefetched == args.nonce {
        atomicStore(&counters[args.counters + 1u], prefetched);
    }
}
