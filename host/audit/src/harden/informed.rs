//! Attacks by someone who knows the algorithm and the defence, and not its secret.

use weightspill_core::algebra::norm;
use weightspill_core::hyper::Range;
use weightspill_model::{Grid, Layer};

use super::Result;
use super::refit::Refit;

/// The strengths that are weighed lie this many octaves either side of a first guess.
const OCTAVES: usize = 7;
const STEPS_AN_OCTAVE: usize = 64;

/// The 95% interval for the strength behind a perturbed objective.
///
/// The equations miss by the noise itself, whose deviation is a known `size` times `λ |w|`. So how far they miss says
/// as much about `λ` as where they balance.
pub(super) fn through_noise(refit: &Refit, layer: &Layer, size: f64) -> Result<Option<Range>> {
    let [weights, _] = layer.tensors().map(|tensor| tensor.values);
    let [gradient, _] = Layer::of_parameters(&refit.trainer.loss_gradient(&refit.sample, layer)?, layer.inputs())
        .tensors()
        .map(|tensor| tensor.values);
    let guess = norm(&gradient) / norm(&weights);
    let strength = |step: usize| guess * (step as f64 / STEPS_AN_OCTAVE as f64 - OCTAVES as f64).exp2();
    let curvature = refit.trainer.ln_curvature(&refit.sample, layer)?;
    // A refit that fails, under too weak a penalty, leaves that strength out.
    let at = |strength: f64| {
        [refit.pull(strength / refit.strengths[1]).map_or(f64::NAN, f64::ln), curvature(strength).unwrap_or(f64::NAN)]
    };
    let known: Vec<[f64; 2]> = (0..=2 * OCTAVES).map(|octave| at(strength(octave * STEPS_AN_OCTAVE))).collect();
    let likelihood = |step: usize| {
        let (octave, share) = (step / STEPS_AN_OCTAVE, (step % STEPS_AN_OCTAVE) as f64 / STEPS_AN_OCTAVE as f64);
        let [pull, curvature] =
            [0, 1].map(|part| (1.0 - share) * known[octave][part] + share * known[octave + 1][part]);
        let deviation = size * pull.exp();
        let squares: f64 =
            gradient.iter().zip(&weights).map(|(slope, weight)| (slope + strength(step) * weight).powi(2)).sum();
        // What is seen is the weights, whose density is the noise's times the Hessian's determinant.
        (curvature - 0.5 * squares / deviation.powi(2) - weights.len() as f64 * deviation.ln()).max(f64::NEG_INFINITY)
    };
    let likelihoods: Vec<f64> = (0..2 * OCTAVES * STEPS_AN_OCTAVE).map(likelihood).collect();
    let (best, mut total) = (likelihoods.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0);
    let running: Vec<f64> = likelihoods.iter().map(|own| (total += (own - best).exp(), total).1).collect();
    let [low, estimate, high] =
        [0.025, 0.5, 0.975].map(|share| strength(running.partition_point(|&sum| sum < share * total)));
    Ok(best.is_finite().then_some(Range { estimate, low, high }))
}

/// The strengths whose own optimum rounds to the stored weights. An attacker tries them all; they are a run that holds
/// the truth, so here they are walked from there. `None` where training stopped too far from its optimum for that.
pub(super) fn through_rounding(refit: &Refit, [plain, stored]: [&Layer; 2], grid: Grid) -> Option<Range> {
    let grid = grid.of(&plain.tensors()[0]);
    let fits = |factor: f64| {
        let Ok(body) = refit.fit(&refit.sample, factor, &[]) else { return true };
        // The solver that trained it left a little more than rounding.
        let (own, [stored, _]) = (&body.tensors()[0], stored.tensors());
        own.values.iter().zip(&stored.values).all(|(own, stored)| (own - stored).abs() <= 0.52 * grid.step(*stored))
    };
    let reach = |direction: f64| {
        (1..16)
            .map(|step| (direction * f64::from(step) / 4.0).exp2())
            .find(|&factor| !fits(factor))
            .unwrap_or(16f64.powf(direction))
    };
    let total = refit.strengths[0] + refit.strengths[1];
    fits(1.0).then(|| [reach(-1.0), reach(1.0)].map(|factor| factor * total)).map(|[low, high]| Range {
        estimate: (low * high).sqrt(),
        low,
        high,
    })
}

/// A network's earlier layers still balance at the true strength, once its last layer is put back. The attacker refits
/// that layer at every quarter octave from the strength that it shows, until the whole network balances. This is the
/// one of those multiples of the truth that comes nearest, and the only one that need be tried here.
pub(super) fn nearest_try(shown_factor: f64) -> f64 {
    shown_factor / ((4.0 * shown_factor.log2()).round() / 4.0).exp2()
}
