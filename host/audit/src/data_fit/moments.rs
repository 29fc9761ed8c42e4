use rayon::prelude::*;
use weightspill_model::{Dataset, Model};

/// A summary of one feature over the rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moments {
    pub count: f64,
    /// Sums are taken about a first value, so that a large mean costs the deviation no digits.
    origin: f64,
    sum: f64,
    squares: f64,
    pub least: f64,
    pub most: f64,
    /// The rows above zero less those below, and those within rounding of it.
    pub sign_balance: f64,
    pub zeros: f64,
}

impl Moments {
    pub fn of_features(model: &Model, data: &Dataset) -> Vec<Self> {
        const BLOCKS_A_TASK: usize = 64;
        let (width, mut first_row) = (model.features.width(), Vec::new());
        model.features.evaluate(data.rows_from(0).take(1), &mut first_row);
        let empty = |&origin| Self {
            count: 0.0,
            origin,
            sum: 0.0,
            squares: 0.0,
            least: origin,
            most: origin,
            sign_balance: 0.0,
            zeros: 0.0,
        };
        let empty: Vec<Self> = first_row.iter().map(empty).collect();
        let summarise = |first: usize| {
            let mut columns = empty.clone();
            for block in first..data.block_count().min(first + BLOCKS_A_TASK) {
                for row in model.features_of(data, block).chunks_exact(width) {
                    columns.iter_mut().zip(row).for_each(|(column, &value)| column.add(value));
                }
            }
            columns
        };
        let parts: Vec<_> = (0..data.block_count()).into_par_iter().step_by(BLOCKS_A_TASK).map(summarise).collect();
        parts
            .iter()
            .fold(empty, |totals, part| totals.into_iter().zip(part).map(|(total, own)| total.merged(own)).collect())
    }

    #[inline]
    fn add(&mut self, value: f64) {
        const ROUNDING: f64 = 1e-4;
        let offset = value - self.origin;
        self.count += 1.0;
        self.sum += offset;
        self.squares += offset * offset;
        self.least = if value < self.least { value } else { self.least };
        self.most = if value > self.most { value } else { self.most };
        self.sign_balance += f64::from(i8::from(value > ROUNDING) - i8::from(value < -ROUNDING));
        self.zeros += f64::from(value.abs() <= ROUNDING);
    }

    fn merged(self, other: &Self) -> Self {
        Self {
            count: self.count + other.count,
            origin: self.origin,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            sign_balance: self.sign_balance + other.sign_balance,
            zeros: self.zeros + other.zeros,
        }
    }

    pub fn mean(&self) -> f64 {
        self.origin + self.sum / self.count
    }

    pub fn deviation(&self) -> f64 {
        (self.squares / self.count - (self.sum / self.count).powi(2)).max(0.0).sqrt()
    }
}
