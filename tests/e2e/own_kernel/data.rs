//! `.npy` files and a reference on the host, held against NumPy itself; and scalars.

use std::process::Command;

use super::{PLAIN, SCALE_KEYS, python};
use crate::sandbox::{Ran, Sandbox};

const PRELUDE: &str = "import os, numpy as np
load = lambda name: np.load(f\"{os.environ['ECHOLOCK_IN']}/{name}.npy\")
save = lambda name, array: np.save(f\"{os.environ['ECHOLOCK_OUT']}/{name}.npy\", array)
";

impl Sandbox {
    fn numpy(&self, script: &str) {
        Ran::of(
            Command::new(python()).args(["-c", &format!("import numpy as np\n{script}")]).current_dir(self.path("")),
        )
        .exits(0);
    }

    /// The key that makes `script` the reference.
    fn host_reference(&self, script: &str) -> String {
        self.write("reference.py", format!("{PRELUDE}{script}"));
        format!("reference {{\nrun \"{}\" \"reference.py\"\n}}\n", python())
    }
}

#[test]
fn a_program_on_the_host_is_run_once_for_each_set_of_inputs_whatever_the_sweep() {
    let sandbox = Sandbox::with_kernel("");
    let reference = sandbox
        .host_reference("x = load('x')\nprint(x[0], file=open('seen', 'a'))\nsave('y', 2 * x.astype(float) + 1)");
    sandbox
        .write_kernel_plan(&format!("{SCALE_KEYS}{reference}sweep \"fault\" 0 2 7\ndefine \"FAULT\" \"${{fault}}\""));
    sandbox.run("plan plan.kdl").exits(1).says("y[1002] is NaN");
    assert_eq!(sandbox.verdicts(), "verified wrong verified");
    let seen = sandbox.read("seen");
    assert_eq!((seen.lines().count(), std::collections::BTreeSet::from_iter(seen.lines()).len()), (3, 3));
    assert!(sandbox.read("runs/latest/report.md").contains("reference.py on the host, which is independent"));

    for (script, why) in [
        ("raise ValueError('no such thing')", "ValueError: no such thing"),
        ("pass", "wrote no y.npy"),
        ("save('y', np.ones(5))", "the reference's y.npy: it holds 5 elements, and count is 1,003"),
    ] {
        sandbox.host_reference(script);
        sandbox.run("plan plan.kdl").exits(1).says(why);
    }
}

#[test]
fn a_file_is_read_however_numpy_saved_it_and_varies_when_nothing_else_does() {
    let sandbox = Sandbox::with_kernel("");
    let checked = "x, whole = load('x'), np.arange(1, 1004).reshape(17, 59)
assert x.dtype == np.float32 and any((x == whole * scale).all() for scale in [1, 0.5, 0.25])
save('y', np.asfortranarray(2 * x + 1))";
    let keys = SCALE_KEYS.replace("count=1003", "count=\"17, 59\"").replace("use=\"in\"", "use=\"in\" fill=\"x.npy\"");
    sandbox.write_kernel_plan(&format!("{keys}{}", sandbox.host_reference(checked)));
    for saved in ["a", "a.astype('>f8').ravel()", "np.asfortranarray(a.astype('f2'))"] {
        sandbox.numpy(&format!("a = np.arange(1, 1004).reshape(17, 59)\nnp.save('x.npy', {saved})"));
        sandbox.run("plan plan.kdl").exits(0);
        assert_eq!((sandbox.verdicts(), sandbox.findings_of("weak_check")), ("verified".into(), String::new()));
    }
    for (script, why) in [
        ("np.save('x.npy', np.ones((59, 17)))", "it holds 59 × 17 elements, and count is 17 × 59"),
        ("np.save('x.npy', np.full(1003, 1e300))", "f32 cannot hold 1e300"),
        ("np.save('x.npy', np.ones(1003, complex))", "not plain numbers"),
        ("np.save('x.npy', np.ones(1003)); open('x.npy', 'r+').truncate(999)", "cut short"),
        ("open('x.npy', 'w').write('1,2,3')", "not a .npy file"),
    ] {
        sandbox.numpy(script);
        sandbox.run("plan plan.kdl").exits(1).says(why);
    }
}

#[test]
fn scalars_reach_a_shader_as_overrides_uniforms_or_immediates_and_a_program_as_files() {
    let sandbox = Sandbox::with_kernel("");
    let reference = sandbox.host_reference(
        "assert load('a').shape == () and load('b').dtype == np.int32\nsave('y', load('a') * load('x') + load('b'))",
    );
    let scalars = "arg \"b\" type=\"i32\" value=\"-2 * 4\"\narg \"a\" type=\"f32\" value=2.5\n";
    sandbox.write_kernel_plan(&format!("{SCALE_KEYS}{scalars}{reference}"));
    for (declared, a, b) in [
        ("override a: f32; override b: i32;", "a", "b"),
        ("struct P { a: f32, _unused: u32, b: i32 } @group(0) @binding(2) var<uniform> p: P;", "p.a", "p.b"),
        ("struct P { first: i32, second: f32 } var<immediate> p: P;", "p.second", "p.first"),
    ] {
        let shader = format!(
            "{declared}
             @group(0) @binding(0) var<storage, read> x: array<f32>;
             @group(0) @binding(1) var<storage, read_write> y: array<f32>;
             @compute @workgroup_size(32) fn scale(@builtin(global_invocation_id) id: vec3<u32>) {{
                 if id.x < 1003 {{ y[id.x] = {a} * x[id.x] + f32({b}); }}
             }}"
        );
        sandbox.write("scale.wgsl", shader);
        sandbox.run("plan plan.kdl").exits(0);
        assert_eq!(sandbox.verdicts(), "verified", "{declared}");
    }
    sandbox.write("scale.wgsl", super::SCALE);
    sandbox.write_kernel_plan(&format!("{SCALE_KEYS}{scalars}{PLAIN}"));
    sandbox.run("check plan.kdl").exits(2).says("it takes 0 scalars");
}
