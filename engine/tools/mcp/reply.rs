//! Keeping replies small, since each byte costs the assistant that reads it.

use serde::Serialize;
use serde_json::{Value, json};

/// The size limit of a reply as JSON. A page ends early to stay within it.
const MAX_BYTES: usize = 16_000;
const USUAL_ITEMS: usize = 20;
const MAX_ITEMS: usize = 200;
const LONGEST_MESSAGE: usize = 2000;

/// Where a page starts, and how long it may be.
#[derive(Clone, Copy)]
pub struct Page {
    pub offset: usize,
    limit: usize,
}

impl Page {
    pub fn new(offset: Option<usize>, limit: Option<usize>) -> Self {
        Self { offset: offset.unwrap_or(0), limit: limit.unwrap_or(USUAL_ITEMS).clamp(1, MAX_ITEMS) }
    }

    /// The reply that `build` makes of as many items as fit.
    pub fn fill(self, build: impl Fn(usize) -> Value) -> Value {
        let mut limit = self.limit;
        loop {
            let reply = build(limit);
            let bytes = reply.to_string().len();
            if bytes <= MAX_BYTES || limit == 1 {
                return reply;
            }
            limit = (limit * MAX_BYTES / bytes).max(1);
        }
    }

    /// `rest`, with this page of `items` under `key`.
    pub fn of(self, key: &str, items: &[impl Serialize], rest: &Value) -> Value {
        self.fill(|limit| {
            let end = self.offset.saturating_add(limit).min(items.len());
            let mut reply = rest.clone();
            reply[key] = json!(items[self.offset.min(end)..end]);
            reply["total"] = items.len().into();
            reply["next_offset"] = Some(end).filter(|end| *end < items.len()).into();
            reply
        })
    }
}

pub fn short(text: &str) -> String {
    cut(text, LONGEST_MESSAGE)
}

fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// For a reply that is too long with one item alone: cuts its texts and lists, and says so.
pub fn clipped(mut reply: Value) -> Value {
    let mut longest = 4096;
    while reply.to_string().len() > MAX_BYTES && longest >= 16 {
        clip(&mut reply, longest);
        reply["clipped"] = true.into();
        longest /= 2;
    }
    reply
}

fn clip(value: &mut Value, longest: usize) {
    match value {
        Value::String(text) => *text = cut(text, longest.max(64)),
        Value::Array(items) => {
            items.truncate(longest / 16);
            items.iter_mut().for_each(|item| clip(item, longest));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| clip(field, longest)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_early_and_says_where_the_next_begins() {
        let items = vec!["x".repeat(3000); 30];
        let reply = Page::new(Some(2), None).of("items", &items, &json!({}));
        assert_eq!((reply["items"].as_array().unwrap().len(), &reply["next_offset"]), (5, &json!(7)));
        assert_eq!(Page::new(Some(99), None).of("items", &items, &json!({}))["items"], json!([]));
    }

    #[test]
    fn one_item_that_is_too_long_is_cut() {
        let reply = clipped(json!({"name": "é".repeat(1 << 20), "params": vec![1; 1 << 16]}));
        assert!(reply.to_string().len() <= MAX_BYTES && reply["clipped"] == true);
    }
}
