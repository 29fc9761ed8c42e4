//! L-BFGS: to convergence on smooth functions, and for a fixed number of evaluations on those that may have kinks.

use std::collections::VecDeque;

use weightspill_core::algebra::{add_scaled, dot, largest_size, norm, scale};

/// Replaces a gradient with about the inverse Hessian times it.
pub(crate) type Preconditioner<'a> = Box<dyn Fn(&mut [f64]) + 'a>;

/// After this many shortenings a step is taken even if it rises, since no step across a kink need fall.
const MOST_SHORTENINGS: usize = 3;

/// The inverse curvature that past pairs of a step and its change of gradient imply, times `gradient`.
fn newton_step(
    history: &VecDeque<[Vec<f64>; 2]>,
    gradient: &[f64],
    first_scale: f64,
    hessian: Option<&Preconditioner>,
) -> Vec<f64> {
    let (mut direction, mut shares) = (gradient.to_vec(), Vec::new());
    for [step, change] in history.iter().rev() {
        shares.push(dot(step, &direction) / dot(step, change));
        add_scaled(&mut direction, -shares[shares.len() - 1], change);
    }
    match hessian {
        Some(hessian) => hessian(&mut direction),
        None => scale(
            &mut direction,
            history.back().map_or(first_scale, |[step, change]| dot(step, change) / dot(change, change)),
        ),
    }
    for ([step, change], share) in history.iter().zip(shares.iter().rev()) {
        let correction = share - dot(change, &direction) / dot(step, change);
        add_scaled(&mut direction, correction, step);
    }
    direction
}

fn remember(history: &mut VecDeque<[Vec<f64>; 2]>, step: Vec<f64>, [before, after]: [&[f64]; 2], most: usize) {
    let change: Vec<f64> = after.iter().zip(before).map(|(after, before)| after - before).collect();
    if dot(&step, &change) > 0.0 {
        history.push_back([step, change]);
    }
    history.drain(..history.len().saturating_sub(most));
}

/// What `try_share` gives at a share of a step, of at most `longest`, where the slope along it has fallen enough from
/// `first_slope`. Slopes keep their digits near an optimum, where values have lost theirs.
pub(crate) fn search_line<T>(
    first_slope: f64,
    longest: f64,
    mut try_share: impl FnMut(f64) -> crate::Result<(f64, T)>,
) -> crate::Result<T> {
    let (mut short, mut long, mut share) = ((0.0, first_slope), None, 1.0);
    for _ in 0..40 {
        let (slope, found) = try_share(share)?;
        match slope / first_slope {
            _ if first_slope >= 0.0 => return Ok(found),
            left if left < -0.3 => long = Some((share, slope)),
            left if left > 0.9 && share < longest => short = (share, slope),
            _ => return Ok(found),
        }
        share = long
            .map_or(4.0 * share, |long| short.0 + (long.0 - short.0) * (short.1 / (short.1 - long.1)).clamp(0.1, 0.9));
    }
    Ok(try_share(short.0)?.1)
}

pub(crate) struct Descent {
    pub point: Vec<f64>,
    pub gradient: Vec<f64>,
}

impl Descent {
    /// Takes steps until no entry of the gradient is over `tolerance`, or about this many gradients have been taken.
    pub fn run(
        &mut self,
        passes: usize,
        tolerance: f64,
        hessian: Option<&Preconditioner>,
        gradient_at: impl Fn(&[f64]) -> crate::Result<Vec<f64>>,
    ) -> crate::Result<()> {
        let (mut history, mut taken) = (VecDeque::new(), 0);
        while taken < passes && largest_size(&self.gradient) > tolerance {
            let mut direction = newton_step(&history, &self.gradient, norm(&self.gradient).recip(), hessian);
            scale(&mut direction, -1.0);
            let (share, point, gradient) = search_line(dot(&self.gradient, &direction), 1e6, |share| {
                let mut point = self.point.clone();
                add_scaled(&mut point, share, &direction);
                let gradient = gradient_at(&point)?;
                taken += 1;
                Ok((dot(&gradient, &direction), (share, point, gradient)))
            })?;
            scale(&mut direction, share);
            remember(&mut history, direction, [&self.gradient, &gradient], 40);
            *self = Self { point, gradient };
        }
        Ok(())
    }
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
        let mut step = newton_step(&history, &gradient, first_scale, None);
        step.iter_mut().for_each(|value| *value *= -(0.3f64.powi(shortenings as i32)));
        let mut next = point.clone();
        add_scaled(&mut next, 1.0, &step);
        let (next_value, next_gradient) = evaluate(&next)?;
        least = least.min(next_value);
        if !next_value.is_finite() || (next_value > value && shortenings < MOST_SHORTENINGS) {
            shortenings += 1;
            continue;
        }
        remember(&mut history, step, [&gradient, &next_gradient], 10);
        (point, value, gradient, shortenings) = (next, next_value, next_gradient, 0);
    }
    Ok(first - least)
}
