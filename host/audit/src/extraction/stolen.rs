//! What an attack recovered, as plain dense layers.

use weightspill_core::Real;
use weightspill_core::algebra::{Algebra, dot, scale};
use weightspill_core::extract::{Access, DenseOracle, Gradients, Interface, Oracle, Reading, Recovered, Replica};
use weightspill_core::model::{Activation, Dense};
use weightspill_model::{Layer, Link};
use weightspill_solve::Faer;

use super::frame::Frame;

/// For each output, its weights and then its bias.
pub(super) type Rows = Vec<Vec<f64>>;

#[derive(Clone, Debug)]
pub struct Stolen {
    /// With ReLU between each two.
    pub(super) layers: Vec<Rows>,
    pub reading: Reading,
    /// Whether the victim, and so the copy, computes in single precision.
    pub is_single: bool,
    /// The units found in each hidden layer. The last may have more, which carry a linear part.
    pub hidden: Vec<usize>,
}

fn planes(replica: Replica<f64>) -> Rows {
    replica.units().map(|unit| unit.normal.iter().copied().chain([unit.bias()]).collect()).collect()
}

impl Stolen {
    pub(super) fn one_against_rest(scores: Rows, frame: &Frame, is_single: bool) -> Self {
        Self { layers: vec![scores], reading: Reading::NormalisedSigmoid, is_single, hidden: Vec::new() }
            .unframed(frame)
    }

    fn unframed(mut self, frame: &Frame) -> Self {
        for (bias, weights) in self.layers[0].iter_mut().filter_map(|row| row.split_last_mut()) {
            frame.unframe(weights, bias);
        }
        self
    }

    pub(super) fn new(recovered: &Recovered<f64>, frame: &Frame, is_single: bool) -> Self {
        let (last, mut layers): (_, Vec<Rows>) = (recovered.last, recovered.first.map(planes).into_iter().collect());
        let linear = |output| (last.linear(output).0.to_vec(), last.linear(output).1);
        let mut scores: Rows =
            (0..last.outputs()).map(|output| last.units().map(|unit| unit.weights[output]).collect()).collect();
        let mut hidden = planes(last);
        for output in 0..last.outputs() {
            match linear(output).0 {
                slopes if last.width() == 0 => scores[output] = slopes,
                // `z = relu(z) - relu(-z)`
                slopes if slopes.iter().any(|&slope| slope != 0.0) => {
                    for sign in [1.0, -1.0] {
                        hidden.push(slopes.iter().map(|slope| sign * slope).chain([0.0]).collect());
                        (0..)
                            .zip(&mut scores)
                            .for_each(|(other, row)| row.push(if other == output { sign } else { 0.0 }));
                    }
                }
                _ => {}
            }
        }
        (0..).zip(&mut scores).for_each(|(output, row)| row.push(linear(output).1));
        if recovered.reading.link() == Link::Softmax {
            // A softmax hides what its scores share, and a penalty leaves them sharing nothing.
            for column in 0..scores[0].len() {
                let mean = scores.iter().map(|row| row[column]).sum::<f64>() / scores.len() as f64;
                scores.iter_mut().for_each(|row| row[column] -= mean);
            }
        }
        layers.extend([hidden, scores].into_iter().filter(|rows| !rows.is_empty()));
        let hidden =
            recovered.first.into_iter().chain([last]).map(|layer| layer.width()).filter(|&width| width > 0).collect();
        Self { layers, reading: recovered.reading, is_single, hidden }.unframed(frame)
    }

    /// Whether its outputs do not depend on its inputs.
    pub fn is_blank(&self) -> bool {
        self.layers[0].iter().all(|row| row[..row.len() - 1].iter().all(|&weight| weight == 0.0))
    }

    /// As they are written, in the victim's precision.
    pub fn layers(&self) -> Vec<Layer> {
        let stored = |value: &f64| if self.is_single { f64::from(*value as f32) } else { *value };
        let layer = |rows: &Rows| {
            let parts = || rows.iter().filter_map(|row| row.split_last());
            let weights: Vec<f64> = parts().flat_map(|(_, weights)| weights).map(stored).collect();
            Layer::new(&weights, &parts().map(|(bias, _)| stored(bias)).collect::<Vec<_>>()).expect("no layer is empty")
        };
        self.layers.iter().map(layer).collect()
    }

    /// Queries leave each unit's scale open. An L2 penalty settles it: what goes in is as long as what comes out.
    pub(super) fn balance(&mut self, with_biases: bool) {
        for _ in 0..if self.layers.len() > 2 { 200 } else { 1 } {
            for index in 1..self.layers.len() {
                let (before, after) = self.layers.split_at_mut(index);
                for (unit, row) in before[index - 1].iter_mut().enumerate() {
                    let weights = &row[..row.len() - usize::from(!with_biases)];
                    let outgoing: f64 = after[0].iter().map(|row| row[unit] * row[unit]).sum();
                    let factor = Some((outgoing / dot(weights, weights)).powf(0.25))
                        .filter(|factor| factor.is_normal())
                        .unwrap_or(1.0);
                    scale(row, factor);
                    after[0].iter_mut().for_each(|row| row[unit] /= factor);
                }
            }
        }
    }

    /// Its outputs for some rows, as a runtime would compute them, and any gradients of its scores.
    pub(super) fn answer(&self, points: &[f64], gradients: Gradients<f64>) -> Vec<f64> {
        if self.is_single { self.answer_in::<f32>(points, gradients) } else { self.answer_in::<f64>(points, gradients) }
    }

    fn answer_in<T: Real>(&self, points: &[f64], gradients: Gradients<f64>) -> Vec<f64>
    where
        Faer: Algebra<T>,
    {
        let narrowed = |values: &mut dyn Iterator<Item = &f64>| values.map(|&value| T::of(value)).collect::<Vec<_>>();
        let widths: Vec<usize> =
            [self.layers[0][0].len() - 1].into_iter().chain(self.layers.iter().map(Vec::len)).collect();
        let (parameters, activations) =
            (narrowed(&mut self.layers.iter().flatten().flatten()), vec![Activation::Relu; widths.len() - 2]);
        let interface = Interface::unbounded(widths[0], widths[widths.len() - 1], Access::Gradient);
        let mut oracle = DenseOracle {
            algebra: Faer,
            network: Dense::new(&parameters, &widths, &activations).expect("the widths are the layers' own"),
            link: Link::None,
            interface,
            scratch: &mut vec![T::zero(); 512 * Dense::<T>::units(&widths)],
        };
        let mut values = vec![T::zero(); points.len() / widths[0] * interface.outputs];
        let mut slopes = vec![T::zero(); gradients.as_ref().map_or(0, |(_, gradients)| gradients.len())];
        let wanted = gradients.as_ref().map(|(output, _)| (*output, &mut slopes[..]));
        oracle.ask(&narrowed(&mut points.iter()), &mut values, wanted).expect("the sizes are the layers' own");
        gradients
            .into_iter()
            .flat_map(|(_, gradients)| gradients)
            .zip(slopes)
            .for_each(|(out, slope)| *out = slope.widen());
        values.chunks_exact_mut(interface.outputs).for_each(|scores| self.reading.apply(scores));
        values.into_iter().map(T::widen).collect()
    }
}
