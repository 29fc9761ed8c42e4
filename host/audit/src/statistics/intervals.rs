//! Confidence intervals for shares, of rows that stand alone or come in groups.

use statrs::distribution::{Beta, Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

/// The chance that a 95% interval misses on one side.
pub const SIDE: f64 = 0.025;

/// The value that a standard normal exceeds with this chance.
pub fn normal_quantile(chance: f64) -> f64 {
    -Normal::standard().inverse_cdf(chance)
}

/// The exact interval for a share, each end of which misses with its own chance. The counts need not be whole.
pub fn clopper_pearson(hits: f64, trials: f64, [below, above]: [f64; 2]) -> [f64; 2] {
    let quantile = |a: f64, b: f64, share: f64| Beta::new(a, b).ok().map(|beta| beta.inverse_cdf(share));
    [
        quantile(hits, trials - hits + 1.0, below).unwrap_or(0.0),
        quantile(hits + 1.0, trials - hits, 1.0 - above).unwrap_or(1.0),
    ]
}

/// Wilson's bound on a share, `deviations` above it; below it, where they are negative.
pub fn wilson(share: f64, trials: f64, deviations: f64) -> f64 {
    let pull = deviations * deviations / trials;
    let spread = deviations * (share * (1.0 - share) / trials + pull / (4.0 * trials)).sqrt();
    ((share + pull / 2.0 + spread) / (1.0 + pull)).clamp(0.0, 1.0)
}

/// The least count that is not exceeded with at least this chance.
pub fn binomial_quantile(trials: u64, share: f64, chance: f64) -> u64 {
    Binomial::new(share, trials)
        .map_or(0, |counts| if counts.cdf(0) >= chance { 0 } else { counts.inverse_cdf(chance) })
}

/// Which of some rows belong together. Units are independent of each other, and their rows need not be.
#[derive(Clone, Debug)]
pub struct Units {
    /// Each row's, numbered from zero.
    pub of_rows: Vec<u32>,
    sizes: Vec<f64>,
}

impl Units {
    /// By these groups or, with none, each of so many rows alone.
    pub fn of(groups: &[u64], rows: usize) -> Self {
        if !groups.is_empty() {
            return Self::named(groups);
        }
        Self { of_rows: (0..rows as u32).collect(), sizes: vec![1.0; rows] }
    }

    /// They are numbered in the order of their names.
    pub fn named(names: &[u64]) -> Self {
        let mut sorted = names.to_vec();
        sorted.sort_unstable();
        let sizes = sorted.chunk_by(u64::eq).map(|own| own.len() as f64).collect();
        sorted.dedup();
        Self { of_rows: names.iter().map(|name| sorted.partition_point(|own| own < name) as u32).collect(), sizes }
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    pub fn rows(&self) -> usize {
        self.of_rows.len()
    }

    /// The variance of the rows' mean. Rows that are not given have the value zero.
    pub fn variance_of_mean(&self, values: impl Iterator<Item = (usize, f64)>) -> f64 {
        let (mut sums, count, rows) = (vec![0.0; self.count()], self.count() as f64, self.rows() as f64);
        values.for_each(|(row, value)| sums[self.of_rows[row] as usize] += value);
        let mean = sums.iter().sum::<f64>() / rows;
        let squares: f64 = sums.iter().zip(&self.sizes).map(|(sum, size)| (sum - mean * size).powi(2)).sum();
        squares / (rows * rows) * count / (count - 1.0).max(1.0)
    }

    /// What is left of a sample's size once its variance is known only from these units.
    pub fn trust(&self, chance: f64) -> f64 {
        // Past this, Student's quantile is the normal one to three digits.
        let student = StudentsT::new(0.0, 1.0, (self.count() as f64 - 1.0).clamp(1.0, 1e4)).expect("it is positive");
        (normal_quantile(chance) / student.inverse_cdf(chance)).powi(2)
    }

    /// How many independent rows would measure the share of these `hits` as well, after Korn and Graubard.
    pub fn effective_rows(&self, hits: &[usize]) -> f64 {
        let (rows, share) = (self.rows() as f64, hits.len() as f64 / self.rows() as f64);
        if self.count() == self.rows() {
            return rows;
        }
        // What they count for if each unit's rows are all alike, which is all that can be said without both outcomes.
        let least = rows * rows / self.sizes.iter().map(|size| size * size).sum::<f64>();
        let measured = share * (1.0 - share) / self.variance_of_mean(hits.iter().map(|&row| (row, 1.0)));
        if measured.is_nan() { least } else { (measured.min(rows) * self.trust(SIDE)).max(least) }
    }
}
