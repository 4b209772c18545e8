//! The command line as a whole.

use crate::drivers;
use crate::sandbox::Sandbox;

#[test]
fn an_unknown_command_is_bad_usage() {
    Sandbox::new().run("frobnicate").exits(2).says("frobnicate");
}

/// A sandbox with the stand-in CUDA driver, changed so that it aborts when a device is opened.
fn with_crashing_driver() -> Sandbox {
    let (sandbox, open) = (Sandbox::new(), "cuDevicePrimaryCtxRetain");
    let driver = include_str!("../fixtures/cuda.c");
    let source = format!("#define {open} unused\n{driver}\n#undef {open}\nint {open}(void) {{ abort(); }}");
    sandbox.build_library("libcuda.so.1", &source);
    std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libcuda.so")).unwrap();
    sandbox
}

#[test]
fn a_driver_that_crashes_takes_down_a_worker_and_never_the_command() {
    let sandbox = with_crashing_driver();
    sandbox.write("kernel.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }\n");
    for line in [
        "occupancy --verify",
        "occupancy --registers 32",
        "inspect kernel.ptx --for here",
        "profile --device 0 -- true",
        "devices",
        "env",
        "guard",
        "sample --backend cuda --count 1",
        "init",
        "build",
        "selftest",
        "plan smoke --backend cuda",
    ] {
        drivers::run(&sandbox, "CUDA_INIT=crash", line).exits(4).says("lists devices was killed by SIGABRT");
    }
    for line in ["occupancy --verify", "build"] {
        drivers::run(&sandbox, "CUDA_CARDS=h100", line).exits(4).says("loads the kernels was killed by SIGABRT");
    }
}
