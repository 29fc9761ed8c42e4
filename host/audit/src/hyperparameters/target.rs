//! One layer's equations on the training rows.

use rayon::prelude::*;
use weightspill_core::Result;
use weightspill_core::hyper::weighted::Problem;
use weightspill_core::hyper::{Equations, FeatureMap, Form, LinearEquations, Role, Solution, closed_form};
use weightspill_model::Layer;
use weightspill_solve::Faer;

use super::Subject;
use super::candidates::{Candidate, Criterion};
use super::design::Design;

/// The most parameters for which matrices of one row a parameter are built.
pub(super) const MOST_WEIGHTED: usize = 2100;

/// One layer, and the rows as it sees them.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub subject: Subject<'a>,
    pub layer: &'a Layer,
    pub design: &'a Design<'a>,
    pub features: FeatureMap,
    /// Parameters that give no equation, because their rows are missing.
    pub unobserved: &'a [usize],
}

/// A candidate, with the closed form's answer for it.
#[derive(Clone, Copy)]
pub(super) struct Screened<'a> {
    pub criterion: &'a Criterion,
    pub candidate: Candidate,
    pub plain: Result<Solution<f64>>,
}

impl Screened<'_> {
    pub fn shares_criterion(&self, other: &Self) -> bool {
        std::ptr::eq(self.criterion, other.criterion)
    }
}

impl<'a> Target<'a> {
    pub fn equations<'b>(&self, criterion: &'b Criterion) -> LinearEquations<'b, f64, Faer>
    where
        'a: 'b,
    {
        LinearEquations {
            algebra: Faer,
            rows: self.design,
            loss: criterion.row_loss(),
            form: if self.features == FeatureMap::Kernel { Form::Dual } else { Form::Primal },
            inputs: self.layer.inputs(),
            outputs: self.layer.outputs(),
        }
    }

    /// The loss's gradient at the stored parameters.
    pub fn gradient(&self, criterion: &Criterion) -> Result<Vec<f64>> {
        let (equations, mut gradient) = (self.equations(criterion), vec![0.0; self.layer.parameters().len()]);
        equations.evaluate(self.layer.parameters(), &mut gradient, None, &mut vec![0.0; equations.memory(false)])?;
        Ok(gradient)
    }

    pub fn roles(&self, candidate: &Candidate) -> Vec<Role> {
        let mut roles = candidate.roles(self.layer);
        self.unobserved.iter().for_each(|&index| roles[index] = Role::Silent);
        roles
    }

    /// The closed form for every candidate, at one pass a criterion.
    pub fn screen<'c>(&self, criteria: &'c [Criterion]) -> Result<Vec<Screened<'c>>> {
        let screen = |criterion: &'c Criterion| {
            let gradient = self.gradient(criterion)?;
            let candidates = Candidate::all(self.subject, self.layer, criterion, self.features).into_iter();
            let plain = |candidate: &Candidate| {
                closed_form(candidate.objective.penalty, self.roles(candidate), self.layer.parameters(), &gradient)
            };
            Ok(candidates
                .map(|candidate| Screened { criterion, candidate, plain: plain(&candidate) })
                .collect::<Vec<_>>())
        };
        Ok(criteria.par_iter().map(screen).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub fn with_problem<T>(&self, candidate: &Candidate, solve: impl FnOnce(Problem) -> T) -> T {
        let (roles, steps) = (self.roles(candidate), candidate.steps(self.layer));
        let missing_share =
            self.subject.options.trained_rows.map_or(0.0, |rows| (1.0 - self.design.rows() as f64 / rows as f64).abs());
        solve(Problem {
            stored: self.layer.parameters(),
            steps: &steps,
            roles: &roles,
            penalty: candidate.objective.penalty,
            missing_share,
        })
    }
}
