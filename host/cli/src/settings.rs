//! Files of settings, in TOML, whose errors are shown at their line.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

/// One of an enum's names, in any letter case, and with underscores or spaces for its hyphens.
pub fn by_name<T: DeserializeOwned>(name: &str) -> Result<T, value::Error> {
    T::deserialize(name.trim().to_lowercase().replace(['_', ' '], "-").into_deserializer())
}

/// A key whose value is read [`by_name`].
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(try_from = "String", bound = "T: DeserializeOwned")]
pub struct Named<T>(pub T);

impl<T: DeserializeOwned> TryFrom<String> for Named<T> {
    type Error = value::Error;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        by_name(&name).map(Self)
    }
}

pub struct Settings<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Settings<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        Ok(Self { path, text: weightspill_formats::read_text(path)? })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| anyhow!(self.error(error.span(), error.message())))
    }

    pub fn error(&self, span: Option<Range<usize>>, message: &str) -> String {
        let index = self.text.bytes().take(span.map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
        format!(
            "{}, line {}, `{:.80}`: {message}",
            self.path.display(),
            index + 1,
            self.text.lines().nth(index).unwrap_or_default().trim()
        )
    }
}
