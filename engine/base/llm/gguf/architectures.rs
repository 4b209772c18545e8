//! What llama.cpp knows of each architecture and the files do not hold, from its `src/models/`.

use super::super::tensor::among;

/// These make embeddings, or whole blocks of text at once, and never decode token by token.
pub const NOT_DECODERS: &str = "bert modern-bert nomic-bert nomic-bert-moe neo-bert jina-bert-v2 jina-bert-v3 eurobert \
    gemma-embedding gemma-embedding2 llama-embed t5encoder wavtokenizer-dec dream llada llada-moe rnd1";

/// Every attention layer of these sees the whole context, even if the file gives a window.
const WITHOUT_WINDOWS: &str = "llama deci falcon grok gpt2 gptj gptneox mpt baichuan starcoder starcoder2 refact bloom \
    stablelm qwen qwen2 qwen2moe qwen2vl qwen25vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe qwen35 qwen35moe phi2 phi3 \
    phimoe plamo plamo2 codeshell orion internlm2 minicpm minicpm3 gemma mamba mamba2 jamba falcon-h1 xverse command-r \
    dbrx olmo olmoe openelm arctic deepseek deepseek2 chatglm glm4 glm4moe bitnet jais jais2 nemotron nemotron_h \
    nemotron_h_moe exaone rwkv6 rwkv6qwen2 rwkv7 arwkv7 granite granitemoe granitehybrid chameleon plm bailingmoe \
    bailingmoe2 dots1 arcee ernie4_5 ernie4_5-moe hunyuan-moe hunyuan-dense smollm3 seed_oss apertus minimax-m2 mistral3 \
    mistral4 pangu-embedded kimi-linear";

/// The files of these list their windowed layers.
const LISTING_WINDOWS: &str = "gemma4 mimo2 step35 granite_swa";

/// Which layers have a window, unless the file lists them.
#[derive(Debug, Clone, Copy)]
pub enum Pattern {
    /// None, whatever the file says.
    Never,
    /// Only the file can tell.
    Listed,
    Every,
    /// Of each run of this many layers, all but the last.
    LastIsFull(u64),
    /// The same, all but the first.
    FirstIsFull(u64),
}

/// An architecture's pattern, and its window if the file gives none. It is `None` for one that is not known.
pub fn windows(architecture: &str, layers: u64) -> Option<(Pattern, Option<u64>)> {
    use Pattern::*;
    Some(match architecture {
        "gemma2" => (LastIsFull(2), Some(4096)),
        "gpt-oss" | "gptoss" => (LastIsFull(2), None),
        "afmoe" | "cohere2" | "mellum" | "olmo2" | "olmo3" => (LastIsFull(4), None),
        "exaone-moe" => (LastIsFull(4), Some(128)),
        "exaone4" if layers == 64 => (LastIsFull(4), Some(4096)),
        "exaone4" => (Never, None),
        // It attends within chunks of this length, so a window is the most that it reads.
        "llama4" => (LastIsFull(4), Some(8192)),
        "gemma3n" => (LastIsFull(5), None),
        "gemma3" => (LastIsFull(6), None),
        "plamo3" => (LastIsFull(8), None),
        "cohere2moe" | "laguna" | "smallthinker" => (FirstIsFull(4), None),
        "lfm2" | "lfm2moe" => (Every, None),
        _ if among(architecture, LISTING_WINDOWS) => (Listed, None),
        _ if among(architecture, WITHOUT_WINDOWS) => (Never, None),
        _ => return None,
    })
}

/// Keys that change what a token reads in ways that are not counted: how the key starts, and what that means.
pub const UNCOUNTED_KEYS: [(&str, &str); 6] = [
    ("attention.indexer.", "sparse attention reads only part of the cache, which is counted whole"),
    ("attention.compress_ratios", "the cache is compressed, and is counted at its full size"),
    ("attention.kv_source_", "layers share caches, and each is counted as having its own"),
    ("num_loops", "layers run several times, and are counted once"),
    ("loop.count", "layers run several times, and are counted once"),
    ("decoder_start_token_id", "it has an encoder, and attention to that is not counted"),
];
