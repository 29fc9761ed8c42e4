//! The defences that change the loss on a batch's scores, which candle differentiates.

use candle_core::{D, DType, Result, Tensor};

use super::{Defence, DefenceKind};
use crate::operators::log_softmax;

/// With a column for each class, also where the network has one score for two.
pub(super) struct Batch {
    pub logarithms: Tensor,
    pub targets: Tensor,
}

impl Batch {
    pub fn new(scores: &Tensor, targets: &Tensor) -> Result<Self> {
        if scores.dim(1)? > 1 {
            return Ok(Self { logarithms: log_softmax(scores)?, targets: targets.clone() });
        }
        let scores = Tensor::cat(&[&scores.zeros_like()?, scores], 1)?;
        Self::new(&scores, &Tensor::cat(&[&targets.affine(-1.0, 1.0)?, targets], 1)?)
    }

    /// One of its runs of this many rows.
    pub fn part(&self, number: usize, rows: usize) -> Result<Self> {
        let part = |whole: &Tensor| whole.narrow(0, number * rows, rows);
        Ok(Self { logarithms: part(&self.logarithms)?, targets: part(&self.targets)? })
    }

    /// Each row's cross-entropy with these probabilities.
    fn against(&self, probabilities: &Tensor) -> Result<Tensor> {
        (&self.logarithms * probabilities)?.sum_keepdim(1)?.neg()
    }

    pub fn loss(&self) -> Result<Tensor> {
        self.against(&self.targets)?.mean_all()
    }

    /// The first `rows` are trained on. Any others are as [`super::Defender::widened`] lays them out.
    pub fn objective(&self, defence: Defence, rows: usize, epoch: u64, are_images: bool) -> Result<Tensor> {
        let (own, strength, classes) = (self.part(0, rows)?, f64::from(defence.strength), self.targets.dim(1)? as f64);
        let loss = own.loss()?;
        match defence.kind {
            DefenceKind::LabelSmoothing => {
                own.against(&own.targets.affine(1.0 - strength, strength / classes)?)?.mean_all()
            }
            DefenceKind::ConfidencePenalty => loss - (own.against(&own.logarithms.exp()?)?.mean_all()? * strength)?,
            DefenceKind::RelaxLoss if epoch.is_multiple_of(2) => (loss - strength)?.abs(),
            DefenceKind::RelaxLoss if loss.to_scalar::<f32>()? <= defence.strength => {
                own.flattening(defence.shape, are_images)
            }
            DefenceKind::MixupMmd => {
                let [inside, outside] =
                    [self.part(1, rows)?.logarithms.exp()?, self.part(2, rows)?.logarithms.detach().exp()?];
                loss + ((closeness(&inside, &inside)? - (closeness(&inside, &outside)? * 2.0)?)? * strength)?
            }
            DefenceKind::LossGap => &loss + ((&loss - self.part(1, rows)?.loss()?)?.abs()? * strength)?,
            _ => Ok(loss),
        }
    }

    /// RelaxLoss's pull towards an even spread over the wrong classes, with at most `most` on the true one.
    fn flattening(&self, most: f32, are_images: bool) -> Result<Tensor> {
        let (losses, others) = (self.against(&self.targets)?, self.targets.dim(1)? as f64 - 1.0);
        let kept = losses.neg()?.exp()?.minimum(f64::from(most))?;
        let spread = self.targets.affine(-1.0, 1.0)?.broadcast_mul(&kept.affine(-1.0 / others, 1.0 / others)?)?;
        let flat = self.against(&(self.targets.broadcast_mul(&kept)? + spread)?)?;
        if !are_images {
            return flat.mean_all();
        }
        let is_wrong = self.logarithms.argmax_keepdim(1)?.ne(&self.targets.argmax_keepdim(1)?)?.to_dtype(DType::F32)?;
        ((flat * is_wrong)? - losses)?.mean_all()
    }
}

/// The mean of `exp(-|a - b|² / 2)` over all pairs of rows: a term of the squared maximum mean discrepancy.
fn closeness(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let half_square = |rows: &Tensor| rows.sqr()?.sum_keepdim(D::Minus1)? * 0.5;
    left.matmul(&right.t()?)?
        .broadcast_sub(&half_square(left)?)?
        .broadcast_sub(&half_square(right)?.t()?)?
        .exp()?
        .mean_all()
}
