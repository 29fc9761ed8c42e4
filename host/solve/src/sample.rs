use weightspill_core::hyper::Block;
use weightspill_core::{Matrix, Random};
use weightspill_model::{Dataset, Labels};

/// Rows of features in memory, with their targets.
#[derive(Clone, Debug)]
pub struct Sample {
    pub features: Vec<f64>,
    pub width: usize,
    pub labels: Labels,
    pub targets: Vec<f64>,
    /// Empty for equal weights.
    pub weights: Vec<f64>,
}

impl Sample {
    /// These features, with the targets and weights of `data`.
    pub fn new(features: Vec<f64>, data: &Dataset) -> Self {
        let targets = data.rows_from(0).flat_map(|row| data.targets(row)).copied().collect();
        let weights = data.rows_from(0).take_while(|_| data.is_weighted()).map(|row| data.weight(row)).collect();
        Self { width: features.len() / data.rows(), features, labels: data.labels.clone(), targets, weights }
    }

    pub fn rows(&self) -> usize {
        self.features.len() / self.width
    }

    pub fn block(&self) -> Block<'_, f64> {
        let (features, targets) =
            (Matrix::new(&self.features, self.width), Matrix::new(&self.targets, self.labels.width()));
        Block { weights: &self.weights, ..Block::new(features, targets) }
    }

    pub fn to_dataset(&self) -> Dataset {
        Dataset::of_block(self.block(), self.labels.clone())
    }

    pub fn pick(&self, rows: &[usize]) -> Self {
        let picked = |values: &[f64]| {
            let width = values.len() / self.rows();
            let mut picked = Vec::with_capacity(rows.len() * width);
            rows.iter().for_each(|row| picked.extend_from_slice(&values[row * width..][..width]));
            picked
        };
        let [features, targets, weights] = [&self.features, &self.targets, &self.weights].map(|values| picked(values));
        Self { features, width: self.width, labels: self.labels.clone(), targets, weights }
    }

    /// These rows and then the others.
    pub fn joined(&self, others: &Self) -> Self {
        let is_weighted = !(self.weights.is_empty() && others.weights.is_empty());
        let weights = [self, others].into_iter().flat_map(|own| (0..own.rows()).map(|row| own.block().weight(row)));
        Self {
            features: [&self.features[..], &others.features].concat(),
            targets: [&self.targets[..], &others.targets].concat(),
            weights: weights.take_while(|_| is_weighted).collect(),
            width: self.width,
            labels: self.labels.clone(),
        }
    }

    /// The rows' places, in a random order.
    pub fn shuffled(&self, seed: u64) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rows()).collect();
        Random::new(seed).shuffle(&mut order);
        order
    }

    /// The same, with those that are of some kind and the others in turn, for as long as both last.
    pub fn alternating(&self, seed: u64, is_first: impl Fn(usize) -> bool) -> Vec<usize> {
        let (first, second): (Vec<usize>, Vec<usize>) = self.shuffled(seed).into_iter().partition(|&row| is_first(row));
        (0..self.rows()).flat_map(|turn| [first.get(turn), second.get(turn)]).flatten().copied().collect()
    }

    /// The rows to train on and to score, in one of so many folds. Each class is spread evenly over them.
    pub fn fold(&self, fold: usize, folds: usize, seed: u64) -> [Self; 2] {
        let mut order = self.shuffled(seed);
        if let Labels::Classes(_) = self.labels {
            order.sort_by_key(|&row| self.targets[row] as usize);
        }
        [false, true].map(|is_scored| {
            let own = order.iter().enumerate().filter(|(place, _)| (place % folds == fold) == is_scored);
            let mut rows: Vec<usize> = own.map(|(_, &row)| row).collect();
            rows.sort_unstable();
            self.pick(&rows)
        })
    }
}
