//! Parsers for the values of flags.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use weightspill_audit::hyperparameters::ClassWeights;

/// One of some values, each by its name.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |text: String| {
        *values.iter().find(|&&value| name(value).eq_ignore_ascii_case(&text)).expect("clap checked it")
    };
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).map(named)
}

pub fn positive(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value > 0.0)
        .ok_or(format!("{text:?} is not a number above zero"))
}

pub fn named_number(text: &str) -> Result<(String, f64), String> {
    let (name, value) = text.rsplit_once('=').ok_or(format!("{text:?} is not of the form NAME=NUMBER"))?;
    Ok((name.trim().to_owned(), positive(value)?))
}

pub fn class_weights(text: &str) -> Result<ClassWeights, String> {
    Ok(match text.to_lowercase().as_str() {
        "balanced" => ClassWeights::Balanced,
        "none" | "equal" => ClassWeights::Equal,
        _ => ClassWeights::Each(text.split(',').map(named_number).collect::<Result<_, _>>()?),
    })
}

/// A number, or one over another.
pub fn fraction(text: &str) -> Result<f64, String> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let value =
        above.trim().parse::<f64>().ok().zip(below.trim().parse::<f64>().ok()).map(|(above, below)| above / below);
    value.filter(|value| value.is_finite()).ok_or(format!("{text:?} is not a number or a fraction"))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs_f64(positive(text)?.min(1e9)))
}

/// Two numbers, the first under the second.
pub fn range(text: &str) -> Result<[f64; 2], String> {
    let (low, high) = text.split_once(',').ok_or(format!("{text:?} is not of the form LOW,HIGH"))?;
    Some([fraction(low)?, fraction(high)?])
        .filter(|[low, high]| low < high)
        .ok_or(format!("in {text:?}, LOW is not under HIGH"))
}

/// `2%` or `0.02`. A bare 2 could mean either.
pub fn share(text: &str) -> Result<f64, String> {
    let (number, most, divisor) =
        text.trim().strip_suffix('%').map_or((text, 1.0, 1.0), |number| (number, f64::MAX, 100.0));
    let value = number.trim().parse().ok().filter(|value| (0.0..most).contains(value));
    value.map(|value| value / divisor).ok_or(format!("{text:?} is not a share; write it as 2% or 0.02"))
}
