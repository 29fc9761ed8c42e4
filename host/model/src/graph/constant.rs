use std::sync::Arc;

/// Weights, or any other tensor that does not depend on the input.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    pub name: String,
    pub shape: Vec<usize>,
    /// Row-major real values.
    pub values: Arc<[f32]>,
    /// Where the file holds integers, the size of one step at each value.
    pub steps: Option<Arc<[f32]>>,
}

impl Constant {
    pub fn new(name: &str, shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> Self {
        Self {
            name: name.to_owned(),
            shape,
            values: values.into_iter().map(|value| value as f32).collect(),
            steps: None,
        }
    }

    /// Reads its values as integers: `(value - zero) · scale`, with one of each for the tensor or for each place on
    /// `axis`. `None` if their counts fit neither.
    pub fn dequantised(&self, scales: &[f32], zeros: &[f32], axis: usize) -> Option<Self> {
        let inner: usize = self.shape.iter().skip(axis + 1).product();
        let fits = |count: usize| count == 1 || self.shape.get(axis) == Some(&count);
        if !fits(scales.len()) || !(zeros.is_empty() || fits(zeros.len())) {
            return None;
        }
        let at =
            |values: &[f32], index: usize| if values.is_empty() { 0.0 } else { values[index / inner % values.len()] };
        let values = self
            .values
            .iter()
            .enumerate()
            .map(|(index, value)| (value - at(zeros, index)) * at(scales, index))
            .collect();
        Some(Self {
            values,
            steps: Some((0..self.values.len()).map(|index| at(scales, index)).collect()),
            ..self.clone()
        })
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        let permuted = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        self.gathered(permuted(&self.shape), 0, &permuted(&strides(&self.shape)))
    }

    /// A view of this `shape`, which starts at `first` and moves through the values by `strides`, which wrap
    /// to go backwards.
    pub(super) fn gathered(&self, shape: Vec<usize>, first: usize, strides: &[usize]) -> Self {
        let mut places = vec![first];
        for (&size, &stride) in shape.iter().zip(strides) {
            places = places
                .iter()
                .flat_map(|&place| (0..size).map(move |index| place.wrapping_add(index.wrapping_mul(stride))))
                .collect();
        }
        let pick = |values: &Arc<[f32]>| places.iter().map(|&place| values[place]).collect();
        Self { name: self.name.clone(), shape, values: pick(&self.values), steps: self.steps.as_ref().map(pick) }
    }
}

/// The distance between neighbours on each axis of a row-major tensor.
pub(super) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}
