//! Which NVIDIA driver reads what. A driver is known by the version of CUDA that `nvidia-smi` shows for it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The first driver branch of each version of CUDA.
const BRANCHES: [(u32, Version); 22] = [
    (450, Version(11, 0)),
    (455, Version(11, 1)),
    (460, Version(11, 2)),
    (465, Version(11, 3)),
    (470, Version(11, 4)),
    (495, Version(11, 5)),
    (510, Version(11, 6)),
    (515, Version(11, 7)),
    (520, Version(11, 8)),
    (525, Version(12, 0)),
    (530, Version(12, 1)),
    (535, Version(12, 2)),
    (545, Version(12, 3)),
    (550, Version(12, 4)),
    (555, Version(12, 5)),
    (560, Version(12, 6)),
    (565, Version(12, 7)),
    (570, Version(12, 8)),
    (575, Version(12, 9)),
    (580, Version(13, 0)),
    (590, Version(13, 1)),
    (595, Version(13, 2)),
];

/// Drivers before this cannot decompress a fatbin's zstd.
pub(super) const FIRST_WITH_ZSTD: Version = Version(12, 4);

/// The oldest driver that knows a GPU, for those that came after CUDA 11.4.
pub(super) fn first_for_gpu(sm: u32) -> Option<Version> {
    match sm {
        89 | 90 => Some(Version(11, 8)),
        100 | 101 | 120 => Some(Version(12, 8)),
        103 | 121 => Some(Version(12, 9)),
        110 => Some(Version(13, 0)),
        _ => None,
    }
}

/// Of CUDA, or of the PTX language.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// A driver as people name it: `13.0`, `CUDA 13.0`, or its own number, `580.65.06`.
    pub fn of_driver(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let wrong = || {
            format!(
                "\"{text}\" is not a driver that is known: give the CUDA version that nvidia-smi shows, such as 13.0"
            )
        };
        match lower.trim().trim_start_matches("cuda").trim_start_matches('r').parse().map_err(|_| wrong())? {
            version @ Self(1..100, _) => Ok(version),
            Self(branch @ ..600, _) => BRANCHES.iter().rfind(|row| row.0 <= branch).map(|row| row.1).ok_or_else(wrong),
            _ => Err(wrong()),
        }
    }

    /// The oldest driver that compiles PTX of this version, from the release history in the PTX ISA.
    pub fn first_driver(self) -> Self {
        match self {
            Self(..6, _) => Self(8, 0),
            Self(6, minor @ ..3) => Self(9, minor),
            Self(6, minor) => Self(10, minor - 3),
            // CUDA 12.6 brought no new PTX.
            Self(8, minor @ 6..) => Self(12, minor.saturating_add(1)),
            Self(major, minor) => Self(major.saturating_add(4), minor),
        }
    }
}

impl FromStr for Version {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().split('.');
        Ok(Self(parts.next().unwrap_or_default().parse()?, parts.next().unwrap_or("0").parse()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_needs_the_driver_of_its_toolkit() {
        let pairs =
            [("6.4", "10.1"), ("7.8", "11.8"), ("8.5", "12.5"), ("8.7", "12.8"), ("8.8", "12.9"), ("9.0", "13.0")];
        for (ptx, cuda) in pairs {
            assert_eq!(ptx.parse::<Version>().unwrap().first_driver().to_string(), cuda);
        }
    }

    #[test]
    fn a_driver_is_named_by_either_of_its_numbers() {
        for name in ["13", "13.0", "CUDA 13.0", "580", "R580", "580.65.06"] {
            assert_eq!(Version::of_driver(name), Ok(Version(13, 0)), "{name}");
        }
        assert!(["", "new", "390", "999"].iter().all(|name| Version::of_driver(name).is_err()));
    }
}
