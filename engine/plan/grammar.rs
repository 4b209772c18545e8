//! Every key of the plan language, once. Both the check of a file's shape and the JSON Schema are made from it.

use strum::VariantNames;

use crate::base::model::{Compiler, DataType, FLOP_FORMATS, Usage};
use crate::base::model::{Better, GpuWork, LoadName, OnFailure, OutputStream, Pick, StepOrder, Tool, WhenBusy};

pub(super) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub help: &'static str,
}

pub(super) enum Shape {
    One,
    Choice(&'static [&'static str]),
    /// One value or more.
    List,
    /// True when it stands alone.
    Flag,
    /// Keys of the user's choosing, each with one value, or with several if `lists`. In KDL also `NAME KEY VALUE…`.
    Map { lists: bool },
    Table(&'static Table),
    /// A table that may be given many times.
    Tables(&'static Table),
}

pub(super) struct Table {
    /// The keys that KDL gives by position.
    pub positional: &'static [&'static str],
    pub required: &'static [&'static str],
    pub keys: &'static [&'static [Key]],
    /// Whether other keys are allowed, to select results.
    pub open: bool,
}

impl Table {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.keys.iter().copied().flatten()
    }
}

use Shape::{Choice, Flag, List, Map, One, Tables};

const fn key(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key { name, shape, help }
}

const fn table(positional: &'static [&'static str], required: &'static [&'static str], keys: &'static [&'static [Key]]) -> Table {
    Table { positional, required, keys, open: false }
}

pub(super) const FILE: Table = table(&[], &[], &[&[
    key("plan", Shape::Table(&PLAN), "The plan's name and description"),
    key("include", List, "Other plan files, in either syntax, relative to this one"),
    key("var", Map { lists: false }, "Variables and their defaults: used as ${NAME}, set with --set"),
    key("board", One, "Text that the device's name must contain"),
    key("defaults", Shape::Table(&table(&[], &[], &[SETTINGS, POLICY])), "Settings for every entry, and for the whole plan"),
    key("condition", Tables(&CONDITION), "A named set of loads to measure under"),
    key("service", Tables(&SERVICE), "A server that runs for as long as the entries that name it do"),
    key("setup", Tables(&HOOK), "A program to run first, before the GPU and the memory are checked"),
    key("teardown", Tables(&HOOK), "A program to run last, also after a failure or a signal"),
    key("probe", Tables(&table(&["name"], &["name"], &[PROBE, ENTRY, SETTINGS, COMMAND, KERNEL])), "An entry: one probe, and how to run it"),
    key("amend", Tables(&table(&["id"], &["id"], &[AMEND, ENTRY, SETTINGS, COMMAND, KERNEL])), "Adds to or overrides an included entry"),
    key("report", Tables(&REPORT), "A further report, written inside the run directory"),
    key("gate", Shape::Table(&GATE), "Fails a run that is worse than this plan's earlier runs in the same folder"),
    key("notify", Shape::Table(&NOTIFY), "A program to run when the plan starts to fail, or passes again"),
    key("keep", Shape::Table(&KEEP), "How long this plan's runs are kept; for ever by default"),
]]);

const GATE: Table = table(&["enabled"], &[], &[&[
    key("enabled", Flag, "false turns off the gate of an included plan"),
    key("threshold", One, "The least worsening that is a regression; \"2%\" by default"),
]]);

const PROGRAM: &[Key] = &[
    key("run", List, "The program and its arguments; no shell sees them"),
    key("env", Map { lists: false }, "Further environment variables"),
    key("dir", One, "Where it runs; by default the plan's folder"),
];

const NOTIFY: Table = table(&[], &[], &[PROGRAM]);

const HOOK: Table = table(&[], &[], &[PROGRAM, &[key("timeout", One, "Its time limit; \"10m\" by default")]]);

const SERVICE: Table = table(&["name"], &["name"], &[&[key("name", One, "What `with` calls it")], PROGRAM, &[
    key("ready", Shape::Table(&READY), "What shows that it is ready: one of http, tcp and log"),
    key("needs-memory", One, "The host memory that it takes, such as \"70GiB\""),
    key("host", One, "Runs it on this machine, over OpenSSH; empty means here"),
    key("sweep", Map { lists: true }, "Keys, each with the values to start it with; its entries run at each"),
    key("track", List, "Files or folders whose identity the run records, such as a model"),
    key("expect", Tables(&EXPECT), "A limit on `ready`, its time to become ready"),
]]);

