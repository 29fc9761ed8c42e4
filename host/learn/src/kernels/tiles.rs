//! A layer's forward pass, a few pixels by a few vectors of channels at a time, with the sums in registers. It is
//! direct: with as few channels as these networks have, unfolding an image costs as much as multiplying it.

use pulp::Simd;

use super::Sliding;
use super::finish::Finisher;

/// The rows ahead of a tile's weights: its sums' first values, then the scales and biases that make results of them.
const LEADING_ROWS: usize = 3;

/// How many vectors of channels a tile has. There are 32 registers with 16 lanes, and otherwise 16.
fn tile_vectors(lanes: usize, outputs: usize) -> usize {
    match outputs.div_ceil(lanes) {
        1 => 1,
        4.. if lanes == 16 => 4,
        _ => 2,
    }
}

/// Lays out rows of one value an output tile by tile, for vectors of this many lanes.
pub(super) fn pack(lanes: usize, leading: [&[f32]; LEADING_ROWS], weights: &[f32]) -> Vec<f32> {
    let outputs = leading[0].len();
    let tile = lanes * tile_vectors(lanes, outputs);
    let mut packed = Vec::with_capacity(outputs.next_multiple_of(tile) * (LEADING_ROWS + weights.len() / outputs));
    for first in (0..outputs).step_by(tile) {
        for row in leading.into_iter().chain(weights.chunks_exact(outputs)) {
            packed.extend_from_slice(&row[first..outputs.min(first + tile)]);
            packed.resize(packed.len().next_multiple_of(tile), 0.0);
        }
    }
    packed
}

pub(super) struct Forward<'a> {
    pub sliding: &'a Sliding,
    pub is_depthwise: bool,
    pub outputs: usize,
    pub packed: &'a [f32],
    pub finisher: &'a Finisher,
    pub images: &'a [f32],
    /// What stands for zero around the images.
    pub padding: f32,
    pub results: &'a mut [f32],
}

impl pulp::WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.run(
            simd,
            #[inline(always)]
            |input, weights, sums| simd.mul_add_e_f32s(input, weights, sums),
            #[inline(always)]
            |sums| sums,
        );
    }
}

impl Forward<'_> {
    /// The lanes are opaque to all but `add_product` and `to_float`, so they can hold integers too.
    #[inline(always)]
    pub fn run<S: Simd>(
        self,
        simd: S,
        add_product: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
        to_float: impl Fn(S::f32s) -> S::f32s,
    ) {
        match tile_vectors(S::F32_LANES, self.outputs) {
            1 => self.run_tiles::<S, 8, 1>(simd, add_product, to_float),
            4 => self.run_tiles::<S, 5, 4>(simd, add_product, to_float),
            _ if S::F32_LANES == 16 => self.run_tiles::<S, 8, 2>(simd, add_product, to_float),
            _ => self.run_tiles::<S, 6, 2>(simd, add_product, to_float),
        }
    }

    #[inline(always)]
    fn run_tiles<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        self,
        simd: S,
        add_product: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
        to_float: impl Fn(S::f32s) -> S::f32s,
    ) {
        let Self { sliding, outputs, .. } = self;
        let (tile, taps) = (VECTORS * S::F32_LANES, if self.is_depthwise { sliding.taps() } else { Vec::new() });
        let mut canvas = if sliding.is_padded() { sliding.canvas(self.padding) } else { Vec::new() };
        let packed = S::as_simd_f32s(self.packed).0.as_chunks::<VECTORS>().0;
        let tiles = packed.chunks_exact(packed.len() / outputs.div_ceil(tile));
        let each_result = self.results.chunks_exact_mut(sliding.starts.len() * outputs);
        for (image, results) in self.images.chunks_exact(sliding.image_len()).zip(each_result) {
            let image = sliding.pad(image, &mut canvas);
            for (first, packed) in (0..outputs).step_by(tile).zip(tiles.clone()) {
                let ([initial, scales, biases], weights) = packed.split_first_chunk().expect("`pack` wrote them");
                for (starts, results) in sliding.starts.chunks(PIXELS).zip(results.chunks_mut(PIXELS * outputs)) {
                    let pixels = starts.len();
                    // A short last group repeats its last pixel.
                    let starts: [usize; PIXELS] = std::array::from_fn(|pixel| starts[pixel.min(pixels - 1)]);
                    let mut sums = [*initial; PIXELS];
                    if self.is_depthwise {
                        for (tap, weights) in taps.iter().zip(weights) {
                            for pixel in 0..PIXELS {
                                // Lanes past the last channel read the next pixel, and are not stored.
                                let inputs = load::<S, VECTORS>(simd, &image[starts[pixel] + tap + first..]);
                                for vector in 0..VECTORS {
                                    sums[pixel][vector] =
                                        add_product(inputs[vector], weights[vector], sums[pixel][vector]);
                                }
                            }
                        }
                    } else {
                        for (run, weights) in sliding.runs.iter().zip(weights.chunks_exact(sliding.run)) {
                            add_run(simd, &add_product, &image[*run..], starts, weights, &mut sums);
                        }
                    }
                    // A copy: indexing the sums themselves by a variable would keep them out of registers.
                    let mut scaled = [*biases; PIXELS];
                    for pixel in 0..PIXELS {
                        for vector in 0..VECTORS {
                            scaled[pixel][vector] =
                                simd.mul_add_e_f32s(to_float(sums[pixel][vector]), scales[vector], biases[vector]);
                        }
                    }
                    for (pixel, &vectors) in scaled.iter().enumerate().take(pixels) {
                        store(simd, &mut results[pixel * outputs + first..(pixel + 1) * outputs], vectors);
                    }
                }
            }
            self.finisher.apply(results);
        }
    }
}

/// Adds the products over one contiguous run of each pixel's window.
#[inline(always)]
fn add_run<S: Simd, const PIXELS: usize, const VECTORS: usize>(
    simd: S,
    add_product: &impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
    image: &[f32],
    starts: [usize; PIXELS],
    weights: &[[S::f32s; VECTORS]],
    sums: &mut [[S::f32s; VECTORS]; PIXELS],
) {
    let mut inputs = [&image[..0]; PIXELS];
    for pixel in 0..PIXELS {
        inputs[pixel] = &image[starts[pixel]..][..weights.len()];
    }
    for (index, &weights) in weights.iter().enumerate() {
        for pixel in 0..PIXELS {
            let input = simd.splat_f32s(inputs[pixel][index]);
            for vector in 0..VECTORS {
                sums[pixel][vector] = add_product(input, weights[vector], sums[pixel][vector]);
            }
        }
    }
}

/// Vectors from the start of `values`, with zeros past their end.
#[inline(always)]
fn load<S: Simd, const VECTORS: usize>(simd: S, values: &[f32]) -> [S::f32s; VECTORS] {
    if let Some(&whole) = S::as_simd_f32s(values).0.first_chunk() {
        return whole;
    }
    let mut vectors = [simd.splat_f32s(0.0); VECTORS];
    bytemuck::cast_slice_mut(&mut vectors)[..values.len()].copy_from_slice(values);
    vectors
}

/// As much of the vectors as `values` has room for.
#[inline(always)]
fn store<S: Simd, const VECTORS: usize>(simd: S, values: &mut [f32], vectors: [S::f32s; VECTORS]) {
    if let Some(whole) = S::as_mut_simd_f32s(values).0.first_chunk_mut() {
        *whole = vectors;
        return;
    }
    for (values, vector) in values.chunks_mut(S::F32_LANES).zip(vectors) {
        simd.partial_store_f32s(values, vector);
    }
}
