//! How a network is trained.

use serde::Deserialize;

use super::{Defence, Loss, Rule};

pub const TUNING_EPOCHS: u64 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    #[default]
    Constant,
    /// Half a cosine, to zero at the last step.
    Cosine,
    /// Tenfold lower at half of the steps, and again at three quarters.
    Step,
}

impl Schedule {
    /// The share of the rate, once this share of the steps is done.
    pub fn factor(self, done: f64) -> f32 {
        match self {
            Self::Constant => 1.0,
            Self::Cosine => (0.5 + 0.5 * (std::f64::consts::PI * done).cos()) as f32,
            Self::Step => 0.1f32.powi(i32::from(done >= 0.5) + i32::from(done >= 0.75)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub loss: Loss,
    pub rule: Rule,
    pub rate: f32,
    /// Whether each tensor's rate is `rate` times its first root mean square.
    pub is_relative: bool,
    pub schedule: Schedule,
    /// The epochs over which the rate first rises from zero.
    pub warmup: u64,
    pub epochs: u64,
    pub batch: usize,
    /// Whether half of the images are mirrored.
    pub flip: bool,
    /// Each image moves by up to this many pixels, with zeros moving in.
    pub crop: usize,
    pub defence: Option<Defence>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            loss: Loss::CrossEntropy,
            rule: Rule::ADAM,
            rate: 1e-3,
            is_relative: false,
            schedule: Schedule::Constant,
            warmup: 0,
            epochs: 10,
            batch: 128,
            flip: false,
            crop: 0,
            defence: None,
        }
    }
}

impl Settings {
    /// For tuning a network that these settings trained.
    pub fn tuning(self) -> Self {
        Self { epochs: TUNING_EPOCHS, schedule: Schedule::Cosine, warmup: 0, defence: None, ..self }
    }

    /// For tuning any network on so many rows. Folding its normalisation can leave its layers' weights a hundredfold
    /// apart, so the rate is relative. Under Adam, each weight can then travel about six times its layer's size.
    pub fn blind_tuning(rows: usize, epochs: u64) -> Self {
        let own =
            Self { epochs, batch: Self::batch_for(rows), is_relative: true, warmup: 1, ..Self::default().tuning() };
        Self { rate: (12.0 / own.steps(rows) as f32).min(0.03), ..own }
    }

    /// A batch that leaves an epoch of so many rows enough steps.
    pub fn batch_for(rows: usize) -> usize {
        (rows / 16).clamp(16, 128)
    }

    pub fn steps_an_epoch(&self, rows: usize) -> u64 {
        rows.div_ceil(self.batch) as u64
    }

    pub fn steps(&self, rows: usize) -> u64 {
        self.epochs.saturating_mul(self.steps_an_epoch(rows))
    }

    pub(super) fn rate_at(&self, step: u64, rows: usize) -> f32 {
        let risen = (step + 1) as f64 / self.warmup.saturating_mul(self.steps_an_epoch(rows)).max(1) as f64;
        self.rate * risen.min(1.0) as f32 * self.schedule.factor(step as f64 / self.steps(rows) as f64)
    }

    /// Everything in them, for a checkpoint's key.
    pub fn numbers(&self) -> Vec<u64> {
        let Self {
            loss,
            rule: Rule { optimiser, momentum, weight_decay },
            rate,
            is_relative,
            schedule,
            warmup,
            epochs,
            batch,
            flip,
            crop,
            defence,
        } = *self;
        let whole =
            [loss as u64, optimiser as u64, schedule as u64, warmup, epochs, batch as u64, flip.into(), crop as u64];
        let bits = |value: f32| u64::from(value.to_bits());
        let defence = defence.into_iter().flat_map(|own| [own.kind as u64, bits(own.strength), bits(own.shape)]);
        whole
            .into_iter()
            .chain([momentum, weight_decay, rate].map(bits))
            .chain(defence)
            .chain(is_relative.then_some(1))
            .collect()
    }
}
