//! The kinds of value that a recipe holds.

use serde::Deserialize;

use crate::values;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
pub enum List<T> {
    One(T),
    Several(Vec<T>),
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::Several(Vec::new())
    }
}

impl<T> List<T> {
    pub fn items(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Several(items) => items,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a fraction in quotes")]
enum Number {
    Plain(f64),
    Fraction(String),
}

/// A number that is finite and not negative.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Number")]
pub struct Amount(pub f32);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Amount")]
pub struct Positive(pub f32);

impl TryFrom<Number> for Amount {
    type Error = String;

    fn try_from(number: Number) -> Result<Self, String> {
        let value = match number {
            Number::Plain(value) => value,
            Number::Fraction(text) => values::fraction(&text)?,
        };
        (0.0..1e30)
            .contains(&value)
            .then_some(Self(value as f32))
            .ok_or(format!("{value} is not a finite number of zero or more"))
    }
}

impl TryFrom<Amount> for Positive {
    type Error = &'static str;

    fn try_from(Amount(value): Amount) -> Result<Self, Self::Error> {
        (value > 0.0).then_some(Self(value)).ok_or("this must be above zero")
    }
}
