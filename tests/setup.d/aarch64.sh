# The oldest supported Rust with its library's source, from which `tests/run aarch64` builds the standard library for Arm.
if [[ $(uname -m) != aarch64 ]]; then
    conda_tool rust-oldest rust=1.95.0 rust-src=1.95.0
    apt_tool aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    apt_tool qemu-aarch64 qemu-user
fi
