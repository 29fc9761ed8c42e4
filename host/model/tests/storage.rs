use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weightspill_core::defend::Rounding;
use weightspill_model::Layer;

/// A layer of two outputs, with every value saved as `f32`.
fn layer(weights: impl Iterator<Item = f64>) -> Layer {
    let weights: Vec<f64> = weights.map(|weight| Rounding::F32.round(weight)).collect();
    Layer::new(&weights, &[f64::from(0.123_456_79f32), f64::from(-1.987_654_3f32)]).unwrap()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_grid_is_found_under_f32(weights in vec(-3.0..3.0f64, 24), places in 1..5u8) {
        for grid in [Rounding::F32, Rounding::F16, Rounding::Bf16, Rounding::Decimals(places), Rounding::Multiples(1.0 / 64.0)] {
            let layer = layer(weights.iter().map(|&weight| grid.round(weight)));
            let found = layer.storage().grid(0);
            prop_assert!((found.step(1.5) / grid.step(1.5) - 1.0).abs() < 1e-6, "{grid:?} was taken for {found:?}");
        }
    }

    #[test]
    fn int8_is_found_for_the_layer_or_for_each_output(weights in vec(-3.0..3.0f64, 24), each_output: bool) {
        let groups: Vec<_> = weights.chunks(if each_output { 12 } else { 24 }).map(|group| (group, Rounding::integer_grid(group, 8))).collect();
        let layer = layer(groups.iter().flat_map(|(group, grid)| group.iter().map(|&weight| grid.round(weight))));
        prop_assert!(layer.storage().keeps_extremes());
        prop_assert!((layer.storage().grid(1).step(1.0) / groups.last().unwrap().1.step(1.0) - 1.0).abs() < 1e-6);
    }
}
