//! Telling training's noise from unfinished training, by training on.
//!
//! Both leave gradient that a penalty does not explain. But weights that bounce about an optimum have next to nothing
//! to gain, and those of an unpenalised network that merely grew along their gradient have much.

use weightspill_core::algebra::dot;
use weightspill_learn::{Result, stationarity};
use weightspill_model::graph::Graph;

use super::super::Subject;
use super::super::candidates::Criterion;
use super::layer_fits::{NetworkFit, penalty_slopes, total};

pub(super) const PASSES: usize = 60;

/// How far the objective falls when training goes on at the fitted strength, as a share of `λ |w|²`.
pub(super) fn gain(subject: Subject, graph: &Graph, criterion: &Criterion, fit: &NetworkFit) -> Result<f64> {
    let layers: Vec<_> = fit.layers.iter().map(|(node, _)| *node).collect();
    let start: Vec<_> = layers.iter().map(|&layer| graph.parameters(layer)).collect();
    let (mut graph, strength, mut first_size) = (graph.clone(), fit.whole.strength, None);
    let objective = |mut point: &[f64]| {
        for (&layer, own) in layers.iter().zip(&start) {
            stationarity::set_parameters(&mut graph, layer, &point[..own.len()]);
            point = &point[own.len()..];
        }
        let (evidence, loss) =
            stationarity::gradients(&graph, &layers, subject.model, subject.data, criterion.row_loss())?;
        let (mut size, mut gradient) = (0.0, Vec::new());
        for layer in &evidence {
            let slopes = penalty_slopes(layer, fit.intercept);
            size += dot(&slopes, &layer.parameters);
            gradient.extend(total(&layer.gradients).iter().zip(slopes).map(|(own, slope)| own + strength * slope));
        }
        first_size.get_or_insert(size);
        Result::Ok((loss + 0.5 * strength * size, gradient))
    };
    let fall = weightspill_solve::fall(start.concat(), PASSES, objective)?;
    Ok(first_size.map_or(f64::INFINITY, |size| fall / (strength * size)))
}
