//! MNIST and CIFAR-10, with pixels from 0 to 1, and the victims that are trained on them.

use std::path::Path;

use weightspill_core::algebra::class_of;
use weightspill_formats::read_tables;
use weightspill_learn::Backend;
use weightspill_learn::train::{Architecture, Examples, Job, Normalise, Scaling, Settings, Start};
use weightspill_model::checkpoint::Store;
use weightspill_model::graph::Graph;
use weightspill_model::{Binding, Labels, Link, Model, Task, bind_labelled, stand_in_for};
use weightspill_solve::Sample;

use crate::study::{Error, Result};

/// Where Debian's dataset-fashion-mnist puts it.
const DEBIAN_FASHION: &str = "/usr/share/datasets/fashion-mnist";

/// Any file of rows with a class each.
pub fn read_classes(path: &Path) -> Result<Examples> {
    let (tables, binding) = (read_tables(&[path.to_owned()], 0, &[])?, Binding::default());
    let model = stand_in_for(&tables, &binding, true).map_err(Box::new)?;
    Ok(Examples::of(
        &model,
        &bind_labelled(&model, tables, &binding, None).map_err(Box::new)?,
        model.input_shape.clone(),
    ))
}

/// The same rows in doubles.
pub fn sample_of(rows: &Examples) -> Sample {
    Sample {
        features: rows.inputs.iter().map(|&value| value.into()).collect(),
        width: rows.width(),
        labels: Labels::Classes((0..rows.outputs.max(2)).map(|class| class.to_string()).collect()),
        targets: (0..rows.rows()).map(|row| class_of(rows.target(row), 0.5) as f64).collect(),
        weights: Vec::new(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    Mnist,
    FashionMnist,
    Cifar10,
}

pub struct Images {
    pub train: Examples,
    pub test: Examples,
}

/// Where a study runs, and where it keeps what it has done.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub folder: &'a Path,
    pub is_full: bool,
    pub seed: u64,
    pub backend: &'a Backend,
    pub store: &'a dyn Store,
}

impl Set {
    pub fn name(self) -> &'static str {
        ["MNIST", "Fashion-MNIST", "CIFAR-10"][self as usize]
    }

    /// `None`, with a note, where the folder lacks it.
    pub fn read(self, folder: &Path, notes: &mut Vec<String>) -> Result<Option<Images>> {
        let (axes, train, test) = match self {
            Self::Mnist | Self::FashionMnist => {
                let is_own = folder.join("fashion-mnist").exists();
                let within = if self == Self::Mnist {
                    "mnist"
                } else if is_own {
                    "fashion-mnist"
                } else {
                    DEBIAN_FASHION
                };
                (
                    vec![28, 28, 1],
                    vec![format!("{within}/train-images-idx3-ubyte.gz")],
                    format!("{within}/t10k-images-idx3-ubyte.gz"),
                )
            }
            Self::Cifar10 => (
                vec![32, 32, 3],
                (0..5).map(|batch| format!("cifar10/train_{batch}.npz")).collect(),
                "cifar10/test.npz".to_owned(),
            ),
        };
        let present: Vec<_> = train.iter().map(|file| folder.join(file)).filter(|path| path.exists()).collect();
        if present.is_empty() {
            notes.push(format!("{} is left out, since there is no {}.", self.name(), folder.join(&train[0]).display()));
            return Ok(None);
        }
        let mut model = Model::stand_in(axes.iter().product(), 10, axes.clone());
        model.task = Task::Classes(model.numbered_classes());
        let binding = Binding { rescaling: Some([1.0 / 255.0, 0.0]), ..Binding::default() };
        let read = |paths: &[_]| {
            let data = bind_labelled(&model, read_tables(paths, model.inputs.len(), &[])?, &binding, None)
                .map_err(Box::new)?;
            Ok::<_, Error>(Examples::of(&model, &data, axes.clone()))
        };
        let images = Images { train: read(&present)?, test: read(&[folder.join(test)])? };
        notes.push(format!(
            "{} has {} training and {} test images here.",
            self.name(),
            images.train.rows(),
            images.test.rows()
        ));
        Ok(Some(images))
    }

    /// Odd digits against even ones, or vehicles against animals.
    pub fn two_classes(self, images: &Examples) -> Examples {
        let is_second = |class: usize| if self == Self::Mnist { class % 2 == 1 } else { [0, 1, 8, 9].contains(&class) };
        let targets = (0..images.rows()).map(|row| f32::from(is_second(class_of(images.target(row), 0.5)))).collect();
        Examples { targets, outputs: 1, ..images.clone() }
    }
}

impl Bench<'_> {
    /// A network that takes the rows as they are, and gives scores.
    pub fn victim(
        &self,
        architecture: &Architecture,
        start: Start,
        settings: Settings,
        normalise: Normalise,
        rows: &Examples,
    ) -> Result<Graph> {
        let (scaling, mut examples) = (Scaling::fit(&rows.inputs, &rows.axes, 1.0, normalise), rows.clone());
        scaling.apply(&mut examples.inputs);
        let graph = architecture.build(&rows.axes, rows.outputs, Link::None)?;
        let trained = Job::new(&graph, start, settings, &examples).run(&[self.seed], self.backend, self.store)?;
        Ok(trained[0].graph.with_scaling(&scaling.centres, &scaling.factors))
    }
}
