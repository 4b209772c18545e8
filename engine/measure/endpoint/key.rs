//! A server's API key. A plan names only where it is, and no record may hold it.

use std::fs::File;
use std::io::Read;

use crate::base::model::Params;

const MAX_BYTES: u64 = 4 << 10;

/// The shortest start or end of a key that is hidden by itself.
const LEAST_PART: usize = 8;

/// It has no `Debug` and no `Display`, so that it cannot be printed by mistake.
#[derive(PartialEq)]
pub struct Key(String);

impl Key {
    pub(super) fn as_header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// Whether `text` holds it. A short key, such as `none`, is in many a text by chance.
    pub fn is_in(&self, text: &str) -> bool {
        self.0.len() >= LEAST_PART && text.contains(&self.0)
    }

    /// Also as JSON may escape it, and what is left of it where a long line was cut.
    pub fn hide_in(&self, text: &mut String) {
        let (key, least) = (self.0.as_str(), LEAST_PART.min(self.0.len()));
        let mut hide = |part: &str| {
            if text.contains(part) {
                *text = text.replace(part, "[key]");
            }
        };
        hide(&key.replace('/', "\\/"));
        for length in (least..=key.len()).rev() {
            hide(&key[..length]);
            hide(&key[key.len() - length..]);
        }
    }
}

/// From the parameter `key_file` or `key_env`, if one is given.
pub fn read_key(params: &Params) -> Result<Option<Key>, String> {
    let (place, text) = match (params.text("key_file"), params.text("key_env")) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err("give key-file or key-env, not both".into()),
        (Some(path), None) => {
            let mut text = String::new();
            let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text));
            read.map_err(|error| format!("cannot read the key-file {path}: {error}"))?;
            (format!("the key-file {path}"), text)
        }
        (None, Some(name)) => {
            let text =
                std::env::var(name).map_err(|_| format!("the variable {name}, which key-env names, is not set"))?;
            (format!("the variable {name}"), text)
        }
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{place} is empty")),
        key if key.len() < MAX_BYTES as usize && key.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(Some(Key(key.into())))
        }
        _ => Err(format!("{place} should hold only the key, as one word in ASCII")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_when_it_is_escaped_or_cut() {
        let mut text = r"sk-12/34567890, sk-12\/34567890, …2/34567890, sk-12/345".to_owned();
        Key("sk-12/34567890".into()).hide_in(&mut text);
        assert_eq!(text, "[key], [key], …[key], [key]");
    }
}
