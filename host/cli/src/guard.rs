//! The flags that limit what a served model answers.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use weightspill_core::Random;
use weightspill_core::defend::{Guard, NoiseKey};
use weightspill_core::extract::Access;

use crate::settings::Settings;
use crate::values;

#[derive(Args)]
#[command(next_help_heading = "The guard on a served model's answers")]
pub struct GuardFlags {
    /// Settings that `harden --defence guard` wrote. The flags below replace any of them
    #[arg(long = "guard", value_name = "FILE.toml", value_parser = read_settings)]
    settings: Option<(PathBuf, Guard)>,
    /// The most that it answers [default: gradient]
    #[arg(long, value_name = "ACCESS", ignore_case = true, value_parser = values::one_of(&Access::ALL, Access::name))]
    expose: Option<Access>,
    /// Round outputs and gradients to this many decimals
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=9))]
    decimals: Option<u8>,
    /// Add noise of this standard deviation to them first
    #[arg(long, value_name = "X", value_parser = values::positive)]
    noise: Option<f64>,
    /// Refuse inputs outside this range
    #[arg(long, value_name = "LOW,HIGH", value_parser = values::range, allow_hyphen_values = true)]
    input_range: Option<[f64; 2]>,
    /// Answer no more queries than this. A reset of the device starts the count again
    #[arg(long, value_name = "N")]
    query_limit: Option<u32>,
}

fn read_settings(path: &str) -> Result<(PathBuf, Guard), String> {
    let guard: Guard =
        Settings::read(path.as_ref()).and_then(|file| file.parse()).map_err(|error| error.to_string())?;
    guard
        .is_valid()
        .then_some((path.into(), guard))
        .ok_or("the noise must be at least 0, the decimals at most 9, and the bounds in order".into())
}

impl GuardFlags {
    pub fn path(&self) -> Option<&PathBuf> {
        self.settings.as_ref().map(|(path, _)| path)
    }

    fn over(&self, unless_given: Guard) -> Guard {
        let base = self.settings.as_ref().map_or(unless_given, |&(_, guard)| guard);
        Guard {
            access: self.expose.unwrap_or(base.access),
            decimals: self.decimals.or(base.decimals),
            noise: self.noise.map_or(base.noise, |noise| noise as f32),
            bounds: self.input_range.map(|range| range.map(|bound| bound as f32)).or(base.bounds),
            budget: self.query_limit.or(base.budget),
        }
    }

    /// `None` if no flag was given.
    pub fn given(&self) -> Option<Guard> {
        Some(self.over(Guard::OPEN))
            .filter(|guard| *guard != Guard::OPEN || self.expose.is_some() || self.settings.is_some())
    }

    /// For a model that is to be shipped, where no flag gives outputs alone: no one means to ship gradients unasked.
    pub fn for_shipping(&self) -> Guard {
        self.over(Guard { access: Access::Value, ..Guard::OPEN })
    }
}

/// For a trial, which must repeat.
pub fn key_of_seed(seed: u64) -> NoiseKey {
    let mut random = Random::new(seed).fork();
    [(); 2].map(|()| random.below(u32::MAX as usize) as u64)
}

/// For a real device, whose noise must not be predictable.
pub fn secret_key() -> Result<NoiseKey> {
    let draw =
        || getrandom::u64().map_err(|error| anyhow!("the system has no randomness for the guard's noise: {error}"));
    Ok([draw()?, draw()?])
}
