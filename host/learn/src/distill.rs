//! Training a student on a victim's answers, and on its gradients as Milli et al. do.
//!
//! The gradient loss is `|r|²`, where `r` is the student's gradient in its input less the victim's. Its gradient in the
//! weights is twice that of the student's slope along `r`, and a slope is a difference of two outputs. So any network
//! needs first derivatives alone. The two points lie well apart, which also moves the kinks between them.

use candle_core::Tensor;
use weightspill_core::algebra::{distance, norm};
use weightspill_model::graph::Graph;
use weightspill_model::progress::Progress;

use crate::backend::fuse;
use crate::train::{Examples, Init, Learner, Loss, Optimiser, Rule, Schedule, Start, bytes_to_train, random_for};
use crate::{Backend, Error, Result, Wanted};

pub const BATCH: usize = 64;
/// The first distance of the two points from a query, as a share of a usual input's length. It falls with the rate.
const REACH: f64 = 0.4;
const RATE: f32 = 3e-3;
/// Beside gradients, this is the weight of the outputs' loss.
const OUTPUTS_WEIGHT: f64 = 0.2;
/// The rate times the weight decay, summed over the steps. It clears the random start from what no answer speaks of.
const FORGETTING: f32 = 2.0;

/// What the victim said, with inputs scaled to a deviation near one.
#[derive(Clone)]
pub struct Lesson {
    /// There may be no rows.
    pub values: Examples,
    pub loss: Loss,
    /// Each row's targets weigh the scores into the one number that its gradient is of.
    pub requests: Examples,
    /// One row for each request.
    pub gradients: Vec<f32>,
}

impl Lesson {
    /// About how many passes forwards over one row a step costs.
    pub fn passes_a_step(&self) -> usize {
        3 * BATCH.min(self.values.rows()) + 8 * BATCH.min(self.requests.rows())
    }

    /// Whether there are gradients, and those of one output are all alike.
    pub fn has_constant_gradients(&self) -> bool {
        let (requests, gradient) =
            (&self.requests, |row: usize| &self.gradients[row * self.requests.width()..][..self.requests.width()]);
        let is_as_first = |row: usize| {
            let first = (0..row).find(|&other| requests.target(other) == requests.target(row)).unwrap_or(row);
            distance(gradient(row), gradient(first)) <= 0.01 * norm(gradient(first))
        };
        requests.rows() > 0 && (0..requests.rows()).all(is_as_first)
    }

    /// `graph` is the student's architecture. Its batch normalisation only scales and shifts.
    pub fn teach(&self, graph: &Graph, steps: u64, seed: u64, backend: &Backend) -> Result<Graph> {
        backend.room_for(bytes_to_train(graph, Rule::ADAM, 4 * BATCH))?;
        let layers = graph.trained().count();
        let start = Start { init: if layers > 6 { Init::He } else { Init::Pytorch }, ..Start::default() };
        let rate = if layers == 1 {
            10.0 * RATE
        } else if graph.work() > 1 << 25 {
            RATE / 5.0
        } else {
            RATE
        };
        let weight_decay = if (2..=6).contains(&layers) { FORGETTING / (rate * steps.max(100) as f32) } else { 0.0 };
        let mut student = [start.draw(graph, seed)];
        // Its scores start at zero, however deep it is.
        if let Some(weights) = graph.head().map(|head| graph.nodes[head].inputs[1]) {
            student[0].set_values(weights, vec![0.0; graph.nodes[weights].size()]);
        }
        let mut learner = Learner::new(
            &student,
            &start.variables(graph),
            Rule { optimiser: Optimiser::Adamw, weight_decay, ..Rule::ADAM },
            backend,
        )?;
        let (scores, width, progress) = (graph.link().1, self.values.width(), Progress::start("steps", steps));
        let square =
            self.gradients.iter().map(|&slope| f64::from(slope).powi(2)).sum::<f64>() / self.requests.rows() as f64;
        for step in 0..steps {
            let (mut random, left) = (random_for(seed, 3, step), Schedule::Cosine.factor(step as f64 / steps as f64));
            let mut draw = |rows: usize| {
                (0..rows.min(BATCH)).map(|row| if rows > BATCH { random.below(rows) } else { row }).collect()
            };
            let [valued, requested]: [Vec<usize>; 2] = [draw(self.values.rows()), draw(self.requests.rows())];
            let (values, requests) = (self.values.select(&valued), self.requests.select(&requested));
            let (mut points, mut slopes) = (Vec::new(), Vec::new());
            if !requested.is_empty() {
                let wanted: Vec<&[f32]> =
                    requested.iter().map(|&row| &self.gradients[row * width..][..width]).collect();
                let wanted = backend.tensor(wanted.concat(), ((), width))?;
                (points, slopes) = pairs(
                    &learner,
                    scores,
                    requests.into_tensors(backend)?,
                    &wanted,
                    [square.max(1e-30), REACH * f64::from(left).max(0.1)],
                )?;
            }
            let values = (!valued.is_empty()).then(|| values.into_tensors(backend)).transpose()?;
            points.extend(values.iter().map(|[inputs, _]| inputs.clone()));
            let tape = learner.runner.record(&Tensor::cat(&points, 0)?, scores, Wanted::Variables)?;
            if let Some([_, targets]) = values {
                let own = tape.results.narrow(0, 2 * requested.len(), valued.len())?;
                let [_, in_scores] = self.loss.evaluate(
                    &own,
                    &targets,
                    if requested.is_empty() { 1.0 } else { OUTPUTS_WEIGHT } / valued.len() as f64,
                )?;
                slopes.push(in_scores);
            }
            let risen = ((step + 1) as f32 * 20.0 / steps as f32).min(1.0);
            learner.descend(tape, &Tensor::cat(&slopes, 0)?, rate * risen * left)?;
            progress.advance(1);
        }
        let student = learner.graphs(false)?.swap_remove(0);
        if student.is_finite() { Ok(student) } else { Err(Error::Diverged(steps, f32::NAN)) }
    }
}

/// The points on either side of each request, and the gradient loss's slopes in the scores there. The loss is over
/// `square`, a usual gradient's squared length.
fn pairs(
    learner: &Learner,
    scores: usize,
    [inputs, weights]: [Tensor; 2],
    wanted: &Tensor,
    [square, reach]: [f64; 2],
) -> candle_core::Result<(Vec<Tensor>, Vec<Tensor>)> {
    let (backend, (rows, width)) = (&learner.backend, inputs.dims2()?);
    let found = learner.runner.record(&inputs, scores, Wanted::Inputs)?.pull_back(&weights)?.swap_remove(0);
    let found = found.expect("the scores depend on the inputs");
    let [errors, squares] =
        fuse!(backend, [found = &found, wanted = wanted] => [found - wanted, (found - wanted) * (found - wanted)])?;
    let (lengths, reach) = ((squares.sum_keepdim(1)? + 1e-30)?.sqrt()?, reach * (width as f64).sqrt());
    let moves = errors.broadcast_mul(&(reach / &lengths)?)?;
    let points = fuse!(backend, [input = &inputs, by = &moves] => [input + by, input - by])?;
    let slopes = weights.broadcast_mul(&(lengths / (reach * square * rows as f64))?)?;
    Ok((points.into(), vec![slopes.clone(), slopes.neg()?]))
}
