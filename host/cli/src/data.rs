//! The flags that say what a data file holds, and reading data with them.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::data_fit::DataFit;
use weightspill_audit::hyperparameters::Training;
use weightspill_model::{
    BindError, BindProblem, Binding, Dataset, Model, Table, Task, Windows, bind_labelled, stand_in_for,
};

use crate::shelf::Shelf;
use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Data (a column is a name, or a position from 1)")]
pub struct Columns {
    /// The label [default: target, label or class, else the last]; repeat it for several targets
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// The weight that each row had in training
    #[arg(long, value_name = "COLUMN")]
    weight: Option<String>,
    /// Columns that the model does not take, such as an ID
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The person or recording of each row, which is then the unit of membership's intervals and splits [default: with --window, each unbroken run]
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// The labels in the order of the model's outputs [default: the model's own, else sorted]
    #[arg(long, value_name = "LABEL,…", value_delimiter = ',', allow_hyphen_values = true)]
    classes: Vec<String>,
    /// Preprocessing outside the model: each input is multiplied by this, such as 1/255
    #[arg(long, value_name = "X", value_parser = values::fraction, allow_hyphen_values = true)]
    input_scale: Option<f64>,
    /// And then this is added
    #[arg(long, value_name = "X", value_parser = values::fraction, allow_hyphen_values = true)]
    input_offset: Option<f64>,
    /// Each row is a time step, and the model takes this many
    #[arg(long, value_name = "N")]
    window: Option<NonZeroUsize>,
    /// The steps from one window's start to the next [default: the window]
    #[arg(long, value_name = "N", requires = "window")]
    stride: Option<NonZeroUsize>,
    /// Windows stay within one value of this column, as they do within one label and one file
    #[arg(long, value_name = "COLUMN", requires = "window")]
    recording: Option<String>,
    #[arg(skip)]
    shelf: Shelf,
}

impl Columns {
    pub fn binding(&self) -> Binding {
        let windows = |length: NonZeroUsize| Windows {
            length: length.get(),
            stride: self.stride.unwrap_or(length).get(),
            recording: self.recording.clone(),
        };
        let rescaling = self
            .input_scale
            .or(self.input_offset)
            .map(|_| [self.input_scale.unwrap_or(1.0), self.input_offset.unwrap_or(0.0)]);
        Binding {
            labels: self.label.clone(),
            weight: self.weight.clone(),
            ignored: self.ignore.clone(),
            group: self.group.clone(),
            windows: self.window.map(windows),
            rescaling,
        }
    }

    /// The names of the arrays that it needs besides the inputs.
    fn arrays(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self
            .label
            .iter()
            .chain(&self.weight)
            .chain(&self.recording)
            .chain(&self.group)
            .map(String::as_str)
            .collect();
        names.dedup();
        names
    }

