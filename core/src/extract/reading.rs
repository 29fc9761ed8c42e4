use crate::Real;
use crate::algebra::first_largest;
use crate::model::Link;

/// How a victim's outputs come from scores that are piecewise linear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Reading {
    /// They are the scores.
    Scores,
    /// Each is the sigmoid of a score.
    Sigmoid,
    /// Two probabilities. The first is often one less the second, so neither is trusted near zero.
    Pair,
    /// Three or more probabilities.
    Softmax,
    /// The logarithms of a softmax.
    LogSoftmax,
    /// Sigmoids over their sum, as one-against-rest models give. The attack here sees only that they curve.
    NormalisedSigmoid,
}

impl Reading {
    /// What one row of outputs looks like. Only a victim's curvature can tell a sigmoid from scores in 0 to 1.
    pub(super) fn guess<T: Real>(outputs: &[T]) -> Self {
        let sums_to_one = |term: fn(T) -> T| {
            let total = outputs.iter().fold(T::zero(), |total, &output| total + term(output));
            // Wide enough for probabilities that were rounded, or computed in single precision.
            outputs.len() > 1 && (total - T::one()).abs() < T::of(2e-3)
        };
        match outputs.iter().all(|output| (T::zero()..=T::one()).contains(output)) {
            true if sums_to_one(|output| output) && outputs.len() == 2 => Self::Pair,
            true if sums_to_one(|output| output) => Self::Softmax,
            true => Self::Sigmoid,
            false if sums_to_one(Real::exp) => Self::LogSoftmax,
            false => Self::Scores,
        }
    }

    /// What outputs are that look like this at one point, and like `other` at another.
    pub(super) fn reconcile(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            _ if self.saturates() && other.saturates() => Self::Sigmoid,
            _ => Self::Scores,
        }
    }

    /// The link, which a logarithm or a division may follow.
    pub fn link(self) -> Link {
        match self {
            Self::Scores => Link::None,
            Self::Sigmoid | Self::NormalisedSigmoid => Link::Sigmoid,
            Self::Pair | Self::Softmax | Self::LogSoftmax => Link::Softmax,
        }
    }

    /// Replaces one row of scores with its outputs.
    pub fn apply<T: Real>(self, scores: &mut [T]) {
        if self == Self::NormalisedSigmoid {
            scores.iter_mut().for_each(|score| *score = score.min(T::zero()) - (T::one() + (-score.abs()).exp()).ln());
            return Link::Softmax.apply(scores);
        }
        if self != Self::LogSoftmax {
            return self.link().apply(scores);
        }
        let largest = scores[first_largest(scores)];
        let level = largest + scores.iter().fold(T::zero(), |total, &score| total + (score - largest).exp()).ln();
        scores.iter_mut().for_each(|score| *score -= level);
    }

    /// Whether large scores are lost in the outputs.
    pub fn saturates(self) -> bool {
        !matches!(self, Self::Scores | Self::LogSoftmax)
    }

    /// Replaces outputs with their scores, which under a softmax are relative to the `reference` class. Returns how
    /// much that magnifies an absolute error, and infinity where nothing is left of them.
    pub(super) fn invert<T: Real>(self, outputs: &mut [T], reference: usize) -> T {
        let (one, mut magnification) = (T::one(), T::one());
        if self.saturates() {
            for output in outputs.iter_mut() {
                let rest = if self == Self::Sigmoid { one - *output } else { one };
                if *output <= T::zero() || rest <= T::zero() {
                    return T::infinity();
                }
                magnification = magnification.max(one / (*output * rest));
                *output = (*output / rest).ln();
            }
        }
        if self.link() == Link::Softmax {
            let level = outputs[reference];
            outputs.iter_mut().for_each(|score| *score -= level);
        }
        magnification
    }
}
