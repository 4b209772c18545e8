//! Sets of CPUs: the lists that name them, and which ones a thread may use.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The largest `NR_CPUS` that Linux can be built with.
const MAX_CPUS: usize = 8192;

/// Parses a list such as `0-3,10`, as sysfs and plans write it. The result is in ascending order, with each CPU once.
pub fn parse_list(text: &str) -> Result<Vec<usize>, String> {
    let mut ranges = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => ranges.push((first, last)),
            _ => return Err(format!("\"{part}\" is not a CPU or a range of CPUs below {MAX_CPUS}: write \"0-3,10\"")),
        }
    }
    ranges.sort_unstable();
    let mut cpus: Vec<usize> = Vec::new();
    for (first, last) in ranges {
        cpus.extend(cpus.last().map_or(first, |taken| first.max(taken + 1))..=last);
    }
    Ok(cpus)
}

/// The CPUs that the calling thread may run on. A cpuset can leave holes, so this is not `0..n`.
pub fn allowed() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Confines the calling thread, and the threads that it starts later, to `cpus`.
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("there is no CPU {cpu}")));
        }
        set.set(cpu);
    }
    Ok(sched_setaffinity(None, &set)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_sorted_with_each_cpu_once() {
        assert_eq!(parse_list("10, 2-3,0 - 2,3\n"), Ok(vec![0, 1, 2, 3, 10]));
        assert_eq!(parse_list("8191"), Ok(vec![8191]));
    }

    #[test]
    fn an_error_names_the_part_that_is_wrong() {
        for part in ["", "3-1", "8192", "-1", "a", "0-99999999999999999999"] {
            let error = parse_list(&format!("0,{part}")).unwrap_err();
            assert!(error.starts_with(&format!("\"{part}\" is not a CPU")), "{error}");
        }
    }
}
