//! What the check found, in the terms in which a model is trained again.

use weightspill_core::hyper::{FeatureMap, Objective, Range};
use weightspill_model::Body;
use weightspill_solve::Trainer;

use super::Subject;
use super::outcome::Recovery;
use super::weighting::{ClassWeights, Weighting};

#[derive(Clone, Debug)]
pub struct Recovered {
    pub objective: Objective,
    pub classifies: bool,
    /// `λ1` and `λ2`.
    pub strengths: [f64; 2],
    /// Their sum.
    pub total: Range,
    /// The ways to train it that the evidence leaves open. None without the rows, or where there is no solver.
    pub trainers: Vec<Trainer>,
}

impl Recovered {
    /// The estimate or, where any weak enough penalty gives this model, one well within those.
    pub fn strengths_to_refit(&self) -> Option<[f64; 2]> {
        let bounded = self.objective.penalty.terms().map(|is_used| if is_used { self.total.high / 10.0 } else { 0.0 });
        [self.strengths, bounded]
            .into_iter()
            .find(|own| (own[0] + own[1]).is_normal() && own.iter().all(|&one| one >= 0.0))
    }

    /// Whether its interval pins the strength within this factor, either way.
    pub fn is_within(&self, factor: f64) -> bool {
        self.total.high <= self.total.low * factor * factor && self.total.low > 0.0
    }

    pub(super) fn new(recovery: &Recovery, subject: Option<Subject>) -> Self {
        let (objective, all) = (recovery.objective, recovery.strengths);
        let strengths = match objective.penalty.terms() {
            [true, true] => [all.l1.estimate, all.l2.estimate],
            terms => terms.map(|is_used| if is_used { all.total.estimate } else { 0.0 }),
        };
        let is_solvable = !recovery.insensitive && objective.features != FeatureMap::KernelFeatures;
        let trainers = subject
            .filter(|subject| is_solvable && subject.model.can_run())
            .map_or(Vec::new(), |subject| trainers(recovery, subject));
        Self { objective, classifies: recovery.classifies, strengths, total: all.total, trainers }
    }
}

fn trainers(recovery: &Recovery, subject @ Subject { model, data, options }: Subject) -> Vec<Trainer> {
    let machine = if let Body::Kernel(machine) = &model.body { Some(machine) } else { None };
    let (loss, pairwise) = (recovery.objective.loss, machine.is_some_and(|machine| machine.pairwise));
    let tables: Vec<Vec<f64>> = if pairwise {
        let tried = ClassWeights::to_try(options.class_weights.as_ref()).into_iter();
        tried
            .filter(|tried| tried.scheme() == recovery.weighting)
            .filter_map(|tried| tried.by_class(model, Some(data)))
            .collect()
    } else {
        let all = if recovery.classifies { Weighting::all(subject, loss) } else { vec![Weighting::EQUAL] };
        all.into_iter()
            .filter(|weighting| weighting.scheme == recovery.weighting)
            .map(|weighting| weighting.table)
            .collect()
    };
    let each = tables.iter().flat_map(|table| recovery.intercepts.iter().map(move |&intercept| (table, intercept)));
    let kernel = machine.map(|machine| machine.kernel);
    each.map(|(table, intercept)| Trainer {
        class_weights: table.clone(),
        kernel,
        pairwise,
        ..Trainer::new(loss, model.body.outputs(), intercept)
    })
    .collect()
}
