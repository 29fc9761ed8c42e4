//! 3 x 3 convolutions by Lavin and Gray's F(2 x 2, 3 x 3), which takes 16 multiplications where they take 36.
//!
//! A tile of four results is `Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A`, summed over the channels. Each of the 16 places in the
//! brackets is then one matrix product over many tiles.

use std::cell::RefCell;
use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use weightspill_model::graph::{Finish, Window};

use super::tiles::Forward;
use super::{Finisher, Layer, Packed, Sliding};
use crate::backend::{LANES, Lanes, vectorised};

const PLACES: usize = 16;

/// Whether a layer is of that shape, in whole vectors, and wastes little on tiles that hang over its edge.
pub(super) fn applies(Layer { sliding, is_depthwise, outputs }: &Layer) -> bool {
    let Window { size, stride, dilation, .. } = sliding.window;
    let tiles: usize = sliding.window.output(sliding.image).iter().map(|side| side.div_ceil(2)).product();
    (size, stride, dilation, is_depthwise) == ([3; 2], [1; 2], [1; 2], &false)
        && [sliding.channels, *outputs].iter().all(|count| count.is_multiple_of(LANES))
        && 3 * tiles <= sliding.starts.len()
}

/// A transform of one axis on both: `get` has the `N x N` values, and `put` takes the `M x M`.
macro_rules! on_both_axes {
    ($transform:ident: $n:literal => $m:literal, |$from:ident| $get:expr, |$to:ident, $value:ident| $put:expr) => {{
        let mut lines = [[Lanes::ZERO; $n]; $m];
        for column in 0..$n {
            let mut own = [Lanes::ZERO; $n];
            for line in 0..$n {
                let $from = line * $n + column;
                own[line] = $get;
            }
            let own = $transform(own);
            for line in 0..$m {
                lines[line][column] = own[line];
            }
        }
        for line in 0..$m {
            let own = $transform(lines[line]);
            for column in 0..$m {
                let ($to, $value) = (line * $m + column, own[column]);
                $put;
            }
        }
    }};
}

/// `Bᵀ`
#[inline(always)]
fn of_inputs([a, b, c, d]: [Lanes; 4]) -> [Lanes; 4] {
    [a - c, b + c, c - b, b - d]
}

/// `G`
#[inline(always)]
fn of_weights([a, b, c]: [Lanes; 3]) -> [Lanes; 4] {
    [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c]
}

/// `Gᵀ`
#[inline(always)]
fn to_weights([a, b, c, d]: [Lanes; 4]) -> [Lanes; 3] {
    [a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 + d]
}

/// `Aᵀ`
#[inline(always)]
fn to_results([a, b, c, d]: [Lanes; 4]) -> [Lanes; 2] {
    [a + b + c, b - c - d]
}

/// `A`
#[inline(always)]
fn of_slopes([a, b]: [Lanes; 2]) -> [Lanes; 4] {
    [a, a + b, a - b, Lanes::ZERO - b]
}

/// One dense layer for each place. The sixth counts once in every result, so it has the biases.
pub(super) fn pack(weights: &[f32], biases: &[f32]) -> Vec<Packed> {
    let (size, zeros) = (weights.len() / 9, vec![0.0; biases.len()]);
    let mut places = Places::new(size);
    vectorised(
        #[inline(always)]
        || {
            for first in (0..size).step_by(LANES) {
                on_both_axes!(of_weights: 3 => 4, |tap| whole(weights, tap * size + first), |place, value| places.put(place, first, value));
            }
        },
    );
    (0..PLACES).map(|place| Packed::floats(places.of(place, size), if place == 5 { biases } else { &zeros })).collect()
}

#[inline(always)]
fn whole(values: &[f32], first: usize) -> Lanes {
    Lanes::load(&values[first..first + LANES])
}

thread_local! {
    /// Memory that [`Places`] have had. Clearing new memory for each few images would take a tenth of the time.
    static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// A matrix for each place, which holds anything at first.
struct Places {
    values: Vec<f32>,
    stride: usize,
}

impl Drop for Places {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.values)));
    }
}

impl Places {
    fn new(size: usize) -> Self {
        // A vector apart, or all 16 would compete for one set of the cache.
        let (mut values, stride) = (SPARE.with_borrow_mut(Vec::pop).unwrap_or_default(), size + LANES);
        values.resize(values.len().max(PLACES * stride), 0.0);
        Self { values, stride }
    }

