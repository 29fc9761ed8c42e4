use crate::algebra::{Algebra, scale};
use crate::error::require_shape;
use crate::{Error, Real, Result};

/// What training charged for one row with score `f` and target `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// `(f - y)² / 2`; classes are ±1.
    Squared,
    /// Cross-entropy of each score's sigmoid: two classes, or one against the rest.
    Logistic,
    /// Cross-entropy of the scores' softmax.
    Softmax,
    /// `max(0, 1 - y f)`, for `y` = ±1.
    Hinge,
    /// `max(0, 1 - y f)²`
    SquaredHinge,
}

impl Loss {
    /// The name in reports, in which softmax is a logistic loss.
    pub fn name(self) -> &'static str {
        match self {
            Self::Squared => "squared",
            Self::Logistic | Self::Softmax => "logistic",
            Self::Hinge => "hinge",
            Self::SquaredHinge => "squared-hinge",
        }
    }

    /// How many second derivatives a row has: softmax couples its scores, and the others do not.
    pub const fn pair_count(self, outputs: usize) -> usize {
        if matches!(self, Self::Softmax) { outputs * (outputs + 1) / 2 } else { outputs }
    }

    /// The two scores of each second derivative, the larger index first.
    pub(crate) fn pairs(self, outputs: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..outputs).flat_map(move |k| (if self == Self::Softmax { 0 } else { k }..=k).map(move |l| (k, l)))
    }
}

/// A loss, with how it reads targets and weighs rows.
#[derive(Clone, Copy, Debug)]
pub struct RowLoss<'a, T> {
    /// The loss.
    pub loss: Loss,
    /// Whether a row's target is one class index, and not one number a score. A single score is class 1's.
    pub classifies: bool,
    /// For each class, the weight of its rows in each score's loss; empty for equal weights.
    pub class_weights: &'a [T],
    /// Multiplies every row: `n / m` where `m` rows stand for the `n` that trained the model.
    pub scale: T,
}

