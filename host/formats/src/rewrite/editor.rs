//! Telling which of a file's arrays hold a model's weights, by their values, and changing them.

use std::collections::HashSet;

use weightspill_core::algebra::largest_size;
use weightspill_core::defend::Rounding;
use weightspill_model::graph::Graph;
use weightspill_model::{Body, Change, KernelMachine, Layer};

use crate::array::{Array, transposed};
use crate::layers;

#[derive(Default)]
pub(crate) struct Editor {
    /// Each trained tensor's sizes, and its grid. Rounding needs no layout.
    roundings: Vec<(HashSet<u32>, Rounding)>,
    /// Each way that a file may lay out the old values, and the new ones likewise.
    swaps: Vec<(Vec<f64>, Vec<f64>)>,
    /// The old and the new number of support vectors.
    pub supports: Option<[usize; 2]>,
}

fn key(value: f64) -> u32 {
    (value.abs() as f32).to_bits()
}

fn negated(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| -value).collect()
}

fn layouts_of_layer(layer: &Layer) -> Vec<Vec<f64>> {
    let mut layouts = Vec::new();
    for (tensor, width) in layer.tensors().into_iter().zip([layer.inputs(), 1]) {
        // A one-against-rest wrapper stores each row apart.
        let rows = tensor.values.chunks_exact(width).filter(|_| (2..=1000).contains(&layer.outputs()));
        for values in [&tensor.values[..]].into_iter().chain(rows) {
            // skl2onnx stores a two-class model as the rows `[-w, w]`.
            let mirrored: Vec<f64> =
                values.chunks_exact(width).flat_map(|row| [negated(row), row.to_vec()].concat()).collect();
            layouts.extend([values.to_vec(), transposed(values, width), transposed(&mirrored, width), mirrored]);
        }
    }
    layouts
}

/// Weights `[height, width, in, out]` are also stored with the outputs first, and with the window last.
fn layouts_of_graph(graph: &Graph) -> Vec<Vec<f64>> {
    let mut layouts = Vec::new();
    for (node, constant) in graph.trained().filter(|&(node, _)| graph.nodes[node].op.is_layer()) {
        let [weights, biases] = graph.layer(node).tensors().map(|tensor| tensor.values);
        let width = weights.len() / biases.len();
        if let [_, _, channels, _] = constant.shape[..] {
            layouts.push(weights.chunks_exact(width).flat_map(|filter| transposed(filter, channels)).collect());
        }
        layouts.extend([transposed(&weights, width), weights, biases]);
    }
    layouts
}

fn layouts_of_machine(machine: &KernelMachine) -> Vec<Vec<f64>> {
    let ((packed, counts), intercepts) =
        (layers::packed_coefficients(machine), machine.layer.intercepts().collect::<Vec<_>>());
    let by_support = transposed(&packed, machine.layer.inputs());
    vec![machine.supports.clone(), counts, negated(&packed), packed, by_support, negated(&intercepts), intercepts]
}

impl Editor {
    pub fn new(old: &Body, change: &Change) -> Self {
        let (old, new, supports) = match (old, change, old.head()) {
            (_, Change::Round(grid), _) => {
                let tensors = old.tensors().into_iter();
                let roundings = tensors
                    .map(|tensor| (tensor.values.iter().map(|&value| key(value)).collect(), grid.of(&tensor)))
                    .collect();
                return Self { roundings, ..Self::default() };
            }
            (Body::Kernel(old), Change::Refit(Body::Kernel(new)), _) => {
                (layouts_of_machine(old), layouts_of_machine(new), Some([old.layer.inputs(), new.layer.inputs()]))
            }
            (_, Change::Refit(Body::Linear(new)), Some(head)) => (layouts_of_layer(&head), layouts_of_layer(new), None),
            (Body::Linear(old), Change::Retrain(new), _) => {
                (layouts_of_layer(old), layouts_of_layer(&new.layer(new.output())), None)
            }
            (_, Change::Retrain(new), _) => {
                (old.graph().as_ref().map_or(Vec::new(), layouts_of_graph), layouts_of_graph(new), None)
            }
            _ => return Self::default(),
        };
        Self { swaps: old.into_iter().zip(new).collect(), supports, ..Self::default() }
    }

    /// What these values become; `None` if they are no weights, or stay.
    pub fn edited(&self, values: &[f64]) -> Option<Vec<f64>> {
        let is_same = |old: &[f64]| {
            old.len() == values.len() && old.iter().zip(values).all(|(old, own)| *old as f32 == *own as f32)
        };
        let swapped = self.swaps.iter().find(|(old, _)| is_same(old)).map(|(_, new)| new.clone());
        let rounded = || {
            let (_, grid) = self
                .roundings
                .iter()
                .find(|(sizes, _)| values.iter().all(|&value| value == 0.0 || sizes.contains(&key(value))))?;
            Some(values.iter().map(|&value| grid.round(value)).collect())
        };
        swapped.or_else(rounded).filter(|new| new != values)
    }

    /// Likewise, with the axis of any support vectors resized.
    pub fn edited_array(&self, array: &Array) -> Option<Array> {
        let (numbers, mut shape) = (self.edited(&array.numbers)?, array.shape.clone());
        if let Some([old, new]) = self.supports.filter(|_| numbers.len() != array.numbers.len()) {
            *shape.iter_mut().find(|size| **size == old)? = new;
        }
        Some(Array { shape, numbers, texts: Vec::new() })
    }
}

/// Whether `new` is `old` with this change, as nearly as its file can hold it.
pub(super) fn is_made(old: &Body, change: &Change, new: &Body) -> bool {
    let (found, step) = (new.tensors(), |tensors: &[weightspill_model::Trained]| {
        tensors.iter().fold(0.0, |most, tensor| tensor.step.max(most))
    });
    let is_near = |found: &[f64], wanted: &[f64], step: f64| {
        let slack = step + 1e-6 * largest_size(wanted);
        found.len() == wanted.len()
            && found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= slack + 4e-3 * wanted.abs())
    };
    if let Change::Retrain(wanted) = change {
        let [wanted, found] =
            [Some(wanted.clone()), new.graph()].map(|graph| graph.map_or(Vec::new(), |own| Body::Graph(own).tensors()));
        return wanted.len() == found.len()
            && wanted.iter().zip(&found).all(|(wanted, found)| is_near(&found.values, &wanted.values, found.step));
    }
    let Change::Refit(wanted) = change else {
        let is_kept = |(old, new): (&weightspill_model::Trained, &weightspill_model::Trained)| {
            let grid = if let Change::Round(grid) = change { grid.of(old) } else { Rounding::F64 };
            // A file may hold an intercept as the sum of two, which then stays as it is.
            old.is_intercept
                || is_near(
                    &new.values,
                    &old.values.iter().map(|&value| grid.round(value)).collect::<Vec<_>>(),
                    new.step,
                )
        };
        return old.tensors().len() == found.len() && old.tensors().iter().zip(&found).all(is_kept);
    };
    // LIBSVM's files list the support vectors in an order of their own.
    let sorted = |layer: Layer| {
        let mut values = layer.parameters().to_vec();
        if matches!(new, Body::Kernel(_)) {
            values.sort_by(f64::total_cmp);
        }
        values
    };
    new.head()
        .zip(wanted.head())
        .is_some_and(|(head, wanted)| is_near(&sorted(head), &sorted(wanted), step(&found[found.len() - 2..])))
}
