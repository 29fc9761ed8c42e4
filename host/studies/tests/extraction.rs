//! The core's attack on seeded networks. The truth is the victim's own outputs on inputs that the attack never saw.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weightspill_core::algebra::Portable;
use weightspill_core::extract::Access::{self, Gradient, GradientOnly, Value};
use weightspill_core::extract::{self, Counted, Ending, Gradients, Interface, Method, Oracle, Refusal, Settings};
use weightspill_core::model::{Activation, Link};
use weightspill_core::{Error, Random, Real};
use weightspill_studies::synthetic::{Synthetic, Trial};

/// The kinds of access that allow an exact copy.
const EXACT: [Access; 3] = [Access::Value, Access::Gradient, Access::GradientOnly];

fn victim<T: Real>(widths: &[usize], link: Link, seed: u64) -> Synthetic<T> {
    Synthetic { link, ..Synthetic::new(widths, 0.5, seed) }
}

#[track_caller]
fn assert_row<T: Real>(widths: &[usize], link: Link, access: Access, queries: u64, error: f64) {
    let mut trials: Vec<Trial> =
        (0..20).map(|seed| victim::<T>(widths, link, seed).trial(Portable, Method::Exact, access, seed)).collect();
    trials.sort_by_key(|trial| trial.queries);
    assert!(trials[10].queries <= queries, "{widths:?}: {:?}", trials[10]);
    let failures: Vec<_> =
        trials.iter().filter(|trial| trial.error > error || trial.ending != Ending::Complete).collect();
    assert!(failures.len() <= 1, "{widths:?}: {failures:?}");
}

#[test]
fn copies_take_few_queries() {
    assert_row::<f64>(&[64, 32, 1], Link::None, Gradient, 3 * 32 + 40, 1e-8);
    assert_row::<f32>(&[64, 32, 1], Link::None, Gradient, 4 * 32 + 40, 1e-4);
    assert_row::<f64>(&[64, 32, 1], Link::None, GradientOnly, 3 * 32 + 100, 1e-8);
    assert_row::<f64>(&[200, 16, 1], Link::None, Value, 4400, 1e-6);
    assert_row::<f32>(&[64, 32, 10], Link::Softmax, Gradient, 1000, 1e-3);
    assert_row::<f64>(&[80, 40, 20, 1], Link::None, Gradient, 1000, 1e-8);
    assert_row::<f32>(&[16, 8, 1], Link::None, Value, 2000, 1e-4);
    assert_row::<f32>(&[30, 4], Link::Softmax, Value, 300, 1e-4);
}

#[test]
fn sixteen_kibibytes_copy_64_32_1() {
    const MEMORY: usize = extract::memory(64, 1, 32);
    const { assert!(MEMORY * size_of::<f32>() <= 16 * 1024) };
    for seed in 0..20 {
        let (victim, settings) = (victim::<f32>(&[64, 32, 1], Link::None, seed), Settings { most_units: 32, seed });
        let trial = victim.with_oracle(Portable, Gradient, |oracle| {
            victim.trial_through(Portable, oracle, Method::Exact, settings, MEMORY)
        });
        assert!(trial.error < 1e-4 && trial.queries <= 4 * 32 + 40, "{trial:?}");
    }
}

#[test]
fn too_little_memory_is_an_error() {
    let needed = extract::memory(4, 1, 3);
    let refused = victim::<f32>(&[4, 3, 1], Link::None, 0).with_oracle(Portable, Gradient, |oracle| {
        extract::recover(Portable, oracle, Settings::new(3), &mut vec![0.0; needed - 1]).err()
    });
    assert_eq!(refused, Some(Error::BufferTooSmall { needed, given: needed - 1 }));
}

/// Changes each number of an answer.
struct Spoilt<'a, F>(&'a mut dyn Oracle<f64>, F);

impl<F: FnMut(f64) -> f64> Oracle<f64> for Spoilt<'_, F> {
    fn interface(&self) -> Interface<f64> {
        self.0.interface()
    }

    fn ask(&mut self, points: &[f64], values: &mut [f64], mut gradients: Gradients<f64>) -> Result<(), Refusal> {
        self.0.ask(points, values, gradients.as_mut().map(|(output, gradients)| (*output, &mut **gradients)))?;
        let slopes = gradients.into_iter().flat_map(|(_, gradients)| gradients);
        values.iter_mut().chain(slopes).for_each(|number| *number = self.1(*number));
        Ok(())
    }
}

