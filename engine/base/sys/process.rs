//! The processes below this one, and how this one takes signals.

use std::collections::HashMap;
use std::fs;

use rustix::process::Pid;

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
}

/// The children of this process, their children and so on. A zombie is listed too: its other threads may live.
pub fn descendants() -> Vec<Process> {
    descendants_of(rustix::process::getpid())
}

/// As [`descendants`], for another process.
pub fn descendants_of(ancestor: Pid) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let numbered = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let stat = numbered.then(|| fs::read(entry.path().join("stat")).ok()).flatten();
        if let Some((parent, process)) = stat.and_then(|stat| parse_stat(&String::from_utf8_lossy(&stat))) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&ancestor.as_raw_pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid.as_raw_pid()).unwrap_or_default());
        next += 1;
    }
    found
}

/// A name may hold spaces and brackets, so the fields are counted from its last bracket.
fn parse_stat(stat: &str) -> Option<(i32, Process)> {
    let (pid, rest) = stat.split_once(" (")?;
    let (name, fields) = rest.rsplit_once(") ")?;
    let parent = fields.split(' ').nth(1)?.parse().ok()?;
    Some((parent, Process { pid: Pid::from_raw(pid.parse().ok()?)?, name: name.to_owned() }))
}

/// Whether this process ignores `signal`, as `nohup` arranges for SIGHUP.
pub fn ignores(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Makes a write past `ulimit -f` fail, as on a full disk, and not kill the process. SIGXFSZ gets a handler that does
/// nothing, since a program that we start would inherit an ignored signal, but never a handler.
pub fn survive_file_size_limit() {
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
}

/// Ends this process at once. No handler runs, since a driver's may wait for a device that hangs.
pub fn end_now(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}

/// Gives the command a session of its own. It then has no terminal to prompt on, and Ctrl-C does not reach it.
#[allow(unsafe_code)]
pub fn without_terminal(command: &mut std::process::Command) -> &mut std::process::Command {
    use std::os::unix::process::CommandExt;
    // SAFETY: setsid is one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let (parent, process) = parse_stat("41 (a) S 1 (b) S 7 41 41 0").unwrap();
        assert_eq!((parent, process.pid.as_raw_pid(), process.name.as_str()), (7, 41, "a) S 1 (b"));
    }
}
