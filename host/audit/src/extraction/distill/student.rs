//! Choosing and training the copy.

use weightspill_core::extract::Reading;
use weightspill_learn::distill::Lesson;
use weightspill_learn::train::{Architecture, Family, Loss};
use weightspill_learn::{Backend, Result, run_rows};
use weightspill_model::ImageShape;
use weightspill_model::graph::{Graph, Op};

use super::Distilling;
use super::answers::Meaning;

/// With fewer answers than this, none can be spared to choose a student by.
const LEAST_TO_CHOOSE: usize = 50;
const STEPS: [u64; 2] = [200, 3000];

pub(super) struct Student {
    /// It takes scaled inputs.
    pub graph: Graph,
    pub family: Family,
    pub steps: u64,
    /// Whether it could learn the answers that it was given.
    pub fits: bool,
}

/// A small CNN for images, which halves them until they are small, and otherwise an MLP.
fn usual(axes: &[usize]) -> Architecture {
    match ImageShape::of_axes(axes).filter(|shape| shape.height.min(shape.width) >= 8) {
        Some(shape) => {
            let halvings = (shape.height * shape.width).div_ceil(64).next_power_of_two().ilog2().div_ceil(2).max(1);
            Architecture {
                channels: (0..halvings).map(|stage| 16 << stage.min(2)).collect(),
                ..Architecture::usual(Family::Cnn)
            }
        }
        None => Architecture { hidden: vec![256, 64], ..Architecture::usual(Family::Mlp) },
    }
}

/// Scores are learnt around zero and at a size near one. This gives each output's offset, and that size.
fn standardise(lesson: &mut Lesson) -> (Vec<f32>, f32) {
    let (values, rows) = (&mut lesson.values, lesson.requests.rows());
    let (outputs, count) = (values.outputs, values.rows().max(1) as f32);
    if lesson.loss == Loss::CrossEntropy {
        return (vec![0.0; outputs], 1.0);
    }
    let offsets: Vec<f32> =
        (0..outputs).map(|output| values.targets.iter().skip(output).step_by(outputs).sum::<f32>() / count).collect();
    values.targets.iter_mut().zip(offsets.iter().cycle()).for_each(|(target, offset)| *target -= offset);
    let square = |values: &[f32], rows: usize| {
        values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / rows.max(1) as f64
    };
    let size = square(&values.targets, values.targets.len()).max(square(&lesson.gradients, rows)).sqrt() as f32;
    let size = if size.is_normal() { size } else { 1.0 };
    values.targets.iter_mut().chain(&mut lesson.gradients).for_each(|value| *value /= size);
    (offsets, size)
}

/// The share of the targets' spread that the student misses or, for classes, the share of those that it gets wrong.
fn error(graph: &Graph, lesson: &Lesson, rows: std::ops::Range<usize>, backend: &Backend) -> Result<f64> {
    let values = lesson.values.select(&rows.take(2000).collect::<Vec<_>>());
    if values.rows() == 0 {
        return Ok(0.0);
    }
    let score = values.score(graph, lesson.loss, backend)?;
    let spread =
        values.targets.iter().map(|&target| f64::from(target).powi(2)).sum::<f64>() / values.targets.len() as f64;
    Ok(score.accuracy.map_or(score.loss / spread.max(1e-12), |accuracy| 1.0 - accuracy))
}

/// A linear victim's gradients are its weights, and its values are needed for the biases alone.
fn teach_linear(graph: &Graph, lesson: &Lesson, steps: u64, seed: u64, backend: &Backend) -> Result<Graph> {
    let (values, slopes) = (&lesson.values, Lesson { values: lesson.values.select(&[]), ..lesson.clone() });
    let (mut graph, mut biases) = (slopes.teach(graph, steps, seed, backend)?, vec![0.0; values.outputs]);
    let head = graph.head().expect("it is one dense layer");
    graph.set_values(graph.nodes[head].inputs[2], biases.clone());
    for (place, (score, target)) in
        run_rows(&graph, head, &values.inputs, backend)?.iter().zip(&values.targets).enumerate()
    {
        biases[place % values.outputs] += (target - score) / values.rows() as f32;
    }
    graph.set_values(graph.nodes[head].inputs[2], biases);
    Ok(graph)
}

pub(super) fn train(mut lesson: Lesson, meaning: &Meaning, how: &Distilling, seed: u64) -> Result<Student> {
    let (backend, (offsets, size), rows) = (how.backend, standardise(&mut lesson), lesson.values.rows());
    let teach = |architecture: &Architecture, lesson: &Lesson| {
        let graph = architecture.build(&lesson.values.axes, meaning.widths[1], meaning.reading.link())?;
        // A small layer's handling costs as much as this many multiplications.
        let affordable = how.work / (lesson.passes_a_step().max(1) * (graph.work() + 100_000)) as f64;
        let most = if architecture.family == Family::Linear { STEPS[1] / 3 } else { STEPS[1] };
        let steps = how.steps.unwrap_or((affordable as u64).clamp(STEPS[0], most));
        let is_plain =
            architecture.family == Family::Linear && lesson.loss == Loss::Squared && lesson.has_constant_gradients();
        let graph = if is_plain {
            teach_linear(&graph, lesson, steps, seed, backend)?
        } else {
            lesson.teach(&graph, steps, seed, backend)?
        };
        let fits = error(&graph, lesson, 0..lesson.values.rows(), backend)? < 0.05;
        Ok::<_, weightspill_learn::Error>(Student { graph, family: architecture.family, steps, fits })
    };
    let (linear, other) = (Architecture::usual(Family::Linear), usual(&lesson.values.axes));
    let mut student = match &how.student {
        Some(architecture) => teach(architecture, &lesson)?,
        // Gradients that never change are a linear victim's.
        None if rows < LEAST_TO_CHOOSE => {
            match lesson.has_constant_gradients() || lesson.requests.rows() == 0 && rows < 10 {
                true => teach(&linear, &lesson)?,
                false => teach(&other, &lesson)?,
            }
        }
        None => {
            // The first answers are to real rows, and a tenth of them are kept back.
            let spared = (rows / 10).min(500);
            let rest = Lesson { values: lesson.values.select(&(spared..rows).collect::<Vec<_>>()), ..lesson.clone() };
            let [first, second] = [teach(&linear, &rest)?, teach(&other, &rest)?];
            let [plain, bent] = [&first, &second].map(|own| error(&own.graph, &lesson, 0..spared, backend));
            if plain? <= bent? { Student { fits: second.fits, ..teach(&linear, &lesson)? } } else { second }
        }
    };
    let graph = &mut student.graph;
    let head = graph.head().expect("every architecture ends in a dense layer");
    for (node, offsets) in [(graph.nodes[head].inputs[1], vec![0.0]), (graph.nodes[head].inputs[2], offsets)] {
        let own = graph.constant(node).into_iter().flat_map(|own| own.values.iter());
        graph.set_values(node, own.zip(offsets.iter().cycle()).map(|(value, offset)| value * size + offset).collect());
    }
    if let (Some(last), Reading::LogSoftmax) = (graph.nodes.last_mut(), meaning.reading) {
        last.op = Op::LogSoftmax;
    }
    Ok(student)
}
