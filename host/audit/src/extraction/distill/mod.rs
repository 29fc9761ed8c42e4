//! Copying any model roughly, by training another on its answers.

mod answers;
mod asking;
mod student;

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::extract::{Access, Counted, Ending, Oracle, Refusal};
use weightspill_learn::train::{Architecture, Family, shuffled};
use weightspill_learn::{Backend, Result, run_rows};
use weightspill_model::graph::{Graph, Op};

use super::measure::{Answers, Measures};
use super::{Copied, Extraction, Method, Plan, Victim};
use answers::Meaning;
use asking::Source;

/// The queries of a distillation whose budget is not stated.
pub const USUAL_QUERIES: u64 = 10_000;

#[derive(Clone)]
pub struct Distilling<'a> {
    /// By default, the better of a linear model and a small network.
    pub student: Option<Architecture>,
    /// The axes of one input, which the attacker is told.
    pub axes: &'a [usize],
    /// Whether to ask about noise, even where there are real rows.
    pub is_gaussian: bool,
    /// SmoothGrad's noise, in the inputs' own deviations.
    pub smoothing: f64,
    /// Whether to match outputs by cross-entropy, as the paper does, even where their scores can be read back.
    pub is_published: bool,
    /// By default, as many as `work` allows.
    pub steps: Option<u64>,
    /// About how many multiplications a student's training may take.
    pub work: f64,
    pub backend: &'a Backend,
}

impl<'a> Distilling<'a> {
    pub fn new(axes: &'a [usize], backend: &'a Backend) -> Self {
        Self {
            student: None,
            axes,
            is_gaussian: false,
            smoothing: 0.0,
            is_published: false,
            steps: None,
            work: 1e12,
            backend,
        }
    }

