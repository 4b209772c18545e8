//! Reads any bytes as a model, and asks all that can be asked of it. The property tests and the fuzzer share this.

use crate::base::llm::{CacheType, Chunk, Error, Model, Pick, Source, read};

/// A folder with one model file, of which only the header can be read, and a config.json.
pub struct InMemory<'a> {
    pub header: &'a [u8],
    pub file_size: u64,
    pub config: &'a [u8],
}

impl Source for InMemory<'_> {
    fn names(&self) -> Result<Vec<String>, Error> {
        Ok(vec!["model".into(), "config.json".into()])
    }

    fn read(&self, name: &str, offset: u64, length: u64) -> Result<Option<Chunk>, Error> {
        let (start, file_size) = match name {
            "model" => (self.header, self.file_size),
            "config.json" => (self.config, self.config.len() as u64),
            _ => return Ok(None),
        };
        let end = offset.saturating_add(length).min(file_size).min(start.len() as u64);
        Ok(Some(Chunk { bytes: start.get(offset as usize..end as usize).unwrap_or_default().into(), file_size }))
    }

    fn locate(&self, name: &str) -> String {
        name.into()
    }
}

/// `name` is `model` or `config.json`.
pub fn exercise(folder: &InMemory, name: &str) -> Result<Model, Error> {
    let model = read(folder, &Pick::File(name.into()), None)?;
    let cache = CacheType::default();
    let summary = model.summary(&[0, u64::MAX], cache);
    let [shallow, deep] = [summary.depths[0], summary.depths[1]];
    assert!(shallow.weights_bytes + shallow.experts_bytes + shallow.head_bytes <= summary.tensor_bytes);
    assert!(shallow.bytes_per_token <= deep.bytes_per_token && summary.active_parameters <= summary.parameters);
    assert!(model.token().bytes(1000) <= model.token_bytes(1000, cache).bytes_per_token);
    let batch = model.batch_bytes(u64::MAX, u64::MAX, cache);
    assert!(batch.least_bytes_per_step <= batch.most_bytes_per_step);
    assert!(model.flops_per_prompt_token(u64::MAX, u64::MAX).is_finite());
    if let Some(largest) = model.largest_context(1 << 33, cache) {
        assert!(model.resident(largest.tokens, 1, cache).resident_bytes <= 1 << 33);
    }
    Ok(model)
}
