//! What LIBSVM's and LIBLINEAR's model files share: lines of `key values…`, a marker, and lines of numbers.

use std::collections::HashMap;

use crate::Problem;
use crate::error::{DIVERGED, Result, damaged};
use crate::limits::MODEL_VALUES;

pub(crate) struct ModelText<'a> {
    header: HashMap<&'a str, (usize, Vec<&'a str>)>,
    /// The lines after the marker, with their numbers.
    pub body: Vec<(usize, &'a str)>,
}

impl<'a> ModelText<'a> {
    pub fn parse(text: &'a str, marker: &str) -> Result<Self> {
        let mut lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
        let mut header = HashMap::new();
        for (number, line) in lines.by_ref().take_while(|&(_, line)| line != marker) {
            let mut words = line.split_whitespace();
            header.insert(words.next().unwrap_or_default(), (number, words.collect()));
        }
        // Both programs end every line, so a file without that was cut within its last number.
        if !text.trim_end_matches([' ', '\t']).ends_with('\n') && !text.ends_with(' ') {
            return damaged("its last line is not finished");
        }
        Ok(Self { header, body: lines.collect() })
    }

    pub fn has(&self, key: &str) -> bool {
        self.header.contains_key(key)
    }

    pub fn word(&self, key: &str) -> Result<&'a str> {
        let word = self.header.get(key).and_then(|(_, words)| words.first());
        word.copied().ok_or_else(|| Problem::Damaged(format!("its header has no {key}")))
    }

    /// The `count` numbers of a header line.
    pub fn numbers(&self, key: &str, count: usize) -> Result<Vec<f64>> {
        self.word(key)?;
        let (line, words) = &self.header[key];
        if words.len() != count {
            return damaged(format!("line {line}: {key} has {} values where {count} belong", words.len()));
        }
        words.iter().map(|word| number(*line, word)).collect()
    }

    pub fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        if self.has(key) { Ok(self.numbers(key, 1)?[0]) } else { Ok(default) }
    }

    pub fn count(&self, key: &str) -> Result<usize> {
        MODEL_VALUES.check(&[self.numbers(key, 1)?[0] as usize])
    }

    /// The classes. Of two, a positive score means the first listed, and a model's second.
    pub fn classes(&self, count: usize, one_score: bool) -> Result<Vec<String>> {
        let mut classes: Vec<_> = self.numbers("label", count)?.iter().map(f64::to_string).collect();
        if one_score {
            classes.reverse();
        }
        Ok(classes)
    }

    /// The header, with these lines' values replaced, then the marker and these lines.
    pub fn written(&self, changes: &[(&str, &[f64])], marker: &str, body: impl Iterator<Item = String>) -> String {
        let mut header: Vec<_> = self.header.iter().collect();
        header.sort_by_key(|(_, (line, _))| line);
        let line =
            |(key, (_, words)): (&&str, &(usize, Vec<&str>))| match changes.iter().find(|change| change.0 == *key) {
                Some((_, values)) => format!("{key} {}", spaced(values.iter().copied())),
                None => format!("{key} {}", words.join(" ")),
            };
        header.into_iter().map(line).chain([marker.to_owned()]).chain(body).map(|line| line + "\n").collect()
    }

    /// The first `count` numbers of each line of the body.
    pub fn leading(&self, count: usize) -> Result<Vec<f64>> {
        self.body
            .iter()
            .flat_map(|&(line, text)| text.split_whitespace().take(count).map(move |word| number(line, word)))
            .collect()
    }

    pub fn require_lines(&self, count: usize, what: &str) -> Result<()> {
        match self.body.len() == count {
            true => Ok(()),
            false => damaged(format!("it has {} lines of {what}, and its header promises {count}", self.body.len())),
        }
    }
}

pub(crate) fn number(line: usize, word: &str) -> Result<f64> {
    match word.parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) => Err(Problem::invalid(format!("line {line} holds {word}"), DIVERGED)),
        Err(_) => damaged(format!("line {line}: {word:?} is not a number")),
    }
}

pub(crate) fn spaced(values: impl Iterator<Item = f64>) -> String {
    // Counts are read as integers.
    values
        .map(|value| if value.fract() == 0.0 && value.abs() < 1e15 { value.to_string() } else { format!("{value:?}") })
        .collect::<Vec<_>>()
        .join(" ")
}
