//! Selecting, extracting, `--for`, folders and bad input.

use std::os::unix::fs::symlink;

use super::*;

const PTX: &str = ".version 8.0\n.target sm_80\n.entry k(.param .u32 n) { ret; }\n";

#[test]
fn the_summary_is_short() {
    insta::assert_snapshot!(with_nvjpeg().run("inspect lib.so --for sm_121 --driver 13.0").exits(0).stdout);
}

#[test]
fn pages_of_a_selection_add_up_to_it() {
    let sandbox = with_samples("nvidia");
    let names = |options: &str| {
        let objects = objects(&sandbox, &format!("none.fatbin blackwell.o {options}"));
        Vec::from_iter(kernels(&objects).iter().map(|(object, kernel)| line(object, "number") + &line(kernel, "name")))
    };
    let all = names("--target sm_90,sm_121a");
    assert_eq!(all.len(), 32);
    let pages = [0, 15, 30].map(|offset| names(&format!("--target sm_90,sm_121a --offset {offset} --limit 15")));
    assert_eq!(pages.concat(), all);
    assert_eq!((names("--kernel demo::reverse<").len(), names("--kernel ^_ZN4demo").len()), (6, 6));
    assert!(names("--target sm_86").is_empty() && names("--offset 1000").is_empty());
    sandbox.run("inspect none.fatbin --limit 3").exits(0).says("3 of 32 kernels selected; --offset 3 has the next");
}

#[test]
fn for_says_native_jit_or_why_not() {
    let sandbox = with_samples("nvidia");
    let ask = |question: &str| sandbox.run(&format!("inspect {question}"));
    ask("none.fatbin --for sm_90").exits(0).says("for sm_90: native code");
    ask("none.fatbin --for sm_121 --driver 580.65").exits(0).says("JIT from PTX").says("PTX 9.0 for sm_90");
    ask("none.fatbin --for sm_121 --driver 12.9").exits(1).says("will not load").says("needs a CUDA 13.0 driver");
    ask("none.fatbin --for sm_86").exits(1).says("no code for sm_86");
    ask("hopper.cubin --for 9.0 --driver 12.4").exits(1).says("needs a CUDA 13.0 driver");
    ask("ampere.cubin --for sm_87").exits(0).says("does not promise");
    ask("blackwell.o --for sm_121").exits(0).says("cubin for sm_121a");
    assert_eq!(ask("hopper.cubin --for sm_121 --format json").exits(1).json()["verdict"], "will_not_load");
    ask("/bin/sh --for sm_121").exits(1).says("no GPU code");
    ask("hopper.cubin --for banana").exits(2).says("sm_121");
    ask("hopper.cubin --driver 13.0").exits(2).says("--for");
    with_nvjpeg().run("inspect lib.so --for sm_110").exits(1).says("no code for sm_110");
}

#[test]
fn a_folder_is_searched_once_and_what_holds_no_code_is_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write("libs/deep/k.ptx", PTX);
    sandbox.write("libs/notes.txt", "MZ is how this begins");
    sandbox.write("libs/empty", "");
    for (to, name) in [("deep/k.ptx", "libs/alias.ptx"), ("..", "libs/deep/loop"), ("nowhere", "libs/broken")] {
        symlink(to, sandbox.path(name)).unwrap();
    }
    tool(&sandbox, "mkfifo libs/pipe && cp /bin/sh libs/");
    assert_eq!(
        Vec::from_iter(objects(&sandbox, "libs").iter().map(|object| line(object, "file"))),
        ["libs/deep/k.ptx"]
    );
    sandbox.run("inspect libs/pipe").exits(2).says("not a regular file");
    sandbox.run("inspect libs/empty").exits(2).says("is empty");
}

#[test]
fn a_bad_file_is_named_and_costs_no_other() {
    let sandbox = with_nvjpeg();
    sandbox.write("k.ptx", PTX);
    sandbox.write("notes.txt", "no code");
    let ran = sandbox.run("inspect missing notes.txt k.ptx").exits(2);
    ran.says("cannot read missing").says("notes.txt is in no format").says("1 PTX for 1 target; 1 kernel");
    sandbox.run("inspect k.ptx --kernel (").exits(2).says("unclosed group");
    tool(&sandbox, "head -c 5000000 lib.so >cut.so && head -c 5000 linux.whl >cut.whl");
    sandbox.run("inspect cut.so").exits(0).says("cut short").says("sm_121").says("partial");
    sandbox.run("inspect cut.so --for sm_121").exits(1).says("not all of the file could be read");
    sandbox.run("inspect cut.whl").exits(2).says("cut short");
    sandbox.run("inspect lib.so --max-payload 1MiB").exits(0).says("raise --max-payload");
}

#[test]
fn extraction_stays_inside_its_folder_and_replaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("k.ptx", PTX);
    tool(
        &sandbox,
        r#"python3 -c 'import zipfile; zipfile.ZipFile("a.whl", "w").writestr("../up\x1b.ptx", open("k.ptx").read())'"#,
    );
    for _ in 0..2 {
        sandbox.run("inspect a.whl --extract out/here").exits(0).says("wrote 1 object");
    }
    assert_eq!(tool(&sandbox, "find out -type f"), "out/here/a.whl.1.sm_80.ptx\n");
    assert_eq!(sandbox.read("out/here/a.whl.1.sm_80.ptx"), PTX);
    assert!(!sandbox.run("inspect a.whl --kernel .").says("../up").stdout.contains('\x1b'));

    sandbox.write("mine", "precious");
    symlink("../mine", sandbox.path("out/k.ptx.1.sm_80.ptx")).unwrap();
    sandbox.run("inspect k.ptx --extract out").exits(2).says("is left as it is");
    assert_eq!(sandbox.read("mine"), "precious");
}
