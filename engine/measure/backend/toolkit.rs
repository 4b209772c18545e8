//! Where the CUDA toolkit's programs are, if it is installed.

use std::env;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};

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

/// The folders that may hold its libraries: those of a toolkit, of a conda environment, and of NVIDIA's wheels in the
/// active Python environment.
pub(super) fn library_folders() -> Vec<Utf8PathBuf> {
    let environments = || ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| env::var(name).ok());
    let of_nvcc = find("nvcc").and_then(|nvcc| Some(nvcc.canonicalize_utf8().ok()?.parent()?.parent()?.to_owned()));
    let home = env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    let roots = [home.into()].into_iter().chain(of_nvcc).chain(environments().map(Utf8PathBuf::from));
    let pythons = environments().filter_map(|root| Utf8Path::new(&root).join("lib").read_dir_utf8().ok());
    let wheels = pythons.flatten().flatten().map(|python| python.path().join("site-packages/nvidia"));
    let wheels = wheels.flat_map(|nvidia| ["cu13/lib", "cuda_nvrtc/lib"].map(|folder| nvidia.join(folder)));
    roots.flat_map(|root| [root.join("lib64"), root.join("lib")]).chain(wheels).collect()
}

/// From what `nvcc --version` or `ptxas --version` prints: `13.0`.
pub fn release_in(text: &str) -> Option<String> {
    Some(text.split_once("release ")?.1.split(',').next()?.trim().to_owned())
}
