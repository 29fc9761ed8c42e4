//! The closed form on each layer's whitened equations, and on all of them together.

use rayon::prelude::*;
use weightspill_core::algebra::dot;
use weightspill_core::hyper::{Intercept, Range, roles, whitening};
use weightspill_core::{Matrix, Result};
use weightspill_learn::stationarity::{GROUPS, LayerEvidence};
use weightspill_model::graph::NodeId;
use weightspill_solve::Faer;

/// Inner products among the penalty's gradient `a` and the loss's `b`, which add across layers.
#[derive(Clone, Copy, Default)]
struct Products {
    aa: f64,
    bb: f64,
    /// One for each group of rows.
    ab: [f64; GROUPS],
}

#[derive(Clone, Copy)]
pub(super) struct LayerFit {
    pub strength: f64,
    /// The gradient that the penalty leaves unexplained, over the part that it explains.
    pub misfit: f64,
    /// The squared length of the penalised parameters.
    pub size: f64,
    /// The strength's standard error over draws of the rows.
    scatter: f64,
}

pub(super) struct NetworkFit {
    pub intercept: Intercept,
    pub layers: Vec<(NodeId, LayerFit)>,
    pub whole: LayerFit,
    /// All but the last layer, if there are any.
    pub body: Option<LayerFit>,
    /// The largest entry of the objective's gradient.
    pub leftover: f64,
}

impl LayerFit {
    fn new<'a>(layers: impl IntoIterator<Item = &'a Products>) -> Self {
        let add = |sum: Products, own: &Products| Products {
            aa: sum.aa + own.aa,
            bb: sum.bb + own.bb,
            ab: std::array::from_fn(|group| sum.ab[group] + own.ab[group]),
        };
        let Products { aa, bb, ab } = layers.into_iter().fold(Products::default(), add);
        let strength = -ab.iter().sum::<f64>() / aa;
        let variance = ab.iter().map(|own| (own / aa + strength / GROUPS as f64).powi(2)).sum::<f64>() * GROUPS as f64
            / (GROUPS - 1) as f64;
        let misfit =
            if strength > 0.0 { (bb / aa - strength * strength).max(0.0).sqrt() / strength } else { f64::INFINITY };
        Self { strength, misfit, size: aa, scatter: variance.sqrt() }
    }

    /// Training's own noise lies between none and a fresh draw of the rows, and the misfit says where. With `sampled`,
    /// the rows are such a draw.
    pub fn range(&self, sampled: bool) -> Range {
        const STUDENT: f64 = 2.4;
        let by_chance = STUDENT * self.scatter * if sampled { 1.0 } else { self.misfit.min(1.0) };
        // Weights that are still growing add to the estimate, by about this much of the misfit at most.
        let drift = self.strength * (0.5 * self.misfit + 1e-4).min(0.3);
        Range::around(self.strength, by_chance.hypot(drift))
    }
}

impl NetworkFit {
    pub fn new(evidence: &[LayerEvidence], moments: &[Vec<f64>], intercept: Intercept) -> Result<Self> {
        let products = evidence
            .par_iter()
            .zip(moments)
            .map(|(layer, moments)| products(layer, moments, intercept))
            .collect::<Result<Vec<_>>>()?;
        let whole = LayerFit::new(&products);
        let leftover = |layer: &LayerEvidence| {
            let each = penalty_slopes(layer, intercept).into_iter().zip(total(&layer.gradients));
            each.map(|(slope, gradient)| (gradient + whole.strength * slope).abs()).fold(0.0, f64::max)
        };
        Ok(Self {
            intercept,
            layers: evidence
                .iter()
                .zip(&products)
                .map(|(layer, products)| (layer.node, LayerFit::new([products])))
                .collect(),
            whole,
            body: products.split_last().filter(|(_, body)| !body.is_empty()).map(|(_, body)| LayerFit::new(body)),
            leftover: evidence.iter().map(leftover).fold(0.0, f64::max),
        })
    }

    pub fn head(&self) -> &LayerFit {
        &self.layers[self.layers.len() - 1].1
    }

    /// The greatest layer's strength over the least's.
    pub fn disagreement(&self) -> f64 {
        let strengths = || self.layers.iter().map(|(_, layer)| layer.strength);
        if strengths().all(|strength| strength > 0.0) {
            strengths().fold(0.0, f64::max) / strengths().fold(f64::INFINITY, f64::min)
        } else {
            f64::INFINITY
        }
    }
}

pub(super) fn penalty_slopes(layer: &LayerEvidence, intercept: Intercept) -> Vec<f64> {
    let roles = roles(layer.width - 1, layer.parameters.len() / layer.width, intercept);
    roles.zip(&layer.parameters).map(|(role, &value)| role.penalty_slopes(value)[1]).collect()
}

/// The gradient over all groups.
pub(super) fn total(groups: &[f64]) -> Vec<f64> {
    let mut total = vec![0.0; groups.len() / GROUPS];
    groups.chunks_exact(total.len()).for_each(|group| weightspill_core::hyper::merge(&mut total, group));
    total
}

fn products(layer: &LayerEvidence, moments: &[f64], intercept: Intercept) -> Result<Products> {
    let (mut slopes, mut gradients) = (penalty_slopes(layer, intercept), layer.gradients.clone());
    // Biases that are all zero were never trained.
    if layer.parameters.chunks_exact(layer.width).all(|row| row[layer.width - 1] == 0.0) {
        gradients.chunks_exact_mut(layer.width).for_each(|row| row[layer.width - 1] = 0.0);
    }
    if !moments.is_empty() {
        whitening::whiten(
            Faer,
            Matrix::new(moments, layer.width),
            &mut slopes,
            &mut gradients,
            &mut vec![0.0; whitening::memory(layer.width)],
        )?;
    }
    let total = total(&gradients);
    let ab = std::array::from_fn(|group| dot(&slopes, &gradients[group * slopes.len()..][..slopes.len()]));
    Ok(Products { aa: dot(&slopes, &slopes), bb: dot(&total, &total), ab })
}
