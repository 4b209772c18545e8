//! Grouping and listing items, in the order in which they first come.

use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};

/// How many items [`some_of`] names.
const MAX_LISTED: usize = 3;

pub fn grouped<K: Hash + Eq, V>(items: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: IndexMap<K, Vec<V>> = IndexMap::new();
    items.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups.into_iter().collect()
}

/// Each item once.
pub fn unique<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    IndexSet::<T>::from_iter(items).into_iter().collect()
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    let shown = items[..items.len().min(MAX_LISTED)].join(separator);
    if items.len() > MAX_LISTED { format!("{shown}{separator}and {} more", items.len() - MAX_LISTED) } else { shown }
}
