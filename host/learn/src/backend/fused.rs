//! A formula on tensors, written once. The CPU and CUDA each run it in one pass, and Metal an operation at a time.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::formula::{Results, Term, on_whole_tensors};
use super::lanes::{LANES, Lanes};
use super::vectorised;
use super::{Backend, Values};

/// The values that one thread takes at a time.
pub(super) const BLOCK: usize = 1 << 16;

/// `fuse!(backend, [a = left, b = right] => [a + b, a * b])` gives tensors in the shape of the first input. Any other
/// input has that shape, or is one row that repeats.
macro_rules! fuse {
    (@$method:ident $backend:expr, [$($name:ident = $tensor:expr),*] => $results:expr) => {
        $backend.$method([$($tensor),*], #[inline(always)] move |[$($name),*]| $results, |[$($name),*]| $results)
    };
    ($backend:expr, $($formula:tt)*) => { $crate::backend::fuse!(@each_value $backend, $($formula)*) };
}
/// As [`fuse`], and each result is summed over its rows.
macro_rules! sum_rows {
    ($backend:expr, $($formula:tt)*) => { $crate::backend::fuse!(@each_column $backend, $($formula)*) };
}
pub(crate) use {fuse, sum_rows};

/// Inputs cut into lines, each a whole number of rows and of lanes.
struct Lines<'a, const I: usize> {
    inputs: [Values<'a>; I],
    /// For an input that repeats, one line of it.
    repeated: [Vec<f32>; I],
    line: usize,
}

impl<'a, const I: usize> Lines<'a, I> {
    fn new(inputs: &'a [Tensor; I], row: usize) -> Self {
        let inputs = inputs.each_ref().map(Values::of);
        let line = row * 512usize.div_ceil(row).next_multiple_of(LANES >> row.trailing_zeros().min(4));
        let repeat = |own: &Values| if own.len() < inputs[0].len() { own.repeat(line / row) } else { Vec::new() };
        Self { repeated: inputs.each_ref().map(repeat), inputs, line }
    }

    /// Each input's values, and whether they move on from line to line.
    fn slices(&self) -> [(&[f32], usize); I] {
        std::array::from_fn(|own| match &self.repeated[own][..] {
            [] => (&self.inputs[own][..], 1),
            line => (line, 0),
        })
    }
}

/// Gives `take` the formula's results along one line, each with its place there.
#[inline(always)]
fn along<const I: usize, const O: usize>(
    slices: [(&[f32], usize); I],
    [start, length]: [usize; 2],
    formula: &impl Fn([Lanes; I]) -> [Lanes; O],
    mut take: impl FnMut(usize, [Lanes; O]),
) {
    let lines = slices.map(|(values, moves)| &values[moves * start..][..length]);
    let mut inputs = [Lanes([0.0; LANES]); I];
    for place in (0..length / LANES).map(|index| index * LANES) {
        for own in 0..I {
            inputs[own] = Lanes::load(&lines[own][place..place + LANES]);
        }
        take(place, formula(inputs));
    }
    if length % LANES > 0 {
        let place = length - length % LANES;
        take(place, formula(lines.map(|line| Lanes::load(&line[place..]))));
    }
}

/// Lists of one length, cut alike.
pub(super) fn blocks_of<const N: usize>(lists: [&mut Vec<f32>; N], block: usize) -> Vec<[&mut [f32]; N]> {
    let (count, mut chunks) = (lists[0].len().div_ceil(block), lists.map(|list| list.chunks_mut(block)));
    (0..count).map(|_| chunks.each_mut().map(|own| own.next().unwrap_or_default())).collect()
}

fn all<const N: usize>(tensors: [Result<Tensor>; N]) -> Result<[Tensor; N]> {
    Ok(tensors.into_iter().collect::<Result<Vec<_>>>()?.try_into().expect("there are as many"))
}

impl Backend {
    pub(crate) fn each_value<const I: usize, const O: usize>(
        &self,
        inputs: [&Tensor; I],
        on_lanes: impl Fn([Lanes; I]) -> [Lanes; O] + Sync + Copy,
        on_tensors: impl for<'a> Fn([Term<'a>; I]) -> [Term<'a>; O],
    ) -> Result<[Tensor; O]> {
        if !self.has_kernels {
            return on_whole_tensors(inputs, on_tensors, Results::New);
        }
        let (inputs, count) = (all(inputs.map(Tensor::contiguous))?, inputs[0].elem_count());
        let lines = Lines::new(&inputs, inputs.iter().map(Tensor::elem_count).find(|&own| own < count).unwrap_or(2048));
        let (slices, line, block) = (lines.slices(), lines.line, BLOCK.next_multiple_of(lines.line));
        let mut results = [(); O].map(|()| super::zeros(count));
        blocks_of(results.each_mut(), block).into_par_iter().enumerate().for_each(|(index, mut outputs)| {
            vectorised(
                #[inline(always)]
                || {
                    let formula = on_lanes;
                    for first in (0..outputs[0].len()).step_by(line) {
                        let length = line.min(outputs[0].len() - first);
                        let outputs = outputs.each_mut().map(|output| &mut output[first..first + length]);
                        along(
                            slices,
                            [index * block + first, length],
                            &formula,
                            #[inline(always)]
                            |place, results| {
                                for own in 0..O {
                                    results[own].store(&mut outputs[own][place..]);
                                }
                            },
                        );
                    }
                },
            );
        });
        all(results.map(|result| self.tensor(result, inputs[0].shape())))
    }

    pub(crate) fn each_column<const I: usize, const O: usize>(
        &self,
        inputs: [&Tensor; I],
        on_lanes: impl Fn([Lanes; I]) -> [Lanes; O] + Sync + Copy,
        on_tensors: impl for<'a> Fn([Term<'a>; I]) -> [Term<'a>; O],
    ) -> Result<[Tensor; O]> {
        if !self.has_kernels {
            return on_whole_tensors(inputs, on_tensors, Results::Sums);
        }
        let (inputs, count, row) = (all(inputs.map(Tensor::contiguous))?, inputs[0].elem_count(), inputs[0].dim(1)?);
        let lines = Lines::new(&inputs, row);
        let (slices, line, block) = (lines.slices(), lines.line, BLOCK.next_multiple_of(lines.line));
        let of_block = |first: usize| {
            let mut sums = [(); O].map(|()| vec![0.0; line]);
            vectorised(
                #[inline(always)]
                || {
                    let formula = on_lanes;
                    for start in (first..count.min(first + block)).step_by(line) {
                        let length = line.min(count - start);
                        let sums = sums.each_mut().map(|sums| &mut sums[..length]);
                        along(
                            slices,
                            [start, length],
                            &formula,
                            #[inline(always)]
                            |place, results| {
                                for own in 0..O {
                                    (Lanes::load(&sums[own][place..]) + results[own]).store(&mut sums[own][place..]);
                                }
                            },
                        );
                    }
                },
            );
            sums
        };
        let blocks: Vec<[Vec<f32>; O]> = (0..count).into_par_iter().step_by(block).map(of_block).collect();
        all(std::array::from_fn(|own| {
            let mut totals = vec![0.0; row];
            for sums in blocks.iter().flat_map(|block| block[own].chunks_exact(row)) {
                weightspill_core::hyper::merge(&mut totals, sums);
            }
            self.tensor(totals, row)
        }))
    }
}