    fn of(&mut self, place: usize, size: usize) -> &mut [f32] {
        &mut self.values[place * self.stride..][..size]
    }

    #[inline(always)]
    fn get(&self, place: usize, first: usize) -> Lanes {
        whole(&self.values, place * self.stride + first)
    }

    #[inline(always)]
    fn put(&mut self, place: usize, first: usize, value: Lanes) {
        value.store(&mut self.values[place * self.stride + first..][..LANES]);
    }
}

/// The tiles of some images, numbered through them all.
struct Tiling<'a> {
    layer: &'a Layer,
    results: [usize; 2],
    grid: [usize; 2],
}

impl<'a> Tiling<'a> {
    fn new(layer: &'a Layer) -> Self {
        let results = layer.sliding.window.output(layer.sliding.image);
        Self { layer, results, grid: results.map(|side| side.div_ceil(2)) }
    }

    /// Runs of this many tiles.
    fn blocks(&self, images: &[f32], length: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = images.len() / self.layer.sliding.image_len() * self.grid[0] * self.grid[1];
        (0..count).step_by(length).map(move |first| first..count.min(first + length))
    }

    /// A tile's pixels in images of this size, line by line, after moving back by `shift`. `None` outside its own.
    #[inline(always)]
    fn pixels<const COUNT: usize>(&self, tile: usize, size: [usize; 2], shift: [usize; 2]) -> [Option<usize>; COUNT] {
        let (side, row) = (COUNT.isqrt(), tile / self.grid[1]);
        let (image, top, left) = (row / self.grid[0], 2 * (row % self.grid[0]), 2 * (tile % self.grid[1]));
        let mut pixels = [None; COUNT];
        for (place, pixel) in pixels.iter_mut().enumerate() {
            let (line, column) =
                ((top + place / side).wrapping_sub(shift[0]), (left + place % side).wrapping_sub(shift[1]));
            if line < size[0] && column < size[1] {
                *pixel = Some((image * size[0] + line) * size[1] + column);
            }
        }
        pixels
    }