const READY: Table = table(&[], &[], &[&[
    key("http", One, "A URL that answers with a status from 200 to 299"),
    key("tcp", One, "A HOST:PORT that accepts a connection"),
    key("log", One, "A regular expression that its output matches"),
    key("within", One, "How long it may take; \"10m\" by default"),
]]);

const KEEP: Table = table(&[], &[], &[&[
    key("records", One, "A run older than this keeps only its summary and reports, such as \"30d\""),
    key("runs", One, "A run older than this is removed, such as \"730d\""),
]]);

const PLAN: Table = table(&["name"], &[], &[&[
    key("name", One, "Names the run directory; by default the file's stem"),
    key("description", One, "One line on what the plan is for"),
    key("version", One, "The version of the plan language: 1"),
]]);

const SETTINGS: &[Key] = &[
    key("backend", Choice(&["auto", "cuda", "wgpu", "vulkan", "cpu"]), "How the device is reached; auto by default"),
    key("device", List, "Indices, UUIDs or PCI addresses, measured one after another"),
    key("repeats", One, "How many fresh processes measure each cell; 3 by default"),
    key("timeout", One, "A step's time limit, such as \"5m\""),
    key("settle", Shape::Table(&SETTLE), "A pause after each measurement: a duration, or a temperature to wait for"),
    key("pin-cpus", List, "Repeats the probe with its issuing thread on each of these CPUs"),
    key("scratch-dir", One, "Where probes and loads may write files"),
];

const SETTLE: Table = table(&["for"], &[], &[&[
    key("for", One, "How long to pause"),
    key("below", One, "The temperature to wait for, such as \"55C\""),
    key("within", One, "How long to wait for it at most"),
]]);

pub(super) const POLICY: &[Key] = &[
    key("order", Choice(StepOrder::VARIANTS), "The order of the cells; interleaved by default"),
    key("seed", One, "Fixes the data, and the shuffled order"),
    key("when-busy", Choice(WhenBusy::VARIANTS), "What to do when another process holds the GPU; refuse by default"),
    key("max-busy", One, "The utilisation up to which the GPU counts as quiet; \"5%\" by default"),
    key("wait-limit", One, "How long to wait for a busy GPU; \"10m\" by default"),
    key("deadline", One, "After this long, the rest is left for `resume`"),
    key("memory-floor", One, "The memory that the host always keeps: a size, a percentage, or \"auto\" for 10%"),
    key("on-failure", Choice(OnFailure::VARIANTS), "Whether the plan goes on after a failed step; continue by default"),
    key("sample-every", One, "The telemetry interval; \"1s\" by default"),
];

const CONDITION: Table = table(&["name"], &["name"], &[&[
    key("name", One, "What `under` calls it"),
    key("load", Tables(&LOAD), "Work that runs beside the probe"),
    key("warmup", Shape::Table(&WARMUP), "How long the loads run before the probe starts; \"1s\" by default"),
]]);

const WARMUP: Table = table(&["for"], &[], &[&[
    key("for", One, "How long they run at least. With steady, \"30s\" by default"),
    key("steady", One, "They run until the temperature has moved no more than this, such as \"1C\", for that long"),
    key("within", One, "How long to wait for that at most; \"10m\" by default"),
]]);

const LOAD: Table = table(&["kind"], &["kind"], &[&[
    key("kind", Choice(LoadName::VARIANTS), "What it keeps busy"),
    key("cpus", List, "The CPUs that it runs on, such as \"0-3,10\""),
    key("percent", One, "cpu: the share of its CPUs; mem: the share of memory in use; gpu: the same as duty"),
    key("size", One, "mem: the bytes to hold; io: the file's size; gpu: the buffer's size"),
    key("stream", Flag, "mem: read the memory over and over"),
    key("duty", One, "gpu: the share of the time that it works"),
    key("work", Choice(GpuWork::VARIANTS), "gpu: the kind of work; mixed by default"),
    key("run", List, "command: the program and its arguments"),
    key("env", Map { lists: false }, "command: further environment variables"),
    key("dir", One, "command: the folder that it starts in; by default this file's"),
    key("url", One, "endpoint: the server's base URL, such as \"http://127.0.0.1:8080/v1\""),
    key("model", One, "endpoint: the model's name; by default the one that the server lists"),
    key("prompt-tokens", One, "endpoint: the length of each prompt; 512 by default"),
    key("output-tokens", One, "endpoint: the length of each answer; 128 by default"),
    key("concurrency", One, "endpoint: how many requests are in flight at once; 1 by default"),
    key("api", Choice(&["chat", "completions"]), "endpoint: which API it calls; chat by default"),
    key("ignore-eos", Flag, "endpoint: false for a server that refuses this field"),
    key("request-timeout", One, "endpoint: the time limit of one request; \"10m\" by default"),
    key("key-file", One, "endpoint: a file that holds the API key"),
    key("key-env", One, "endpoint: the name of an environment variable that holds the API key"),
]]);

