//! Numbers as a person wants to read them.

/// Four significant digits.
pub fn figure(value: f64) -> String {
    rounded(value, 4, f64::round)
}

/// `0.3000 (0.2998 to 0.3002)`. The ends are rounded outwards; one of zero or infinity is an open side.
pub fn figure_with_interval(estimate: f64, low: f64, high: f64) -> String {
    let digits = ((estimate / (high - low)).log10().ceil() as i32).saturating_add(1).clamp(3, 6);
    let (lower, upper) = (rounded(low, digits, f64::floor), rounded(high, digits, f64::ceil));
    match (low > 0.0, high.is_finite()) {
        (true, true) => format!("= {} ({lower} to {upper})", rounded(estimate, digits, f64::round)),
        (true, false) => format!("is at least {lower}"),
        (false, true) => format!("is at most {upper}"),
        (false, false) => "could be anything".to_owned(),
    }
}

fn rounded(value: f64, digits: i32, direction: fn(f64) -> f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let magnitude = |value: f64| value.abs().log10().floor() as i32;
    let places = digits - 1 - magnitude(value);
    let value = direction(value * 10f64.powi(places)) / 10f64.powi(places);
    match magnitude(value) {
        magnitude @ -4..7 => format!("{value:.*}", (digits - 1 - magnitude).max(0) as usize),
        _ => format!("{value:.*e}", digits as usize - 1),
    }
}

/// `12,345`
pub fn count(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", count(value / 1000), value % 1000) }
}

/// In the largest unit that leaves at least two of it.
pub fn duration(seconds: f64) -> String {
    let units = [(86400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "seconds"));
    format!("{} {unit}", rounded(seconds / size, 2, f64::round))
}

/// A share, as `12.3%`; small ones get a second decimal.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share != 0.0 && share.abs() < 0.01 { 2 } else { 1 }, 100.0 * share)
}
