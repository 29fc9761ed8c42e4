use crate::Real;

/// Seeded draws that are the same on every target.
#[derive(Clone, Debug)]
pub struct Random {
    source: fastrand::Rng,
    /// The polar method makes two draws at once.
    spare: Option<f32>,
}

impl Random {
    /// The sequence for this seed.
    pub fn new(seed: u64) -> Self {
        Self { source: fastrand::Rng::with_seed(seed), spare: None }
    }

    /// Another sequence, which can be cloned to replay it.
    pub fn fork(&mut self) -> Self {
        Self::new(self.source.u64(..))
    }

    /// A whole number under `limit`, which is not zero.
    pub fn below(&mut self, limit: usize) -> usize {
        self.source.u32(..limit as u32) as usize
    }

    /// Puts the items in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last + 1)));
    }

    /// Uniform from -1 to 1.
    pub fn signed<T: Real>(&mut self) -> T {
        T::of_single(2.0 * self.source.f32() - 1.0)
    }

    /// -1 or 1.
    pub fn sign<T: Real>(&mut self) -> T {
        if self.source.bool() { T::one() } else { -T::one() }
    }

    /// Standard normal.
    pub fn normal<T: Real>(&mut self) -> T {
        loop {
            if let Some(draw) = self.spare.take() {
                return T::of_single(draw);
            }
            let [first, second]: [f32; 2] = [self.signed(), self.signed()];
            let square = first * first + second * second;
            if square > 0.0 && square < 1.0 {
                let factor = Real::sqrt(-2.0 * Real::ln(square) / square);
                self.spare = Some(second * factor);
                return T::of_single(first * factor);
            }
        }
    }
}
