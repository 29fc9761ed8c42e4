//! A job's model and rows in the estimators' terms, at one precision.

use serde::{Deserialize, Serialize};

use crate::algebra::Portable;
use crate::defend::Rounding;
use crate::error::require_shape;
use crate::hyper::class_weights::{self, Reach};
use crate::hyper::weighted::Problem;
use crate::hyper::{
    Block, Equations, FeatureMap, Fold, Form, Intercept, LinearEquations, Loss, NetworkFold, Objective, Penalty, Role,
    RowLoss, Solution, closed_form, roles,
};
use crate::model::{Activation, Kernel, Linear};
use crate::{Arena, Error, Matrix, Real, Result};

/// No size is above this, so that their products fit a chip's words.
const MOST: usize = 1024;

/// A trained model with its rows, less their numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trained {
    /// The loss, the penalty and the features.
    pub objective: Objective,
    /// How training treated the intercepts.
    pub intercept: Intercept,
    /// The features, each hidden layer and the outputs.
    pub widths: heapless::Vec<usize, 6>,
    /// Each hidden layer's.
    pub activations: heapless::Vec<Activation, 4>,
    /// The support vectors of a kernel model are its rows.
    pub kernel: Option<Kernel>,
    /// Whether each target is a class index.
    pub classifies: bool,
    /// How many rows trained it, where the job has only some.
    pub trained_rows: Option<usize>,
    /// The grid of every parameter.
    pub rounding: Rounding,
    /// How many of the numbers are, in turn, parameters, features, targets, rows' weights and classes' weights.
    pub lengths: [usize; 5],
}

pub(super) struct Prepared<'a, T> {
    model: &'a Trained,
    pub parameters: &'a [T],
    pub roles: &'a [Role],
    /// The features, or their kernel values.
    features: &'a [T],
    pub inputs: usize,
    outputs: usize,
    targets: &'a [T],
    weights: &'a [T],
    supports: &'a [u32],
    class_weights: &'a [T],
}

impl<'a, T: Real> Prepared<'a, T> {
    pub fn new<'m: 'a>(
        model: &'a Trained,
        numbers: &[f64],
        arena: &mut Arena<'m>,
        all_roles: &'a mut [Role],
    ) -> Result<Self> {
        let &[mut inputs, .., outputs] = &model.widths[..] else { return Err(Error::Shape) };
        require_shape(model.widths.iter().all(|width| (1..=MOST).contains(width)) && model.lengths[0] <= MOST)?;
        require_shape(model.lengths.iter().fold(0usize, |sum, &length| sum.saturating_add(length)) == numbers.len())?;
        let mut rest = &mut *arena.take::<T>(numbers.len())?;
        rest.iter_mut().zip(numbers).for_each(|(narrow, &number)| *narrow = T::of(number));
        let [parameters, mut features, targets, weights, by_class] = model.lengths.map(|length| {
            let (part, later) = core::mem::take(&mut rest).split_at_mut(length);
            rest = later;
            &*part
        });
        let mut widths = model.widths.clone();
        if let Some(kernel) = model.kernel {
            let rows = Matrix::new(features, inputs);
            require_shape(rows.rows() <= MOST && widths.len() == 2)?;
            let values = arena.take(rows.rows() * rows.rows())?;
            kernel.values(Portable, rows, rows, values)?;
            (inputs, widths[0], features) = (rows.rows(), rows.rows(), values);
        }
        let each_role = widths.array_windows().flat_map(|&[inputs, units]| roles(inputs, units, model.intercept));
        let is_network = model.objective.features == FeatureMap::Network;
        require_shape(
            each_role.clone().count() == parameters.len()
                && (is_network || widths.len() == 2)
                && by_class.len() <= MOST,
        )?;
        let given = all_roles.len();
        let own_roles =
            all_roles.get_mut(..parameters.len()).ok_or(Error::BufferTooSmall { needed: parameters.len(), given })?;
        own_roles.iter_mut().zip(each_role).for_each(|(slot, role)| *slot = role);
        if let (Loss::Softmax, Some(last @ Role::Free)) = (model.objective.loss, own_roles.last_mut()) {
            *last = Role::Silent;
        }
        let class_weights = arena.take(by_class.len() * outputs)?;
        if !class_weights.is_empty() {
            class_weights.fill(T::one());
            class_weights::spread(by_class, Reach::EveryScore, class_weights)?;
        }
        let supports = arena.take(if model.kernel.is_some() { inputs } else { 0 })?;
        (0..).zip(&mut *supports).for_each(|(index, support)| *support = index);
        let prepared = Self {
            model,
            parameters,
            roles: own_roles,
            features,
            inputs,
            outputs,
            targets,
            weights,
            supports,
            class_weights,
        };
        prepared.rows().require_whole().map(|()| prepared)
    }