    /// For a check, which takes a few seconds.
    pub fn brief(axes: &'a [usize], backend: &'a Backend) -> Self {
        Self { work: 2e11, ..Self::new(axes, backend) }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Distilled {
    pub student: Family,
    pub steps: u64,
    /// The different inputs that were asked about, and how many of those were real rows.
    pub inputs: usize,
    pub real_inputs: usize,
    /// Each is for one output at one input. SmoothGrad takes ten queries for each.
    pub gradient_requests: usize,
    /// Whether the student could learn the answers that it was given.
    pub fits_answers: bool,
    /// Whether the victim itself refused to answer more.
    pub met_limit: bool,
}

/// The rows to ask about and those to judge on, with none in both. Where they are the same rows, a fifth are judged on.
fn apart(known: &[f64], judged: &[f64], width: usize) -> [Vec<f64>; 2] {
    let without = |judged: &[f64]| {
        let taken: HashSet<&[u64]> = bytemuck::cast_slice(judged).chunks_exact(width).collect();
        known.chunks_exact(width).filter(|row| !taken.contains(bytemuck::cast_slice(row))).collect::<Vec<_>>().concat()
    };
    let left = without(judged);
    if 2 * left.len() >= known.len() {
        return [left, judged.to_vec()];
    }
    let rows: Vec<&[f64]> = judged.chunks_exact(width).collect();
    let order = shuffled(rows.len(), &mut weightspill_core::Random::new(0));
    let fifth = order[..(rows.len() / 5).max(100).min(rows.len() / 2)]
        .iter()
        .map(|&row| rows[row])
        .collect::<Vec<_>>()
        .concat();
    [without(&fifth), fifth]
}

/// `plan.ranges` are the rows that it may ask about.
pub fn distill(victim: &mut dyn Victim, plan: &Plan, how: &Distilling) -> Result<Extraction> {
    let mut counted = Counted::new(victim.attackers(plan.access), plan.budget);
    let interface = counted.interface();
    let axes = if how.axes.iter().product::<usize>() == interface.inputs && !how.axes.is_empty() {
        how.axes
    } else {
        &[interface.inputs]
    };
    how.student.iter().try_for_each(|student| student.build(axes, 1, weightspill_model::Link::None).map(drop))?;
    let [known, unseen] = apart(plan.ranges, plan.holdout, interface.inputs);
    let plan = &Plan { ranges: &known, holdout: &unseen, ..*plan };
    let mut source = Source::new(&known, plan.seed, how, &interface, axes);
    let asked = asking::ask(&mut counted, plan, how, &mut source);
    let (queries, meaning) = (counted.queries(), asked.meaning(plan, how, interface.outputs));
    let mut extraction = Extraction::of_nothing(Method::Distill, plan.access, queries, meaning.reading);
    extraction.ending = match asked.refusal {
        _ if !asked.is_finite() => Ending::NotFinite,
        None | Some(Refusal::Budget) => Ending::Budget,
        Some(refusal) => refusal.into(),
    };
    extraction.failure = victim.take_failure();
    extraction.reason = extraction
        .failure
        .as_ref()
        .map_or(extraction.ending.to_string(), |failure| format!("{}: {}", extraction.ending, failure.message));
    let lesson = asked.lesson(&meaning, &source.scaling, axes, plan);
    if extraction.ending != Ending::Budget || lesson.values.rows() + lesson.requests.rows() == 0 {
        return Ok(extraction);
    }
    let student = student::train(lesson, &meaning, how, plan.seed)?;
    let graph = student.graph.with_scaling(&source.scaling.centres, &source.scaling.factors);
    let widths = graph.trained().filter(|&(node, _)| Some(node) != graph.head()).map(|(node, _)| &graph.nodes[node]);
    extraction.hidden_layers = widths.filter(|node| node.op == Op::Dense).map(|node| node.size()).collect();
    extraction.hidden_units = extraction.hidden_layers.iter().sum();
    extraction.reason = "a copy that is trained on answers is never exact".to_owned();
    extraction.distilled = Some(Distilled {
        student: student.family,
        steps: student.steps,
        inputs: asked.answered(),
        real_inputs: source.real_rows().min(asked.answered()),
        gradient_requests: asked.gradient_requests(),
        fits_answers: student.fits,
        met_limit: asked.refusal.is_some(),
    });
    if plan.verify > 0 {
        let fresh = (0..plan.verify).flat_map(|number| source.point(usize::MAX - number));
        let points = if plan.holdout.is_empty() { fresh.collect() } else { plan.holdout.to_vec() };
        let mut counted = Counted::new(
            victim.owners(if plan.access == Access::Label { Access::Label } else { Access::Value }),
            u64::MAX,
        );
        extraction.measures = measure(&mut counted, &graph, &points, &meaning, plan, how.backend)?;
        extraction.verification_queries = counted.queries();
        // An owner who has no outputs to compare, or no queries left, only leaves the copy unmeasured.
        victim.take_failure();
    }
    Ok(Extraction { copy: Copied::Trained(graph), ..extraction })
}

fn measure(
    oracle: &mut dyn Oracle<f64>,
    copy: &Graph,
    points: &[f64],
    meaning: &Meaning,
    plan: &Plan,
    backend: &Backend,
) -> Result<Measures> {
    let (interface, width) = (oracle.interface(), meaning.widths[1]);
    let mut truth = vec![0.0; points.len() / interface.inputs * interface.outputs];
    if !interface.access.has_values()
        || oracle.ask(points, &mut truth, None).is_err()
        || truth.iter().any(|value| !value.is_finite())
    {
        return Ok(Measures::default());
    }
    let is_label = plan.access == Access::Label;
    // The owner's outputs may be of another kind than a guard lets through.
    let owners = Meaning::of(&truth, interface.outputs, is_label, plan.classifies, false);
    if is_label {
        let class = |row: &[f64]| owners.class(row);
        truth = truth
            .chunks_exact(interface.outputs)
            .flat_map(|row| (0..width).map(move |output| f64::from(class(row) == output + usize::from(width == 1))))
            .collect();
    }
    let copied = run_rows(copy, copy.output(), &points.iter().map(|&value| value as f32).collect::<Vec<_>>(), backend)?;
    let mut answers = Answers { truth, copied: copied.into_iter().map(f64::from).collect(), width };
    if !plan.access.has_values() {
        answers.shift(&answers.offsets());
    }
    let classifies = is_label || plan.classifies || owners.reading != weightspill_core::extract::Reading::Scores;
    Ok(Measures {
        max_relative_error: answers.relative_error().filter(|_| !is_label),
        edge_error: None,
        agreement: (!plan.holdout.is_empty()).then(|| answers.agreement(classifies, owners.reading)),
    })
}
