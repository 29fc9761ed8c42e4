//! What each attacker gets to see of the model.

use weightspill_learn::{Outputs, Precision, evaluate, evaluate_node, finish_scores};
use weightspill_model::{Body, Dataset, Model};
use weightspill_solve::Faer;

use super::attacks::{Attacker, Scored};
use super::signals::by_class;
use super::{Error, Reading, Records, Request, Signal, label_only};
use crate::hyperparameters::Training;

/// The label-only attack runs unasked where it takes fewer multiplications than this.
const LABEL_ONLY_WORK: usize = 2_000_000_000;

/// Gives a device's answers for some rows.
pub type Ask<'a, 'b> = &'a mut (dyn FnMut(&Dataset) -> Result<Vec<f64>, String> + 'b);

/// Where the device's answers come from.
pub enum Answers<'a> {
    /// The file, run as its runtime would.
    File,
    /// An oracle, and whether the file is at hand too.
    Asked(&'a mut dyn FnMut(&Dataset) -> Result<Vec<f64>, String>, bool),
    /// The rows hold answers in place of inputs.
    Given,
}

/// The scores before any link, with no rounding between the layers.
fn logits(model: &Model, Training { data, fit }: Training) -> weightspill_learn::Result<Vec<f64>> {
    match &model.body {
        Body::Graph(graph) if graph.nodes.iter().any(|node| node.finish.quantise.is_some()) => {
            evaluate_node(graph, graph.link().1, Precision::Float, model, data)
        }
        _ => Ok(fit.scores.clone()),
    }
}

/// What each attacker has of the records: the file's holder first, if there is one.
pub(super) fn views(
    request: &Request,
    answers: &mut Answers,
    records: &Records,
) -> Result<Vec<(Attacker, Reading, Vec<Signal>)>, Error> {
    let (model, mut views) = (request.model, Vec::new());
    let mut add = |attacker, [members, others]: [Result<Vec<f64>, Error>; 2]| {
        let answers = by_class(&model.body, records.pool([&members?, &others?]));
        if !answers.iter().all(|answer| answer.is_finite()) {
            return Err(Error::Asking("some of its outputs are not finite numbers; check the data's units".to_owned()));
        }
        let reading = if attacker == Attacker::File { Reading::Scores } else { Reading::of(&answers, records) };
        views.push((attacker, reading, reading.signals(&answers, records)));
        Ok(())
    };
    let is_regression = records.class_count().is_none();
    // A pipeline may scale a regression's scores into its targets' units.
    let finished = |set: Training, scores: Vec<f64>| Ok(finish_scores(model, set.data, &scores)?);
    if matches!(answers, Answers::File | Answers::Asked(_, true)) {
        let own = |set| {
            logits(model, set)
                .map_err(Error::from)
                .and_then(|own| if is_regression { finished(set, own) } else { Ok(own) })
        };
        add(Attacker::File, request.sets.map(own))?;
    }
    let answered = request.sets.map(|set| match answers {
        Answers::File if matches!(model.body, Body::Kernel(_)) => Ok(in_singles(set.fit.scores.clone())),
        Answers::File => finished(set, set.fit.scores.clone()).map(in_singles),
        Answers::Asked(ask, _) => ask(set.data).map_err(Error::Asking),
        Answers::Given => Ok(model.all_features(set.data)),
    });
    add(Attacker::Device, answered)?;
    Ok(views)
}

fn in_singles(mut values: Vec<f64>) -> Vec<f64> {
    values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    values
}

/// `None` where there is nothing to ask, or it would be slow and was not asked for.
pub(super) fn label_only(
    request: &Request,
    answers: &mut Answers,
    records: &Records,
    (reading, signals): (Reading, &[Signal]),
) -> Result<Option<Scored>, Error> {
    let Request { model, axes, seed, .. } = *request;
    let work = model
        .body
        .graph()
        .map_or(model.inputs.len() * model.body.layers()[..].first().map_or(1, |own| own.inputs()), |own| own.work());
    let is_quick = matches!(answers, Answers::File)
        && (work + 200 * model.inputs.len()) * records.count() * label_only::COPIES < LABEL_ONLY_WORK;
    if records.class_count().is_none()
        || !(is_quick || request.shadowing.is_some() || reading == Reading::Probabilities(1.0))
    {
        return Ok(None);
    }
    let mut of_file = |rows: &Dataset| evaluate(Faer, model, rows, Outputs::Scores).map_err(|error| error.to_string());
    let asker: (Ask, _) = match answers {
        Answers::File => (&mut of_file, Reading::Scores),
        Answers::Asked(ask, _) => (&mut **ask, reading),
        Answers::Given => return Ok(None),
    };
    let right = label_only::right_copies(records, (model, axes), asker, signals, seed).map_err(Error::Asking)?;
    Ok(Some(Scored::new("label-only", right)))
}
