//! L-BFGS for a fixed number of evaluations, on functions that may have kinks.

use std::collections::VecDeque;

use weightspill_core::algebra::{add_scaled, dot};

const HISTORY: usize = 10;
/// After this many shortenings a step is taken even if it rises, since no step across a kink need fall.
const MOST_SHORTENINGS: usize = 3;

/// The inverse curvature that past pairs of a step and its change of gradient imply, times `gradient`.
fn newton_step(history: &VecDeque<[Vec<f64>; 2]>, gradient: &[f64], scale: f64) -> Vec<f64> {
    let (mut direction, mut shares) = (gradient.to_vec(), Vec::new());
    for [step, change] in history.iter().rev() {
        shares.push(dot(step, &direction) / dot(step, change));
        add_scaled(&mut direction, -shares[shares.len() - 1], change);
    }
    let scale = history.back().map_or(scale, |[step, change]| dot(step, change) / dot(change, change));
    direction.iter_mut().for_each(|value| *value *= scale);
    for ([step, change], share) in history.iter().zip(shares.iter().rev()) {
        let correction = share - dot(change, &direction) / dot(step, change);
        add_scaled(&mut direction, correction, step);
    }
    direction
}

/// How far a function falls from `point` within so many evaluations of its value and gradient.
pub fn fall<E>(
    mut point: Vec<f64>,
    evaluations: usize,
    mut evaluate: impl FnMut(&[f64]) -> Result<(f64, Vec<f64>), E>,
) -> Result<f64, E> {
    let (first, mut gradient) = evaluate(&point)?;
    let first_scale = 0.01 * (dot(&point, &point) / dot(&gradient, &gradient)).sqrt();
    let (mut value, mut least, mut history, mut shortenings) = (first, first, VecDeque::new(), 0);
    for _ in 0..evaluations {
        let mut step = newton_step(&history, &gradient, first_scale);
        step.iter_mut().for_each(|value| *value *= -(0.3f64.powi(shortenings as i32)));
        let mut next = point.clone();
        add_scaled(&mut next, 1.0, &step);
        let (next_value, next_gradient) = evaluate(&next)?;
        least = least.min(next_value);
        if !next_value.is_finite() || (next_value > value && shortenings < MOST_SHORTENINGS) {
            shortenings += 1;
            continue;
        }
        let mut change = next_gradient.clone();
        add_scaled(&mut change, -1.0, &gradient);
        if dot(&step, &change) > 0.0 {
            history.push_back([step, change]);
        }
        history.drain(..history.len().saturating_sub(HISTORY));
        (point, value, gradient, shortenings) = (next, next_value, next_gradient, 0);
    }
    Ok(first - least)
}
