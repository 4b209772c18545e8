//! The wrong words of a soak: how many, where, and in which bits. Its memory is bounded however many there are.

use std::collections::BTreeMap;
use std::fmt;

const MAX_KEPT: usize = 4096;
const MAX_SHOWN: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct WrongWord {
    /// In bytes, from the start of the soaked memory.
    pub offset: u64,
    pub found: u32,
    pub wanted: u32,
    pub pattern: &'static str,
}

#[derive(Debug, Clone, Default)]
pub struct WrongWords {
    pub words: u64,
    /// By offset: the first wrong word there, and how many have been.
    places: BTreeMap<u64, (WrongWord, u64)>,
    /// Every bit that was wrong in a logged word.
    bits: u32,
}

fn positions(mask: u32) -> String {
    let set: Vec<_> = (0..32).filter(|bit| mask >> bit & 1 == 1).map(|bit: u32| bit.to_string()).collect();
    match set.len() {
        0 => "no bit, so the device's own comparison failed".into(),
        1 => format!("bit {}", set[0]),
        32 => "all 32 bits".into(),
        _ => format!("bits {}", set.join(", ")),
    }
}

impl WrongWords {
    /// `logged` may be only some of the `words`.
    pub fn of(words: u64, logged: impl Iterator<Item = WrongWord>) -> Self {
        let mut wrong_words = Self { words, ..Self::default() };
        logged.for_each(|word| wrong_words.note(word, 1));
        wrong_words
    }

    fn note(&mut self, word: WrongWord, times: u64) {
        self.bits |= word.found ^ word.wanted;
        if self.places.len() < MAX_KEPT || self.places.contains_key(&word.offset) {
            self.places.entry(word.offset).or_insert((word, 0)).1 += times;
        }
    }

    pub fn add(&mut self, more: Self) {
        (self.words, self.bits) = (self.words + more.words, self.bits | more.bits);
        more.places.into_values().for_each(|(word, times)| self.note(word, times));
    }
}

impl fmt::Display for WrongWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut places: Vec<_> = self.places.values().collect();
        // An address that fails again and again is the best clue to the fault, so it comes first.
        places.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
        let show = |(WrongWord { offset, found, wanted, pattern }, times): &&(WrongWord, u64)| {
            let again = if *times > 1 { format!(", {times} times") } else { String::new() };
            format!(
                "offset {offset:#x}, {} ({found:#010x} for {wanted:#010x} in {pattern}{again})",
                positions(found ^ wanted)
            )
        };
        let shown: Vec<_> = places.iter().take(MAX_SHOWN).map(show).collect();
        write!(f, "{} wrong word{}: {}", self.words, if self.words == 1 { "" } else { "s" }, shown.join("; "))?;
        let (Some(first), Some(last)) = (self.places.keys().next(), self.places.keys().last()) else { return Ok(()) };
        if places.len() > MAX_SHOWN {
            write!(
                f,
                "; and more. The {} places logged lie from {first:#x} to {last:#x}, in {}",
                places.len(),
                positions(self.bits)
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_stays_bounded_and_a_place_that_recurs_comes_first() {
        let word = |index: u64| WrongWord { offset: 4 * index, found: 8, wanted: 0, pattern: "random" };
        let mut wrong_words = WrongWords::of(1 << 40, (0..10_000).map(word));
        wrong_words.add(WrongWords::of(1, [word(64)].into_iter()));
        let text = wrong_words.to_string();
        assert!(text.starts_with(
            "1099511627777 wrong words: offset 0x100, bit 3 (0x00000008 for 0x00000000 in random, 2 times)"
        ));
        assert!(
            text.ends_with("The 4096 places logged lie from 0x0 to 0x3ffc, in bit 3") && text.len() < 1000,
            "{text}"
        );
    }
}
