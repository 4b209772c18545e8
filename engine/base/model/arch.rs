//! NVIDIA's names for its architectures.

use std::fmt;
use std::str::FromStr;

/// A CUDA architecture, such as `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arch {
    pub sm: u32,
    /// `a` for this architecture alone, `f` for its family.
    pub suffix: Option<char>,
}

impl Arch {
    /// Whether PTX for this target can be compiled for a device.
    pub fn runs_on(self, sm: u32) -> bool {
        match self.suffix {
            Some('a') => sm == self.sm,
            Some(_) => sm >= self.sm && sm / 10 == self.sm / 10,
            None => sm >= self.sm,
        }
    }

    /// The devices that `runs_on` accepts, in words.
    pub fn range(self) -> String {
        if self.suffix.is_some() { self.to_string() } else { format!("{self} or later") }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let rest = lower.trim_start_matches("compute").trim_start_matches("sm").trim_start_matches(['_', '-']);
        let suffix = rest.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let sm = rest.trim_end_matches(['a', 'f']).replace('.', "").parse().ok().filter(|sm| (10..1000).contains(sm));
        sm.map(|sm| Self { sm, suffix }).ok_or_else(|| format!("\"{text}\" is not an architecture such as sm_121a"))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.sm, self.suffix.map(String::from).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_narrows_where_ptx_runs() {
        let runs = |target: &str, sm| target.parse::<Arch>().unwrap().runs_on(sm);
        assert!(runs("sm_75", 121) && !runs("sm_80", 75));
        assert!(runs("sm_90a", 90) && !runs("sm_90a", 100));
        assert!(runs("sm_120f", 121) && !runs("sm_100f", 120));
        assert!("gfx1151".parse::<Arch>().is_err());
    }
}