const PROBE: &[Key] = &[
    key("name", One, "The probe to run; `echolock probes` lists them"),
    key("id", One, "Names the entry; by default the probe's name"),
];

const AMEND: &[Key] = &[key("id", One, "The entry to change")];

const ENTRY: &[Key] = &[
    key("if", One, "Leaves the entry out when this text, usually a variable, is empty or false"),
    key("params", Map { lists: true }, "The probe's parameters"),
    key("sweep", Map { lists: true }, "Keys, each with the values to measure at; several multiply"),
    key("under", List, "The conditions to measure under; idle by default"),
    key("with", List, "The services that run beside it"),
    key("after", List, "Entries that must end first, without failing"),
    key("track", List, "Files or folders whose identity the run records, such as a model"),
    key("model", One, "The model that a command or an endpoint runs. Its ceiling is the declared figure of decode"),
    key("model-cache", One, "The type of that model's attention cache, such as \"q8_0\"; by default f16"),
    key("model-bandwidth", One, "The bandwidth for that ceiling, such as \"240 GB/s\"; by default the run measures it"),
    key("drop-caches", Flag, "Empty the page cache before each measurement"),
    key("declared", Tables(&DECLARED), "The figure that a measurement is set against"),
    key("expect", Tables(&EXPECT), "A limit that each selected median must hold"),
];

pub(super) const DECLARED: Table = Table { open: true, ..table(&["metric", "value"], &["metric", "value"], &[&[
    key("metric", One, "One of the probe's metrics"),
    key("value", One, "A quantity in the metric's unit, such as \"273 GB/s\""),
    key("source", One, "Where the figure comes from"),
]]) };

pub(super) const EXPECT: Table = Table { open: true, ..table(&["metric"], &["metric"], &[&[
    key("metric", One, "One of the probe's metrics"),
    key("min", One, "A quantity, or a percentage of the declared figure"),
    key("max", One, "A quantity, or a percentage of the declared figure"),
    key("of", One, "Makes a percentage one of the same result under this condition, or in this other entry"),
    key("under", One, "Judges only the results under this condition"),
    key("source", One, "Where the limit comes from"),
]]) };

pub(super) const COMMAND: &[Key] = &[
    key("run", List, "command: the program and its arguments; no shell sees them"),
    key("read", Choice(Tool::VARIANTS), "command: the known tool whose output this is, which gives its metrics"),
    key("metric", Tables(&METRIC), "command: a number to read from its output"),
    key("env", Map { lists: false }, "command: further environment variables"),
    key("dir", One, "command: the folder that it starts in; by default this file's"),
    key("needs-memory", One, "command: the host memory that it takes, such as \"8GiB\""),
    key("verify", Tables(&VERIFY), "command: a pattern that its output must match"),
];

const METRIC: Table = table(&["name"], &["name"], &[&[
    key("name", One, "What reports and `expect` call it"),
    key("pattern", One, "A regular expression. Its first group is the number, or the one named value; other named ones are then case keys"),
    key("json", One, "A JSON Pointer to the number, such as \"/jobs/0/read/iops\""),
    key("pick", Choice(Pick::VARIANTS), "Which of several values counts; by default the last, with a warning if they differ"),
    key("unit", One, "The number's unit, such as \"tok/s\""),
    key("better", Choice(Better::VARIANTS), "Which way is good; by default lower for a duration, and otherwise higher"),
    key("stream", Choice(OutputStream::VARIANTS), "Where to look; stdout by default"),
]]);

