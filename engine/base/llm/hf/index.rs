//! The index of a model in several safetensors files. It maps each tensor to its file, and only the files are kept.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Deserialize)]
pub struct Index {
    #[serde(rename = "weight_map", deserialize_with = "distinct_values")]
    pub files: BTreeSet<String>,
}

fn distinct_values<'de, D: Deserializer<'de>>(map: D) -> Result<BTreeSet<String>, D::Error> {
    map.deserialize_map(DistinctValues)
}

struct DistinctValues;

impl<'de> Visitor<'de> for DistinctValues {
    type Value = BTreeSet<String>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object that maps tensors to files")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut files = BTreeSet::new();
        while let Some((IgnoredAny, file)) = map.next_entry()? {
            files.insert(file);
        }
        Ok(files)
    }
}
