//! What an estimator concludes, before it is put into words.

use weightspill_core::Error;
use weightspill_core::hyper::{Estimate, Intercept, Objective, Range, Solution};

use super::weighting::Scheme;

pub(super) enum Outcome {
    Found(Box<Recovery>),
    /// No objective balances on these rows.
    NoFit,
    /// The attack ran, and why it settles nothing.
    Unclear {
        reason: String,
        advice: &'static str,
    },
    NeedsData,
    /// Why the attack does not apply.
    NotApplicable(String),
}

impl Outcome {
    pub fn unclear(reason: impl Into<String>, advice: &'static str) -> Self {
        Self::Unclear { reason: reason.into(), advice }
    }

    /// Whether it holds an objective and a strength, both well pinned.
    pub fn is_decisive(&self) -> bool {
        matches!(self, Self::Found(found) if found.rivals.is_empty() && found.strengths.total.pins_within(2.0))
    }

    /// Whether it is decisive, and on evidence that no doubt about the rows outweighs.
    pub fn is_certain(&self) -> bool {
        self.is_decisive() && matches!(self, Self::Found(found) if found.certain_of_rows)
    }
}

impl From<Recovery> for Outcome {
    fn from(recovery: Recovery) -> Self {
        Self::Found(Box::new(recovery))
    }
}

impl From<weightspill_learn::Error> for Outcome {
    fn from(error: weightspill_learn::Error) -> Self {
        match error {
            weightspill_learn::Error::Core(error) => error.into(),
            other => Self::NotApplicable(other.to_string()),
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error {
            Error::Underdetermined => {
                Self::unclear(error.to_string(), "A model this sparse shows only a lower bound on its penalty.")
            }
            Error::Singular => Self::NoFit,
            _ => {
                Self::unclear(error.to_string(), "Check that the rows are in the units that the model was trained on.")
            }
        }
    }
}

/// The penalty's strength, in the core's terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strengths {
    pub l1: Range,
    pub l2: Range,
    pub total: Range,
    pub l1_share: Range,
}

impl Strengths {
    /// From whatever gives the range of a function of the estimate.
    pub fn new(range: impl Fn(&dyn Fn(&Estimate) -> Range) -> Range) -> Self {
        let [l1, l2, total] =
            [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]].map(|factors| range(&|estimate| estimate.combination(factors)));
        Self { l1, l2, total, l1_share: range(&Estimate::l1_share) }
    }

    pub fn of(estimate: &Estimate) -> Self {
        Self::new(|quantity| quantity(estimate))
    }

    /// Each interval reaches at least this share of its estimate either way.
    pub fn no_narrower_than(self, share: f64) -> Self {
        let [l1, l2, total, l1_share] = [self.l1, self.l2, self.total, self.l1_share]
            .map(|range| range.covering(Range::around(range.estimate, share * range.estimate.abs())));
        Self { l1, l2, total, l1_share: Range { high: l1_share.high.min(1.0), ..l1_share } }
    }

    /// For a penalty with one term, whichever it is.
    pub fn single(strength: Range) -> Self {
        Self { l1: strength, l2: strength, total: strength, l1_share: Range { estimate: 0.5, low: 0.0, high: 1.0 } }
    }
}

pub(super) struct Recovery {
    pub objective: Objective,
    /// Whether the loss is a regressor's epsilon-insensitive one, which `objective` has as the hinge it is made of.
    pub insensitive: bool,
    pub classifies: bool,
    /// The modes that the evidence leaves open, the likeliest first.
    pub intercepts: Vec<Intercept>,
    pub weighting: Scheme,
    pub strengths: Strengths,
    /// The kernel's width, where the file left it out.
    pub gamma: Option<Range>,
    /// For a network: scikit-learn's `alpha` over `λ2` at each batch size that it may have had, by convention.
    pub batch_shares: Vec<(&'static str, Range)>,
    /// Each layer's name and own `λ2`.
    pub layers: Vec<(String, Range)>,
    /// Whether those are different penalties, which `strengths` only spans.
    pub differs_by_layer: bool,
    /// Other objectives that fit about as well.
    pub rivals: Vec<Objective>,
    pub method: &'static str,
    pub needs_data: bool,
    /// Whether the equations balance too well for these to be other rows, whatever else suggests so.
    pub certain_of_rows: bool,
    /// Whether a wide interval is the model's doing, and would be as wide for any attacker with this method.
    pub width_is_inherent: bool,
    pub notes: Vec<String>,
    /// The total strength at which the closed form balances best, and its misfit there.
    pub balance: Option<[f64; 2]>,
}

impl Recovery {
    pub fn new(objective: Objective, classifies: bool, strengths: Strengths, method: &'static str) -> Self {
        Self {
            objective,
            insensitive: false,
            classifies,
            intercepts: Vec::new(),
            weighting: Scheme::Equal,
            strengths,
            gamma: None,
            batch_shares: Vec::new(),
            layers: Vec::new(),
            differs_by_layer: false,
            rivals: Vec::new(),
            method,
            needs_data: true,
            certain_of_rows: false,
            width_is_inherent: false,
            notes: Vec::new(),
            balance: None,
        }
    }

    pub fn with_balance(self, plain: weightspill_core::Result<Solution<f64>>) -> Self {
        Self { balance: plain.ok().map(|plain| [plain.value[0] + plain.value[1], plain.misfit()]), ..self }
    }
}
