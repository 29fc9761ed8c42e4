//! A copy's accuracy against the queries that trained it.

use rayon::prelude::*;
use weightspill_audit::extraction::{self, Copied, Distilling, Failure, Plan, Victim};
use weightspill_core::extract::{Access, Method, Oracle};
use weightspill_learn::train::{Architecture, Examples, Family, Loss};
use weightspill_learn::{Key, ModelOracle};
use weightspill_model::Model;
use weightspill_model::checkpoint::Checkpoint;
use weightspill_model::graph::Graph;
use weightspill_solve::Faer;

use crate::images::Bench;
use crate::study::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answers {
    Labels,
    /// Matched by cross-entropy, as in the paper.
    Outputs,
    /// The same answers, matched as scores.
    Scores,
    Gradients,
    SmoothGrad,
}

impl Answers {
    pub fn name(self) -> &'static str {
        ["labels", "outputs", "outputs, as scores", "gradients", "SmoothGrad"][self as usize]
    }
}

struct Open<'a>(ModelOracle<'a, Faer>);

impl Victim for Open<'_> {
    fn attackers(&mut self, access: Access) -> &mut dyn Oracle<f64> {
        self.0.set_access(access);
        &mut self.0
    }

    fn owners(&mut self, access: Access) -> &mut dyn Oracle<f64> {
        self.attackers(access)
    }

    fn take_failure(&mut self) -> Option<Failure> {
        self.0.take_failure().map(|error| Failure { message: error.to_string(), is_unoffered: false })
    }
}

/// One victim, with the attacker's own images and those that score each copy.
pub(super) struct Subject<'a> {
    pub bench: Bench<'a>,
    pub model: Model,
    pub accuracy: f64,
    key: Key,
    known: &'a [f64],
    test: &'a Examples,
}

#[derive(Clone, Copy)]
pub(super) struct Attack {
    pub answers: Answers,
    pub student: Family,
    pub is_gaussian: bool,
}

impl<'a> Subject<'a> {
    pub fn new(bench: Bench<'a>, graph: Graph, known: &'a [f64], test: &'a Examples) -> Result<Self> {
        let accuracy = test.score(&graph, Loss::CrossEntropy, bench.backend)?.accuracy.unwrap_or(f64::NAN);
        let key = Key::new("distillation").with_graph(&graph).with(known).with(&test.inputs);
        Ok(Self { bench, model: Model::of_graph(graph), accuracy, key, known, test })
    }

    pub fn outputs(&self) -> usize {
        self.test.outputs
    }

    /// A copy's accuracy, and how far its scores are from the victim's over their range.
    pub fn copy(&self, attack: Attack, inputs: usize) -> Result<[f64; 2]> {
        let (Bench { backend, store, seed, is_full, .. }, Attack { answers, student, is_gaussian }) =
            (self.bench, attack);
        let key = self
            .key
            .clone()
            .with(&[answers as u64, student as u64, is_gaussian.into(), inputs as u64, seed, is_full.into()])
            .finish();
        if let Some([accuracy, error]) =
            store.load(&key)?.and_then(|kept| <[f32; 2]>::try_from(kept.arrays.concat()).ok())
        {
            return Ok([accuracy.into(), error.into()]);
        }
        let (access, each) = match answers {
            Answers::Labels => (Access::Label, 1),
            Answers::Outputs | Answers::Scores => (Access::Value, 1),
            Answers::Gradients => (Access::Gradient, self.outputs()),
            Answers::SmoothGrad => (Access::Gradient, 10 * self.outputs() + 1),
        };
        // Few answers are learnt in few steps.
        let usual = if access == Access::Gradient { 400 + 3 * inputs.min(100) } else { 200 + inputs.min(10_000) / 6 };
        let steps = usual as u64
            * if is_full {
                20
            } else if matches!(student, Family::Linear | Family::Mlp) {
                2
            } else {
                1
            };
        let how = Distilling {
            student: Some(Architecture::usual(student)),
            is_gaussian,
            smoothing: if answers == Answers::SmoothGrad { 0.5 } else { 0.0 },
            is_published: answers == Answers::Outputs,
            steps: Some(steps),
            ..Distilling::new(&self.test.axes, backend)
        };
        let budget = (inputs * each) as u64;
        let plan = Plan {
            method: Method::Exact,
            access,
            budget,
            most_units: None,
            verify: 100,
            seed,
            ranges: self.known,
            holdout: &[],
            classifies: true,
        };
        let oracle = ModelOracle::new(Faer, &self.model, [f64::NEG_INFINITY, f64::INFINITY])?;
        let found = extraction::distill(&mut Open(oracle), &plan, &how)?;
        let Copied::Trained(copy) = &found.copy else { return Ok([f64::NAN; 2]) };
        let figures = [self.test.score(copy, Loss::CrossEntropy, backend)?.accuracy, found.measures.max_relative_error]
            .map(|own| own.unwrap_or(f64::NAN) as f32);
        store.save(&key, &Checkpoint { step: steps, arrays: vec![figures.to_vec()] })?;
        Ok(figures.map(f64::from))
    }

    /// Inputs and accuracies.
    pub fn curve(&self, attack: Attack, counts: &[usize]) -> Result<Vec<[f64; 2]>> {
        let at_once = if self.bench.backend.has_kernels() { 1 } else { counts.len() };
        counts
            .par_iter()
            .with_min_len(at_once)
            .map(|&inputs| Ok([inputs as f64, self.copy(attack, inputs)?[0]]))
            .collect()
    }
}

/// The inputs at which a curve first reaches an accuracy, between its points on a logarithmic scale.
pub(super) fn inputs_to_reach(curve: &[[f64; 2]], accuracy: f64) -> Option<f64> {
    let place = curve.iter().position(|point| point[1] >= accuracy)?;
    let ([first, low], [second, high]) = (curve[place.saturating_sub(1)], curve[place]);
    Some(if place == 0 { second } else { first * (second / first).powf((accuracy - low) / (high - low)) })
}

#[test]
fn a_curve_is_read_between_its_points() {
    let curve = [[10.0, 0.5], [1000.0, 0.9]];
    assert!((inputs_to_reach(&curve, 0.7).unwrap() - 100.0).abs() < 1e-9);
    assert_eq!([0.4, 0.95].map(|accuracy| inputs_to_reach(&curve, accuracy)), [Some(10.0), None]);
}
