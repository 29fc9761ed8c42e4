//! MNIST and CIFAR-10, with pixels from 0 to 1, and the victims that are trained on them.

use std::path::Path;

use weightspill_core::algebra::class_of;
use weightspill_formats::read_tables;
use weightspill_learn::Backend;
use weightspill_learn::train::{Architecture, Examples, Job, Normalise, Scaling, Settings, Start};
use weightspill_model::checkpoint::Store;
use weightspill_model::graph::Graph;
use weightspill_model::{Binding, Link, Model, Task, bind_labelled};

use crate::study::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    Mnist,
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
        if self == Self::Mnist { "MNIST" } else { "CIFAR-10" }
    }

    /// `None`, with a note, where the folder lacks it.
    pub fn read(self, folder: &Path, notes: &mut Vec<String>) -> Result<Option<Images>> {
        let (axes, train, test) = match self {
            Self::Mnist => (
                vec![28, 28, 1],
                vec!["mnist/train-images-idx3-ubyte.gz".to_owned()],
                "mnist/t10k-images-idx3-ubyte.gz",
            ),
            Self::Cifar10 => (
                vec![32, 32, 3],
                (0..5).map(|batch| format!("cifar10/train_{batch}.npz")).collect(),
                "cifar10/test.npz",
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
