//! Where the CUDA toolkit's programs and libraries are, if they are installed.

use std::env;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use libloading::Library;

/// The major versions whose libraries have every function that we use, the newest first.
const MAJORS: [u32; 3] = [14, 13, 12];

/// PATH, then the toolkit that CUDA_HOME names, or else where NVIDIA's installers put one without adding it to PATH.
fn folders() -> Vec<Utf8PathBuf> {
    let path = env::var("PATH").unwrap_or_default();
    let mut folders: Vec<_> = path.split(':').filter(|folder| !folder.is_empty()).map(Utf8PathBuf::from).collect();
    if let Ok(home) = env::var("CUDA_HOME") {
        folders.push(Utf8Path::new(&home).join("bin"));
    } else {
        let releases = Utf8Path::new("/opt/nvidia/nsight-compute").read_dir_utf8().into_iter().flatten().flatten();
        folders.extend(["/usr/local/cuda/bin".into(), "/opt/cuda/bin".into()]);
        folders.extend(releases.map(|release| release.into_path()).max());
    }
    folders
}

/// A program such as `nvcc` or `ncu`.
pub fn find(name: &str) -> Option<Utf8PathBuf> {
    let runs =
        |path: &Utf8PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders().iter().map(|folder| folder.join(name)).find(runs)
}

/// The folders that may hold its libraries: those of a toolkit, of a conda environment, and of NVIDIA's wheels, which
/// PyTorch brings, in the active Python environment or the user's own.
fn library_folders() -> Vec<Utf8PathBuf> {
    let above_bin = |program: Utf8PathBuf| Some(program.parent()?.parent()?.to_owned());
    let named =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| env::var(name).ok().map(Utf8PathBuf::from));
    let named = Vec::from_iter(named);
    let of_nvcc = find("nvcc").and_then(|nvcc| above_bin(nvcc.canonicalize_utf8().ok()?));
    let home = env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    let roots = [home.into()].into_iter().chain(of_nvcc).chain(named.clone());
    let of_user = env::var("HOME").ok().map(|home| Utf8Path::new(&home).join(".local"));
    let prefixes =
        named.into_iter().chain(find("python3").and_then(above_bin)).chain(of_user).chain(["/usr/local".into()]);
    let pythons = prefixes.filter_map(|root| root.join("lib").read_dir_utf8().ok()).flatten().flatten();
    let pythons = pythons.filter(|folder| folder.file_name().starts_with("python"));
    let wheels =
        pythons.flat_map(|python| ["site-packages/nvidia", "dist-packages/nvidia"].map(|it| python.path().join(it)));
    let wheels =
        wheels.flat_map(|nvidia| ["cu13/lib", "cuda_nvrtc/lib", "cublas/lib"].map(|folder| nvidia.join(folder)));
    roots.flat_map(|root| [root.join("lib64"), root.join("lib")]).chain(wheels).collect()
}

/// The newest library of a name such as `libnvrtc.so` that suits a driver of this major version, and its file. The
/// system's own search comes first.
pub(super) fn load_library(name: &str, driver_major: u32) -> Option<(Library, Utf8PathBuf)> {
    let folders = Vec::from_iter([Utf8PathBuf::new()].into_iter().chain(library_folders()));
    let names = MAJORS.into_iter().filter(|major| *major <= driver_major).map(|major| format!("{name}.{major}"));
    let mut paths = names.flat_map(|name| Vec::from_iter(folders.iter().map(|folder| folder.join(&name))));
    let library = paths.find_map(|path| open_library(&path))?;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mapped =
        maps.lines().find_map(|line| Some(&line[line.find('/')?..]).filter(|path| path.contains(&format!("/{name}"))));
    Some((library, mapped.unwrap_or(name).into()))
}

#[allow(unsafe_code)]
pub(super) fn open_library(path: &Utf8Path) -> Option<Library> {
    // SAFETY: loading NVIDIA's libraries only runs their own set-up.
    unsafe { Library::new(path.as_str()) }.ok()
}

/// From what `nvcc --version` or `ptxas --version` prints: `13.0`.
pub fn release_in(text: &str) -> Option<String> {
    Some(text.split_once("release ")?.1.split(',').next()?.trim().to_owned())
}
