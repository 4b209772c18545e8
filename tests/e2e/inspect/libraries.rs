//! Libraries as projects ship them: linked from parts, several to a wheel, or built for a Jetson.

use super::*;

/// Makes `lib.so` from caller.cu, built for sm_90 with PTX, and callee.cu, built with these options.
fn link(sandbox: &Sandbox, callee: &str) {
    let nvcc = "nvcc -Xcompiler -fPIC";
    tool(
        sandbox,
        &format!(
            "{nvcc} -arch=sm_90 -dc {FIXTURES}/caller.cu && {nvcc} {callee} -dc {FIXTURES}/callee.cu &&
             {nvcc} -arch=sm_90 -dlink caller.o callee.o -o link.o && cc -shared caller.o callee.o link.o -o lib.so"
        ),
    );
}

#[test]
fn code_that_was_linked_from_parts_counts_once_as_it_was_linked() {
    let sandbox = Sandbox::new();
    link(&sandbox, "-arch=sm_90");
    let theirs = tool(&sandbox, "cuobjdump -res-usage link.o | grep -o 'REG:[0-9]*' | sort -t: -k2 -n | tail -1");
    let fit = sandbox.run("occupancy lib.so --block 256 --format json").exits(0).json();
    assert_eq!((line(&fit, "kernel"), format!("REG:{}\n", fit["registers"])), ("caller".into(), theirs));
    assert!(fit["registers"].as_u64().unwrap() > 80);
    sandbox.run("inspect lib.so --for sm_90").exits(0).says("1 kernel; linked from").says("native code");
    sandbox.run("inspect lib.so --for sm_121").exits(0).says("of the 2 parts that it was linked from");

    sandbox.run("occupancy lib.so --arch sm_121").exits(2).says("would link its parts anew");
    sandbox.run("inspect caller.o --for sm_90").exits(1).says("must be linked first");
    sandbox.run("occupancy caller.o --arch sm_90").exits(2).says("not linked yet");

    link(&sandbox, "-gencode arch=compute_90,code=sm_90");
    sandbox.run("inspect lib.so --for sm_121").exits(1).says("1 of the 2 parts that it was linked from have no PTX");
}

#[test]
fn each_library_of_a_wheel_has_its_own_verdict() {
    let sandbox = with_samples("nvidia");
    tool(&sandbox, "python3 -m zipfile -c two.whl blackwell.o default.fatbin");
    let ran = sandbox.run("inspect two.whl --for sm_90").exits(1).says("1 of its 2 libraries will load");
    ran.says("blackwell.o: will not load").says("default.fatbin: native code");
    let judged = sandbox.run("inspect two.whl --for sm_90 --format json").json()["files"][0]["for"].take();
    let members = Vec::from_iter(items(&judged["members"]).iter().map(|member| line(member, "path verdict")));
    assert_eq!(members, ["blackwell.o will_not_load", "default.fatbin native"]);
    sandbox.run("occupancy two.whl --arch sm_90 --block 1,024").exits(0).says("default.fatbin: ").says("1024");
}

#[test]
fn a_jetsons_code_on_a_desktop_chip_has_the_caveat_of_the_other_way() {
    let sandbox = Sandbox::new();
    tool(&sandbox, &format!("nvcc -fatbin -gencode arch=compute_87,code=sm_87 {FIXTURES}/kernels.cu -o orin.fatbin"));
    sandbox.run("inspect orin.fatbin --for sm_89").exits(0).says("does not promise that a desktop chip runs");
    assert!(!sandbox.run("inspect orin.fatbin --for sm_87").exits(0).stdout.contains("promise"));
}
