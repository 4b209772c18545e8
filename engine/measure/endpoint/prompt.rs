//! Prompts of a given length in tokens, no two of which begin alike, so that a server's prefix cache cannot help.

use super::Client;

/// Common words of one length: each is one token to most tokenizers, and five to one that goes by bytes.
const WORDS: &str = "able area back ball bank base bird blue boat book call card case city cold dark data deep door draw \
                     east face fact fall farm fast fire fish food form game gold hand head hill home idea iron king lake \
                     land life line long moon name near open park rain ring road rock room salt ship snow song star tree \
                     wall west wind wood";

/// Ends a prompt, for a server that cannot be told to ignore the end of an answer.
const REQUEST: &str = ". Write a very long story that uses these words.";

/// A prompt of fewer tokens is only its words.
const LEAST_TOKENS_WITH_REQUEST: u64 = 64;

/// Fewer words would make the same prompt twice.
const LEAST_WORDS: usize = 4;

/// The most words in a prompt that is sent only to be counted.
const MOST_TRIAL_WORDS: usize = 256;
const TRIAL_OUTPUT_TOKENS: u64 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Prompts {
    words: usize,
    has_request: bool,
}

impl Prompts {
    /// The run's seed is not used: a server that stays up would remember the prompts of an earlier run.
    pub fn next(self) -> String {
        let all: Vec<_> = WORDS.split(' ').collect();
        let words: Vec<_> = (0..self.words).map(|_| all[fastrand::usize(..all.len())]).collect();
        words.join(" ") + if self.has_request { REQUEST } else { "" }
    }
}

/// Finds how many words make `tokens` tokens with the chat template, from the server's own count of two short prompts.
/// These also warm the server up.
pub fn calibrate(client: &Client, tokens: u64) -> Result<Prompts, String> {
    let count = |words, has_request| {
        let reply = client.ask(&Prompts { words, has_request }.next(), TRIAL_OUTPUT_TOKENS, || ())?;
        Ok::<_, String>(reply.prompt_tokens as f64)
    };
    let mut has_request = tokens >= LEAST_TOKENS_WITH_REQUEST;
    let (tokens, mut short) = (tokens as f64, count(LEAST_WORDS, has_request)?);
    if short > tokens && has_request {
        (has_request, short) = (false, count(LEAST_WORDS, false)?);
    }
    // All of the short prompt's tokens are put down to its words, so the longer one is not too long.
    let words = ((LEAST_WORDS as f64 * tokens / short) as usize).clamp(2 * LEAST_WORDS, MOST_TRIAL_WORDS);
    let per_word = (count(words, has_request)? - short) / (words - LEAST_WORDS) as f64;
    // A server that cuts prompts gives no slope.
    let more_words = ((tokens - short) / if per_word < 0.5 { 1.0 } else { per_word }).round().max(0.0);
    Ok(Prompts { words: LEAST_WORDS + more_words as usize, has_request })
}
