//! What a piece of code was compiled for, and what it therefore runs on.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::base::model::Arch;

/// LLVM's generic processors, and the real ones that run their code.
const GENERIC: [(&str, &[&str]); 7] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    ("gfx11-generic", &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
    ("gfx12-5-generic", &["gfx1250", "gfx1251"]),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Cuda(Arch),
    /// A processor and its features: `gfx90a:xnack+`. Only letters, digits and `:+-`.
    Amd(String),
}

impl Target {
    /// From a bundle's id or a note's triple, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
    pub(super) fn in_triple(text: &str) -> Option<Self> {
        text[text.find("-gfx").or_else(|| text.find("-sm_"))? + 1..].parse().ok()
    }

    /// Whether this value of `--target` selects code for `other`. A plain `sm_90` also selects `sm_90a`.
    pub fn selects(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cuda(ours), Self::Cuda(theirs)) => ours.suffix.is_none() && ours.sm == theirs.sm || ours == theirs,
            (Self::Amd(ours), Self::Amd(theirs)) => ours == theirs || ours == processor(theirs),
            _ => false,
        }
    }

    /// Whether machine code for this target runs on `device`.
    pub fn runs_natively_on(&self, device: &Self) -> bool {
        match (self, device) {
            (Self::Cuda(code), Self::Cuda(device)) => code.sm / 10 == device.sm / 10 && code.runs_on(device.sm),
            (Self::Amd(code), Self::Amd(device)) => {
                let (ours, theirs) = (processor(code), processor(device));
                let generic = GENERIC.iter().any(|(name, members)| *name == ours && members.contains(&theirs));
                (ours == theirs || generic) && !features_clash(code, device)
            }
            _ => false,
        }
    }

    /// A payload names `self` and its container names `outer`. Gives the target to report, and whether the two conflict.
    pub(super) fn reconcile(&self, outer: &Self, knows_suffix: bool) -> (Self, bool) {
        match (self, outer) {
            // A CUBIN for a family is the same as a plain one: only its container says `f`.
            (Self::Cuda(Arch { sm, suffix: None }), Self::Cuda(wrapped))
                if *sm == wrapped.sm && (wrapped.suffix == Some('f') || !knows_suffix) =>
            {
                (outer.clone(), false)
            }
            (Self::Amd(inner), Self::Amd(wrapped)) => {
                (self.clone(), processor(inner) != processor(wrapped) || features_clash(inner, wrapped))
            }
            _ => (self.clone(), self != outer),
        }
    }
}

fn processor(id: &str) -> &str {
    id.split(':').next().unwrap_or(id)
}

/// Whether a feature is on in one and off in the other. A feature that is not named matches both.
fn features_clash(one: &str, other: &str) -> bool {
    let clash = |ours: &str, theirs: &str| {
        ours != theirs && ours.trim_end_matches(['+', '-']) == theirs.trim_end_matches(['+', '-'])
    };
    one.split(':').skip(1).any(|ours| other.split(':').skip(1).any(|theirs| clash(ours, theirs)))
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let plain = lower.len() <= 64 && lower.chars().all(|c| c.is_ascii_alphanumeric() || ":+-".contains(c));
        match lower.strip_prefix("gfx") {
            Some(rest) if plain && rest.starts_with(|c: char| c.is_ascii_digit()) => Ok(Self::Amd(lower)),
            _ => text
                .parse()
                .map(Self::Cuda)
                .map_err(|_| format!("\"{text}\" is not a target such as sm_121 or gfx1151")),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(arch) => arch.fmt(f),
            Self::Amd(id) => id.fmt(f),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(code: &str, device: &str) -> bool {
        code.parse::<Target>().unwrap().runs_natively_on(&device.parse().unwrap())
    }

    #[test]
    fn a_cubin_runs_on_later_chips_of_its_own_generation() {
        assert!(runs("sm_80", "sm_89") && runs("sm_120", "sm_121") && runs("sm_120f", "sm_121"));
        assert!(!runs("sm_86", "sm_80") && !runs("sm_90", "sm_100") && !runs("sm_120a", "sm_121"));
    }

    #[test]
    fn amd_code_runs_on_its_processor_or_its_generic_family() {
        assert!(runs("gfx11-generic", "gfx1151") && runs("gfx90a:xnack+", "gfx90a"));
        assert!(!runs("gfx1100", "gfx1151") && !runs("gfx90a:xnack+", "gfx90a:sramecc+:xnack-"));
        assert!(!runs("gfx1151", "sm_121"));
    }
}
