//! The soak's kernel for the host.

use rayon::prelude::*;

use super::pattern::Pattern;
use super::segments::{LOG, LOGGED, MAX_LOGGED, WRONG};
use crate::measure::backend::{Launch, Result};
use crate::probes::memory::pattern::{TILE_WORDS, counter, mix};

pub fn soak(launch: &Launch) -> Result<()> {
    let [vectors, first_tile, old_seed, old_kind, new_seed, new_kind, visit, nonce] = launch.words()?;
    let (held, next) = (Pattern { seed: old_seed, kind: old_kind }, Pattern { seed: new_seed, kind: new_kind });
    let renew = |(index, words): (usize, &mut [u32])| {
        let (tile, mut digest, mut differences) = (first_tile + index as u32, 0u32, 0);
        for (place, word) in words.iter().enumerate() {
            digest = digest.wrapping_add(word.wrapping_mul(2 * place as u32 + 1));
            differences |= word ^ held.word(tile, place as u32);
        }
        let suspects = if differences != 0 && held != Pattern::UNKNOWN { &words[..] } else { &[] };
        let wrong = || (0..).zip(suspects).filter(|(place, word)| **word != held.word(tile, *place));
        let log = |(place, word): (u32, &u32)| [visit, (index * TILE_WORDS) as u32 + place, *word];
        // Only a few words of each tile are logged, since all of them may be wrong.
        let (count, logged) = (wrong().count() as u32, wrong().take(4).map(log).collect::<Vec<_>>());
        words.iter_mut().enumerate().for_each(|(place, word)| *word = next.word(tile, place as u32));
        (tile, digest, count, logged)
    };
    let mut data = launch.buffer(0)?.words_mut()?;
    let tiles: Vec<_> = data[..4 * vectors as usize].par_chunks_mut(TILE_WORDS).enumerate().map(renew).collect();
    let mut report = launch.buffer(1)?.words_mut()?;
    for (tile, digest, count, logged) in tiles.into_iter().filter(|_| held != Pattern::UNKNOWN) {
        report[counter(tile)] = report[counter(tile)].wrapping_add(digest.wrapping_mul(mix(tile ^ nonce) | 1));
        report[WRONG + counter(tile)] += count;
        for entry in logged.iter().take(MAX_LOGGED - report[LOGGED] as usize) {
            let at = LOG + 3 * report[LOGGED] as usize;
            report[at..at + 3].copy_from_slice(entry);
            report[LOGGED] += 1;
        }
    }
    Ok(())
}