fn spoilt(access: Access, change: impl FnMut(f64) -> f64) -> Trial {
    let victim = victim::<f64>(&[16, 8, 1], Link::None, 1);
    victim.with_oracle(Portable, access, |oracle| {
        victim.trial_through(
            Portable,
            &mut Spoilt(oracle, change),
            Method::Exact,
            Settings::new(64),
            extract::ample_memory(16, 1, 64),
        )
    })
}

#[test]
fn rough_answers_are_named_and_still_give_much_away() {
    for access in [Gradient, Value] {
        let mut random = Random::new(0);
        let noisy = spoilt(access, |number| number + 1e-6 * random.normal::<f64>());
        assert!(noisy.ending == Ending::Noisy && noisy.error < 0.01, "{access:?}: {noisy:?}");
        let rounded = spoilt(access, |number| (number * 1e5).round() / 1e5);
        assert!(rounded.ending == Ending::Quantised && rounded.error < 0.01, "{access:?}: {rounded:?}");
    }
}

#[test]
fn victims_that_cannot_be_copied_end_promptly() {
    for access in EXACT {
        let mut random = Random::new(0);
        let smooth = Synthetic { activation: Activation::Tanh, ..victim::<f64>(&[16, 8, 1], Link::None, 1) };
        let deep = victim::<f64>(&[16, 12, 12, 12, 1], Link::None, 1);
        let cases = [
            (smooth.trial(Portable, Method::Exact, access, 0), &[Ending::Smooth][..]),
            (deep.trial(Portable, Method::Exact, access, 0), &[Ending::TooDeep]),
            (spoilt(access, |_| f64::NAN), &[Ending::NotFinite]),
            (spoilt(access, |number| number + 0.3 * random.normal::<f64>()), &[Ending::Noisy]),
        ];
        for (trial, endings) in cases {
            assert!(endings.contains(&trial.ending) && trial.queries < 30_000, "{access:?}, {endings:?}: {trial:?}");
        }
    }
    assert_eq!(spoilt(Value, |number| (number * 8.3).round() / 8.3).ending, Ending::Quantised);
}

#[test]
fn a_stopped_attack_keeps_what_it_found() {
    let victim = victim::<f64>(&[64, 32, 1], Link::None, 1);
    let run = |budget, most_units| {
        let (settings, memory) = (Settings::new(most_units), extract::memory(64, 1, most_units));
        victim.with_oracle(Portable, Gradient, |oracle| {
            victim.trial_through(Portable, &mut Counted::new(oracle, budget), Method::Exact, settings, memory)
        })
    };
    let (poor, cramped) = (run(60, 40), run(1000, 20));
    assert!(poor.ending == Ending::Budget && poor.queries == 60 && poor.units >= 10, "{poor:?}");
    assert!(cramped.ending == Ending::Full && (10..=20).contains(&cramped.units), "{cramped:?}");
}

/// Fails the test if it is asked outside its bounds.
struct Fenced<'a>(&'a mut dyn Oracle<f64>);

impl Oracle<f64> for Fenced<'_> {
    fn interface(&self) -> Interface<f64> {
        self.0.interface()
    }

    fn ask(&mut self, points: &[f64], values: &mut [f64], gradients: Gradients<f64>) -> Result<(), Refusal> {
        let [low, high] = self.interface().bounds;
        assert!(points.iter().all(|value| (low..=high).contains(value)), "{points:?}");
        self.0.ask(points, values, gradients)
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_shallow_network_is_copied_within_its_bounds(
        (inputs, units, outputs) in (1..12usize, 1..14usize, 1..4usize),
        access in prop::sample::select(&EXACT[..]),
        bounds in prop::sample::select(&[[f64::NEG_INFINITY, f64::INFINITY], [-1.0, 2.0], [0.0, f64::INFINITY]][..]),
        seed in 0..1000u64,
    ) {
        let victim = Synthetic { bounds, ..victim::<f64>(&[inputs, units, outputs], Link::None, seed) };
        let (settings, memory) = (Settings { most_units: 64, seed }, extract::ample_memory(inputs, outputs, 64));
        let trial = victim.with_oracle(Portable, access, |oracle| {
            victim.trial_through(Portable, &mut Fenced(oracle), Method::Exact, settings, memory)
        });
        // A victim that is constant in its bounds has no range to measure against.
        prop_assert!(trial.ending == Ending::Complete && (trial.error < 1e-6 || !trial.error.is_finite()), "{trial:?}");
    }
}
