//! GGUFs with the shapes of published models, or of transformers' defaults. llama.cpp loads each of them.

use super::gguf::{F32, Gguf, MXFP4, Q8_0, Type, string};

/// A model that is being put together, a layer at a time.
struct Parts {
    file: Gguf,
    /// Of its matrices.
    kind: Type,
    hidden: u64,
    prefix: String,
}

impl Parts {
    /// `sizes` are its layers, width, vocabulary and context.
    fn new(architecture: &str, kind: Type, [layers, hidden, words, context]: [u64; 4], tied: bool) -> Self {
        let mut file = Gguf::new(architecture);
        file.counts(&[("block_count", layers), ("embedding_length", hidden), ("vocab_size", words)]);
        file.counts(&[("context_length", context)]).raw("tokenizer.ggml.model", 8, string("none"));
        file.float("attention.layer_norm_rms_epsilon", 1e-5);
        let mut parts = Self { file, kind, hidden, prefix: String::new() };
        parts.matrix("token_embd", &[words, hidden]);
        parts.norms(if architecture == "lfm2" { "token_embd_norm" } else { "output_norm" });
        if !tied {
            parts.matrix("output", &[words, hidden]);
        }
        parts
    }

    fn layers(mut self, count: u64, fill: impl Fn(&mut Self, u64)) -> Gguf {
        for layer in 0..count {
            self.prefix = format!("blk.{layer}.");
            fill(&mut self, layer);
        }
        self.file
    }

    fn matrix(&mut self, name: &str, shape: &[u64]) -> &mut Self {
        self.file.tensor(&format!("{}{name}.weight", self.prefix), shape, self.kind);
        self
    }

    fn floats(&mut self, name: &str, shape: &[u64]) -> &mut Self {
        self.file.tensor(&format!("{}{name}", self.prefix), shape, F32);
        self
    }

    fn norms(&mut self, names: &str) -> &mut Self {
        names.split(' ').for_each(|name| _ = self.floats(&format!("{name}.weight"), &[self.hidden]));
        self
    }

    fn heads(&mut self, heads: u64, kv_heads: u64, width: u64) -> &mut Self {
        self.file.counts(&[("attention.head_count", heads), ("attention.head_count_kv", kv_heads)]);
        self.file.counts(&[("attention.key_length", width), ("attention.value_length", width)]);
        self
    }

    fn attention(&mut self, heads: u64, kv_heads: u64, width: u64) -> &mut Self {
        let hidden = self.hidden;
        self.heads(heads, kv_heads, width).matrix("attn_q", &[heads * width, hidden]);
        self.matrix("attn_k", &[kv_heads * width, hidden]).matrix("attn_v", &[kv_heads * width, hidden]);
        self.matrix("attn_output", &[hidden, heads * width])
    }

    fn biases(&mut self, queries: u64, keys: u64) -> &mut Self {
        self.floats("attn_q.bias", &[queries]).floats("attn_k.bias", &[keys]).floats("attn_v.bias", &[keys])
    }

    fn head_norms(&mut self, width: u64) -> &mut Self {
        self.floats("attn_q_norm.weight", &[width]).floats("attn_k_norm.weight", &[width])
    }

    fn gate_up_down(&mut self, suffix: &str, stack: &[u64], width: u64) -> &mut Self {
        let (up, down) = ([stack, &[width, self.hidden]].concat(), [stack, &[self.hidden, width]].concat());
        self.matrix(&format!("ffn_gate{suffix}"), &up).matrix(&format!("ffn_up{suffix}"), &up);
        self.matrix(&format!("ffn_down{suffix}"), &down)
    }

    fn network(&mut self, width: u64) -> &mut Self {
        self.file.counts(&[("feed_forward_length", width)]);
        self.gate_up_down("", &[], width)
    }

    fn experts(&mut self, used: u64, all: u64, width: u64) -> &mut Self {
        self.file.counts(&[("expert_used_count", used), ("expert_count", all), ("expert_feed_forward_length", width)]);
        self.floats("ffn_gate_inp.weight", &[all, self.hidden]).gate_up_down("_exps", &[all], width)
    }

    /// `sizes` are the convolution's width, the inner width, the state's, the groups and the heads.
    fn ssm_keys(&mut self, sizes: [u64; 5]) -> &mut Self {
        let keys = ["ssm.conv_kernel", "ssm.inner_size", "ssm.state_size", "ssm.group_count", "ssm.time_step_rank"];
        self.file.counts(&keys.into_iter().zip(sizes).collect::<Vec<_>>());
        self
    }
}

