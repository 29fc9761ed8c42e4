//! The flags that say how a model was trained, for shadows of it and for its defence.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use weightspill_audit::membership::{LEAST_SHADOWS, Regimen};
use weightspill_learn::train::Loss;
use weightspill_model::{Dataset, Labels, Link, Model};

use crate::commands::train::recipe::{Purpose, Recipe};
use crate::data::Labelled;
use crate::settings::Settings;

#[derive(Args)]
#[command(next_help_heading = "Membership")]
pub struct ShadowFlags {
    /// Train this many shadow models, for LiRA, RMIA, Attack-R and the learned attack; 16 to 64 is usual
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(LEAST_SHADOWS as i64..=4096))]
    pub shadows: Option<u16>,
    /// How the model was trained, with any defence: a recipe of `train`, which needs only its `training` table
    #[arg(long, value_name = "RECIPE.toml")]
    recipe: Option<PathBuf>,
    /// Rows that a defence compares the members with, which never count as non-members [default: the recipe's]
    #[arg(long, value_name = "DATA")]
    reference: Vec<PathBuf>,
}

pub struct Upbringing {
    pub regimen: Option<Regimen>,
    pub reference: Option<Dataset>,
}

impl ShadowFlags {
    pub fn is_given(&self) -> bool {
        self.shadows.is_some() || self.named().next().is_some()
    }

    pub fn named(&self) -> impl Iterator<Item = &PathBuf> {
        self.recipe.iter().chain(&self.reference)
    }

    /// With those that the recipe names.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        let recipe = self
            .recipe
            .as_ref()
            .map(|path| Recipe::read(&Settings::read(path)?, path, Purpose::Shadows))
            .transpose()?;
        let named = recipe.iter().flat_map(|recipe| recipe.data.reference.items());
        Ok(self.named().chain(named).cloned().collect())
    }

    /// `axes` are those of one row.
    pub fn read(&self, model: &Model, axes: &[usize], data: &Labelled, train: &Dataset) -> Result<Upbringing> {
        let Some(path) = &self.recipe else {
            return Ok(Upbringing { regimen: None, reference: data.read_more(model, &self.reference, train)? });
        };
        let recipe = Recipe::read(&Settings::read(path)?, path, Purpose::Shadows)?;
        let reference = if self.reference.is_empty() { recipe.data.reference.items() } else { &self.reference };
        let (outputs, axes) = (
            model.body.outputs(),
            recipe.shape().filter(|own| own.iter().product::<usize>() == model.inputs.len()).unwrap_or(axes.to_vec()),
        );
        let graph = recipe.architecture().map(|own| own.build(&axes, outputs, Link::None)).transpose();
        let graph = graph.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        let usual = model
            .body
            .graph()
            .map_or(Loss::CrossEntropy, |own| Loss::of(&own, matches!(train.labels, Labels::Classes(_))));
        let loss = recipe.training.loss.map(|own| own.0).filter(|&own| own == Loss::Squared).unwrap_or(usual);
        let settings = recipe.settings(loss, outputs);
        let regimen = Regimen {
            graph,
            start: recipe.start(),
            settings,
            tuning: recipe.tuning(settings),
            normalise: recipe.normalisation(),
        };
        Ok(Upbringing { regimen: Some(regimen), reference: data.read_more(model, reference, train)? })
    }
}
