//! Recognises common failures in the output of ncu and of the profiled program, and explains each with its remedy.

use super::{Cause, Error, Figure, ProfiledKernel, Request, Target};
use crate::run::worker::ProcessExit;

/// Whether a line of ncu's is an error or a warning, and not progress.
pub fn is_error_or_warning(line: &str) -> bool {
    line.starts_with("==ERROR==") || line.starts_with("==WARNING==")
}

fn no_permission(with_sudo: bool) -> &'static str {
    if with_sudo {
        return "even root may not read the GPU's counters here (ERR_NVGPUCTRPERM). In a container, start it with \
                --cap-add SYS_ADMIN; on a rented or virtual GPU, only its host can allow it. `echolock run workload` \
                needs no counters";
    }
    "the driver lets only root read the GPU's counters (ERR_NVGPUCTRPERM). Run this again with --sudo; or, for all \
     users, put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/ncu.conf, rebuild the \
     initramfs and reboot. A container also needs --cap-add SYS_ADMIN"
}

/// The `major.minor` in a text such as `CUDA 13.0`.
fn version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.trim_start_matches("CUDA ").split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn too_new(toolkit: Option<&str>, driver: Option<&str>) -> String {
    format!(
        "the CUDA toolkit{} is newer than the driver{}. Update the driver, or put the nvcc and ncu of a toolkit that is \
         no newer first on PATH, and build with that",
        toolkit.map(|release| format!(" ({release})")).unwrap_or_default(),
        driver.map(|driver| format!(" ({driver})")).unwrap_or_default()
    )
}

/// The failure that `output` shows, if it is a known one. `toolkit` gives the release of the nvcc that built the
/// program.
pub fn explain(output: &str, request: Option<&Request>, toolkit: impl FnOnce() -> Option<String>) -> Option<Error> {
    let any = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    let driver = request.and_then(|request| request.device.as_ref()?.driver.as_deref());
    let mismatched = any(&[
        "driver version is insufficient",
        "Insufficient driver version",
        "driver is not compatible",
        "unsupported toolchain",
        "cudaErrorInsufficientDriver",
        "cudaErrorUnsupportedPtxVersion",
    ]);
    let message = if any(&["ERR_NVGPUCTRPERM"]) {
        no_permission(request.is_some_and(|request| request.sudo)).to_owned()
    } else if any(&["failed to connect to the CUDA driver"]) {
        "ncu found no CUDA driver. Check that `nvidia-smi` works, and that no stub libcuda.so is on LD_LIBRARY_PATH"
            .into()
    } else if mismatched {
        too_new(toolkit().as_deref(), driver)
    } else if any(&["driver resource was unavailable"]) {
        "another tool holds the GPU's counters. Stop the other profiler, or pause DCGM with `dcgmi profile --pause`"
            .into()
    } else if any(&["Profiling is not supported on"]) {
        "this ncu cannot profile this GPU. `ncu --list-chips` shows those that it can; install a newer Nsight Compute"
            .into()
    } else if any(&["sudo: a password is required"]) {
        "sudo wants a password, and cannot ask for it here. Run `sudo -v` first".into()
    } else {
        // If its runtime is too new, a program that checks no errors prints nothing and launches no kernel.
        let (driver, toolkit) = driver.filter(|_| !output.contains("Kernel Name")).zip(toolkit())?;
        (version(&toolkit)?.0 > version(driver)?.0).then(|| too_new(Some(&toolkit), Some(driver)))?
    };
    Some(Cause::Unavailable.because(message))
}

pub fn unexplained(output: &str, ending: &ProcessExit) -> Error {
    let error =
        output.lines().find_map(|line| line.strip_prefix("==ERROR==")).map(|line| line.trim().trim_end_matches('.'));
    match error {
        Some(error) if error.contains("does not exist or is not an executable") => {
            Cause::Input.because(error.split(". Please").next().unwrap_or(error))
        }
        Some(error) if error.contains("LaunchFailed") => {
            Cause::Failed.because("a kernel failed as it ran. `compute-sanitizer` finds where")
        }
        Some(error) => Cause::Failed.because(format!("ncu says: {error}")),
        None => Cause::Failed.because(format!("ncu {ending}")),
    }
}

pub fn no_kernels(request: &Request) -> Error {
    Cause::Failed.because(match (&request.target, &request.kernel, request.skip) {
        (Target::Saved(file), ..) => format!("no kernels were profiled in {file}"),
        (_, Some(kernel), _) => {
            format!("no kernels were profiled: no launch matches --kernel {kernel}. Leave it out to see their names")
        }
        (_, _, skip @ 1..) => format!("no kernels were profiled: the program launched no more than --skip {skip}"),
        _ => "no kernels were profiled: the program launched none, or its launches failed. Print cudaGetLastError() \
              after a launch; a block that is too large, or code for another architecture, fails in silence"
            .into(),
    })
}

pub fn missing_counters(kernels: &[ProfiledKernel]) -> Vec<String> {
    let lacks = |figure| kernels.iter().any(|kernel| kernel.get(figure).is_none());
    let others = [Figure::DurationNs, Figure::L2Pct, Figure::L1Pct, Figure::SmPct, Figure::AchievedOccupancyPct];
    let note = if others.into_iter().any(lacks) {
        "Some figures were not counted. A saved profile needs ncu's sections SpeedOfLight, LaunchStats and Occupancy; on \
         a shared or virtual GPU, `ncu --query-metrics` lists what can be counted."
    } else if lacks(Figure::DramPct) {
        "This board has no DRAM counters: the memory of a GB10 or a Jetson lies outside its GPU. Divide the bytes that \
         the kernel moves by its duration, and set that against the peak from `echolock run workload`."
    } else {
        return Vec::new();
    };
    vec![note.to_owned()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceInfo, DeviceKind};

    #[test]
    fn a_silent_program_from_a_newer_major_toolkit_is_explained() {
        let card = DeviceInfo::new(Backend::Cuda, 0, "GPU", DeviceKind::Discrete);
        let device = DeviceInfo { driver: Some("CUDA 12.4".into()), ..card };
        let request = Request::new(Target::Source("kernel.cu".into()), Some(device));
        let built_by = |release: &str| explain("", Some(&request), || Some(release.into())).map(|error| error.message);
        assert!(built_by("13.0").unwrap().starts_with("the CUDA toolkit (13.0) is newer than the driver (CUDA 12.4)"));
        assert_eq!(built_by("12.8"), None);
    }
}
