//! A GGUF writer.

use std::path::{Path, PathBuf};

use super::write_sparse;

/// A ggml type's id, and the values and bytes of its block.
#[derive(Debug, Clone, Copy)]
pub struct Type(pub u32, pub u64, pub u64);

pub const F32: Type = Type(0, 1, 4);
pub const F16: Type = Type(1, 1, 2);
pub const Q4_0: Type = Type(2, 32, 18);
pub const Q8_0: Type = Type(8, 32, 34);
pub const Q4_K: Type = Type(12, 256, 144);
pub const Q6_K: Type = Type(14, 256, 210);
pub const BF16: Type = Type(30, 1, 2);
pub const MXFP4: Type = Type(39, 32, 17);

#[derive(Debug, Clone, Default)]
pub struct Gguf {
    pub architecture: String,
    /// Each name, value type and encoded value.
    pub keys: Vec<(String, u32, Vec<u8>)>,
    /// Shapes are outermost first: `[experts, rows, columns]`.
    pub tensors: Vec<(String, Vec<u64>, Type)>,
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn array(item_type: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&item_type.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

impl Gguf {
    pub fn new(architecture: &str) -> Self {
        let mut new = Self { architecture: architecture.into(), ..Self::default() };
        new.raw("general.architecture", 8, string(architecture));
        new
    }

    /// Sets a key by its whole name.
    pub fn raw(&mut self, name: &str, value_type: u32, value: impl Into<Vec<u8>>) -> &mut Self {
        self.keys.retain(|key| key.0 != name);
        self.keys.push((name.into(), value_type, value.into()));
        self
    }

    /// Sets keys under the architecture's name, as do `float` and `list`.
    pub fn counts(&mut self, counts: &[(&str, u64)]) -> &mut Self {
        for (key, count) in counts {
            self.raw(&format!("{}.{key}", self.architecture), 4, (*count as u32).to_le_bytes());
        }
        self
    }

    pub fn float(&mut self, key: &str, value: f32) -> &mut Self {
        self.raw(&format!("{}.{key}", self.architecture), 6, value.to_le_bytes())
    }

    pub fn list(&mut self, key: &str, counts: &[u32]) -> &mut Self {
        let items: Vec<u8> = counts.iter().flat_map(|count| count.to_le_bytes()).collect();
        self.raw(&format!("{}.{key}", self.architecture), 9, array(5, counts.len() as u64, &items))
    }

    /// Adds a tokenizer's lists, which make up nearly all of a real header.
    pub fn tokenizer(&mut self, words: u64) -> &mut Self {
        let strings: Vec<u8> = (0..words).flat_map(|word| string(&format!("word{word}"))).collect();
        self.raw("tokenizer.ggml.tokens", 9, array(8, words, &strings));
        self.raw("tokenizer.ggml.token_type", 9, array(5, words, &vec![1; 4 * words as usize]));
        self.raw("tokenizer.ggml.merges", 9, array(8, words, &strings))
    }

    pub fn tensor(&mut self, name: &str, shape: &[u64], kind: Type) -> &mut Self {
        self.tensors.push((name.into(), shape.into(), kind));
        self
    }

    /// The header with its padding, and the bytes of data that follow it.
    pub fn header(&self) -> (Vec<u8>, u64) {
        let counts = [self.tensors.len() as u64, self.keys.len() as u64].map(u64::to_le_bytes).concat();
        let (mut header, mut offset) = ([b"GGUF", &3u32.to_le_bytes()[..], &counts].concat(), 0u64);
        for (name, value_type, value) in &self.keys {
            header.extend([&string(name), &value_type.to_le_bytes()[..], value].concat());
        }
        for (name, shape, Type(id, block_values, block_bytes)) in &self.tensors {
            header.extend([&string(name), &(shape.len() as u32).to_le_bytes()[..]].concat());
            header.extend(shape.iter().rev().flat_map(|length| length.to_le_bytes()));
            header.extend([&id.to_le_bytes()[..], &offset.to_le_bytes()].concat());
            offset += (shape.iter().product::<u64>() / block_values * block_bytes).next_multiple_of(32);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        (header, offset)
    }

    pub fn write(&self, path: impl AsRef<Path>) -> PathBuf {
        let (header, data_bytes) = self.header();
        write_sparse(path.as_ref(), &header, data_bytes);
        path.as_ref().into()
    }

    /// Writes `STEM-00001-of-0000N.gguf` and the rest. As with `llama-gguf-split`, only the first has the model's keys.
    pub fn write_shards(&self, stem: impl AsRef<Path>, count: usize) -> Vec<PathBuf> {
        let write = |(index, tensors): (usize, &[_])| {
            let keys = if index == 0 { self.keys.clone() } else { Vec::new() };
            let mut shard = Self { keys, tensors: tensors.to_vec(), ..Self::default() };
            shard.raw("split.no", 2, (index as u16).to_le_bytes()).raw("split.count", 2, (count as u16).to_le_bytes());
            shard.raw("split.tensors.count", 5, (self.tensors.len() as u32).to_le_bytes());
            shard.write(format!("{}-{:05}-of-{count:05}.gguf", stem.as_ref().display(), index + 1))
        };
        self.tensors.chunks(self.tensors.len().div_ceil(count)).enumerate().map(write).collect()
    }
}