    fn transform_inputs(&self, images: &[f32], tiles: Range<usize>, places: &mut Places) {
        let &Sliding { window, image, channels, .. } = &self.layer.sliding;
        vectorised(
            #[inline(always)]
            || {
                for (row, tile) in tiles.clone().enumerate() {
                    let pixels: [_; 16] = self.pixels(tile, image, window.padding.map(|[before, _]| before));
                    for first in (0..channels).step_by(LANES) {
                        on_both_axes!(of_inputs: 4 => 4, |pixel| at(images, pixels[pixel], channels, first), |place, value| places.put(place, row * channels + first, value));
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn at(images: &[f32], pixel: Option<usize>, channels: usize, first: usize) -> Lanes {
    match pixel {
        Some(pixel) => whole(images, pixel * channels + first),
        None => Lanes::ZERO,
    }
}

pub(super) fn forward(layer: &Layer, packed: &[Packed], finisher: &Finisher, images: &[f32], results: &mut [f32]) {
    let (tiling, channels, outputs) = (Tiling::new(layer), layer.sliding.channels, layer.outputs);
    // Few tiles stay in the nearest cache, and many repay the reading of large weights.
    let length = (channels * outputs / 256).clamp(1, 4) * 24;
    let (mut inputs, mut sums, none) =
        (Places::new(length * channels), Places::new(length * outputs), Finisher::new(&Finish::NONE));
    for tiles in tiling.blocks(images, length) {
        tiling.transform_inputs(images, tiles.clone(), &mut inputs);
        let sliding = &Sliding::new(Window::SINGLE, [tiles.len(), 1], channels);
        for (place, packed) in packed.iter().enumerate() {
            let (images, results) = (inputs.of(place, tiles.len() * channels), sums.of(place, tiles.len() * outputs));
            let weights = &packed.values;
            packed.run(Forward {
                sliding,
                is_depthwise: false,
                outputs,
                packed: weights,
                finisher: &none,
                images,
                padding: 0.0,
                results,
            });
        }
        vectorised(
            #[inline(always)]
            || {
                let [low, high] = finisher.limits;
                for (row, tile) in tiles.clone().enumerate() {
                    let pixels: [_; 4] = tiling.pixels(tile, tiling.results, [0; 2]);
                    for first in (0..outputs).step_by(LANES) {
                        on_both_axes!(to_results: 4 => 2, |place| sums.get(place, row * outputs + first), |pixel, value| if let Some(pixel) = pixels[pixel] {
                            value.clamp(low, high).store(&mut results[pixel * outputs + first..][..LANES])
                        });
                    }
                }
            },
        );
    }
}

pub(super) fn weight_gradient(layer: &Layer, images: &[f32], slopes: &[f32], found: &mut [f32]) {
    const LENGTH: usize = 128;
    let (tiling, channels, outputs, size) =
        (Tiling::new(layer), layer.sliding.channels, layer.outputs, found.len() / 9);
    let [mut inputs, mut pulls, mut sums] = [LENGTH * channels, LENGTH * outputs, size].map(Places::new);
    for tiles in tiling.blocks(images, LENGTH) {
        tiling.transform_inputs(images, tiles.clone(), &mut inputs);
        vectorised(
            #[inline(always)]
            || {
                for (row, tile) in tiles.clone().enumerate() {
                    let pixels: [_; 4] = tiling.pixels(tile, tiling.results, [0; 2]);
                    for first in (0..outputs).step_by(LANES) {
                        on_both_axes!(of_slopes: 2 => 4, |pixel| at(slopes, pixels[pixel], outputs, first), |place, value| pulls.put(place, row * outputs + first, value));
                    }
                }
            },
        );
        for (place, count) in (0..PLACES).map(|place| (place, tiles.len())) {
            let pulls = MatRef::from_column_major_slice(pulls.of(place, count * outputs), outputs, count);
            let inputs = MatRef::from_row_major_slice(inputs.of(place, count * channels), count, channels);
            let sums = MatMut::from_column_major_slice_mut(sums.of(place, size), outputs, channels);
            matmul(sums, if tiles.start == 0 { Accum::Replace } else { Accum::Add }, pulls, inputs, 1.0, Par::Seq);
        }
    }
    vectorised(
        #[inline(always)]
        || {
            for first in (0..size).step_by(LANES) {
                on_both_axes!(to_weights: 4 => 3, |place| sums.get(place, first), |tap, value| value.store(&mut found[tap * size + first..][..LANES]));
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use weightspill_core::Random;

    use super::super::convolution;
    use super::*;

    /// Golden vectors pin the direct kernels to PyTorch.
    #[test]
    fn it_gives_what_the_direct_kernels_do_at_any_size_and_padding() {
        let (mut random, mut tried) = (Random::new(1), 0);
        for _ in 0..60 {
            let (image, [channels, outputs]) =
                ([0; 2].map(|_| 3 + random.below(12)), [0; 2].map(|_| 16 + 16 * random.below(3)));
            let window =
                Window { size: [3; 2], padding: [0; 2].map(|_| [0; 2].map(|_| random.below(3))), ..Window::SINGLE };
            let layer = &Layer { sliding: Sliding::new(window, image, channels), is_depthwise: false, outputs };
            tried += usize::from(applies(layer));
            let sizes = [
                3 * layer.sliding.image_len(),
                3 * layer.sliding.starts.len() * outputs,
                9 * channels * outputs,
                outputs,
            ];
            let [images, slopes, weights, biases] =
                sizes.map(|size| Vec::from_iter((0..size).map(|_| random.signed::<f32>())));
            let finish = &Finish { clamp: [0.0, 6.0], ..Finish::NONE };
            let mut direct = vec![0.0; weights.len()];
            convolution::weight_gradient(&layer.sliding, &images, &slopes, &mut direct);
            direct.extend(layer.forward(&Packed::floats(&weights, &biases), finish, &images));
            let mut found = layer.weight_gradient(weights.len(), &images, &slopes);
            found.extend(layer.forward(&Packed::of(layer, &weights, &biases, finish), finish, &images));
            assert!(
                found.iter().zip(direct).all(|(found, direct)| (found - direct).abs() < 2e-4),
                "{window:?}, {image:?}"
            );
        }
        assert!(tried > 40);
    }
}
