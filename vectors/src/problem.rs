//! A vector's model and rows in the core's terms, at one precision.

use weightspill_core::algebra::Portable;
use weightspill_core::defend::Rounding;
use weightspill_core::hyper::class_weights::{self, Reach};
use weightspill_core::hyper::weighted::Problem;
use weightspill_core::hyper::{
    Block, Equations, FeatureMap, Fold, Form, Intercept, LinearEquations, Loss, NetworkFold, Penalty, Role, RowLoss,
    Solution, closed_form, roles,
};
use weightspill_core::model::Linear;
use weightspill_core::{Error, Matrix, Real, Result};

use crate::schema::Trained;

pub(crate) struct Prepared<'a, T> {
    model: &'a Trained,
    pub parameters: Vec<T>,
    pub roles: Vec<Role>,
    /// The features, or their kernel values.
    features: Vec<T>,
    pub inputs: usize,
    outputs: usize,
    targets: Vec<T>,
    weights: Vec<T>,
    supports: Vec<u32>,
    class_weights: Vec<T>,
}

pub(crate) fn narrowed<T: Real>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&value| T::of(value)).collect()
}

impl<'a, T: Real> Prepared<'a, T> {
    pub fn new(model: &'a Trained) -> Result<Self> {
        let sane =
            model.widths.iter().all(|&width| (1..=model.parameters.len().max(model.features.len())).contains(&width));
        let (&[mut inputs, .., outputs], true) = (&model.widths[..], sane) else { return Err(Error::Shape) };
        let mut features = narrowed(&model.features);
        let rows = Matrix::new(&features, inputs);
        let mut roles: Vec<_> = match model.kernel {
            Some(kernel) => {
                let mut values = vec![T::zero(); rows.rows() * rows.rows()];
                kernel.values(Portable, rows, rows, &mut values)?;
                (inputs, features) = (rows.rows(), values);
                roles(inputs, outputs, model.intercept).collect()
            }
            None => model.widths.windows(2).flat_map(|pair| roles(pair[0], pair[1], model.intercept)).collect(),
        };
        if roles.len() != model.parameters.len() {
            return Err(Error::Shape);
        }
        if let (Loss::Softmax, Some(last @ Role::Free)) = (model.objective.loss, roles.last_mut()) {
            *last = Role::Silent;
        }
        let mut table = vec![T::one(); model.class_weights.len() * outputs];
        if !table.is_empty() {
            class_weights::spread(&narrowed(&model.class_weights), Reach::EveryScore, &mut table)?;
        }
        Ok(Self {
            model,
            parameters: model.parameters.iter().map(|value| T::of(value.unwrap_or(f64::NAN))).collect(),
            roles,
            features,
            inputs,
            outputs,
            targets: narrowed(&model.targets),
            weights: narrowed(&model.weights),
            supports: (0..inputs as u32).filter(|_| model.kernel.is_some()).collect(),
            class_weights: table,
        })
    }

    pub fn rows(&self) -> Block<'_, T> {
        let targets = Matrix::new(&self.targets, if self.model.classifies { 1 } else { self.outputs });
        Block {
            features: Matrix::new(&self.features, self.inputs),
            targets,
            weights: &self.weights,
            supports: &self.supports,
        }
    }

    fn given_share(&self) -> f64 {
        self.model.trained_rows.map_or(1.0, |trained| self.rows().features.rows() as f64 / trained as f64)
    }

    pub fn loss(&self) -> RowLoss<'_, T> {
        let scale = T::of(self.given_share().recip());
        RowLoss {
            loss: self.model.objective.loss,
            classifies: self.model.classifies,
            class_weights: &self.class_weights,
            scale,
        }
    }

    pub fn equations<'b>(&'b self, rows: &'b Block<T>) -> LinearEquations<'b, T, Portable> {
        // The paper leaves a kernel SVM's equations multiplied by the kernel matrix.
        let is_svm = matches!(self.model.objective.loss, Loss::Hinge | Loss::SquaredHinge);
        let form =
            if self.model.objective.features == FeatureMap::Kernel && !is_svm { Form::Dual } else { Form::Primal };
        LinearEquations { algebra: Portable, rows, loss: self.loss(), form, inputs: self.inputs, outputs: self.outputs }
    }

    /// The loss's gradient, with the least scratch that the core says it needs.
    pub fn gradient(&self, jacobian: Option<&mut [T]>) -> Result<Vec<T>> {
        let (rows, mut gradient) = (self.rows(), vec![T::zero(); self.parameters.len()]);
        if self.model.objective.features == FeatureMap::Network {
            let fold =
                NetworkFold::new(Portable, &self.parameters, &self.model.widths, &self.model.activations, self.loss())?;
            fold.add(rows, &mut gradient, &mut vec![T::zero(); fold.scratch_per_row()])?;
        } else {
            let equations = self.equations(&rows);
            let mut scratch = vec![T::zero(); equations.memory(jacobian.is_some())];
            equations.evaluate(&self.parameters, &mut gradient, jacobian, &mut scratch)?;
        }
        Ok(gradient)
    }

    /// What the penalty's gradient is taken at: the parameters, or `Kα`.
    pub fn penalised(&self) -> Result<Vec<T>> {
        let (rows, objective) = (self.rows(), self.model.objective);
        let by_scores = objective.penalty == Penalty::L1 || self.equations(&rows).form == Form::Primal;
        if objective.features != FeatureMap::Kernel || !by_scores {
            return Ok(self.parameters.clone());
        }
        let mut scores = vec![T::zero(); self.inputs];
        Linear::new(&self.parameters, self.inputs)?.scores(Portable, rows.features, &mut scores)?;
        Ok(scores.into_iter().chain([T::zero()]).collect())
    }

    pub fn closed_form(&self) -> Result<Solution<T>> {
        closed_form(self.model.objective.penalty, self.roles.iter().copied(), &self.penalised()?, &self.gradient(None)?)
    }
}

impl Prepared<'_, f64> {
    pub fn steps(&self) -> Vec<f64> {
        let grid = self.model.rounding.unwrap_or(Rounding::F64);
        let absent = |index: usize| self.model.intercept == Intercept::Absent && self.roles[index] == Role::Silent;
        self.parameters
            .iter()
            .enumerate()
            .map(|(index, value)| if absent(index) { 0.0 } else { grid.step(value.abs().max(1e-4)) })
            .collect()
    }

    pub fn problem<'b>(&'b self, steps: &'b [f64]) -> Problem<'b> {
        let (penalty, missing_share) = (self.model.objective.penalty, (1.0 - self.given_share()).abs());
        Problem { stored: &self.parameters, steps, roles: &self.roles, penalty, missing_share }
    }
}