/// A llama of any size. `sizes` are its layers, width, vocabulary and context, and `heads` its queries' and its keys'.
pub fn llama(kind: Type, sizes: [u64; 4], [heads, kv_heads]: [u64; 2], network: u64) -> Gguf {
    Parts::new("llama", kind, sizes, false).layers(sizes[0], |it, _| {
        it.norms("attn_norm ffn_norm").attention(heads, kv_heads, sizes[1] / heads).network(network);
    })
}

/// Not a published model: a llama of two layers and 6 MB.
pub fn small() -> Gguf {
    llama(Q8_0, [2, 512, 1024, 4096], [8, 2], 1024)
}

pub fn llama_8b(kind: Type) -> Gguf {
    llama(kind, [32, 4096, 128_256, 131_072], [32, 8], 14336)
}

pub fn qwen2_7b() -> Gguf {
    Parts::new("qwen2", Q8_0, [28, 3584, 152_064, 131_072], false).layers(28, |it, _| {
        it.norms("attn_norm ffn_norm").attention(28, 4, 128).biases(3584, 512).network(18944);
    })
}

pub fn gemma2_2b() -> Gguf {
    Parts::new("gemma2", Q8_0, [26, 2304, 256_000, 8192], true).layers(26, |it, _| {
        it.norms("attn_norm post_attention_norm ffn_norm post_ffw_norm").attention(8, 4, 256).network(9216);
    })
}

/// Gemma 3 at the sizes of Gemma 2 2B, as transformers has it by default.
pub fn gemma3() -> Gguf {
    Parts::new("gemma3", Q8_0, [26, 2304, 262_208, 131_072], true).layers(26, |it, _| {
        it.norms("attn_norm post_attention_norm ffn_norm post_ffw_norm").attention(8, 4, 256).head_norms(256);
        it.network(9216).file.counts(&[("attention.sliding_window", 4096)]);
    })
}

pub fn cohere2() -> Gguf {
    Parts::new("cohere2", Q8_0, [40, 8192, 256_000, 8192], true).layers(40, |it, _| {
        it.norms("attn_norm").attention(64, 64, 128).network(22528).file.counts(&[("attention.sliding_window", 4096)]);
        it.file.float("logit_scale", 0.0625).float("attention.layer_norm_epsilon", 1e-5);
    })
}

pub fn mixtral_8x7b() -> Gguf {
    Parts::new("llama", Q8_0, [32, 4096, 32000, 32768], false).layers(32, |it, _| {
        it.norms("attn_norm ffn_norm").attention(32, 8, 128).experts(2, 8, 14336);
        it.file.counts(&[("feed_forward_length", 14336)]);
    })
}

pub fn qwen3_15b_a2b() -> Gguf {
    Parts::new("qwen3moe", Q8_0, [24, 2048, 151_936, 32768], false).layers(24, |it, _| {
        it.norms("attn_norm ffn_norm").attention(32, 4, 64).head_norms(64).experts(8, 128, 768);
    })
}

pub fn gpt_oss_120b() -> Gguf {
    Parts::new("gpt-oss", Q8_0, [36, 2880, 201_088, 131_072], false).layers(36, |it, _| {
        it.kind = Q8_0;
        it.norms("attn_norm post_attention_norm").attention(64, 8, 64).biases(4096, 512);
        it.floats("attn_output.bias", &[2880]).floats("attn_sinks.weight", &[64]).floats("ffn_gate_inp.bias", &[128]);
        it.kind = MXFP4;
        it.experts(4, 128, 2880).file.counts(&[("attention.sliding_window", 128)]);
        for part in ["gate", "up", "down"] {
            it.floats(&format!("ffn_{part}_exps.bias"), &[128, 2880]);
        }
    })
}

