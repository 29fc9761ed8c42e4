//! Properties that follow from the mathematics alone.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weightspill_core::algebra::{Portable, dot};
use weightspill_core::defend::Rounding;
use weightspill_core::hyper::weighted::{self, Problem};
use weightspill_core::hyper::{
    Block, Equations, Fold, Form, Intercept, LinearEquations, LinearFold, Loss, Penalty, RowLoss, closed_form,
    matrix_free, merge, roles,
};
use weightspill_core::model::Linear;
use weightspill_core::{Error, Matrix};

const WIDTH: usize = 4;
const ROWS: usize = 30;

/// A ridge problem whose optimum is known by construction.
#[derive(Debug)]
struct Ridge {
    features: Vec<f64>,
    targets: Vec<f64>,
    parameters: Vec<f64>,
    strength: f64,
}

/// The first rows are the identity, so their errors can be set to balance every equation.
fn ridge() -> impl Strategy<Value = Ridge> {
    (vec(-2.0..2.0, ROWS * WIDTH), vec(-1.0..1.0, ROWS), vec(0.5..3.0, WIDTH), 0.5..20.0).prop_map(
        |(mut features, mut errors, weights, strength): (Vec<f64>, Vec<f64>, Vec<f64>, f64)| {
            (0..WIDTH * WIDTH).for_each(|entry| features[entry] = f64::from(entry % (WIDTH + 1) == 0));
            for column in 0..WIDTH {
                let others: f64 = (WIDTH..ROWS).map(|row| errors[row] * features[row * WIDTH + column]).sum();
                errors[column] = -strength * weights[column] - others;
            }
            let targets = features.chunks(WIDTH).zip(errors).map(|(row, error)| dot(row, &weights) - error).collect();
            Ridge { features, targets, parameters: [weights, vec![0.0]].concat(), strength }
        },
    )
}

fn equations<'a>(rows: &'a Block<f64>, loss: RowLoss<'a, f64>, outputs: usize) -> LinearEquations<'a, f64, Portable> {
    LinearEquations { algebra: Portable, rows, loss, form: Form::Primal, inputs: WIDTH, outputs }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rows_split_anywhere_and_merged_give_the_exact_strength(ridge in ridge(), split in 0..=ROWS, room in 1..9usize) {
        let fold = LinearFold::gradient(Portable, Linear::new(&ridge.parameters, WIDTH)?, RowLoss::regression(Loss::Squared), Form::Primal);
        let mut totals = [0, 1].map(|_| vec![0.0; fold.totals_len()]);
        for (totals, part) in totals.iter_mut().zip([0..split, split..ROWS]) {
            let block = Block::new(Matrix::new(&ridge.features, WIDTH).take_rows(part.clone()), Matrix::new(&ridge.targets[part], 1));
            fold.add(block, totals, &mut vec![0.0; room * fold.scratch_per_row()])?;
        }
        let [mut first, second] = totals;
        merge(&mut first, &second);
        let found = closed_form(Penalty::L2, roles(WIDTH, 1, Intercept::Absent), &ridge.parameters, &first[..=WIDTH])?;
        prop_assert!((found.value[1] / ridge.strength - 1.0).abs() < 1e-12);
    }

    #[test]
    fn rounded_weights_give_the_strength_to_within_their_rounding(ridge in ridge(), decimals in 2..6u8) {
        let grid = Rounding::Decimals(decimals);
        let stored: Vec<f64> = ridge.parameters.iter().map(|&value| grid.round(value)).collect();
        let (steps, roles) = ([[grid.step(1.0); WIDTH].as_slice(), &[0.0]].concat(), roles(WIDTH, 1, Intercept::Absent).collect::<Vec<_>>());
        let rows = Block::new(Matrix::new(&ridge.features, WIDTH), Matrix::new(&ridge.targets, 1));
        let equations = equations(&rows, RowLoss::regression(Loss::Squared), 1);
        let problem = Problem { stored: &stored, steps: &steps, roles: &roles, penalty: Penalty::L2, missing_share: 0.0 };
        let mut scratch = vec![0.0; weighted::memory(stored.len()) + equations.memory(true)];
        let fits = weighted::fit(Portable, &equations, problem, weighted::ROUNDS, &mut stored.clone(), &mut scratch)?;
        // Four errors of at most half a step cannot reach four deviations, and the interval is three.
        let range = fits[0].unwrap().estimate.combination([0.0, 1.0]);
        prop_assert!((range.estimate - ridge.strength).abs() < (range.high - range.estimate) * 4.0 / 3.0);
        let mut scratch = vec![0.0; matrix_free::memory(stored.len()) + equations.memory(false)];
        let by_products = matrix_free::fit(&equations, &stored, &steps, &roles, &mut scratch)?.value[1];
        prop_assert!((by_products - ridge.strength).abs() < (range.high - range.estimate) * 1.5);
    }

    #[test]
    fn the_jacobian_is_the_gradients_derivative(
        features in vec(-2.0..2.0f64, ROWS * WIDTH),
        parameters in vec(-1.0..1.0f64, 3 * (WIDTH + 1)),
        loss in prop::sample::select(&[Loss::Squared, Loss::Logistic, Loss::Softmax][..]),
        nudged in 0..3 * (WIDTH + 1),
    ) {
        let (classes, size): (Vec<f64>, _) = ((0..ROWS).map(|row| (row % 3) as f64).collect(), parameters.len());
        let rows = Block::new(Matrix::new(&features, WIDTH), Matrix::new(&classes, 1));
        let equations = equations(&rows, RowLoss::classification(loss), 3);
        let (mut here, mut there, mut jacobian) = (vec![0.0; size], vec![0.0; size], vec![0.0; size * size]);
        let (mut moved, mut scratch) = (parameters.clone(), vec![0.0; equations.memory(true)]);
        moved[nudged] += 1e-7;
        equations.evaluate(&parameters, &mut here, Some(&mut jacobian), &mut scratch)?;
        equations.evaluate(&moved, &mut there, None, &mut scratch)?;
        for index in 0..size {
            prop_assert!(((there[index] - here[index]) / 1e-7 - jacobian[index * size + nudged]).abs() < 1e-4);
        }
        scratch.pop();
        let short = equations.evaluate(&parameters, &mut here, Some(&mut jacobian), &mut scratch);
        prop_assert!(matches!(short, Err(Error::BufferTooSmall { .. })), "one value too few gave {short:?}");
    }

    #[test]
    fn rounding_moves_a_value_half_a_step_at_most_and_only_once(value in -6e4..6e4f64, places in 1..8u8) {
        for grid in [Rounding::F32, Rounding::F16, Rounding::Bf16, Rounding::Decimals(places), Rounding::Multiples(f64::from(places) / 3.0)] {
            let rounded = grid.round(value);
            prop_assert!((rounded - value).abs() <= 0.5001 * grid.step(value));
            prop_assert_eq!(grid.round(rounded), rounded);
        }
    }
}
