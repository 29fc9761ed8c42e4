//! A formula that overwrites its inputs, which halves the memory that an optimiser's step moves.

use std::cell::RefCell;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Tensor};
use rayon::prelude::*;

use super::formula::{Results, Term, on_whole_tensors};
use super::fused::{BLOCK, blocks_of};
use super::lanes::{LANES, Lanes};
use super::vectorised;
use super::{Backend, Values};

/// Exchanges a tensor's values with these.
#[derive(Default)]
struct Swap(RefCell<Vec<f32>>);

impl InplaceOp1 for Swap {
    fn name(&self) -> &'static str {
        "swap"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        match storage {
            CpuStorage::F32(values)
                if layout.contiguous_offsets() == Some((0, values.len().max(self.0.borrow().len()))) =>
            {
                std::mem::swap(values, &mut self.0.borrow_mut());
                Ok(())
            }
            _ => candle_core::bail!("only a whole tensor of singles can be overwritten"),
        }
    }
}

impl Backend {
    /// The results replace the first inputs, which nothing else may be reading. All have one shape.
    pub(crate) fn overwrite<const I: usize, const O: usize>(
        &self,
        inputs: [&Tensor; I],
        on_lanes: impl Fn([Lanes; I]) -> [Lanes; O] + Sync + Copy,
        on_tensors: impl for<'a> Fn([Term<'a>; I]) -> [Term<'a>; O],
    ) -> Result<[Tensor; O]> {
        if !self.has_kernels {
            return on_whole_tensors(inputs, on_tensors, Results::InPlace);
        }
        let kept = inputs[O..].iter().map(|own| own.contiguous()).collect::<Result<Vec<_>>>()?;
        let (kept, mut taken) = (Vec::from_iter(kept.iter().map(Values::of)), [(); O].map(|()| Swap::default()));
        let swap = |taken: &[Swap]| inputs.iter().zip(taken).try_for_each(|(input, swap)| input.inplace_op1(swap));
        swap(&taken)?;
        let blocks = blocks_of(taken.each_mut().map(|own| own.0.get_mut()), BLOCK);
        blocks.into_par_iter().enumerate().for_each(|(block, mut own)| {
            let length = own[0].len();
            let read: [&[f32]; I] =
                std::array::from_fn(|input| &kept[input.saturating_sub(O)][block * BLOCK..][..length]);
            vectorised(
                #[inline(always)]
                || {
                    let (formula, whole) = (on_lanes, length / LANES);
                    let (mut own, read) =
                        (own.each_mut().map(|own| &mut own[..length]), read.map(|own| &own[..length]));
                    for index in 0..whole {
                        change(&mut own, read, index * LANES..(index + 1) * LANES, &formula);
                    }
                    change(&mut own, read, whole * LANES..length, &formula);
                },
            );
        });
        swap(&taken)?;
        Ok(std::array::from_fn(|own| inputs[own].clone()))
    }
}

#[inline(always)]
fn change<const I: usize, const O: usize>(
    changed: &mut [&mut [f32]; O],
    read: [&[f32]; I],
    places: std::ops::Range<usize>,
    formula: &impl Fn([Lanes; I]) -> [Lanes; O],
) {
    let mut inputs = [Lanes([0.0; LANES]); I];
    for own in 0..I {
        inputs[own] = Lanes::load(if own < O { &changed[own][places.clone()] } else { &read[own][places.clone()] });
    }
    let results = formula(inputs);
    for own in 0..O {
        results[own].store(&mut changed[own][places.clone()]);
    }
}