pub fn glm_4_7_flash() -> Gguf {
    let mut parts = Parts::new("deepseek2", Q8_0, [47, 2048, 154_880, 202_752], false);
    parts.heads(20, 1, 576).file.counts(&[
        ("attention.value_length", 512),
        ("attention.key_length_mla", 256),
        ("attention.value_length_mla", 256),
        ("attention.q_lora_rank", 768),
        ("attention.kv_lora_rank", 512),
        ("rope.dimension_count", 64),
        ("leading_dense_block_count", 1),
        ("expert_shared_count", 1),
    ]);
    parts.layers(47, |it, layer| {
        it.norms("attn_norm ffn_norm").floats("attn_q_a_norm.weight", &[768]).floats("attn_kv_a_norm.weight", &[512]);
        it.matrix("attn_q_a", &[768, 2048]).matrix("attn_q_b", &[5120, 768]).matrix("attn_kv_a_mqa", &[576, 2048]);
        it.matrix("attn_k_b", &[20, 512, 192]).matrix("attn_v_b", &[20, 256, 512]).matrix("attn_output", &[2048, 5120]);
        match layer {
            0 => it.network(10240),
            _ => it.experts(4, 64, 1536).gate_up_down("_shexp", &[], 1536).floats("exp_probs_b.bias", &[64]),
        };
    })
}

/// Its last layer predicts a further token.
pub fn glm_4_5_air() -> Gguf {
    let mut parts = Parts::new("glm4moe", Q8_0, [47, 4096, 151_552, 131_072], false);
    parts.file.counts(&[("leading_dense_block_count", 1), ("expert_shared_count", 1), ("nextn_predict_layers", 1)]);
    parts.layers(47, |it, layer| {
        it.norms("attn_norm post_attention_norm").attention(96, 8, 128).biases(12288, 1024);
        match layer {
            0 => it.network(10944),
            _ => it.experts(8, 128, 1408).gate_up_down("_shexp", &[], 1408).floats("exp_probs_b.bias", &[128]),
        };
        if layer == 46 {
            it.matrix("nextn.eh_proj", &[4096, 8192]).norms("nextn.enorm nextn.hnorm");
        }
    })
}

pub fn qwen3_next_80b() -> Gguf {
    let mut parts = Parts::new("qwen3next", Q8_0, [48, 2048, 151_936, 262_144], false);
    parts.ssm_keys([4, 4096, 128, 16, 32]).heads(16, 2, 256).file.counts(&[("expert_shared_feed_forward_length", 512)]);
    parts.layers(48, |it, layer| {
        it.norms("attn_norm post_attention_norm ffn_gate_inp_shexp").experts(10, 512, 512).gate_up_down(
            "_shexp",
            &[],
            512,
        );
        if layer % 4 == 3 {
            it.matrix("attn_q", &[8192, 2048]).matrix("attn_k", &[512, 2048]).matrix("attn_v", &[512, 2048]);
            it.matrix("attn_output", &[2048, 4096]).head_norms(256);
        } else {
            it.matrix("attn_qkv", &[8192, 2048]).matrix("attn_gate", &[4096, 2048]).matrix("ssm_ba", &[64, 2048]);
            it.floats("ssm_conv1d.weight", &[8192, 4]).floats("ssm_dt.bias", &[32]).floats("ssm_a", &[32]);
            it.floats("ssm_norm.weight", &[128]).matrix("ssm_out", &[2048, 4096]);
        }
    })
}

/// llama.cpp build 9222 takes its number of heads from `attention.head_count`.
pub fn mamba2_7b() -> Gguf {
    let mut parts = Parts::new("mamba2", Q8_0, [64, 4096, 32768, 1 << 20], false);
    parts.ssm_keys([4, 8192, 128, 8, 128]).file.counts(&[("attention.head_count", 128)]);
    parts.layers(64, |it, _| {
        it.norms("attn_norm").matrix("ssm_in", &[18560, 4096]).matrix("ssm_out", &[4096, 8192]);
        it.floats("ssm_conv1d.weight", &[10240, 4]).floats("ssm_conv1d.bias", &[10240]).floats("ssm_dt.bias", &[128]);
        it.floats("ssm_a", &[128, 1]).floats("ssm_d", &[128, 1]).floats("ssm_norm.weight", &[8, 1024]);
    })
}

/// Four layers of LFM2, of which the third attends.
pub fn lfm2() -> Gguf {
    let mut file = Parts::new("lfm2", Q8_0, [4, 2560, 65536, 128_000], true).layers(4, |it, layer| {
        it.norms("attn_norm ffn_norm").network(8192);
        if layer == 2 {
            it.attention(32, 8, 80).head_norms(80);
        } else {
            it.matrix("shortconv.in_proj", &[7680, 2560]).matrix("shortconv.out_proj", &[2560, 2560]);
            it.floats("shortconv.conv.weight", &[2560, 3]);
        }
    });
    file.counts(&[("shortconv.l_cache", 3)]).list("attention.head_count_kv", &[0, 0, 8, 0]);
    file
}
