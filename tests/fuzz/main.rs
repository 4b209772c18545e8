//! A libFuzzer target for `engine/tools/codeobj`, built from its sources and the little that those import, so that
//! only they are instrumented. `run` builds it so; built plainly, it replays the inputs that it is given.
#![allow(dead_code, unused_imports, unexpected_cfgs, unsafe_code)]
#![cfg_attr(fuzzing, no_main)]

#[path = "../../engine/tools/codeobj/mod.rs"]
mod codeobj;
#[path = "../../engine/base/units/format.rs"]
mod format;
#[path = "../../engine/base/model/arch.rs"]
mod model;

mod base {
    pub(crate) use crate::model;

    pub mod units {
        pub use crate::format::format_bytes;
        pub const MIB: u64 = 1 << 20;
    }
}

mod tools {
    pub(crate) use crate::codeobj;
}

use codeobj::{Coverage, Gpu, Limits, Options, Version};

fn exercise(bytes: &[u8]) {
    let limits = Limits { payload_bytes: 256 << 10, total_bytes: Some(1 << 20) };
    let Some(contents) = codeobj::read(bytes, &Options { limits, ..Options::default() }) else { return };
    for target in ["sm_90", "gfx1151"] {
        Gpu { target: target.parse().unwrap(), driver: Some(Version(12, 4)) }.judge(&contents);
    }
    contents.warnings().for_each(drop);
    for object in &contents.objects {
        assert_eq!(object.coverage == Coverage::Complete, object.problems.is_empty());
        assert!(object.stored_bytes <= 1 << 20 || object.coverage == Coverage::Partial);
    }
}

/// # Safety
/// `data` points at `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the caller's promise.
    exercise(unsafe { std::slice::from_raw_parts(data, size) });
    0
}

#[cfg(not(fuzzing))]
fn main() {
    std::env::args().skip(1).for_each(|path| exercise(&std::fs::read(path).unwrap()));
}
