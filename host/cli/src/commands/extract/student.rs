//! The flags of a distillation.

use std::num::{NonZeroU64, NonZeroUsize};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use weightspill_audit::extraction::Distilling;
use weightspill_learn::Backend;
use weightspill_learn::train::{Architecture, Family};

use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Distillation")]
pub struct StudentFlags {
    /// The copy's architecture [default: the better of linear and a small network]
    #[arg(long, ignore_case = true, value_name = "NAME", value_parser = values::one_of(&Family::ALL, Family::name))]
    student: Option<Family>,
    /// The dense layers of an mlp or cnn student
    #[arg(long, value_name = "UNITS,…", value_delimiter = ',', requires = "student")]
    hidden: Vec<NonZeroUsize>,
    /// What to ask about [default: the rows of --data if there are any]
    #[arg(long, ignore_case = true, value_name = "KIND")]
    queries: Option<Queries>,
    /// Average each gradient over ten copies of its input, with noise of this many of the inputs' deviations
    #[arg(long, value_name = "X", value_parser = values::positive)]
    smoothgrad: Option<f64>,
    /// The student's training steps [default: what takes under a minute, and at most 3,000]
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Queries {
    Real,
    Gaussian,
}

impl StudentFlags {
    pub fn are_given(&self) -> bool {
        self.student.is_some() || self.queries.is_some() || self.smoothgrad.is_some() || self.steps.is_some()
    }

    pub fn distilling<'a>(
        &self,
        axes: &'a [usize],
        [has_rows, has_gradients]: [bool; 2],
        backend: &'a Backend,
    ) -> Result<Distilling<'a>> {
        if self.queries == Some(Queries::Real) && !has_rows {
            bail!("--queries real: give the rows with --data");
        }
        if self.smoothgrad.is_some() && !has_gradients {
            bail!("--smoothgrad: it needs --access gradient");
        }
        let mut student = self.student.map(Architecture::usual);
        match student.as_mut().filter(|_| !self.hidden.is_empty()) {
            Some(own) if own.hidden.is_empty() => bail!("--hidden: only an mlp or a cnn has those layers"),
            Some(own) => own.hidden = self.hidden.iter().map(|units| units.get()).collect(),
            None => {}
        }
        Ok(Distilling {
            student,
            is_gaussian: self.queries == Some(Queries::Gaussian),
            smoothing: self.smoothgrad.unwrap_or(0.0),
            steps: self.steps.map(NonZeroU64::get),
            ..Distilling::new(axes, backend)
        })
    }
}
