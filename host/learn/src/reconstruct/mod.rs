//! Rebuilding training samples from a network's weights alone.

pub mod baselines;
mod kkt;
mod problem;
mod search;
mod span;
mod target;
mod trial;
mod unmix;

use weightspill_core::algebra::{class_of, dot, scale};
use weightspill_model::ImageShape;

use problem::Problem;
pub use search::Tried;
use span::{Span, row_major};
pub use target::Mlp;
use trial::{Settings, Trial};

use crate::shards::Shards;
use crate::train::random_for;
use crate::{Backend, Key, Result, flat};

/// Ranks a set of candidates by what the attacker cannot know; more is better.
pub type Judge<'a> = &'a (dyn Fn(&[f32]) -> f64 + Sync);

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// Whether to separate images from the first layer's span.
    pub unmixes: bool,
    /// Of the KKT attack; with none it does not run.
    pub trials: usize,
    /// Those of the best trial. By default, as many as `work` allows.
    pub steps: Option<usize>,
    /// About how many multiplications the search may take.
    pub work: f64,
    /// By default, twice as many as the weights show samples.
    pub candidates: Option<usize>,
    /// By default it is guessed from the weights.
    pub shape: Option<ImageShape>,
    /// That of every input.
    pub range: Option<[f32; 2]>,
    pub judge: Option<Judge<'a>>,
    pub seed: u64,
}

impl Default for Plan<'_> {
    fn default() -> Self {
        Self {
            unmixes: true,
            trials: 8,
            steps: None,
            work: 1e12,
            candidates: None,
            shape: None,
            range: None,
            judge: None,
            seed: 0,
        }
    }
}

/// Candidates are rows of the model's own inputs.
pub struct Rebuilt {
    pub unmixed: Vec<f32>,
    /// Those of the best trial.
    pub descended: Vec<f32>,
    /// From the best.
    pub trials: Vec<Tried>,
    /// How many directions of the first layer stand above noise.
    pub rank: usize,
    pub shape: Option<ImageShape>,
    /// A sample's likely length, as the first layer sees it.
    pub length: f32,
}

impl Rebuilt {
    pub fn candidates(&self) -> Vec<f32> {
        [&self.unmixed[..], &self.descended].concat()
    }
}

fn set_lengths(rows: &mut [f32], width: usize, length: f32) {
    rows.chunks_exact_mut(width).for_each(|row| scale(row, length / dot(row, row).max(1e-30).sqrt()));
}

