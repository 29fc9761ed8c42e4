//! Choosing a distillation's queries, and asking them.

use weightspill_core::Random;
use weightspill_core::algebra::add_scaled;
use weightspill_core::extract::{Access, Interface, Oracle, Refusal};
use weightspill_learn::distill::Lesson;
use weightspill_learn::train::{Examples, Normalise, Scaling, random_for, shuffled};
use weightspill_model::progress::Progress;

use super::answers::Meaning;
use super::{Distilling, Plan};

/// The most outputs whose gradients are asked for at one input.
const MOST_GRADIENTS: usize = 16;
/// The most numbers that are kept of inputs and gradients.
const MOST_NUMBERS: usize = 1 << 28;
/// SmoothGrad's noisy copies of an input, as in the paper.
const SMOOTHING_SAMPLES: usize = 10;
/// A batch is this share of those before it, so a device that refuses one at its limit loses little.
const GROWTH: usize = 16;

/// Where queries come from.
pub(super) struct Source<'a> {
    rows: &'a [f64],
    order: Vec<usize>,
    pub scaling: Scaling,
    bounds: [f64; 2],
    is_gaussian: bool,
    random: Random,
}

impl<'a> Source<'a> {
    pub fn new(rows: &'a [f64], seed: u64, how: &Distilling, interface: &Interface<f64>, axes: &[usize]) -> Self {
        let (Interface { inputs, bounds: bounds @ [low, high], .. }, mut random) = (*interface, random_for(seed, 7, 0));
        let is_bounded = low.is_finite() && high.is_finite();
        let scaling = match rows.len() / inputs {
            2.. => Scaling::fit(
                &rows.iter().map(|&value| value as f32).collect::<Vec<_>>(),
                axes,
                1.0,
                Normalise::Standardise,
            ),
            _ if is_bounded => Scaling {
                centres: vec![low.midpoint(high) as f32; inputs],
                factors: vec![(4.0 / (high - low)) as f32; inputs],
            },
            _ => Scaling { centres: vec![0f64.clamp(low, high) as f32; inputs], factors: vec![1.0; inputs] },
        };
        let order = shuffled(rows.len() / inputs, &mut random);
        Self { rows, order, scaling, bounds, is_gaussian: how.is_gaussian || rows.is_empty(), random }
    }

    /// How many of the first queries are real rows.
    pub fn real_rows(&self) -> usize {
        if self.is_gaussian { 0 } else { self.order.len() }
    }

    fn row(&self, number: usize) -> &'a [f64] {
        let width = self.scaling.centres.len();
        &self.rows[self.order[number] * width..][..width]
    }

    /// Adds noise, in units of the inputs' own deviations.
    fn blur(&mut self, point: &mut [f64], deviation: f64) {
        for (value, &factor) in point.iter_mut().zip(&self.scaling.factors) {
            *value = (*value + deviation * self.random.normal::<f64>() / f64::from(factor))
                .clamp(self.bounds[0], self.bounds[1]);
        }
    }

    /// Each real row once, and then noisy blends of two.
    pub fn point(&mut self, number: usize) -> Vec<f64> {
        if number < self.real_rows() {
            return self.row(number).to_vec();
        }
        let mut point: Vec<f64> = self.scaling.centres.iter().map(|&centre| centre.into()).collect();
        if !self.is_gaussian {
            let [first, second] = [(); 2].map(|()| self.random.below(self.order.len()));
            point.copy_from_slice(self.row(first));
            weightspill_core::algebra::blend(&mut point, 0.25 + 0.25 * self.random.signed::<f64>(), self.row(second));
        }
        self.blur(&mut point, if self.is_gaussian { 1.0 } else { 0.25 });
        point
    }
}

/// What the victim said of one input.
struct Said {
    point: Vec<f64>,
    values: Vec<f64>,
    /// For some outputs, each sample's value of it and its gradient.
    gradients: Vec<(usize, Samples)>,
}

type Samples = Vec<(f64, Vec<f32>)>;

pub(super) struct Asked {
    said: Vec<Said>,
    /// Why the victim stopped answering, if it did.
    pub refusal: Option<Refusal>,
}

