//! The estimators as self-contained jobs, so that a host and a chip can be given the same one and compared.
//!
//! A job is a description and a list of `f64`, and its answer is another. It runs on the portable path.

mod trained;

use serde::{Deserialize, Serialize};

use crate::algebra::Portable;
use crate::defend::Rounding;
use crate::hyper::ceiling::{Support, ceiling};
use crate::hyper::hinge::{self, BalanceSolver};
use crate::hyper::identify::{Account, Ranking};
use crate::hyper::{Equations, Objective, Range, Role, feasible, gamma, sensitivity, weighted};
use crate::{Arena, Error, Matrix, Real, Result};
use trained::Prepared;
pub use trained::Trained;

/// The most objectives that one job tells apart.
const MOST_OBJECTIVES: usize = 4;

/// Each says what it answers. Pairs of strengths are `[λ1, λ2]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Job {
    /// The numbers are a trained model's, and the estimator is run on it.
    Estimate(Trained, Estimator),
    /// The numbers are dual coefficients' sizes, then as many margins. The answer is `C`, or nothing.
    Ceiling(Precision),
    /// The numbers, rounded.
    Round(Rounding),
    /// The numbers, on their own symmetric integer grid of this many bits.
    RoundToBits(u8),
}

/// What a job computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precision {
    /// Single precision, as a chip runs the closed form.
    F32,
    /// Double precision.
    F64,
}

/// What to estimate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Estimator {
    /// The pair of strengths.
    ClosedForm(Precision),
    /// The closed form's gradient in the parameters.
    Sensitivity,
    /// The estimate and both ends of the interval for `λ1`, for `λ2` and for their sum.
    Interval,
    /// The probability of the model's objective, against these.
    Identification(heapless::Vec<Objective, { MOST_OBJECTIVES - 1 }>),
    /// The ends of the feasible set, sought within these; or nothing.
    FeasibleSet(f64, f64),
    /// The estimate and both ends of the hinge range; or nothing.
    HingeRange,
    /// The kernel's `gamma`.
    Gamma,
}

impl Job {
    /// `roles` has room for one for each of a model's parameters. A chip leaves `solver`'s programs to its host.
    pub fn run<'a>(
        &self,
        numbers: &[f64],
        arena: &mut Arena<'a>,
        roles: &mut [Role],
        solver: &impl BalanceSolver,
    ) -> Result<&'a [f64]> {
        let grid = match self {
            Self::Estimate(model, estimator) => return estimator.run(model, numbers, arena, roles, solver),
            Self::Ceiling(Precision::F32) => return keep(arena, ceiling_in::<f32>(numbers).as_slice()),
            Self::Ceiling(Precision::F64) => return keep(arena, ceiling_in::<f64>(numbers).as_slice()),
            Self::Round(grid) => *grid,
            Self::RoundToBits(bits) => Rounding::integer_grid(numbers, *bits),
        };
        let rounded = arena.take(numbers.len())?;
        rounded.iter_mut().zip(numbers).for_each(|(rounded, &number)| *rounded = grid.round(number));
        Ok(rounded)
    }
}

fn keep<'a>(arena: &mut Arena<'a>, answer: &[f64]) -> Result<&'a [f64]> {
    let kept = arena.take(answer.len())?;
    kept.copy_from_slice(answer);
    Ok(kept)
}

fn parts(range: Range) -> [f64; 3] {
    [range.estimate, range.low, range.high]
}

