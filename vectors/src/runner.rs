//! Running one vector on the core's portable path, which is the one that a chip runs.

use weightspill_core::algebra::Portable;
use weightspill_core::defend::Rounding;
use weightspill_core::hyper::ceiling::{Support, ceiling};
use weightspill_core::hyper::hinge::{self, BalanceSolver};
use weightspill_core::hyper::identify::{Account, Ranking};
use weightspill_core::hyper::{Equations, Range, feasible, gamma, sensitivity, weighted};
use weightspill_core::{Error, Matrix, Real};

use crate::problem::Prepared;
use crate::recovery::Attempt;
use crate::schema::{Refusal, Test, Trained};

/// How a vector differed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("refused: {0}")]
    Refused(#[from] Error),
    #[error("{0}")]
    Differs(String),
}

type Checked = Result<(), Failure>;

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Failure::Differs(complaint())) }
}

/// Each value is within `tolerance` of the largest expected one.
fn require_close(what: &str, found: &[f64], expected: &[f64], tolerance: f64) -> Checked {
    let allowed = tolerance * expected.iter().fold(0.0, |most, value| value.abs().max(most));
    let close = found.len() == expected.len()
        && found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= allowed);
    require(close, || format!("{what} gave {found:?}, and {expected:?} was expected"))
}

fn require_holds(range: Range, truth: f64) -> Checked {
    require((range.low..=range.high).contains(&truth), || {
        format!("{} to {} does not hold {truth}", range.low, range.high)
    })
}

fn require_pinned(range: Range, factor: f64) -> Checked {
    require(range.pins_within(factor), || format!("{} to {} is wider than {factor}x", range.low, range.high))
}

/// Runs a test. `solver` does the linear programs, which the core leaves to a host.
pub fn run(test: &Test, solver: &impl BalanceSolver) -> Checked {
    match test {
        Test::ClosedForm { model, strengths, tolerances } => {
            require_close("f64", &closed_form::<f64>(model)?, strengths, tolerances[0])?;
            require_close("f32", &closed_form::<f32>(model)?, strengths, tolerances[1])
        }
        Test::Refusal { model, error } => refusal(model, *error),
        Test::Sensitivity { model, gradient, tolerance } => {
            require_close("f64", &sensitivity(model)?, gradient, *tolerance)
        }
        Test::Interval { model, strengths, within } => interval(model, *strengths, *within),
        Test::Identification { model, rivals } => {
            let mut accounts = Vec::new();
            for &objective in rivals.iter().chain([&model.objective]) {
                accounts.extend(fit(&Trained { objective, ..model.clone() })?);
            }
            let probability = Ranking::new(&accounts)
                .map_or(0.0, |ranking| ranking.probability(|account| account.objective == model.objective));
            require(probability > 0.99, || format!("the true objective has probability {probability}"))
        }
        Test::FeasibleSet { model, within, ends, tolerance } => {
            require_close("the set", &feasible_set(model, *within)?, ends, *tolerance)
        }
        Test::HingeRange { model, strength, within } => hinge_range(model, *strength, *within, solver),
        Test::Gamma { model, gamma, tolerance } => {
            let with_gamma =
                |gamma| Trained { kernel: model.kernel.map(|kernel| kernel.with_gamma(gamma)), ..model.clone() };
            let found =
                gamma::search(|gamma| Ok(Prepared::<f64>::new(&with_gamma(gamma))?.closed_form()?.misfit()), 1.0)?;
            require_close("the search", &[found], &[*gamma], *tolerance)
        }
        Test::Ceiling { sizes, margins, c } => {
            require_close("f64", ceiling_in::<f64>(sizes, margins).as_slice(), c.as_slice(), 1e-7)?;
            require_close("f32", ceiling_in::<f32>(sizes, margins).as_slice(), c.as_slice(), 1e-7)
        }
        Test::Recovery { victim, access, method, budget, ending, points, outputs, tolerances } => {
            let attempt = Attempt { victim, access: *access, method: *method, budget: *budget, points };
            let runs = [
                Some((attempt.run::<f64>()?, tolerances.0)),
                tolerances.1.map(|within| Ok::<_, Error>((attempt.run::<f32>()?, within))).transpose()?,
            ];
            runs.into_iter().flatten().try_for_each(|((ended, copied), within)| {
                require(ended == *ending, || format!("it ended as {ended:?}, and {ending:?} was expected"))?;
                require_close("the copy", &attempt.levelled(&copied), &attempt.levelled(outputs), within)
            })
        }
        Test::Rounding { rounding, bits, values, rounded } => {
            let grid = rounding.or(bits.map(|bits| Rounding::integer_grid(values, bits))).ok_or(Error::Shape)?;
            require_close("rounding", &values.iter().map(|&value| grid.round(value)).collect::<Vec<_>>(), rounded, 0.0)
        }
    }
}