pub(super) fn ask(oracle: &mut dyn Oracle<f64>, plan: &Plan, how: &Distilling, source: &mut Source) -> Asked {
    let Interface { inputs: width, outputs, .. } = oracle.interface();
    let gradients = if plan.access.has_gradients() { outputs.min(MOST_GRADIENTS).min(plan.budget as usize) } else { 0 };
    let (is_smoothed, samples) = (how.smoothing > 0.0, if how.smoothing > 0.0 { SMOOTHING_SAMPLES } else { 1 });
    let cost = gradients * samples + usize::from(gradients == 0 || is_smoothed);
    let count = (plan.budget / cost as u64).min((MOST_NUMBERS / (width * (cost + 2))) as u64) as usize;
    let (mut said, progress) = (Vec::new(), Progress::start("queries", (count * cost) as u64));
    let mut ask_batch = |batch: usize, [first, rows]: [usize; 2]| {
        let points: Vec<f64> = (first..first + rows).flat_map(|number| source.point(number)).collect();
        let (mut values, mut slopes) =
            (vec![0.0; rows * outputs], vec![0.0; if gradients > 0 { points.len() } else { 0 }]);
        if (gradients == 0 || is_smoothed) && plan.access.has_values() {
            oracle.ask(&points, &mut values, None)?;
        }
        let mut found = vec![Vec::new(); rows];
        for output in (0..gradients).map(|turn| (batch * gradients + turn) % outputs) {
            found.iter_mut().for_each(|own| own.push((output, Vec::new())));
            for _ in 0..samples {
                let (mut near, mut there) = (points.clone(), vec![0.0; values.len()]);
                near.chunks_exact_mut(width)
                    .filter(|_| is_smoothed)
                    .for_each(|point| source.blur(point, how.smoothing));
                oracle.ask(&near, &mut there, Some((output, &mut slopes)))?;
                for ((own, there), slopes) in
                    found.iter_mut().zip(there.chunks_exact(outputs)).zip(slopes.chunks_exact(width))
                {
                    let sample = (there[output], slopes.iter().map(|&slope| slope as f32).collect());
                    own.last_mut().expect("it was just added").1.push(sample);
                }
                values = if is_smoothed { values } else { there };
            }
        }
        let each = points.chunks_exact(width).zip(values.chunks_exact(outputs)).zip(found);
        said.extend(each.map(|((point, values), gradients)| Said {
            point: point.to_vec(),
            values: values.to_vec(),
            gradients,
        }));
        progress.advance((rows * cost) as u64);
        Ok(())
    };
    let batch_from = |first: usize| (first < count).then(|| [first, (first / GROWTH).clamp(1, 256).min(count - first)]);
    let batches = std::iter::successors(batch_from(0), |[first, rows]| batch_from(first + rows));
    let refusal = batches.enumerate().try_for_each(|(batch, rows)| ask_batch(batch, rows)).err();
    Asked { said, refusal }
}

impl Asked {
    pub fn answered(&self) -> usize {
        self.said.len()
    }

    pub fn gradient_requests(&self) -> usize {
        self.said.iter().map(|said| said.gradients.len()).sum()
    }

    pub fn is_finite(&self) -> bool {
        let slopes = self
            .said
            .iter()
            .flat_map(|said| &said.gradients)
            .flat_map(|(_, samples)| samples)
            .flat_map(|(_, slopes)| slopes);
        self.said.iter().flat_map(|said| &said.values).all(|value| value.is_finite())
            && slopes.into_iter().all(|slope| slope.is_finite())
    }

    pub fn meaning(&self, plan: &Plan, how: &Distilling, outputs: usize) -> Meaning {
        let values: Vec<f64> =
            self.said.iter().filter(|_| plan.access.has_values()).flat_map(|said| &said.values).copied().collect();
        Meaning::of(&values, outputs, plan.access == Access::Label, plan.classifies, how.is_published)
    }

    /// In scaled inputs.
    pub fn lesson(&self, meaning: &Meaning, scaling: &Scaling, axes: &[usize], plan: &Plan) -> Lesson {
        let empty =
            Examples { inputs: Vec::new(), targets: Vec::new(), axes: axes.to_vec(), outputs: meaning.widths[1] };
        let (mut values, mut requests, mut gradients) = (empty.clone(), empty, Vec::new());
        for said in &self.said {
            let point = || said.point.iter().map(|&value| value as f32);
            if plan.access.has_values() {
                values.inputs.extend(point());
                values.targets.extend(meaning.targets(&said.values).iter().map(|&target| target as f32));
            }
            let of_score = |(output, samples): &(usize, Samples)| {
                let usable: Vec<_> = samples
                    .iter()
                    .filter_map(|(value, slopes)| Some((meaning.gradient_factor(*value)?, slopes)))
                    .collect();
                let mut mean = vec![0.0; said.point.len()];
                usable
                    .iter()
                    .for_each(|(factor, slopes)| add_scaled(&mut mean, (factor / usable.len() as f64) as f32, slopes));
                (!usable.is_empty()).then_some((*output, mean))
            };
            let own: Vec<(usize, Vec<f32>)> = said.gradients.iter().filter_map(of_score).collect();
            // What a softmax's logarithms share is taken off, of the victim's gradients and of the student's.
            let share = if meaning.is_softmax() { (own.len() as f32).recip() } else { 0.0 };
            let (mut shared, mut weights) = (vec![0.0; said.point.len()], vec![0.0; meaning.widths[1]]);
            for (output, slopes) in &own {
                add_scaled(&mut shared, share, slopes);
                weights[*output] = -share;
            }
            for (output, slopes) in own.iter().filter(|_| share < 1.0) {
                requests.inputs.extend(point());
                requests
                    .targets
                    .extend(weights.iter().enumerate().map(|(own, weight)| weight + f32::from(own == *output)));
                gradients.extend(
                    slopes
                        .iter()
                        .zip(&shared)
                        .zip(&scaling.factors)
                        .map(|((slope, shared), factor)| (slope - shared) / factor),
                );
            }
        }
        [&mut values, &mut requests].into_iter().for_each(|own| scaling.apply(&mut own.inputs));
        Lesson { values, loss: meaning.loss, requests, gradients }
    }
}
