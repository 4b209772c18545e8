//! Compiled code, kept so that each request is compiled once: in memory for a sweep, and on the disk for the run's
//! other repeats and conditions.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::model::Sources;
use crate::base::units::hex;
use crate::measure::backend::nvrtc::Built;
use crate::results::record::ToolVersion;

#[derive(Clone, Serialize, Deserialize)]
pub struct Compiled {
    pub built: Built,
    pub compiler: ToolVersion,
}

type Outcome = Result<Compiled, String>;

pub struct CompiledCache<'a> {
    folder: Option<&'a Utf8Path>,
    /// Of the entry's sources, since the run's entries share the folder.
    sources: Sha256,
    known: Mutex<HashMap<String, Arc<OnceLock<Outcome>>>>,
}

impl<'a> CompiledCache<'a> {
    pub fn new(folder: Option<&'a Utf8Path>, sources: &Sources) -> Self {
        let named = Vec::from_iter(sources.iter().map(|(path, content)| (path, content.identity())));
        Self { folder, sources: Sha256::new_with_prefix(format!("{named:?}")), known: Mutex::default() }
    }

    /// `request` is all that `compile` depends on, besides the sources. A failure is not kept on the disk, since its
    /// cause may pass.
    pub fn get(&self, request: &str, compile: impl FnOnce() -> Outcome) -> Outcome {
        let name = hex(&self.sources.clone().chain_update(request).finalize());
        let file = self.folder.map(|folder| folder.join(&name));
        let once = self.known.lock().unwrap_or_else(PoisonError::into_inner).entry(name).or_default().clone();
        let read_or_compile = || {
            if let Some(kept) = file.as_ref().and_then(|file| rmp_serde::from_slice(&fs::read(file).ok()?).ok()) {
                return Ok(kept);
            }
            let compiled = compile()?;
            if let (Some((folder, file)), Ok(bytes)) = (self.folder.zip(file), rmp_serde::to_vec(&compiled)) {
                // Without it the next step only takes longer.
                let _ = fs::create_dir_all(folder).and_then(|()| fs::write(file, bytes));
            }
            Ok(compiled)
        };
        once.get_or_init(read_or_compile).clone()
    }
}
