//! A probe's parameters: their types, and their values once read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeviceSelector, Value};
use crate::base::units;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Flag,
    /// A whole number within these bounds, both included.
    Count(u64, u64),
    /// A positive number of seconds, bare or with a unit. Only for a key whose name says so, such as `seconds`.
    Seconds,
    /// A positive duration, which must carry its unit.
    Duration,
    Bytes,
    /// Bytes, or a percentage of the memory that is free.
    Size,
    Text,
    /// A number where that loses nothing, and otherwise text.
    Any,
    /// Resolved against the file that names it.
    Path,
    /// With `http://` or `https://`.
    Url,
    /// The name of an environment variable.
    Variable,
    Choice(&'static [&'static str]),
    /// Three sizes such as `512x4096x4096`, or one of these words.
    Dimensions(&'static [&'static str]),
    /// Sets of devices that work at once, such as `0; 0,1`. A step uses them all; without any, every device.
    DeviceSets,
    /// One or more, as a list or separated by commas.
    List(&'static Kind),
}

impl Kind {
    /// Turns what a user wrote into its one normal form, or says what to write.
    pub fn read(&self, given: &Value) -> Result<Value, String> {
        let text = given.to_string();
        let text = text.trim();
        let positive = |number: f64| match number > 0.0 && number.is_finite() {
            true => Ok(Value::from(number)),
            false => Err(format!("\"{text}\" must be more than zero")),
        };
        match self {
            Self::List(kind) => {
                let items = match given {
                    Value::List(items) => items.clone(),
                    _ => text.split(',').map(Value::from).collect(),
                };
                if items.is_empty() {
                    return Err("the list is empty".into());
                }
                items.iter().map(|item| kind.read(item)).collect::<Result<_, _>>().map(Value::List)
            }
            Self::DeviceSets => {
                let sets = match given {
                    Value::List(sets) => sets.iter().map(Value::to_string).collect::<Vec<_>>().join(";"),
                    _ => text.to_owned(),
                };
                Ok(write_sets(&read_sets(&sets)?))
            }
            _ if matches!(given, Value::List(_)) => Err(format!("one value is expected, not the list {text}")),
            Self::Flag => match text.to_lowercase().as_str() {
                "true" | "yes" | "on" => Ok(Value::Bool(true)),
                "false" | "no" | "off" => Ok(Value::Bool(false)),
                _ => Err(format!("\"{text}\" is neither true nor false")),
            },
            Self::Count(least, most) => match text.parse::<u64>() {
                Ok(count) if (*least..=*most).contains(&count) => Ok(count.into()),
                _ => Err(format!("\"{text}\" is not a whole number from {least} to {most}")),
            },
            Self::Seconds if text.parse::<f64>().is_ok() => Self::Duration.read(&format!("{text}s").into()),
            Self::Seconds | Self::Duration => positive(units::parse_seconds(text).map_err(|error| error.0)?),
            Self::Size if text.ends_with('%') => match units::parse_percent(text).map_err(|error| error.0)? {
                percent if percent > 0.0 && percent <= 100.0 => Ok(format!("{percent}%").into()),
                _ => Err(format!("\"{text}\" must be above 0% and at most 100%")),
            },
            Self::Bytes | Self::Size => positive(units::parse_bytes(text).map_err(|error| error.0)? as f64),
            Self::Url => super::read_url(text).map(Value::from),
            Self::Variable if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Ok(text.into())
            }
            // The text is not quoted, as it may be the secret that the variable should hold.
            Self::Variable => {
                Err("give the name of an environment variable, such as API_KEY, and not its value".into())
            }
            Self::Any => Ok(Value::untyped(text)),
            Self::Text | Self::Path => Ok(given.to_string().into()),
            Self::Dimensions(words) => match read_dimensions(text) {
                Some([m, n, k]) => Ok(format!("{m}x{n}x{k}").into()),
                None => Self::Choice(words)
                    .read(given)
                    .map_err(|why| format!("{why}; nor three sizes from 1 to {MAX_DIMENSION}, such as 512x4096x4096")),
            },
            Self::Choice(choices) => {
                let same = |choice: &&&str| choice.replace('-', "_").eq_ignore_ascii_case(&text.replace('-', "_"));
                let choice = choices.iter().find(same);
                choice
                    .map(|choice| (*choice).into())
                    .ok_or_else(|| format!("\"{text}\" is not one of {}", choices.join(", ")))
            }
        }
    }

    /// A value in normal form as a person reads it: `256 MiB`.
    pub fn show(&self, value: &Value) -> String {
        match (self, value, value.as_f64()) {
            (Self::List(kind), Value::List(items), _) => {
                items.iter().map(|item| kind.show(item)).collect::<Vec<_>>().join(", ")
            }
            (Self::List(kind), ..) => kind.show(value),
            (Self::Bytes | Self::Size, _, Some(bytes)) => units::format_bytes(bytes as u64),
            (Self::Seconds | Self::Duration, _, Some(seconds)) => units::format_seconds(seconds),
            _ => value.to_string(),
        }
    }
}

pub const MAX_DIMENSION: u32 = 1 << 19;

/// The sizes of a [`Kind::Dimensions`].
pub fn read_dimensions(text: &str) -> Option<[u32; 3]> {
    let size = |text: &str| text.trim().parse().ok().filter(|size| (1..=MAX_DIMENSION).contains(size));
    text.split(['x', 'X', '×']).map(size).collect::<Option<Vec<_>>>()?.try_into().ok()
}

const MAX_SETS: usize = 256;
const MAX_SET_SIZE: usize = 64;

fn read_sets(text: &str) -> Result<Vec<Vec<DeviceSelector>>, String> {
    if text.split(';').count() > MAX_SETS || text.split(';').any(|set| set.split(',').count() > MAX_SET_SIZE) {
        return Err(format!("there may be at most {MAX_SETS} sets, each of at most {MAX_SET_SIZE} devices"));
    }
    text.split(';').map(|set| set.split(',').map(|device| device.trim().parse()).collect()).collect()
}

/// The normal form of [`Kind::DeviceSets`].
pub fn write_sets<T: ToString>(sets: &[Vec<T>]) -> Value {
    let set = |set: &Vec<T>| set.iter().map(T::to_string).collect::<Vec<_>>().join(",");
    sets.iter().map(set).collect::<Vec<_>>().join("; ").into()
}

/// Parameters in normal form, by their spec's name, with the defaults filled in. One with no default may be absent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
    pub fn number(&self, key: &str) -> Option<f64> {
        self.0.get(key)?.as_f64()
    }

    /// A count, or a number of bytes.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.0.get(key)?.as_u64()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }

    pub fn list(&self, key: &str) -> &[Value] {
        match self.0.get(key) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    pub fn device_sets(&self, key: &str) -> Vec<Vec<DeviceSelector>> {
        self.text(key).and_then(|text| read_sets(text).ok()).unwrap_or_default()
    }

    /// Whether the list `key` holds `choice`. A list that was not given selects everything.
    pub fn selects(&self, key: &str, choice: &str) -> bool {
        let list = self.list(key);
        list.is_empty() || list.iter().any(|item| item.as_str() == Some(choice))
    }

    /// A size in bytes, where a percentage is one of `free_bytes`.
    pub fn size(&self, key: &str, free_bytes: u64) -> Option<u64> {
        let share = || Some((units::parse_percent(self.text(key)?).ok()? / 100.0 * free_bytes as f64) as u64);
        self.count(key).or_else(share)
    }
}
