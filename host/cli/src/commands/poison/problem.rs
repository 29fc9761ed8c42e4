//! From the files and flags to what is attacked, and from the poison back to a file.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use weightspill_audit::hyperparameters::{self, Options};
use weightspill_audit::poisoning::{self, Arena, Error, sample_of};
use weightspill_core::hyper::{Intercept, Loss};
use weightspill_formats::write_csv;
use weightspill_model::{Cell, Labels, Model};
use weightspill_solve::{Sample, Trainer};

use super::{Arguments, LossName};
use crate::model::ModelChoice;

pub struct Problem {
    pub arena: Arena,
    pub holdout: Sample,
    /// The one to attack, and where it comes from.
    pub strength: Option<(&'static str, f64)>,
    /// The training files.
    pub name: String,
    pub label_names: Vec<String>,
    pub learner: String,
    pub notes: Vec<String>,
    /// Each written column's place in a row, and its name under any header.
    columns: Vec<(usize, Option<String>)>,
}

fn model_of(arguments: &Arguments, is_ridge: bool) -> Result<Model> {
    let Some(path) = &arguments.model else {
        return arguments.data.stand_in(!is_ridge, "For a regression, give --loss squared");
    };
    ModelChoice::of_file(path).read()?.1.model.map_err(|reason| anyhow!("{}: {reason}", path.display()))
}

impl Problem {
    pub fn read(arguments: &Arguments, seed: u64) -> Result<Self> {
        let is_ridge = arguments.loss.map_or(arguments.alpha.is_some(), |loss| loss == LossName::Squared);
        if if is_ridge { arguments.c.is_some() } else { arguments.alpha.is_some() } {
            bail!("--C is logistic regression's, and --alpha is ridge's; give the one that fits --loss");
        }
        let has_file = arguments.model.is_some();
        let mut model = arguments
            .data
            .both()
            .then(|| model_of(arguments, is_ridge))
            .ok_or(anyhow!("poison needs --train and --holdout"))??;
        let [Some(train), Some(holdout)] = arguments.data.read(&mut model, has_file)? else {
            unreachable!("both were named")
        };
        let (name, classifies) = (train.report.paths.join(" + "), matches!(train.data.labels, Labels::Classes(_)));
        let named = |error: Error| match error {
            Error::FewHeldOut(_) => anyhow!("{}: {error}", holdout.report.paths.join(" + ")),
            Error::Unsupported(_) => anyhow!("--model: {error}"),
            _ => anyhow!("{name}: {error}"),
        };

        let recovery = (has_file && arguments.loss.is_none())
            .then(|| hyperparameters::recover(&model, Some(train.training()), &Options::default()))
            .transpose()?;
        let pinned = recovery
            .and_then(|(_, recovered)| recovered)
            .filter(|own| own.is_within(hyperparameters::Lines::USUAL.pinned));
        let shipped = pinned.and_then(|own| poisoning::shipped(&own, &train.data).ok());
        let (loss, outputs) = match model.body.outputs() {
            outputs if is_ridge || !classifies => (Loss::Squared, outputs),
            1 | 2 => (Loss::Logistic, 1),
            outputs => (Loss::Softmax, outputs),
        };
        let stated = arguments.c.map(f64::recip).or(arguments.alpha).map(|strength| ("stated", strength));
        let strength = stated.or(shipped.as_ref().map(|own| ("shipped", own.1)));
        let trainer = shipped.map_or(Trainer::new(loss, outputs, Intercept::Free), |own| own.0);
        let learner = match trainer.loss {
            Loss::Squared => "ridge regression",
            Loss::Softmax => "multinomial logistic regression",
            Loss::Logistic => "logistic regression",
            Loss::Hinge | Loss::SquaredHinge => "linear SVM",
        };

        let (rows, held_out) =
            (sample_of(&model, &train.data).map_err(named)?, sample_of(&model, &holdout.data).map_err(named)?);
        let mut arena = Arena::of_holdout(trainer, rows, &held_out, seed).map_err(named)?;
        let is_raw = model.features.is_identity() && model.body.layers().len() == 1;
        let title = |place: usize| {
            if is_raw { train.data.input_titles[place].clone() } else { format!("feature {}", place + 1) }
        };
        let constant: Vec<String> = (0..arena.train.width)
            .filter(|&place| arena.bounds[place][0] == arena.bounds[place][1])
            .map(title)
            .collect();
        let mut notes = Vec::from_iter(train.report.fit.doubt.as_ref().map(|doubt| format!("Mind that {doubt}.")));
        match arguments.bounds {
            Some(bounds) => arena.bounds.fill(bounds),
            None => notes.extend(constant.first().map(|first| {
                format!("{} feature(s) are constant, the first being {first}, so the poison keeps their values; --bounds frees them.", constant.len())
            })),
        }
        notes.extend((!is_raw).then(|| {
            "The poison is placed among the features that the last layer sees, and --out holds those.".to_owned()
        }));

        let width = arena.train.width;
        let mut columns = train.data.columns.clone();
        if !is_raw
            || columns.is_empty()
            || columns.iter().all(|(place, name)| *place >= width || name.as_deref() == Some(""))
        {
            let labels = train.data.label_names.iter().cloned();
            columns = (1..=width).map(|number| format!("x{number}")).chain(labels).map(Some).enumerate().collect();
        }
        let learner = format!("{learner}{}", if is_raw { "" } else { " on the model's features" });
        Ok(Self {
            arena,
            holdout: held_out,
            strength,
            name,
            label_names: train.data.label_names,
            learner,
            notes,
            columns,
        })
    }

    /// The training rows and then the poison, in the training file's columns, with any weights last.
    pub fn write(&self, path: &Path, inputs: &[&Path], poison: &Sample) -> Result<()> {
        let all = self.arena.train.joined(poison);
        let (rows, is_weighted) = (all.block(), !all.weights.is_empty());
        let names = self.columns.iter().map(|(_, name)| name.as_deref()).chain(is_weighted.then_some(Some("weight")));
        let header: Option<Vec<Cell>> = names.map(|name| name.map(Cell::Text)).collect();
        let line = |row: usize| {
            let cell = |&(place, _): &(usize, _)| match (place.checked_sub(all.width), &all.labels) {
                (None, _) => Cell::Number(rows.features.row(row)[place]),
                (Some(_), Labels::Classes(classes)) => Cell::Text(&classes[all.targets[row] as usize]),
                (Some(target), _) => Cell::Number(rows.targets.row(row)[target]),
            };
            self.columns.iter().map(cell).chain(is_weighted.then(|| Cell::Number(rows.weight(row)))).collect()
        };
        Ok(write_csv(path, inputs, header.into_iter().chain((0..all.rows()).map(line)))?)
    }
}