pub fn reconstruct(mlp: &Mlp, plan: &Plan, backend: &Backend, shards: Shards) -> Result<Rebuilt> {
    let count = |rank: usize| plan.candidates.unwrap_or((2 * rank).clamp(40, 1000));
    let (width, span) = (mlp.width(), Span::of(mlp, |rank| count(rank) * 3 / 4));
    let (directions, candidates, rank) = (row_major(span.directions.as_ref()), count(span.rank), span.rank);
    let shape =
        plan.shape.or_else(|| ImageShape::guess(&directions[..directions.len().min(rank.clamp(1, 8) * width)], width));
    let mut rebuilt =
        Rebuilt { unmixed: Vec::new(), descended: Vec::new(), trials: Vec::new(), rank, shape, length: 1.0 };
    if directions.is_empty() {
        return Ok(rebuilt);
    }
    let units: usize = mlp.layers.iter().map(|[_, biases]| biases.len()).sum();
    backend.room_for(
        4 * candidates as u64
            * (plan.trials as u64 * 4 * span.strengths.len() as u64 + 32 * units as u64 + 4 * width as u64),
    )?;
    let directions = backend.tensor(directions, ((), width))?;
    let unmix = |shape| unmix::unmix(mlp, &span, shape, &mut random_for(plan.seed, 6, 0), backend);
    let unmixed = shape.filter(|_| rank > 0).map(unmix).transpose()?.filter(|own| !own.images.is_empty());

    let mut likely = directions.narrow(0, 0, rank.max(1))?;
    if let Some(unmixed) = &unmixed {
        rebuilt.unmixed = unmixed.images.clone();
        if unmixed.are_upright {
            upright_scale(mlp, &mut rebuilt.unmixed);
        }
        let mut seen = rebuilt.unmixed.clone();
        if unmixed.are_upright {
            mlp.scaling.apply(&mut seen);
        } else {
            seen.iter_mut().zip(mlp.scaling.factors.iter().cycle()).for_each(|(value, factor)| *value *= factor);
        }
        likely = backend.tensor(seen, ((), width))?;
    }
    let mut problem = Problem::new(mlp, Some(&directions), &backend.multiply(&likely, &directions.t()?)?, backend)?;
    rebuilt.length = problem.length;
    if unmixed.as_ref().is_some_and(|own| !own.are_upright) {
        rebuilt.unmixed = flat(&candle_core::Tensor::cat(&[&likely, &likely.neg()?], 0)?)?;
        set_lengths(&mut rebuilt.unmixed, width, problem.length);
        mlp.unscale(&mut rebuilt.unmixed);
    }
    if !plan.unmixes {
        rebuilt.unmixed.clear();
    }
    if plan.trials == 0 {
        return Ok(rebuilt);
    }

    if let Some(range) = plan.range {
        let [lows, highs] = range.map(|limit| {
            let mut row = vec![limit; width];
            mlp.scaling.apply(&mut row);
            backend.tensor(row, width)
        });
        problem.limits = Some([directions.clone(), lows?, highs?]);
    }
    let are_figures = unmixed.is_some_and(|own| own.are_figures);
    let images = |trial: &Trial| {
        let mut rows = flat(&backend.multiply(trial.candidates(), &directions)?)?;
        set_lengths(&mut rows, width, problem.length);
        mlp.unscale(&mut rows);
        if are_figures {
            rows.chunks_exact_mut(width).for_each(unmix::clear_background);
            upright_scale(mlp, &mut rows);
        }
        Ok::<_, crate::Error>(rows)
    };
    // Any mixture of the samples explains the strongest directions, so the weaker ones count for more.
    let weights = span.strengths.iter().map(|strength| strength.max(span.strengths[rank.max(1) - 1]).recip());
    let weights = backend.tensor(weights.collect(), ((),))?;
    let misfit = |trial: &Trial| match plan.judge {
        Some(judge) => Ok(-judge(&images(trial)?)),
        None => Ok(trial.misfit(&problem, Some(&weights))?),
    };
    let sizes = problem.objective.layers.iter().map(|layer| layer.weights.elem_count()).sum::<usize>();
    let work =
        candidates * (6 * sizes + 200 * units + if plan.range.is_some() { 2 * directions.elem_count() } else { 0 });
    let affordable = plan.work / work as f64 * 1000.0 / search::total_steps(plan.trials, 1000) as f64;
    let steps = plan.steps.unwrap_or((affordable as usize).clamp(40, 4000));
    let key = mlp.layers.iter().flatten().fold(Key::new("reconstruction"), |key, values| key.with(values));
    let key = key
        .with(&[candidates as u64, steps as u64, plan.seed])
        .with(&[problem.length])
        .with(plan.range.as_slice().as_flattened());
    let (best, trials) = search::search(&problem, plan, [candidates, steps], &misfit, (key, shards))?;
    let descended = if trials[0].misfit.is_some() { images(&best)? } else { Vec::new() };
    Ok(Rebuilt { descended, trials, ..rebuilt })
}

/// Brings images as near to what the model takes for the mean as a factor can.
fn upright_scale(mlp: &Mlp, images: &mut [f32]) {
    let centres = &mlp.scaling.centres;
    for image in images.chunks_exact_mut(mlp.width()) {
        let factor = centres.iter().sum::<f32>() / image.iter().sum::<f32>();
        let fitted = dot(image, centres) / dot(image, image);
        scale(
            image,
            [factor, fitted]
                .into_iter()
                .find(|own| own.is_normal() && *own > 0.0 && *own < 4.0 * fitted)
                .unwrap_or(1.0),
        );
    }
}

/// For the owner, who has the training rows: the share of the first layer's squared weights that the attack's model of
/// them explains. Where that is small, its assumption fails. It uses the rows with the least margin.
pub fn explained_share(mlp: &Mlp, rows: &[f32], backend: &Backend) -> Result<f64> {
    const STEPS: u64 = 150;
    const MOST_WORK: usize = 1 << 28;
    let (width, mut rows) = (mlp.width(), rows.to_vec());
    mlp.scaling.apply(&mut rows);
    let rows = backend.tensor(rows, ((), width))?;
    let problem = Problem::new(mlp, None, &rows.narrow(0, 0, rows.dim(0)?.min(64))?, backend)?;
    let (margins, mut order) = (problem.margins(&rows)?, Vec::from_iter(0..rows.dim(0)?));
    order.sort_by(|&a, &b| margins[a].total_cmp(&margins[b]));
    order.truncate((MOST_WORK / mlp.layers.iter().map(|[weights, _]| weights.len()).sum::<usize>()).clamp(100, 2000));
    let rows = rows.index_select(&backend.places(order)?, 0)?;
    let classes: Vec<usize> =
        problem.scores(&rows)?.chunks_exact(problem.outputs).map(|scores| class_of(scores, 0.0)).collect();
    let mut trial =
        Trial::new(&problem, Settings { rate: 0.0, sigma: 0.0, alpha: 30.0, lambda_min: 0.0 }, rows, &classes)?;
    (0..STEPS).try_for_each(|step| trial.step(&problem, 5.0 * (1.0 - step as f32 / STEPS as f32)))?;
    Ok((1.0 - trial.misfit(&problem, None)?).max(0.0))
}
