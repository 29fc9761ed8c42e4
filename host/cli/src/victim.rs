//! A model to be asked, wherever it is.

use anyhow::{Result, bail};
use weightspill_audit::extraction::{self, Failure};
use weightspill_core::defend::{Guard, Guarded, NoiseKey};
use weightspill_core::extract::{Access, Interface, Oracle};
use weightspill_core::wire::Fault;
use weightspill_device::{ChildError, ChildOracle, Device, DeviceError};
use weightspill_learn::ModelOracle;
use weightspill_model::{BLOCK_ROWS, Dataset, InputKind, Labels, Link, Model, Task};
use weightspill_solve::Faer;

use crate::guard::key_of_seed;

/// The most real rows that are asked about, and the most numbers in them.
const MOST_ROWS: usize = 10_000;
const MOST_NUMBERS: usize = 1 << 23;

pub enum Target<'a> {
    /// With the most that its guard allows.
    File(Box<Guarded<ModelOracle<'a, Faer>>>, Access),
    Child(ChildOracle),
    Device {
        device: Device,
        /// Where the model came from a file: the same image with no guard, and the device's guard.
        loaded: Option<(Box<Device>, Guard, NoiseKey)>,
    },
}

pub struct Victim<'a> {
    pub target: Target<'a>,
    failure: Option<DeviceError>,
}

/// The value of a single output above which the class is the second.
pub fn threshold(model: &Model) -> f32 {
    if model.link == Link::None { 0.0 } else { 0.5 }
}

/// Why a file's model cannot be asked, if it cannot.
pub fn unaskable(model: &Model) -> Option<&'static str> {
    let has_text = model.inputs.iter().any(|input| matches!(input.kind, InputKind::Text { .. }));
    (!model.can_run())
        .then_some("its kernel has no gamma")
        .or(has_text.then_some("some of its inputs are text, and the attack varies numbers"))
}

impl<'a> Victim<'a> {
    pub fn new(target: Target<'a>) -> Self {
        Self { target, failure: None }
    }

    pub fn of_file(model: &'a Model, guard: Guard, seed: u64) -> weightspill_learn::Result<Self> {
        let oracle = ModelOracle::new(
            Faer,
            model,
            guard.bounds.map_or([f64::NEG_INFINITY, f64::INFINITY], |bounds| bounds.map(f64::from)),
        )?;
        let guarded = Guarded { oracle, guard, key: key_of_seed(seed), threshold: threshold(model), answered: 0 };
        Ok(Self::new(Target::File(Box::new(guarded), guard.access)))
    }

    /// The most that it is known to answer.
    pub fn offered(&self) -> Access {
        match &self.target {
            Target::File(_, offered) => *offered,
            Target::Child(child) => {
                if child.gives_labels() {
                    Access::Label
                } else {
                    Access::Gradient
                }
            }
            Target::Device { device, .. } => device.description().model.map_or(Access::Gradient, |model| model.access),
        }
    }

    /// Whether its outputs stand for classes, even if they are no probabilities.
    pub fn classifies(&self, model: &Model, data: Option<&Dataset>) -> bool {
        matches!(&self.target, Target::Child(child) if child.classifies())
            || matches!(model.task, Task::Classes(_))
            || data.is_some_and(|data| matches!(data.labels, Labels::Classes(_)))
    }

    /// What an attacker is answered for these rows. The inner error is why it is not.
    pub fn answers(&mut self, data: &Dataset) -> Result<Result<Vec<f64>, String>> {
        use extraction::Victim;
        // It refuses rows that lie out of bounds by more than rounding.
        self.real_rows(Some(data))?;
        let offered = self.offered();
        let Some(access) = [Access::Value, Access::Label].into_iter().find(|&own| offered.allows(own)) else {
            return Ok(Err("it gives no outputs to attack".to_owned()));
        };
        let oracle = self.attackers(access);
        let Interface { inputs, outputs, bounds: [low, high], .. } = oracle.interface();
        let mut answers = vec![0.0; data.rows() * outputs];
        let asked = answers.chunks_mut(BLOCK_ROWS * outputs).enumerate().try_for_each(|(block, answers)| {
            let points: Vec<f64> =
                data.block(block).flat_map(|row| &row[..inputs]).map(|value| value.clamp(low, high)).collect();
            oracle.ask(&points, answers, None)
        });
        match (asked, self.take_failure()) {
            (Ok(()), _) => Ok(Ok(answers)),
            (_, Some(Failure { message, is_unoffered: false })) => bail!(message),
            (Err(refusal), _) => Ok(Err(format!("not every record was answered, as {refusal}"))),
        }
    }

    /// The inputs of an even sample of the rows, end to end. Rows with a missing value are left out.
    pub fn real_rows(&mut self, data: Option<&Dataset>) -> Result<Vec<f64>> {
        let Interface { inputs, bounds: [low, high], .. } = extraction::Victim::owners(self, Access::Value).interface();
        let Some(sample) = data.map(|data| data.sample(MOST_ROWS.min(MOST_NUMBERS.div_ceil(inputs)))) else {
            return Ok(Vec::new());
        };
        let rows =
            sample.rows_from(0).map(|row| &row[..inputs]).filter(|row| row.iter().all(|value| value.is_finite()));
        let slack = |bound: f64| 1e-6 * bound.abs().max(1.0);
        rows.flatten()
            .map(|&value| match value {
                _ if (low - slack(low)..=high + slack(high)).contains(&value) => Ok(value.clamp(low, high)),
                _ => bail!("the data holds {value}, and the model takes inputs from {low} to {high}; rescale it with --input-scale and --input-offset"),
            })
            .collect()
    }
}

impl extraction::Victim for Victim<'_> {
    fn attackers(&mut self, access: Access) -> &mut dyn Oracle<f64> {
        // Each attack starts with the whole of any budget that is ours to set.
        match &mut self.target {
            Target::File(guarded, _) => {
                guarded.oracle.set_access(Access::Gradient);
                (guarded.guard.access, guarded.answered) = (access, 0);
                &mut **guarded
            }
            Target::Child(child) => {
                child.set_access(access);
                child
            }
            Target::Device { device, loaded } => {
                self.failure = loaded.as_ref().and_then(|&(_, guard, key)| device.set_guard(guard, key).err());
                device.set_access(access);
                device
            }
        }
    }

    fn owners(&mut self, access: Access) -> &mut dyn Oracle<f64> {
        let device = match &mut self.target {
            Target::File(guarded, _) => {
                guarded.oracle.set_access(Access::Gradient);
                return &mut guarded.oracle;
            }
            Target::Child(child) => {
                child.set_access(if child.gives_values() && access == Access::GradientOnly {
                    Access::Gradient
                } else {
                    access
                });
                return child;
            }
            Target::Device { loaded: Some((twin, ..)), .. } => &mut **twin,
            Target::Device { device, .. } => device,
        };
        device.set_access(device.description().model.map_or(access, |model| model.access));
        device
    }

    fn take_failure(&mut self) -> Option<Failure> {
        let (message, is_unoffered) = match &mut self.target {
            Target::File(guarded, _) => (guarded.oracle.take_failure()?.to_string(), false),
            Target::Child(child) => {
                child.take_failure().map(|error| (error.to_string(), matches!(error, ChildError::NotOffered(..))))?
            }
            Target::Device { device, .. } => match device.take_failure().or(self.failure.take())? {
                // The attack's own ending says that.
                DeviceError::Refused(Fault::Guard(weightspill_core::extract::Refusal::Budget)) => return None,
                error => (error.to_string(), false),
            },
        };
        Some(Failure { message, is_unoffered })
    }
}