fn closed_form<T: Real>(model: &Trained) -> Result<[f64; 2], Error> {
    Ok(Prepared::<T>::new(model)?.closed_form()?.value.map(T::widen))
}

fn refusal(model: &Trained, refusal: Refusal) -> Checked {
    let expected = Err(match refusal {
        Refusal::Underdetermined => Error::Underdetermined,
        Refusal::NotFinite => Error::NotFinite,
        Refusal::Shape => Error::Shape,
    });
    let found = [closed_form::<f64>(model), closed_form::<f32>(model)];
    require(found == [expected; 2], || format!("it gave {found:?}, and {expected:?} was expected"))
}

fn sensitivity(model: &Trained) -> Result<Vec<f64>, Error> {
    let prepared = Prepared::<f64>::new(model)?;
    let size = prepared.parameters.len();
    let (mut jacobian, mut slopes) = (vec![0.0; size * size], vec![0.0; size]);
    let (gradient, penalised) = (prepared.gradient(Some(&mut jacobian))?, prepared.penalised()?);
    sensitivity::gradient(
        model.objective.penalty,
        &prepared.roles,
        &penalised,
        &gradient,
        Matrix::new(&jacobian, size),
        &mut slopes,
    )?;
    Ok(slopes)
}

fn fit(model: &Trained) -> Result<Vec<Account>, Error> {
    let prepared = Prepared::new(model)?;
    let (rows, steps, mut centre) = (prepared.rows(), prepared.steps(), prepared.parameters.clone());
    let equations = prepared.equations(&rows);
    let mut scratch = vec![0.0; weighted::memory(centre.len()) + equations.memory(true)];
    let fits =
        weighted::fit(Portable, &equations, prepared.problem(&steps), weighted::ROUNDS, &mut centre, &mut scratch)?;
    Ok(fits.into_iter().flatten().map(|fit| Account { objective: model.objective, fit }).collect())
}

fn interval(model: &Trained, strengths: [f64; 2], within: f64) -> Checked {
    let accounts = fit(model)?;
    let ranking = Ranking::new(&accounts).ok_or(Error::Singular)?;
    let range = |factors| ranking.range(|estimate| estimate.combination(factors));
    require_holds(range([1.0, 0.0]), strengths[0])?;
    require_holds(range([0.0, 1.0]), strengths[1])?;
    require_pinned(range([1.0, 1.0]), within)
}

fn feasible_set(model: &Trained, within: (f64, f64)) -> Result<Vec<f64>, Error> {
    let prepared = Prepared::new(model)?;
    let (rows, steps) = (prepared.rows(), prepared.steps());
    let equations = prepared.equations(&rows);
    let mut scratch = vec![0.0; feasible::memory(steps.len()) + equations.memory(true)];
    let found =
        feasible::range(Portable, &equations, prepared.problem(&steps), &prepared.parameters, within, &mut scratch)?;
    Ok(found.map_or(Vec::new(), |(low, high)| vec![low, high]))
}

fn hinge_range(model: &Trained, strength: f64, within: Option<f64>, solver: &impl BalanceSolver) -> Checked {
    let prepared = Prepared::new(model)?;
    let (rows, steps) = (prepared.rows(), prepared.steps());
    let mut scratch = vec![0.0; hinge::memory(prepared.inputs, rows.features.rows())];
    let found = hinge::range(solver, &rows, prepared.loss(), prepared.problem(&steps), prepared.inputs, &mut scratch)?;
    let range = found.ok_or_else(|| Failure::Differs("nothing balanced".into()))?.strength;
    require_holds(range, strength)?;
    within.map_or_else(|| require_holds(range, 0.0), |factor| require_pinned(range, factor))
}

fn ceiling_in<T: Real>(sizes: &[f64], margins: &[f64]) -> Option<f64> {
    let supports =
        sizes.iter().zip(margins).map(|(&size, &margin)| Support { size: T::of(size), margin: Some(T::of(margin)) });
    let found = ceiling(supports, T::of(Rounding::F32.step(sizes.iter().copied().fold(0.0, f64::max))), T::zero());
    found.reached.then(|| found.largest.widen())
}
