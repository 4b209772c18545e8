//! PTX as people write it by hand.

use super::read;
use crate::tools::codeobj::{Coverage, Kernel};

const HEAD: &str = "// A comment.\n.version 8.7\n.target sm_120a, texmode_independent\n.address_size 64\n";

#[track_caller]
fn kernels(body: &str) -> Vec<Kernel> {
    let object = read(format!("{HEAD}{body}").as_bytes()).objects.remove(0);
    assert_eq!((object.problems, object.target), (Vec::new(), "sm_120a".parse().ok()));
    object.kernels
}

#[test]
fn an_alignment_after_ptr_is_the_pointees_and_not_the_parameters() {
    let kernel = &kernels(
        ".entry k(.param .u8 a, .param .u64 .ptr .global .align 256 b, .param .u16 c, .param .align 16 .b8 d[2][0x10],
                  .param .u32.ptr.shared.align 64 e, .param .f16x2 f, .param .texref g, .param .u32 h) { ret; }",
    )[0];
    let places: Vec<_> = kernel.params.iter().filter_map(|param| param.offset.zip(param.size)).collect();
    assert_eq!(places, [(0, 1), (8, 8), (16, 2), (32, 32), (64, 4), (68, 4)]);
    assert_eq!((kernel.params[6].size, kernel.params[7].offset, kernel.param_bytes), (None, None, None));
}

#[test]
fn comments_strings_and_prototypes_are_not_kernels() {
    let found = kernels(
        "// .entry a() {}\n/* .entry b() {} */\n.file 1 \"/x/.entry c() {.cu\"\n.pragma \".entry d() {};\";
         .extern .entry e(.param .u32 n);\n.global .u32 table[2] = {1, 2};\n.func f() { ret; }
         .weak .entry g .maxntid 16, 8 { /* } */ mov.b64 {%a, %b}, %c; // }\n { .reg .b32 t; } end: }",
    );
    assert_eq!(found.iter().map(|kernel| (&*kernel.name, kernel.max_threads)).collect::<Vec<_>>(), [("g", Some(128))]);
}

#[test]
fn registers_are_virtual_and_memory_is_laid_out() {
    let kernel = &kernels(
        ".shared .align 8 .b8 used[100], unused[50];\n.extern .shared .align 16 .b8 dynamic[];
         .entry k() { .reg .b32 %r<300>, x; .reg .pred p; .shared .u8 flag; .shared .v2 .f32 pairs[3];
           .local .align 4 .b8 depot[24];\n.loc 1 2 3\n mov.u32 x, used; mov.u32 x, dynamic; ld.shared::cta.u32 x, [used+4];
           @!p bar.red.popc.u32 x, 5, p; bar.warp.sync -1; barrier.cluster.arrive; }",
    )[0];
    assert_eq!((kernel.registers, kernel.registers_virtual, kernel.spills), (Some(302), true, None));
    assert_eq!((kernel.shared_bytes, kernel.stack_bytes, kernel.barriers), (Some(132), Some(24), Some(6)));
}

#[test]
fn what_a_called_function_may_add_is_unknown() {
    let found =
        kernels(".func f();\n.entry a() { call.uni f; }\n.entry b() { ret; }\n.func f() { .shared .u32 s; ret; }");
    assert_eq!([found[0].shared_bytes, found[0].stack_bytes, found[1].shared_bytes], [None, Some(0), Some(0)]);
}

#[test]
fn any_editors_saving_reads_the_same() {
    let text = format!("{HEAD}.entry k(.param .u32 n) // é\n{{\n.reg .b32 r;\n}}\n");
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.replace('\n', "\r\n").into_bytes(), format!("\u{feff}{text}").into(), utf16] {
        assert_eq!(read(&saved).objects[0].kernels, read(text.as_bytes()).objects[0].kernels);
    }
}

#[test]
fn a_cut_keeps_the_kernels_before_it() {
    let text = format!("{HEAD}.entry a() {{ ret; }}\n.entry b(.param .u32 n) {{ .reg .b32 r;");
    let object = &read(text.as_bytes()).objects[0];
    assert_eq!((object.coverage, object.problems[0].offset as usize), (Coverage::Partial, text.len()));
    assert_eq!(object.kernels.iter().map(|kernel| kernel.registers).collect::<Vec<_>>(), [Some(0), None]);
}