const VERIFY: Table = table(&[], &[], &[&[
    key("stdout", One, "A regular expression that its stdout must match"),
    key("stderr", One, "A regular expression that its stderr must match"),
]]);

pub(super) const KERNEL: &[Key] = &[
    key("source", Shape::Table(&SOURCE), "kernel: its file, and its name there"),
    key("define", Map { lists: false }, "kernel: macros, or values for WGSL overrides"),
    key("launch", Shape::Table(&table(&[], &[], &[LAUNCH])), "kernel: its grid and block"),
    key("arg", Tables(&ARG), "kernel: its next argument, a buffer or a scalar"),
    key("reference", Shape::Table(&REFERENCE), "kernel: a plain kernel, or a program on the host, that gives the right answer"),
    key("tolerance", Tables(&TOLERANCE), "kernel: how far an output may be from the reference's"),
    key("bytes", One, "kernel: the bytes that one launch reads and writes"),
    key("flops", Shape::Table(&FLOPS), "kernel: the operations of one launch"),
    key("constraint", List, "kernel: conditions, such as \"${x} * ${y} <= 1024\", without which a point of the sweep is left out"),
];

const BUILD: &[Key] = &[
    key("compiler", Choice(Compiler::VARIANTS), "For a .cu file; by default NVRTC, and nvcc for what that cannot compile"),
    key("flags", List, "Further arguments for the compiler, such as \"--use_fast_math\""),
    key("include-dirs", List, "Further folders in which to find headers"),
];

const SOURCE: Table = table(&["file"], &[], &[&[
    key("file", One, "A .cu, .ptx, .cubin or .wgsl file, relative to this one"),
    key("entry", One, "The kernel's name, with any template arguments"),
], BUILD]);

const LAUNCH: &[Key] = &[
    key("grid", List, "The blocks, in up to three dimensions: \"8, 8, 1\""),
    key("block", List, "CUDA: the threads of a block, in up to three dimensions"),
    key("shared", One, "CUDA: the bytes of dynamic shared memory for each block"),
];

const ARG: Table = table(&["name"], &["name", "type"], &[&[
    key("name", One, "What messages and a reference program call it"),
    key("type", Choice(DataType::VARIANTS), "Its type, or that of its elements, such as f32"),
    key("value", One, "The value of a scalar, or of every element of a buffer"),
    key("count", List, "A buffer's elements, or its shape: \"1024, 768\""),
    key("use", Choice(Usage::VARIANTS), "Whether the kernel reads a buffer, writes it, does both, or keeps anything there"),
    key("fill", One, "What a buffer holds before a launch: uniform, normal, zeros, ones, or a .npy file"),
    key("file", One, "A .npy file to fill it from"),
    key("min", One, "uniform: the least value; 0 by default"),
    key("max", One, "uniform: the greatest value; by default 1, or 100 for an integer"),
    key("mean", One, "normal: the mean; 0 by default"),
    key("sd", One, "normal: the standard deviation; 1 by default"),
    key("fixed", Flag, "The buffer holds the same in every launch"),
]]);

const REFERENCE: Table = table(&["source"], &[], &[&[
    key("source", One, "The file of a reference kernel; by default the kernel's own"),
    key("entry", One, "The name of a reference kernel"),
], BUILD, LAUNCH, PROGRAM]);

const TOLERANCE: Table = table(&["arg"], &[], &[&[
    key("arg", One, "The output that it is for; by default every one of floats"),
    key("rel", One, "A share of the expected value"),
    key("abs", One, "A difference that is allowed beside that"),
]]);

const FLOPS: Table = table(&["count"], &["count"], &[&[
    key("count", One, "A multiply-add counts as two"),
    key("format", Choice(&FLOP_FORMATS), "The number format whose rate is the roof; by default that of the first input"),
]]);

const REPORT: Table = table(&["file"], &["file", "template"], &[&[
    key("file", One, "Its name inside the run directory"),
    key("template", One, "A minijinja template, relative to this file, or a built-in one such as \"builtin:nightly\""),
]]);

/// Whether an empty TOML list under this name is the same as leaving the key out.
pub(super) fn may_be_empty(name: &str) -> bool {
    ["include", "condition", "probe", "amend", "report", "load", "after", "declared", "expect", "metric", "verify", "track", "service", "with", "setup", "teardown", "arg", "tolerance", "constraint", "flags", "include-dirs"].contains(&name)
}
