use crate::Real;

/// What turns scores into a model's answer. It is part of the function, so any attacker sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    /// The scores themselves.
    None,
    /// The logistic function of each.
    Sigmoid,
    /// Their softmax.
    Softmax,
}

impl Link {
    /// Replaces one row of scores with the answer.
    pub fn apply<T: Real>(self, scores: &mut [T]) {
        match self {
            Self::None => {}
            Self::Sigmoid => scores.iter_mut().for_each(|score| *score = score.sigmoid()),
            Self::Softmax => {
                let largest = scores.iter().copied().fold(T::neg_infinity(), T::max);
                scores.iter_mut().for_each(|score| *score = (*score - largest).exp());
                let total = scores.iter().fold(T::zero(), |total, &power| total + power);
                scores.iter_mut().for_each(|power| *power /= total);
            }
        }
    }

    /// Replaces one row's answer with the derivatives of one of its outputs in the scores.
    pub fn pull_back<T: Real>(self, answer: &mut [T], output: usize) {
        let chosen = answer[output];
        for (index, value) in answer.iter_mut().enumerate() {
            let own = if index == output { T::one() } else { T::zero() };
            *value = match self {
                Self::None => own,
                Self::Sigmoid => own * chosen * (T::one() - chosen),
                Self::Softmax => chosen * (own - *value),
            };
        }
    }
}