impl<T: Real> RowLoss<'_, T> {
    /// An unweighted loss on real targets.
    pub fn regression(loss: Loss) -> Self {
        Self { loss, classifies: false, class_weights: &[], scale: T::one() }
    }

    /// An unweighted loss on class indices.
    pub fn classification(loss: Loss) -> Self {
        Self { classifies: true, ..Self::regression(loss) }
    }

    /// A row's target (±1 for a class) and weight in the loss of one score.
    #[inline]
    pub(crate) fn target(&self, targets: &[T], output: usize, outputs: usize) -> Result<(T, T)> {
        if !self.classifies {
            require_shape(targets.len() == outputs && self.loss == Loss::Squared)?;
            return Ok((targets[output], self.scale));
        }
        let class =
            targets.first().and_then(T::to_usize).filter(|&class| class < outputs.max(2)).ok_or(Error::Shape)?;
        let sign = if class == output + usize::from(outputs == 1) { T::one() } else { -T::one() };
        let weight = match self.class_weights {
            [] => T::one(),
            weights => *weights.get(class * outputs + output).ok_or(Error::Shape)?,
        };
        Ok((sign, weight * self.scale))
    }

    /// One row's loss.
    pub fn value(&self, algebra: impl Algebra<T>, scores: &[T], targets: &[T], weight: T) -> Result<T> {
        let (zero, one, half) = (T::zero(), T::one(), T::of(0.5));
        if self.loss == Loss::Softmax {
            let (class, class_weight) = self.class(targets, scores.len())?;
            return Ok((ln_sum_exp(algebra, scores) - scores[class]) * weight * class_weight);
        }
        scores.iter().enumerate().try_fold(zero, |sum, (output, &score)| {
            let (target, class_weight) = self.target(targets, output, scores.len())?;
            let short = (one - target * score).max(zero);
            let own = match self.loss {
                Loss::Squared => half * (score - target) * (score - target),
                Loss::Hinge => short,
                Loss::SquaredHinge => short * short,
                Loss::Logistic | Loss::Softmax => (-target * score).max(zero) + (one + (-score.abs()).exp()).ln(),
            };
            Ok(sum + own * weight * class_weight)
        })
    }

    /// Under softmax, a row's class and its weight.
    fn class(&self, targets: &[T], outputs: usize) -> Result<(usize, T)> {
        let (_, weight) = self.target(targets, 0, outputs)?;
        Ok((targets[0].to_usize().filter(|&class| class < outputs).ok_or(Error::Shape)?, weight))
    }

    /// Replaces a row's scores with the loss's derivatives in them, and writes the [`Loss::pair_count`] second ones.
    /// Given room for just one a score, it writes each score's own.
    pub fn differentiate(
        &self,
        algebra: impl Algebra<T>,
        scores: &mut [T],
        targets: &[T],
        weight: T,
        curvatures: &mut [T],
    ) -> Result<()> {
        let (zero, one, outputs) = (T::zero(), T::one(), scores.len());
        if self.loss == Loss::Softmax {
            return self.differentiate_softmax(algebra, scores, targets, weight, curvatures);
        }
        for (output, (score, curvature)) in scores.iter_mut().zip(curvatures).enumerate() {
            let (target, class_weight) = self.target(targets, output, outputs)?;
            let inside = target * *score < one;
            let (first, second) = match self.loss {
                Loss::Squared => (*score - target, one),
                Loss::Hinge if inside => (-target, zero),
                Loss::SquaredHinge if inside => ((one + one) * (*score - target), one + one),
                Loss::Hinge | Loss::SquaredHinge => (zero, zero),
                Loss::Logistic | Loss::Softmax => {
                    let wrong = (-target * *score).sigmoid();
                    (-target * wrong, wrong * (one - wrong))
                }
            };
            (*score, *curvature) = (first * weight * class_weight, second * weight * class_weight);
        }
        Ok(())
    }

    fn differentiate_softmax(
        &self,
        algebra: impl Algebra<T>,
        scores: &mut [T],
        targets: &[T],
        weight: T,
        curvatures: &mut [T],
    ) -> Result<()> {
        let (outputs, (class, class_weight)) = (scores.len(), self.class(targets, scores.len())?);
        let (weight, total) = (weight * class_weight, exponentiate_below(algebra, largest(scores), scores));
        scores.iter_mut().for_each(|score| *score /= total);
        if curvatures.len() == outputs {
            curvatures.iter_mut().zip(&*scores).for_each(|(own, &share)| *own = weight * share * (T::one() - share));
        } else {
            for (curvature, (k, l)) in curvatures.iter_mut().zip(self.loss.pairs(outputs)) {
                *curvature = weight * scores[k] * (if k == l { T::one() } else { T::zero() } - scores[l]);
            }
        }
        scores[class] -= T::one();
        scale(scores, weight);
        Ok(())
    }
}

fn largest<T: Real>(scores: &[T]) -> T {
    scores.iter().fold(T::neg_infinity(), |largest, &score| if score > largest { score } else { largest })
}

/// Replaces each score with `exp(score - top)`, and gives their sum.
fn exponentiate_below<T: Real>(algebra: impl Algebra<T>, top: T, scores: &mut [T]) -> T {
    scores.iter_mut().for_each(|score| *score -= top);
    algebra.exponentiate(T::one(), scores);
    scores.iter().fold(T::zero(), |total, &score| total + score)
}

/// `ln Σ exp(score)`, a few scores at a time on the stack.
fn ln_sum_exp<T: Real>(algebra: impl Algebra<T>, scores: &[T]) -> T {
    let (top, mut copy) = (largest(scores), [T::zero(); 16]);
    let add = |total: T, part: &[T]| {
        copy[..part.len()].copy_from_slice(part);
        total + exponentiate_below(algebra, top, &mut copy[..part.len()])
    };
    top + scores.chunks(16).fold(T::zero(), add).ln()
}
