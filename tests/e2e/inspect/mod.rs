//! `inspect`, `occupancy` and `mcp`, against the vendors' own tools. `tests/setup.d/inspect.sh` installs those.

mod amd;
mod libraries;
mod mcp;
mod nvidia;
mod occupancy;
mod saved;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, tools};

/// Each one's name and bytes.
type Files = Vec<(String, Vec<u8>)>;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/codeobj");

/// A sandbox with copies of our own kernels, as `build.sh` compiles them for `nvidia` or `amd`.
fn with_samples(vendor: &str) -> Sandbox {
    static BUILT: [OnceLock<Files>; 2] = [OnceLock::new(), OnceLock::new()];
    let files = BUILT[usize::from(vendor == "amd")].get_or_init(|| {
        let sandbox = Sandbox::new();
        Ran::of(Command::new(format!("{FIXTURES}/build.sh")).arg(vendor).current_dir(sandbox.path(""))).exits(0);
        files_in(&sandbox.path(""))
    });
    let sandbox = Sandbox::new();
    for (name, bytes) in files {
        sandbox.write(name, bytes);
    }
    sandbox
}

/// A sandbox with links to NVIDIA's nvJPEG: `lib.so`, `lib.dll`, and their wheels `linux.whl` and `windows.whl`.
fn with_nvjpeg() -> Sandbox {
    let sandbox = Sandbox::new();
    let link = |file: PathBuf, name| std::os::unix::fs::symlink(file, sandbox.path(name)).unwrap();
    for (platform, wheel, inside, library) in [
        ("manylinux2014_x86_64", "linux.whl", "lib/libnvjpeg.so.12", "lib.so"),
        ("win_amd64", "windows.whl", "bin/nvjpeg64_12.dll", "lib.dll"),
    ] {
        let folder = tools().join("nvjpeg").join(platform);
        let mut files = fs::read_dir(&folder).expect("run tests/setup").flatten().map(|file| file.path());
        link(files.find(|path| path.is_file()).unwrap(), wheel);
        link(folder.join("unpacked/nvidia/nvjpeg").join(inside), library);
    }
    sandbox
}

fn files_in(folder: &Path) -> Files {
    let read = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
    fs::read_dir(folder).unwrap().flatten().map(read).collect()
}

/// What a line of shell prints, with NVIDIA's tools on its path.
fn tool(sandbox: &Sandbox, line: &str) -> String {
    let bin = tools().join("cuda-13.0/nvidia/cu13/bin");
    Ran::of(&mut sandbox.shell(&format!("PATH='{}':$PATH; {line}", bin.display()))).exits(0).stdout
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn objects(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    items(&sandbox.run(&format!("inspect {arguments} --format json")).exits(0).json()["objects"]).to_vec()
}

/// The kernels of these objects, each with its object.
fn kernels(objects: &[Value]) -> Vec<(&Value, &Value)> {
    objects.iter().flat_map(|object| items(&object["kernels"]).iter().map(move |kernel| (object, kernel))).collect()
}

fn sorted<T: Ord>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::from_iter(all);
    all.sort();
    all
}

/// The fields of a value on one line, as a tool would print them.
fn line(value: &Value, fields: &str) -> String {
    Vec::from_iter(fields.split(' ').map(|field| value[field].to_string().replace('"', ""))).join(" ")
}
