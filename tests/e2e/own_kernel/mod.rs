//! The `kernel` probe: the user's own kernel, on lavapipe and on the stand-in CUDA driver.

mod checks;
mod cuda;
mod data;
mod plans;
mod sweeps;

use serde_json::Value;

use crate::sandbox::{Sandbox, tools};

/// Few launches, and no more than a moment for anything else.
const QUICK: &str = r#"params launches=3 seconds="1ms" evict-size="64KiB" peak-size="64KiB""#;

/// y = 2x + 1, gone wrong in the way that `FAULT` chooses.
const SCALE: &str = "
override BLOCK: u32 = 64;
override FAULT: u32 = 0;
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(BLOCK)
fn scale(@builtin(global_invocation_id) id: vec3<u32>) {
    let at = id.x;
    if at >= arrayLength(&y) || FAULT == 1 || (FAULT == 2 && at + 1 == arrayLength(&y)) { return; }
    let right = fma(2.0, x[at], 1.0);
    y[at] = select(right, y[at] + right, FAULT == 3);
    if FAULT == 4 && at == 77 { y[at] = bitcast<f32>(0x7fc00000u + at); }
    if FAULT == 5 && at == 5 { x[at] = -1.0; }
    if FAULT == 6 && at == 9 { y[at] *= 1.001; }
}

@compute @workgroup_size(64)
fn plain(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&y) { y[id.x] = x[id.x] + x[id.x] + 1.0; }
}";

/// The keys of [`SCALE`] for 1,003 floats, with no reference.
const SCALE_KEYS: &str = r#"
source "scale.wgsl" entry="scale"
launch grid="ceil(1003 / 32)"
arg "x" type="f32" count=1003 use="in"
arg "y" type="f32" count=1003 use="out"
"#;
const PLAIN: &str = r#"reference entry="plain" grid=16"#;

impl Sandbox {
    /// One whose `plan.kdl` has one kernel entry, `mine`, with these keys.
    fn with_kernel(keys: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("scale.wgsl", SCALE);
        sandbox.write_kernel_plan(keys);
        sandbox
    }

    fn write_kernel_plan(&self, keys: &str) {
        let quick = if keys.contains("params ") { "" } else { QUICK };
        self.write(
            "plan.kdl",
            format!("defaults {{\nrepeats 1\n}}\nprobe \"kernel\" id=\"mine\" {{\n{quick}\n{keys}\n}}\n"),
        );
    }

    /// The messages of the findings of one kind, a line each.
    fn findings_of(&self, kind: &str) -> String {
        let summary = self.summary();
        let found = summary["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] == kind);
        found
            .map(|finding| {
                format!("{}: {}\n", finding["severity"].as_str().unwrap(), finding["message"].as_str().unwrap())
            })
            .collect()
    }

    /// Each configuration's verdict, in order.
    fn verdicts(&self) -> String {
        let summary = self.summary();
        let durations = summary["results"].as_array().unwrap().iter().filter(|result| result["metric"] == "duration");
        Vec::from_iter(durations.map(|result| result["verdict"].as_str().unwrap())).join(" ")
    }

    fn reason(&self, case: Value) -> String {
        self.result("duration", case)["reason"].as_str().unwrap().to_owned()
    }
}

/// The Python that has NumPy.
fn python() -> String {
    tools().join("python/bin/python3").display().to_string()
}

fn example(name: &str) -> String {
    format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}
