//! Running one vector on the core's portable path, which is the one that a chip runs.

use weightspill_core::Error;
use weightspill_core::defend::Rounding;
use weightspill_core::hyper::Range;
use weightspill_core::hyper::hinge::BalanceSolver;
use weightspill_core::jobs::{self, Estimator, Job, Precision};

use crate::engine::{Chip, Engine};
use crate::recovery::Attempt;
use crate::schema::{Refusal, Test, Trained};

/// Why a vector did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("refused: {0}")]
    Refused(#[from] Error),
    #[error("{0}")]
    Differs(String),
    #[error("it needs {needed} bytes of memory, and the chip has {given}")]
    TooLarge { needed: usize, given: usize },
    /// The chip gave no answer.
    #[error("{0}")]
    Unreachable(String),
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

/// Runs a test. `solver` does the linear programs, which the core leaves to a host. A `chip` must give the same bits
/// as this machine, in all but the attacks in `f64`, which it does not run.
pub fn run(test: &Test, solver: &impl BalanceSolver, chip: Option<&mut (dyn Chip + '_)>) -> Checked {
    const PRECISIONS: [(&str, Precision); 2] = [("f64", Precision::F64), ("f32", Precision::F32)];
    let engine = &mut Engine { solver, chip };
    let mut estimate = |model: &Trained, estimator| {
        let (model, numbers) = describe(model)?;
        engine.run(&Job::Estimate(model, estimator), &numbers)
    };
    match test {
        Test::ClosedForm { model, strengths, tolerances } => {
            PRECISIONS.into_iter().zip(tolerances).try_for_each(|((name, precision), within)| {
                require_close(name, &estimate(model, Estimator::ClosedForm(precision))??, strengths, *within)
            })
        }
        Test::Refusal { model, error } => PRECISIONS.into_iter().try_for_each(|(name, precision)| {
            let expected = Err(match error {
                Refusal::Underdetermined => Error::Underdetermined,
                Refusal::NotFinite => Error::NotFinite,
                Refusal::Shape => Error::Shape,
            });
            let found = estimate(model, Estimator::ClosedForm(precision))?;
            require(found == expected, || format!("{name} gave {found:?}, and {expected:?} was expected"))
        }),
        Test::Sensitivity { model, gradient, tolerance } => {
            require_close("f64", &estimate(model, Estimator::Sensitivity)??, gradient, *tolerance)
        }
        Test::Interval { model, strengths, within } => {
            let found = estimate(model, Estimator::Interval)??;
            require_holds(range(&found, 0)?, strengths[0])?;
            require_holds(range(&found, 1)?, strengths[1])?;
            require_pinned(range(&found, 2)?, *within)
        }
        Test::Identification { model, rivals } => {
            let rivals = heapless::Vec::from_slice(rivals).or(Err(Error::Shape))?;
            let probability = estimate(model, Estimator::Identification(rivals))??[0];
            require(probability > 0.99, || format!("the true objective has probability {probability}"))
        }
        Test::FeasibleSet { model, within, ends, tolerance } => {
            require_close("the set", &estimate(model, Estimator::FeasibleSet(within.0, within.1))??, ends, *tolerance)
        }
        Test::HingeRange { model, strength, within } => {
            let range = range(&estimate(model, Estimator::HingeRange)??, 0)?;
            require_holds(range, *strength)?;
            within.map_or_else(|| require_holds(range, 0.0), |factor| require_pinned(range, factor))
        }
        Test::Gamma { model, gamma, tolerance } => {
            require_close("the search", &estimate(model, Estimator::Gamma)??, &[*gamma], *tolerance)
        }
        Test::Ceiling { sizes, margins, c } => PRECISIONS.into_iter().try_for_each(|(name, precision)| {
            require_close(
                name,
                &engine.run(&Job::Ceiling(precision), &[&sizes[..], margins].concat())??,
                c.as_slice(),
                1e-7,
            )
        }),
        Test::Recovery { victim, access, method, budget, ending, points, outputs, tolerances } => {
            let attempt = Attempt { victim, access: *access, method: *method, budget: *budget, points };
            let runs = [
                attempt.run::<f64>(crate::engine::recover_here)?,
                attempt.run(|recovery, oracle| engine.recover(recovery, oracle))?,
            ];
            runs.into_iter().zip(tolerances).try_for_each(|((ended, copied), within)| {
                require(ended == *ending, || format!("it ended as {ended:?}, and {ending:?} was expected"))?;
                require_close("the copy", &attempt.levelled(&copied), &attempt.levelled(outputs), *within)
            })
        }
        Test::Rounding { rounding, bits, values, rounded } => {
            let job = rounding.map(Job::Round).or(bits.map(Job::RoundToBits)).ok_or(Error::Shape)?;
            require_close("rounding", &engine.run(&job, values)??, rounded, 0.0)
        }
    }
}

/// One of the ranges in a job's answer.
fn range(answer: &[f64], index: usize) -> Result<Range, Failure> {
    let &[estimate, low, high] =
        answer.as_chunks().0.get(index).ok_or_else(|| Failure::Differs("nothing balanced".into()))?;
    Ok(Range { estimate, low, high })
}

/// A vector's model as a job takes it, and its numbers.
fn describe(model: &Trained) -> Result<(jobs::Trained, Vec<f64>), Error> {
    let parameters: Vec<f64> = model.parameters.iter().map(|value| value.unwrap_or(f64::NAN)).collect();
    let parts = [&parameters[..], &model.features, &model.targets, &model.weights, &model.class_weights];
    let described = jobs::Trained {
        objective: model.objective,
        intercept: model.intercept,
        widths: heapless::Vec::from_slice(&model.widths).or(Err(Error::Shape))?,
        activations: heapless::Vec::from_slice(&model.activations).or(Err(Error::Shape))?,
        kernel: model.kernel.map(|named| named.0),
        classifies: model.classifies,
        trained_rows: model.trained_rows,
        rounding: model.rounding.unwrap_or(Rounding::F64),
        lengths: parts.map(<[f64]>::len),
    };
    Ok((described, parts.concat()))
}
