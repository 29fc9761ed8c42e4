//! Files of settings, in TOML.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = weightspill_formats::read_text(path)?;
    toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| 1 + text[..span.start].matches('\n').count());
        anyhow!("{}, line {line}: {}", path.display(), error.message())
    })
}
