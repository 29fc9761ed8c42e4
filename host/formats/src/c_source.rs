//! The brace-enclosed lists in C source, which is where generators put models.

use crate::error::Result;
use crate::limits::MODEL_VALUES;

/// A list with no list inside it.
pub(crate) struct List<'a> {
    /// The array that it initialises; empty for one inside another.
    pub name: &'a str,
    contents: &'a str,
}

impl<'a> List<'a> {
    pub fn items(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.contents.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// Its items as bytes, if they all are. A cast may stand before each, and a suffix after.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let byte = |item: &str| {
            let digits = digits(item);
            let hex = digits.strip_prefix("0x").or(digits.strip_prefix("0X"));
            let value = hex.map_or_else(|| digits.parse::<i16>(), |hex| i16::from_str_radix(hex, 16)).ok()?;
            (-128..=255).contains(&value).then_some(value as u8)
        };
        self.items().map(byte).collect()
    }

    pub fn floats(&self) -> Result<Option<Vec<f64>>> {
        MODEL_VALUES.check(&[self.items().count()])?;
        Ok(self.items().map(|item| item.strip_suffix(['f', 'F']).unwrap_or(item).parse().ok()).collect())
    }
}

fn digits(item: &str) -> &str {
    item.rsplit(')').next().unwrap_or(item).trim().trim_end_matches(['u', 'U'])
}

/// `source` with parts of its [`code`] replaced, which come in order.
pub(crate) fn replaced<'a>(source: &str, code: &str, parts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let (mut out, mut done) = (String::with_capacity(source.len()), 0);
    for (part, text) in parts {
        let start = part.as_ptr().addr() - code.as_ptr().addr();
        out.extend([&source[done..start], &text]);
        done = start + part.len();
    }
    out + &source[done..]
}

/// `source` with the array of the `old` bytes holding as many `new` ones, each written as the one that it replaces.
pub(crate) fn with_bytes(source: &str, old: &[u8], new: &[u8]) -> String {
    let code = code(source);
    let own = lists(&code).filter(|list| list.bytes().is_some_and(|bytes| bytes == old)).flat_map(|list| {
        let is_signed = list.contents.contains('-');
        let changed = list.items().map(digits).zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new);
        changed.map(move |(digits, (_, &byte))| match digits.contains(['x', 'X']) {
            true => (digits, format!("{byte:#04x}")),
            false => (digits, if is_signed { (byte as i8).to_string() } else { byte.to_string() }),
        })
    });
    replaced(source, &code, own)
}

/// The source with its comments, strings and preprocessor lines blanked, so that all else keeps its place.
pub(crate) fn code(source: &str) -> String {
    let (mut code, mut rest) = (String::with_capacity(source.len()), source);
    while let Some(place) = rest.find(['/', '"', '#']) {
        code += &rest[..place];
        rest = &rest[place..];
        let (opening, closing) = match rest.as_bytes() {
            [b'/', b'*', ..] => (2, "*/"),
            [b'/', b'/', ..] | [b'#', ..] => (1, "\n"),
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        let after = rest[opening..].split_once(closing).map_or("", |(_, after)| after);
        code.extend(std::iter::repeat_n(' ', rest.len() - after.len()));
        rest = after;
    }
    code + rest
}

/// The lists in [`code`]. The last is there even if the file ends before it does.
pub(crate) fn lists(code: &str) -> impl Iterator<Item = List<'_>> {
    let mut before = "";
    code.split_inclusive(['{', '}']).filter_map(move |piece| {
        let declaration = std::mem::replace(&mut before, piece).strip_suffix('{').filter(|_| !piece.ends_with('{'))?;
        let declarator =
            declaration.rsplit(';').next()?.split_once('[').map_or("", |(declarator, _)| declarator.trim_end());
        let name = declarator.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()?;
        Some(List { name, contents: piece.trim_end_matches('}') })
    })
}
