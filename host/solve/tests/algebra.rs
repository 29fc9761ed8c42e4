use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weightspill_core::Matrix;
use weightspill_core::algebra::{Algebra, Portable};
use weightspill_solve::Faer;

/// The results of every operation on one matrix, which is narrower than its stride.
fn exercise(algebra: impl Algebra<f64>, values: &[f64], size: usize) -> Vec<f64> {
    let matrix = Matrix::new(values, size + 2).take_columns(1..size + 1);
    let [mut products, mut gram] = [matrix.rows() * matrix.rows(), size * size].map(|length| vec![0.0; length]);
    let (mut outer, mut chained) = (vec![1.0; size * (size + 1)], vec![0.0; matrix.rows() * size]);
    algebra.dot_rows(&mut products, matrix, matrix);
    algebra.multiply(&mut chained, Matrix::new(&products, matrix.rows()), matrix);
    algebra.add_outer(&mut outer, size + 1, matrix, matrix);
    gram.iter_mut().step_by(size + 1).for_each(|entry| *entry = 1.0);
    algebra.add_symmetric(&mut gram, matrix, matrix);
    algebra.cholesky(&mut gram, size).unwrap();
    algebra.solve_lower_rows(Matrix::new(&gram, size), &mut chained);
    [products, outer, chained].concat()
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn faer_and_the_portable_algebra_agree(values in vec(-1.0..1.0f64, 100..1500), size in 1..70usize) {
        for (fast, portable) in exercise(Faer, &values, size).into_iter().zip(exercise(Portable, &values, size)) {
            prop_assert!((fast - portable).abs() < 1e-9 * (1.0 + portable.abs()));
        }
    }

    #[test]
    fn exponentials_are_the_standard_librarys(values in vec(-708.0..708.0f64, 1..300), factor in -1.0..1.0f64) {
        let mut found = values.clone();
        Faer.exponentiate(factor, &mut found);
        for (found, value) in found.into_iter().zip(values) {
            prop_assert!((found / (factor * value).exp() - 1.0).abs() <= 2.0 * f64::EPSILON);
        }
    }
}

#[test]
fn exponentials_keep_their_ends() {
    let mut values = [f64::NEG_INFINITY, -1e300, -746.0, 0.0, 710.0, f64::INFINITY, f64::NAN];
    Faer.exponentiate(1.0, &mut values);
    assert_eq!(values[..6], [0.0, 0.0, 0.0, 1.0, f64::INFINITY, f64::INFINITY]);
    assert!(values[6].is_nan());
}

#[test]
fn a_factor_that_threads_share_is_the_portable_one() {
    let (size, mut random) = (701, weightspill_core::Random::new(1));
    let entry = |place: usize| random.signed::<f64>() + if place.is_multiple_of(size + 1) { 40.0 } else { 0.0 };
    let mut portable: Vec<f64> = (0..size * size).map(entry).collect();
    let mut fast = portable.clone();
    Portable.cholesky(&mut portable, size).and(Faer.cholesky(&mut fast, size)).unwrap();
    let mut lower = (0..size * size).filter(|place| place % size <= place / size);
    assert!(lower.all(|place| (fast[place] - portable[place]).abs() < 1e-12));
}
