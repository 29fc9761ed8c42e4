//! Clamping and rounding. The gradient passes straight through the rounding.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};
use weightspill_model::graph::Finish;

use super::{flat, shaped_like, values, vectorised};

/// A [`Finish`] laid out for vector instructions.
#[derive(Clone)]
pub(super) struct Finisher {
    limits: [f32; 2],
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
        // Comparisons, since `max` and `min` spend instructions on NaN.
        let clamp = |value: f32| {
            let raised = if value > low { value } else { low };
            if raised < high { raised } else { high }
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

    /// The gradient before the finish, given its results and the gradient after it.
    pub fn pull_back(&self, results: &Tensor, gradient: &Tensor) -> Result<Vec<f32>> {
        let ([low, high], mut gradient) = (self.limits, flat(gradient)?);
        if self.limits != Finish::NONE.clamp {
            for (slope, result) in gradient.iter_mut().zip(flat(results)?) {
                *slope = if result > low && result < high { *slope } else { 0.0 };
            }
        }
        Ok(gradient)
    }
}

impl CustomOp1 for Finisher {
    fn name(&self) -> &'static str {
        "finish"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let mut results = values(storage, layout)?.to_vec();
        vectorised(
            #[inline(always)]
            || self.apply(&mut results),
        );
        Ok((CpuStorage::F32(results), layout.shape().clone()))
    }

    fn bwd(&self, input: &Tensor, results: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        shaped_like(self.pull_back(results, gradient)?, input).map(Some)
    }
}

pub(crate) fn finish(tensor: Tensor, finish: &Finish) -> Result<Tensor> {
    if *finish == Finish::NONE { Ok(tensor) } else { tensor.contiguous()?.apply_op1(Finisher::new(finish)) }
}

/// The sum of two tensors of one shape and its finish, in one pass: the join of a residual block.
struct Add(Finisher);

impl CustomOp2 for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn cpu_fwd(
        &self,
        left: &CpuStorage,
        layout: &Layout,
        right: &CpuStorage,
        right_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (left, right) = (values(left, layout)?, values(right, right_layout)?);
        let mut sums = vec![0.0; left.len()];
        vectorised(
            #[inline(always)]
            || {
                for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
                    *sum = left + right;
                }
                self.0.apply(&mut sums);
            },
        );
        Ok((CpuStorage::F32(sums), layout.shape().clone()))
    }

    fn bwd(
        &self,
        left: &Tensor,
        _: &Tensor,
        results: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let gradient = self.0.bwd(left, results, gradient)?;
        Ok((gradient.clone(), gradient))
    }
}

pub(crate) fn add(left: &Tensor, right: &Tensor, finish: &Finish) -> Result<Tensor> {
    left.contiguous()?.apply_op2(&right.contiguous()?, Add(Finisher::new(finish)))
}
