use candle_core::{Result, Tensor};

use weightspill_model::Link;
use weightspill_model::graph::Graph;

use crate::operators::log_softmax;

/// Each is a mean over the rows. Their order is part of a checkpoint's key, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// Of a softmax or, with one score, a sigmoid. The targets are probabilities.
    CrossEntropy,
    /// Of a sigmoid on each score.
    #[serde(skip)]
    Sigmoids,
    /// The mean over the outputs too.
    Squared,
}

impl Loss {
    /// The one that such a network is trained on.
    pub fn of(graph: &Graph, classifies: bool) -> Self {
        match graph.link() {
            _ if !classifies => Self::Squared,
            (Link::Sigmoid, scores) if graph.nodes[scores].size() > 1 => Self::Sigmoids,
            _ => Self::CrossEntropy,
        }
    }

    /// The sum over rows `[count, outputs]`, and its gradient in the scores times `share`.
    pub(crate) fn evaluate(self, scores: &Tensor, targets: &Tensor, share: f64) -> Result<[Tensor; 2]> {
        let outputs = scores.dim(1)? as f64;
        let (losses, slopes) = match self {
            Self::Squared => {
                let errors = (scores - targets)?;
                ((errors.sqr()? / outputs)?, (errors * (2.0 / outputs))?)
            }
            Self::CrossEntropy if outputs > 1.0 => {
                let logarithms = log_softmax(scores)?;
                ((&logarithms * targets)?.neg()?, (logarithms.exp()? - targets)?)
            }
            Self::CrossEntropy | Self::Sigmoids => {
                // Each side apart, so that a loss near zero keeps its digits.
                let falling = (targets / (scores.exp()? + 1.0)?)?;
                let rising = (targets.affine(-1.0, 1.0)? / (scores.neg()?.exp()? + 1.0)?)?;
                let tails = (scores.abs()?.neg()?.exp()? + 1.0)?.log()?;
                (((scores.relu()? - (scores * targets)?)? + tails)?, (rising - falling)?)
            }
        };
        // Slopes so small that arithmetic on them is slow become zero.
        Ok([losses.sum_all()?, slopes.affine(share, 1e-16)?.affine(1.0, -1e-16)?])
    }
}
