//! A recipe's network and rows, ready to train.

use anyhow::{Result, anyhow, bail};
use weightspill_formats::read_tables;
use weightspill_learn::train::{Examples, Loss, Normalise, Scaling};
use weightspill_model::graph::Graph;
use weightspill_model::{Body, ImageShape, Labels, Link, Model, Task, bind_labelled, stand_in_for};

use super::recipe::Recipe;
use crate::data::hinted;
use crate::model::ModelChoice;
use crate::settings::Settings;

const FOR_REGRESSION: &str = "For a regression, state `loss = \"squared\"` under [training]";

pub struct Prepared {
    /// It takes scaled rows.
    pub graph: Graph,
    pub loss: Loss,
    pub scaling: Scaling,
    pub train: Examples,
    pub holdout: Option<Examples>,
    pub reference: Option<Examples>,
    pub labels: Labels,
    pub label_names: Vec<String>,
}

/// A model file's architecture, and a stand-in that takes its inputs with no preprocessing.
fn architecture_of(model: Model) -> Result<(Graph, Model), String> {
    if model.features.width() != model.inputs.len() || model.features.has_sums() {
        return Err("it encodes or mixes its columns before its layers; name an `architecture`".to_owned());
    }
    let mut graph = model.body.graph().ok_or("a kernel model has no architecture; name one")?;
    if !matches!(model.body, Body::Graph(_)) {
        graph = graph.with_link(model.link);
    }
    let stand_in = Model::stand_in(model.inputs.len(), model.body.outputs(), model.input_shape);
    Ok((graph, Model { inputs: model.inputs, task: model.task, ..stand_in }))
}

impl Prepared {
    pub fn of(recipe: &Recipe, file: &Settings) -> Result<Self> {
        let (binding, data, loss) = (recipe.binding(), &recipe.data, recipe.training.loss.map(|own| own.0));
        let (mut like, mut normalise) = (None, Normalise::Standardise);
        if let Some(path) = &recipe.model.get_ref().like {
            let model = ModelChoice::of_file(path).read()?.1.model;
            // A network's own scaling is in its graph, or was left to whoever calls it.
            normalise =
                if model.as_ref().is_ok_and(|own| own.features.is_identity()) { Normalise::None } else { normalise };
            like = Some(model.and_then(architecture_of).map_err(|reason| anyhow!("{}: {reason}", path.display()))?);
        }
        let arrays: Vec<&str> = binding.labels.iter().map(String::as_str).collect();
        let stated = recipe.shape().map(|shape| shape.iter().fold(1usize, |size, &axis| size.saturating_mul(axis)));
        let tables = read_tables(
            data.train.get_ref().items(),
            like.as_ref().map(|own| own.1.inputs.len()).or(stated).unwrap_or(0).min(1 << 24),
            &arrays,
        )?;
        let (graph, mut model) = match like {
            Some((graph, model)) => (Some(graph), model),
            None => (
                None,
                stand_in_for(&tables, &binding, loss != Some(Loss::Squared))
                    .map_err(|error| hinted(error, FOR_REGRESSION))?,
            ),
        };
        if stated.is_some_and(|size| size != model.inputs.len()) {
            bail!(file.error(
                data.shape.as_ref().map(toml::Spanned::span),
                &format!("a row has {} values", model.inputs.len())
            ));
        }
        model.input_shape = recipe.shape().filter(|_| graph.is_none()).unwrap_or(model.input_shape);
        let rows = bind_labelled(&model, tables, &binding, None)?;
        let axes = model.axes();
        let loss =
            loss.unwrap_or(if matches!(rows.labels, Labels::Classes(_)) { Loss::CrossEntropy } else { Loss::Squared });
        let moves = [
            recipe.training.flip.as_ref().filter(|own| *own.get_ref()).map(toml::Spanned::span),
            recipe.training.crop.as_ref().filter(|own| *own.get_ref() > 0).map(toml::Spanned::span),
        ];
        if let Some(span) = moves.into_iter().flatten().next().filter(|_| ImageShape::of_axes(&axes).is_none()) {
            bail!(file.error(Some(span), "this is for images; state their `shape` under [data]"));
        }
        let link = match (&model.task, model.body.outputs()) {
            (Task::Regression, _) => Link::None,
            (_, 1) => Link::Sigmoid,
            _ => Link::Softmax,
        };
        let built = recipe.architecture().map(|own| own.build(&axes, model.body.outputs(), link)).transpose();
        let built = built.map_err(|error| anyhow!(file.error(Some(recipe.model.span()), &error.to_string())))?;
        let mut train = Examples::of(&model, &rows, axes.clone());
        let scaling = Scaling::fit(
            &train.inputs,
            &axes,
            data.scale.map_or(1.0, |own| own.0),
            data.normalise.map_or(normalise, |own| own.0),
        );
        let read = |paths: &[_]| {
            let tables = read_tables(paths, model.inputs.len(), &arrays)?;
            anyhow::Ok(Examples::of(&model, &bind_labelled(&model, tables, &binding, Some(&rows))?, axes.clone()))
        };
        let [holdout, reference] = [&data.holdout, &data.reference]
            .map(|own| Some(own.items()).filter(|paths| !paths.is_empty()).map(read).transpose());
        let (mut holdout, mut reference) = (holdout?, reference?);
        holdout.iter_mut().chain(&mut reference).chain([&mut train]).for_each(|own| scaling.apply(&mut own.inputs));
        let graph = built.or(graph).expect("the recipe has one or the other");
        let loss = Loss::of(&graph, loss == Loss::CrossEntropy);
        Ok(Self { graph, loss, scaling, train, holdout, reference, labels: rows.labels, label_names: rows.label_names })
    }
}
