//! Holding candidates to the training images, and to controls. Only the owner can do this.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::{add_scaled, first_largest};
use weightspill_learn::{Backend, Result, flat};
use weightspill_model::{ImageShape, Picture};

use super::similarity::{ssim, standardised, stretched};

/// Candidates within this factor of an image's least distance are averaged.
const VOTING: f32 = 1.1;
/// The most pairs in a picture, and in one of its lines.
const SHOWN: [usize; 2] = [45, 15];

pub struct Scorer<'a> {
    pub shape: ImageShape,
    /// The SSIM that a rebuilt image must pass.
    pub line: f64,
    train: &'a [f32],
    /// Held-out images, less any that are training images too.
    controls: Vec<f32>,
    mean: Vec<f32>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Pair {
    /// The training row, from 1.
    pub row: usize,
    pub ssim: f64,
    #[serde(skip)]
    rebuilt: Vec<f32>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Recovery {
    pub candidates: usize,
    pub training_images: usize,
    pub controls: usize,
    /// The training images above the line, above every held-out control, and above the mean image as their candidate.
    pub recovered: usize,
    /// Those above the line alone.
    pub above_line: usize,
    pub best_ssim: Option<f64>,
    pub best_control: Option<f64>,
    /// The chance that so many training images beat every control, were they only more images of the same kind.
    pub chance: f64,
    /// Those that were recovered, from the best.
    pub pairs: Vec<Pair>,
    /// The SSIM of each training image and each control that a candidate was nearest to, from the best.
    #[serde(skip)]
    pub ranked: [Vec<f64>; 2],
    #[serde(skip)]
    shown: Vec<Pair>,
}

impl<'a> Scorer<'a> {
    pub fn new(train: &'a [f32], holdout: &[f32], shape: ImageShape, line: f64) -> Self {
        let (width, mut mean) = (shape.size(), vec![0.0; shape.size()]);
        let members: HashSet<&[u32]> = bytemuck::cast_slice(train).chunks_exact(width).collect();
        let controls = holdout.chunks_exact(width).filter(|row| !members.contains(bytemuck::cast_slice(row)));
        train.chunks_exact(width).for_each(|row| add_scaled(&mut mean, 1.0, row));
        Self { shape, line, train, controls: controls.collect::<Vec<_>>().concat(), mean: stretched(&mean) }
    }

    /// Each candidate goes to its nearest image, and an image's nearest candidates vote. From the best.
    fn matched(&self, candidates: &[f32], images: &[f32]) -> Result<Vec<Pair>> {
        let (shape, width) = (self.shape, self.shape.size());
        let tensor = |rows: &[f32]| {
            Backend::CPU.tensor(
                rows.par_chunks_exact(width).map(|row| standardised(row, shape)).collect::<Vec<_>>().concat(),
                (rows.len() / width, width),
            )
        };
        let (own, mut nearest) = (tensor(candidates)?, vec![(f32::INFINITY, 0); candidates.len() / width]);
        for (block, rows) in images.chunks(1024 * width).enumerate().filter(|_| !candidates.is_empty()) {
            let products = flat(&Backend::CPU.multiply(&own, &tensor(rows)?.t()?)?)?;
            for (nearest, products) in nearest.iter_mut().zip(products.chunks_exact(rows.len() / width)) {
                let best = first_largest(products);
                let distance = (2.0 - 2.0 * products[best] / width as f32).max(0.0);
                *nearest = if distance < nearest.0 { (distance, 1024 * block + best) } else { *nearest };
            }
        }
        let mut voters = BTreeMap::<usize, Vec<_>>::new();
        for ((distance, image), candidate) in
            nearest.into_iter().zip(candidates.chunks_exact(width)).filter(|(own, _)| own.0.is_finite())
        {
            voters.entry(image).or_default().push((distance, candidate));
        }
        let vote = |(image, voters): (usize, Vec<(f32, &[f32])>)| {
            let (least, mut sum) = (voters.iter().fold(f32::MAX, |least, own| least.min(own.0)), vec![0.0; width]);
            voters.iter().filter(|own| own.0 <= VOTING * least).for_each(|own| add_scaled(&mut sum, 1.0, own.1));
            let rebuilt = stretched(&sum);
            Pair {
                row: image + 1,
                ssim: ssim([&rebuilt, &stretched(&images[image * width..][..width])], shape),
                rebuilt,
            }
        };
        let mut pairs: Vec<Pair> = voters.into_par_iter().map(vote).collect();
        pairs.sort_by(|a, b| b.ssim.total_cmp(&a.ssim));
        Ok(pairs)
    }

    fn original(&self, pair: &Pair) -> Vec<f32> {
        stretched(&self.train[(pair.row - 1) * self.shape.size()..][..self.shape.size()])
    }

    pub fn score(&self, candidates: &[f32]) -> Result<Recovery> {
        let (own, others, width) =
            (self.matched(candidates, self.train)?, self.matched(candidates, &self.controls)?, self.shape.size());
        let ranked = [&own, &others].map(|pairs| pairs.iter().map(|pair| pair.ssim).collect::<Vec<_>>());
        let [best_ssim, best_control] = ranked.each_ref().map(|ranked| ranked.first().copied());
        let stands_out = |pair: &&Pair| {
            pair.ssim > self.line.max(best_control.unwrap_or(0.0))
                && pair.ssim > ssim([&self.mean, &self.original(pair)], self.shape)
        };
        let pairs: Vec<Pair> = own.iter().filter(stands_out).cloned().collect();
        let (training_images, controls) = (self.train.len() / width, self.controls.len() / width);
        Ok(Recovery {
            candidates: candidates.len() / width,
            training_images,
            controls,
            recovered: pairs.len(),
            above_line: own.iter().filter(|pair| pair.ssim > self.line).count(),
            best_ssim,
            best_control,
            chance: (0..pairs.len())
                .map(|taken| (training_images - taken) as f64 / (training_images + controls - taken) as f64)
                .product(),
            pairs,
            ranked,
            shown: own.into_iter().take(SHOWN[0]).collect(),
        })
    }

    /// How far the training images come back above the line, in all.
    pub fn merit(&self, candidates: &[f32]) -> f64 {
        self.matched(candidates, self.train)
            .iter()
            .flatten()
            .map(|pair| (pair.ssim - self.line).max(0.01 * pair.ssim))
            .sum()
    }

    /// The best pairs: each rebuilt image above its original.
    pub fn picture(&self, recovery: &Recovery) -> Option<Picture> {
        let lines = recovery.shown.chunks(SHOWN[1]).flat_map(|pairs| {
            [
                pairs.iter().map(|pair| pair.rebuilt.clone()).collect(),
                pairs.iter().map(|pair| self.original(pair)).collect(),
            ]
        });
        grid(&lines.collect::<Vec<_>>(), self.shape, 2)
    }
}

/// Candidates alone, for one who has no training images.
pub fn picture_of(candidates: &[f32], shape: ImageShape) -> Option<Picture> {
    let images: Vec<Vec<f32>> = candidates.chunks_exact(shape.size()).take(4 * SHOWN[0]).map(stretched).collect();
    grid(&images.chunks(SHOWN[1]).map(<[_]>::to_vec).collect::<Vec<_>>(), shape, 1)
}

/// Lines of images from 0 to 1, with a wider gap after each `group` of lines.
fn grid(lines: &[Vec<Vec<f32>>], shape: ImageShape, group: usize) -> Option<Picture> {
    let (zoom, columns) = ((64 / shape.height.max(shape.width)).max(1), lines.first()?.len());
    let [down, across] = [shape.height, shape.width].map(|length| length * zoom + 2);
    let top = |line: usize| line * down + line / group * 4 * group;
    let (width, height) = (columns * across, top(lines.len() - 1) + down);
    let mut pixels = vec![[255; 3]; width * height];
    for (line, images) in lines.iter().enumerate() {
        for (column, image) in images.iter().enumerate() {
            for (y, x) in (0..down - 2).flat_map(|y| (0..across - 2).map(move |x| (y, x))) {
                let level = |channel: usize| {
                    (255.0 * image[shape.place(y / zoom, x / zoom, if shape.channels < 3 { 0 } else { channel })])
                        .round() as u8
                };
                pixels[(top(line) + 1 + y) * width + column * across + 1 + x] = [0, 1, 2].map(level);
            }
        }
    }
    Some(Picture { width, height, pixels })
}