    /// Reads each list of files, and tells the model what only the data and the flags say: its classes, and for a
    /// sparse model any trailing features that its own file left out.
    pub fn read<const N: usize>(&self, model: &mut Model, lists: [&[PathBuf]; N]) -> Result<[Vec<Table>; N]> {
        match self.classes.len() {
            0 => {}
            count if count == model.class_count() => {
                model.are_classes_given |= !model.names_its_classes();
                model.task = Task::Classes(self.classes.clone());
            }
            count => bail!(
                "--classes lists {count} labels, and the model has {} classes; list one for each",
                model.class_count()
            ),
        }
        let arrays = self.arrays();
        let (width, mut tables) = (model.inputs.len(), [const { Vec::new() }; N]);
        for (tables, paths) in tables.iter_mut().zip(lists) {
            *tables = self.shelf.read(paths, width, &arrays)?;
        }
        let sparse = || tables.iter().flatten().filter(|table| table.sparse).filter_map(|table| table.feature_count);
        model.widen(sparse().max().unwrap_or(0));
        if model.inputs.len() > width && sparse().any(|count| count < model.inputs.len()) {
            self.read(model, lists)
        } else {
            Ok(tables)
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Data (a column is a name, or a position from 1)")]
pub struct Labelled {
    /// The rows that trained it: CSV, LIBSVM text, IDX, .npy, .npz, Parquet or a folder of images; repeat it to join files
    #[arg(long, value_name = "DATA")]
    train: Vec<PathBuf>,
    /// Rows that did not train it, to score it, a copy or a defence on
    #[arg(long, value_name = "DATA")]
    holdout: Vec<PathBuf>,
    #[command(flatten)]
    columns: Columns,
}

pub struct Scored {
    pub data: Dataset,
    pub report: DataReport,
}

#[derive(Serialize, JsonSchema)]
pub struct DataReport {
    pub paths: Vec<String>,
    #[serde(flatten)]
    pub fit: DataFit,
}

impl Scored {
    pub fn training(&self) -> Training<'_> {
        Training { data: &self.data, fit: &self.report.fit }
    }
}

/// Says how to ask for a regression, where the labels look like one's.
pub fn hinted(error: BindError, for_regression: &str) -> anyhow::Error {
    match error.problem {
        BindProblem::ContinuousLabel(_) | BindProblem::OtherClasses { .. } => {
            anyhow::anyhow!("{error}. {for_regression}")
        }
        _ => error.into(),
    }
}

impl Labelled {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.train.iter().chain(&self.holdout)
    }

    pub fn both(&self) -> bool {
        !self.train.is_empty() && !self.holdout.is_empty()
    }

    /// A model that is still to be trained, with the sizes and the classes of the training rows.
    pub fn stand_in(&self, classifies: bool, for_regression: &str) -> Result<Model> {
        self.peek(&self.train, classifies)?.map_err(|error| hinted(error, for_regression))
    }

    /// How many columns of the held-out rows are no label.
    pub fn held_out_width(&self) -> Result<usize> {
        Ok(self.peek(&self.holdout, false)??.inputs.len())
    }

    /// A stand-in for whatever takes these files, which are kept to be bound to it.
    fn peek(&self, paths: &[PathBuf], classifies: bool) -> Result<Result<Model, BindError>> {
        let tables = self.columns.shelf.read(paths, 0, &self.columns.arrays())?;
        let model = stand_in_for(&tables, &self.columns.binding(), classifies);
        self.columns.shelf.put(paths, tables);
        Ok(model)
    }

    /// Each file is then read once, however many models take it.
    pub fn share(&self) {
        self.columns.shelf.share();
    }

    /// The rows of other files, bound as the held-out ones are.
    pub fn read_more(&self, model: &Model, paths: &[PathBuf], train: &Dataset) -> Result<Option<Dataset>> {
        let read = || {
            self.bind_unweighted(
                model,
                self.columns.shelf.read(paths, model.inputs.len(), &self.columns.arrays())?,
                Some(train),
            )
        };
        (!paths.is_empty()).then(read).transpose()
    }

    /// Rows that did not train the model need no weights, and may or may not have that column.
    fn bind_unweighted(&self, model: &Model, tables: Vec<Table>, train: Option<&Dataset>) -> Result<Dataset> {
        let binding = self.columns.binding();
        let weight = binding.weight.clone().filter(|name| tables[0].has_column(name));
        Ok(bind_labelled(model, tables, &Binding { weight, ..binding }, train)?)
    }

    /// The training rows and the held-out ones. Only a file's model can score them.
    pub fn read(&self, model: &mut Model, is_file: bool) -> Result<[Option<Scored>; 2]> {
        let [train, holdout] = self.columns.read(model, [&self.train, &self.holdout])?;
        let scored =
            |data: Dataset, paths: &[PathBuf], score: fn(&Model, &Dataset) -> weightspill_learn::Result<DataFit>| {
                let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
                let fit = if is_file { score(model, &data) } else { Ok(DataFit::unscored(&data)) };
                let fit = fit.with_context(|| format!("the model cannot score {}", paths.join(" + ")))?;
                anyhow::Ok(Scored { data, report: DataReport { paths, fit } })
            };
        let binding = self.columns.binding();
        let train = (!train.is_empty())
            .then(|| scored(bind_labelled(model, train, &binding, None)?, &self.train, DataFit::of_training));
        let train = train.transpose()?;
        let holdout = (!holdout.is_empty()).then(|| {
            let data = self.bind_unweighted(model, holdout, train.as_ref().map(|train| &train.data))?;
            scored(data, &self.holdout, DataFit::of_holdout)
        });
        let holdout = holdout.transpose()?;
        Ok([train, holdout])
    }
}
