use super::Loss;
use crate::Real;

/// The regularisation term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Penalty {
    /// `(λ2 / 2) |w|²`
    L2,
    /// `λ1 |w|₁`
    L1,
    /// Both.
    ElasticNet,
}

impl Penalty {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::L2 => "l2",
            Self::L1 => "l1",
            Self::ElasticNet => "elastic-net",
        }
    }

    /// Which of `λ1` and `λ2` it has.
    pub fn terms(self) -> [bool; 2] {
        [self != Self::L2, self != Self::L1]
    }
}

/// How training treated the intercepts.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Intercept {
    /// Fitted, and left out of the penalty.
    Free,
    /// The weight of one more feature with this constant value, as in LIBLINEAR.
    Penalised(f64),
    /// Held at zero.
    Absent,
}

/// What one parameter contributes to the equations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The penalty acts on the parameter divided by this scale.
    Penalised(f32),
    /// The loss's derivative in it is zero.
    Free,
    /// It gives no equation: it was not trained, its equation repeats others, or its row is missing.
    Silent,
}

impl Role {
    /// The penalty's derivative in a parameter, per unit of `λ1` and of `λ2`.
    #[inline]
    pub fn penalty_slopes<T: Real>(self, value: T) -> [T; 2] {
        match self {
            Self::Penalised(scale) => {
                let scale = T::of(scale.into());
                [value.sign() / scale, value / (scale * scale)]
            }
            Self::Free | Self::Silent => [T::zero(); 2],
        }
    }
}

/// The roles of the parameters of a [`crate::model::Linear`] layer.
pub fn roles(inputs: usize, outputs: usize, intercept: Intercept) -> impl Iterator<Item = Role> + Clone {
    let last = match intercept {
        Intercept::Free => Role::Free,
        Intercept::Penalised(scale) => Role::Penalised(f32::of(scale)),
        Intercept::Absent => Role::Silent,
    };
    (0..outputs).flat_map(move |_| core::iter::repeat_n(Role::Penalised(1.0), inputs).chain([last]))
}

/// What the loss is a function of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FeatureMap {
    /// The features themselves.
    Linear,
    /// Kernel values; L2 is `α'Kα`, and L1 is `|Kα|₁` as in the paper.
    Kernel,
    /// Kernel values as plain features, so that L1 is `|α|₁`: the kernel lasso.
    KernelFeatures,
    /// Hidden layers.
    Network,
}

/// A training algorithm. The paper's fourteen are values of this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Objective {
    /// What each row is charged.
    pub loss: Loss,
    /// What the weights are charged.
    pub penalty: Penalty,
    /// What the weights multiply.
    pub features: FeatureMap,
}

impl Objective {
    /// What `λ1` and `λ2` are multiplied by to give the hyperparameters as the paper writes this objective.
    pub fn paper_scale(self) -> [f64; 2] {
        match (self.loss, self.features) {
            (Loss::Squared, _) => [2.0, 1.0],
            (_, FeatureMap::Network) => [1.0, 1.0],
            _ => [1.0, 0.5],
        }
    }
}
