//! `inspect` against `cuobjdump --dump-resource-usage` on nvJPEG, and on a library with ten times its GPU code:
//! `cargo bench --bench inspect`, after `tests/setup`. `ECHOLOCK_BIN` names another binary.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, ensure};

const ROUNDS: usize = 15;
const LIBRARY: &str = "nvjpeg/manylinux2014_x86_64/unpacked/nvidia/nvjpeg/lib/libnvjpeg.so.12";

/// Wall and CPU milliseconds, and the peak of resident megabytes.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
fn measure(command: &mut Command) -> Result<[f64; 3]> {
    let began = Instant::now();
    let child = command.stdout(Stdio::null()).spawn().expect("the command starts: run tests/setup");
    // SAFETY: all zeros is a valid value of this plain C structure.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live locals.
    let reaped = unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
    ensure!(reaped > 0 && status == 0, "{command:?} failed");
    let ms = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    let cpu_ms = ms(usage.ru_utime) + ms(usage.ru_stime);
    Ok([began.elapsed().as_secs_f64() * 1e3, cpu_ms, usage.ru_maxrss as f64 * 1024e-6])
}

/// Links ten copies of a library's fatbins into one library, with ten of the rest of it as data.
fn tenfold(library: &Path, folder: &Path) -> Result<PathBuf> {
    fs::copy(library, folder.join("one.so"))?;
    let script = r#"objcopy -O binary -j .nv_fatbin one.so code && objcopy -R .nv_fatbin -O binary one.so whole &&
        head -c $(($(wc -c <one.so) - $(wc -c <code))) whole >rest &&
        printf '%s\n' '.section .nv_fatbin,"a"' .rept\ 10 '.incbin "code"' .endr .text .rept\ 10 '.incbin "rest"' .endr |
        cc -shared -nostdlib -x assembler - -o ten.so"#;
    ensure!(Command::new("sh").args(["-c", script]).current_dir(folder).status()?.success(), "cannot link ten.so");
    Ok(folder.join("ten.so"))
}

fn main() -> Result<()> {
    let tools = PathBuf::from(env::var_os("ECHOLOCK_TOOLS").unwrap_or("target/tools".into()));
    let echolock = PathBuf::from(env::var_os("ECHOLOCK_BIN").unwrap_or(env!("CARGO_BIN_EXE_echolock").into()));
    let (cuobjdump, folder) = (tools.join("cuda-13.0/nvidia/cu13/bin/cuobjdump"), tempfile::tempdir()?);
    let cases = [
        (&cuobjdump, "--dump-resource-usage"),
        (&echolock, "inspect"),
        (&echolock, "inspect --kernel ."),
        (&echolock, "inspect --format json"),
    ];
    for library in [tools.join(LIBRARY), tenfold(&tools.join(LIBRARY), folder.path())?] {
        println!("{:.1} MB; medians of {ROUNDS}, taken in turn", fs::metadata(&library)?.len() as f64 / 1e6);
        let mut samples = cases.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for ((program, arguments), samples) in cases.iter().zip(&mut samples) {
                samples.push(measure(Command::new(program).args(arguments.split(' ')).arg(&library))?);
            }
        }
        let medians = samples.map(|mut samples| {
            [0, 1, 2].map(|at| samples.select_nth_unstable_by(ROUNDS / 2, |a, b| a[at].total_cmp(&b[at])).1[at])
        });
        for ((_, arguments), [wall, cpu, peak]) in cases.iter().zip(medians) {
            let (by_wall, by_cpu) = (medians[0][0] / wall, medians[0][1] / cpu);
            println!(
                "  {arguments:<22} {wall:7.1} ms ({by_wall:.1}x)  CPU {cpu:7.1} ms ({by_cpu:.1}x)  peak {peak:.0} MB"
            );
        }
    }
    Ok(())
}
