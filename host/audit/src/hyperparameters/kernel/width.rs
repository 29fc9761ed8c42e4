//! A kernel's `gamma`, where the file leaves it out.

use rayon::prelude::*;
use weightspill_core::hyper::{
    Block, Equations, Estimate, FeatureMap, Form, LeastSquares, LinearEquations, NO_SUPPORT, Objective, Penalty, Role,
    Solution, closed_form, gamma,
};
use weightspill_core::{Error, Matrix, Result};
use weightspill_model::KernelMachine;
use weightspill_solve::Faer;

use super::super::Subject;
use super::super::candidates::Criterion;
use super::super::outcome::{Outcome, Recovery, Strengths};
use super::Matched;

/// The search takes hundreds of passes, so it uses the equations of this many support vectors.
const EQUATIONS: usize = 96;

/// Some rows, with the part of their kernel values that does not depend on `gamma`.
struct Sample<'a> {
    machine: &'a KernelMachine,
    arguments: Vec<f64>,
    targets: Vec<f64>,
    weights: Vec<f64>,
    supports: Vec<u32>,
    roles: Vec<Role>,
}

pub(super) fn recover(subject: Subject, matched: &Matched, criteria: &[Criterion]) -> Result<Outcome> {
    if subject.options.penalty.is_some_and(|penalty| penalty != Penalty::L2) {
        return Ok(Outcome::NotApplicable(
            "gamma is searched for under an L2 penalty alone; save it in the file".into(),
        ));
    }
    let sample = Sample::new(subject, matched)?;
    let typical = sample.arguments.len() as f64 / sample.arguments.iter().map(|argument| argument.abs()).sum::<f64>();
    let search = |criterion| {
        let found =
            gamma::search(|gamma| Ok(sample.fit(criterion, gamma).map_or(f64::INFINITY, |fit| fit.misfit())), typical)?;
        Ok((criterion, found, sample.fit(criterion, found)?))
    };
    let fits: Vec<_> = criteria.par_iter().filter_map(|criterion| Result::ok(search(criterion))).collect();
    let &(criterion, found, plain) =
        fits.iter().min_by(|a, b| a.2.misfit().total_cmp(&b.2.misfit())).ok_or(Error::Underdetermined)?;
    if plain.misfit() > 0.1 || plain.value[1] <= 0.0 {
        return Ok(Outcome::NoFit);
    }
    // Solving for a change in ln gamma beside λ gives each an interval that allows for the other.
    const NUDGE: f64 = 1e-5;
    let (here, nudged) = (sample.gradient(criterion, found)?, sample.gradient(criterion, found * NUDGE.exp())?);
    let mut joint = LeastSquares::new([true; 2]);
    for (index, &value) in
        sample.machine.layer.parameters().iter().enumerate().filter(|&(index, _)| sample.roles[index] != Role::Silent)
    {
        joint.add([(nudged[index] - here[index]) / NUDGE, value], here[index]);
    }
    let estimate = Estimate::from_residual(&joint.solve()?);
    let objective = Objective { loss: criterion.loss, penalty: Penalty::L2, features: FeatureMap::Kernel };
    let strengths = Strengths::single(estimate.combination([0.0, 1.0]));
    let mut recovery =
        Recovery::new(objective, criterion.classifies, strengths, "the closed form, with a search over gamma");
    let (gamma, margin) = (found * estimate.value[0].exp(), estimate.spread[0][0].sqrt().exp());
    recovery.gamma =
        Some(weightspill_core::hyper::Range { estimate: gamma, low: gamma / margin, high: gamma * margin });
    recovery.weighting = criterion.weighting.scheme;
    recovery.certain_of_rows = plain.misfit() < 1e-2;
    let close = fits.iter().filter(|other| other.0.loss != criterion.loss && other.2.misfit() < 3.0 * plain.misfit());
    recovery.rivals = close.map(|other| Objective { loss: other.0.loss, ..objective }).collect();
    Ok(recovery.into())
}

impl<'a> Sample<'a> {
    fn new(Subject { model, data, .. }: Subject, matched: &'a Matched) -> Result<Self> {
        let machine = matched.machine();
        let (count, stride) = (machine.layer.inputs(), matched.found().div_ceil(EQUATIONS));
        let roles = vec![Role::Silent; machine.layer.parameters().len()];
        let mut sample = Self {
            machine,
            arguments: Vec::new(),
            targets: Vec::new(),
            weights: Vec::new(),
            supports: Vec::new(),
            roles,
        };
        let mut features = Vec::new();
        for (row, &support) in data
            .rows_from(0)
            .zip(&matched.supports)
            .filter(|&(_, &support)| support != NO_SUPPORT && (support as usize).is_multiple_of(stride))
        {
            model.features.evaluate([row].into_iter(), &mut features);
            sample.targets.extend(data.targets(row));
            sample.weights.push(data.weight(row));
            sample.supports.push(support);
            sample
                .roles
                .iter_mut()
                .skip(support as usize)
                .step_by(count + 1)
                .for_each(|role| *role = Role::Penalised(1.0));
        }
        if sample.supports.is_empty() {
            return Err(Error::Underdetermined);
        }
        sample.arguments = vec![0.0; sample.supports.len() * count];
        machine.kernel.arguments(
            Faer,
            Matrix::new(&features, model.features.width()),
            machine.supports(),
            &mut sample.arguments,
        )?;
        Ok(sample)
    }

    fn gradient(&self, criterion: &Criterion, gamma: f64) -> Result<Vec<f64>> {
        let (layer, mut values) = (&self.machine.layer, self.arguments.clone());
        self.machine.kernel.with_gamma(gamma).apply(Faer, &mut values);
        let targets = Matrix::new(&self.targets, self.targets.len() / self.supports.len());
        let rows = Block {
            features: Matrix::new(&values, layer.inputs()),
            targets,
            weights: &self.weights,
            supports: &self.supports,
        };
        let (inputs, outputs) = (layer.inputs(), layer.outputs());
        let equations = LinearEquations {
            algebra: Faer,
            rows: &rows,
            loss: criterion.row_loss(),
            form: Form::Dual,
            inputs,
            outputs,
        };
        let mut gradient = vec![0.0; self.roles.len()];
        equations.evaluate(layer.parameters(), &mut gradient, None, &mut vec![0.0; 2 * equations.memory(false)])?;
        Ok(gradient)
    }

    fn fit(&self, criterion: &Criterion, gamma: f64) -> Result<Solution<f64>> {
        closed_form(
            Penalty::L2,
            self.roles.iter().copied(),
            self.machine.layer.parameters(),
            &self.gradient(criterion, gamma)?,
        )
    }
}