impl Estimator {
    fn run<'a>(
        &self,
        model: &Trained,
        numbers: &[f64],
        arena: &mut Arena<'a>,
        roles: &mut [Role],
        solver: &impl BalanceSolver,
    ) -> Result<&'a [f64]> {
        match self {
            Self::ClosedForm(Precision::F32) => {
                let strengths = Prepared::<f32>::new(model, numbers, arena, roles)?.closed_form(arena)?.value;
                keep(arena, &strengths.map(f32::widen))
            }
            Self::ClosedForm(Precision::F64) => {
                let strengths = Prepared::<f64>::new(model, numbers, arena, roles)?.closed_form(arena)?.value;
                keep(arena, &strengths)
            }
            Self::Sensitivity => slopes(&Prepared::new(model, numbers, arena, roles)?, arena),
            Self::Interval => rank(model, &[], numbers, arena, roles, &|ranking, answer| {
                let ranges = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
                    .map(|factors| parts(ranking.range(|estimate| estimate.combination(factors))));
                keep(answer, ranges.as_flattened())
            }),
            Self::Identification(rivals) => rank(model, rivals, numbers, arena, roles, &|ranking, answer| {
                keep(answer, &[ranking.probability(|account| account.objective == model.objective)])
            }),
            Self::FeasibleSet(low, high) => {
                let prepared = Prepared::new(model, numbers, arena, roles)?;
                let (rows, steps) = (prepared.rows(), prepared.steps(arena)?);
                let equations = prepared.equations(&rows);
                let scratch = arena.take(feasible::memory(steps.len()) + equations.memory(true))?;
                let found = feasible::range(
                    Portable,
                    &equations,
                    prepared.problem(steps),
                    prepared.parameters,
                    (*low, *high),
                    scratch,
                )?;
                keep(arena, found.map(<[f64; 2]>::from).as_slice().as_flattened())
            }
            Self::HingeRange => {
                let prepared = Prepared::new(model, numbers, arena, roles)?;
                let (rows, steps) = (prepared.rows(), prepared.steps(arena)?);
                let scratch = arena.take(hinge::memory(prepared.inputs, rows.features.rows()))?;
                let found =
                    hinge::range(solver, &rows, prepared.loss(), prepared.problem(steps), prepared.inputs, scratch)?;
                keep(arena, found.map(|fit| parts(fit.strength)).as_slice().as_flattened())
            }
            Self::Gamma => {
                let misfit = |gamma| {
                    let (model, mut arena) = (
                        Trained { kernel: model.kernel.map(|kernel| kernel.with_gamma(gamma)), ..model.clone() },
                        arena.scope(),
                    );
                    Ok(Prepared::<f64>::new(&model, numbers, &mut arena, roles)?.closed_form(&mut arena)?.misfit())
                };
                let found = gamma::search(misfit, 1.0)?;
                keep(arena, &[found])
            }
        }
    }
}

#[inline(never)]
fn slopes<'a>(prepared: &Prepared<f64>, arena: &mut Arena<'a>) -> Result<&'a [f64]> {
    let size = prepared.parameters.len();
    let (jacobian, slopes) = (arena.take(size * size)?, arena.take(size)?);
    let (gradient, penalised) = (prepared.gradient(Some(jacobian), arena)?, prepared.penalised(arena)?);
    sensitivity::gradient(
        prepared.penalty(),
        prepared.roles,
        penalised,
        gradient,
        Matrix::new(jacobian, size),
        slopes,
    )?;
    Ok(slopes)
}

type Reading<'r, 'a> = &'r dyn Fn(Ranking, &mut Arena<'a>) -> Result<&'a [f64]>;

/// Fits the rivals and then the model's own objective by weighted least squares.
#[inline(never)]
fn rank<'a>(
    model: &Trained,
    rivals: &[Objective],
    numbers: &[f64],
    arena: &mut Arena<'a>,
    roles: &mut [Role],
    read: Reading<'_, 'a>,
) -> Result<&'a [f64]> {
    let mut accounts = heapless::Vec::<Account, { weighted::FITS * MOST_OBJECTIVES }>::new();
    for &objective in rivals.iter().chain([&model.objective]) {
        let (model, mut arena) = (Trained { objective, ..model.clone() }, arena.scope());
        let prepared = Prepared::new(&model, numbers, &mut arena, roles)?;
        let (rows, steps, centre) =
            (prepared.rows(), prepared.steps(&mut arena)?, arena.take(prepared.parameters.len())?);
        centre.copy_from_slice(prepared.parameters);
        let equations = prepared.equations(&rows);
        let scratch = arena.take(weighted::memory(centre.len()) + equations.memory(true))?;
        let fits = weighted::fit(Portable, &equations, prepared.problem(steps), weighted::ROUNDS, centre, scratch)?;
        accounts.extend(fits.into_iter().flatten().map(|fit| Account { objective, fit }));
    }
    read(Ranking::new(&accounts).ok_or(Error::Singular)?, arena)
}

fn ceiling_in<T: Real>(numbers: &[f64]) -> Option<f64> {
    let (sizes, margins) = numbers.split_at(numbers.len() / 2);
    let supports =
        sizes.iter().zip(margins).map(|(&size, &margin)| Support { size: T::of(size), margin: Some(T::of(margin)) });
    let found = ceiling(supports, T::of(Rounding::F32.step(sizes.iter().copied().fold(0.0, f64::max))), T::zero());
    found.reached.then(|| found.largest.widen())
}
