//! Clamping and rounding.

use weightspill_model::graph::Finish;

/// A [`Finish`] laid out for vector instructions.
#[derive(Clone)]
pub(crate) struct Finisher {
    /// Its least and greatest results.
    pub limits: [f32; 2],
    /// The step, and the nudges repeated to a length worth a loop.
    rounding: Option<(f32, Vec<f32>)>,
}

impl Finisher {
    pub fn new(finish: &Finish) -> Self {
        let Some(quantise) = &finish.quantise else { return Self { limits: finish.clamp, rounding: None } };
        let [low, high] = quantise.range;
        let limits = finish.clamp.map(|limit| (limit / quantise.step).round().clamp(low, high) * quantise.step);
        Self {
            limits,
            rounding: Some((quantise.step, quantise.nudges.repeat(256usize.div_ceil(quantise.nudges.len())))),
        }
    }

    /// `values` starts at channel 0.
    #[inline(always)]
    pub fn apply(&self, values: &mut [f32]) {
        let [low, high] = self.limits;
        // Comparisons, since `max` and `min` spend instructions on hiding a NaN.
        let clamp = |value: f32| {
            let raised = if value < low { low } else { value };
            if raised > high { high } else { raised }
        };
        match &self.rounding {
            None if self.limits == Finish::NONE.clamp => {}
            None => {
                for value in values {
                    *value = clamp(*value);
                }
            }
            Some((step, nudges)) => {
                let (step, inverse) = (*step, step.recip());
                for chunk in values.chunks_mut(nudges.len()) {
                    for (value, nudge) in chunk.iter_mut().zip(nudges) {
                        *value = clamp((*value * inverse + nudge.copysign(*value)).round_ties_even() * step);
                    }
                }
            }
        }
    }
}