    pub fn penalty(&self) -> Penalty {
        self.model.objective.penalty
    }

    pub fn rows(&self) -> Block<'a, T> {
        let targets = Matrix::new(self.targets, if self.model.classifies { 1 } else { self.outputs });
        Block {
            features: Matrix::new(self.features, self.inputs),
            targets,
            weights: self.weights,
            supports: self.supports,
        }
    }

    fn given_share(&self) -> f64 {
        self.model.trained_rows.map_or(1.0, |trained| self.rows().features.rows() as f64 / trained as f64)
    }

    pub fn loss(&self) -> RowLoss<'a, T> {
        let (loss, scale) = (self.model.objective.loss, T::of(self.given_share().recip()));
        RowLoss { loss, classifies: self.model.classifies, class_weights: self.class_weights, scale }
    }

    pub fn equations<'b>(&'b self, rows: &'b Block<T>) -> LinearEquations<'b, T, Portable> {
        // The paper leaves a kernel SVM's equations multiplied by the kernel matrix.
        let is_svm = matches!(self.model.objective.loss, Loss::Hinge | Loss::SquaredHinge);
        let form =
            if self.model.objective.features == FeatureMap::Kernel && !is_svm { Form::Dual } else { Form::Primal };
        LinearEquations { algebra: Portable, rows, loss: self.loss(), form, inputs: self.inputs, outputs: self.outputs }
    }

    /// The loss's gradient, with the least scratch that it needs.
    pub fn gradient<'m>(&self, jacobian: Option<&mut [T]>, arena: &mut Arena<'m>) -> Result<&'m [T]> {
        let (rows, gradient, mut arena) = (self.rows(), arena.take(self.parameters.len())?, arena.scope());
        if self.model.objective.features == FeatureMap::Network {
            let fold =
                NetworkFold::new(Portable, self.parameters, &self.model.widths, &self.model.activations, self.loss())?;
            fold.add(rows, gradient, arena.take(fold.scratch_per_row())?)?;
        } else {
            let equations = self.equations(&rows);
            let scratch = arena.take(equations.memory(jacobian.is_some()))?;
            equations.evaluate(self.parameters, gradient, jacobian, scratch)?;
        }
        Ok(gradient)
    }

    /// What the penalty's gradient is taken at: the parameters, or `Kα`.
    pub fn penalised<'m: 'a>(&self, arena: &mut Arena<'m>) -> Result<&'a [T]> {
        let rows = self.rows();
        let by_scores = self.penalty() == Penalty::L1 || self.equations(&rows).form == Form::Primal;
        if self.model.objective.features != FeatureMap::Kernel || !by_scores {
            return Ok(self.parameters);
        }
        let scores = arena.take(self.inputs + 1)?;
        Linear::new(self.parameters, self.inputs)?.scores(Portable, rows.features, &mut scores[..self.inputs])?;
        Ok(scores)
    }

    pub fn closed_form<'m: 'a>(&self, arena: &mut Arena<'m>) -> Result<Solution<T>> {
        closed_form(self.penalty(), self.roles.iter().copied(), self.penalised(arena)?, self.gradient(None, arena)?)
    }
}

impl Prepared<'_, f64> {
    pub fn steps<'m>(&self, arena: &mut Arena<'m>) -> Result<&'m [f64]> {
        require_shape(self.model.widths.len() == 2)?;
        let steps = arena.take(self.parameters.len())?;
        for ((step, value), &role) in steps.iter_mut().zip(self.parameters).zip(self.roles) {
            let is_absent = self.model.intercept == Intercept::Absent && role == Role::Silent;
            *step = if is_absent { 0.0 } else { self.model.rounding.step(value.abs().max(1e-4)) };
        }
        Ok(steps)
    }

    pub fn problem<'b>(&'b self, steps: &'b [f64]) -> Problem<'b> {
        let missing_share = (1.0 - self.given_share()).abs();
        Problem { stored: self.parameters, steps, roles: self.roles, penalty: self.penalty(), missing_share }
    }
}
