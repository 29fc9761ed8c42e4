//! The defence against queries, which writes settings for the firmware.

use anyhow::{Result, anyhow, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::count;
use weightspill_audit::extraction::{Distilling, Plan};
use weightspill_audit::harden::Defence;
use weightspill_audit::harden::guard::{self, Sweep, Tried};
use weightspill_core::defend::Guard;
use weightspill_core::extract::{Access, Method};
use weightspill_formats::write_bytes;
use weightspill_model::Model;

use super::{Arguments, percent};
use crate::data::Scored;
use crate::model::Source;
use crate::output::{self, Format, Page, Report};
use crate::values;
use crate::victim::{Victim, threshold, unaskable};

const MOST_ROWS: usize = 2000;
const BUDGET: u64 = 200_000;

#[derive(Args)]
#[group(id = "sweep")]
#[command(next_help_heading = "The guard")]
pub struct Flags {
    /// What the device must answer [default: value]
    #[arg(long, ignore_case = true, value_parser = values::one_of(&[Access::Value, Access::Gradient], Access::name))]
    access: Option<Access>,
    /// The most queries that it is to answer; the attack gets that many [default: no limit, and 200,000]
    #[arg(long, value_name = "N")]
    query_limit: Option<u32>,
    /// The inputs that it is to take
    #[arg(long, value_name = "LOW,HIGH", value_parser = values::range, allow_hyphen_values = true)]
    input_range: Option<[f64; 2]>,
}

impl Flags {
    pub fn is_given(&self) -> bool {
        self.access.is_some() || self.query_limit.is_some() || self.input_range.is_some()
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Swept {
    version: &'static str,
    seed: u64,
    model: Source,
    defence: Defence,
    out: String,
    max_loss: f64,
    /// The place in `trials` of the settings that were written.
    chosen: usize,
    trials: Vec<Tried>,
    plot: String,
    notes: Vec<&'static str>,
}

pub fn run(
    arguments: &Arguments,
    source: Source,
    model: &Model,
    [train, holdout]: [Option<Scored>; 2],
    format: Format,
    seed: u64,
    backend: &weightspill_learn::Backend,
) -> Result<()> {
    let Some(judged) = holdout.as_ref().or(train.as_ref()) else {
        bail!("the guard is judged on real rows; give --holdout")
    };
    if let Some(reason) = unaskable(model) {
        bail!("{}: guard does not apply: {reason}; try round or strip", source.path);
    }
    let Flags { access, query_limit, input_range } = arguments.sweep;
    let base = Guard {
        access: access.unwrap_or(Access::Value),
        budget: query_limit,
        bounds: input_range.map(|range| range.map(|bound| bound as f32)),
        ..Guard::OPEN
    };
    let (mut open, data) = (Victim::of_file(model, base, seed)?, judged.data.sample(MOST_ROWS));
    let plan = Plan {
        method: Method::Exact,
        access: base.access,
        budget: query_limit.map_or(BUDGET, u64::from),
        most_units: None,
        verify: 500,
        seed,
        ranges: &open.real_rows(Some(&train.as_ref().unwrap_or(judged).data))?,
        holdout: &open.real_rows(Some(&data))?,
        classifies: open.classifies(model, Some(&data)),
    };
    let behind = |guard| Victim::of_file(model, guard, seed).expect("it was just made once");
    let swept = guard::sweep(
        behind,
        base,
        (&plan, &Distilling { work: 5e10, ..Distilling::new(&model.input_shape, backend) }),
        &data,
        threshold(model).into(),
        arguments.max_loss,
    );
    let Sweep { tried, chosen } = swept.map_err(|error| anyhow!("{}: {error}", source.path))?;
    write_bytes(&arguments.out, &arguments.inputs(), toml::to_string(&tried[chosen].guard)?.as_bytes())?;
    let outcome = match tried[chosen].leaks {
        true => "No rounding or noise within --max-loss stops a copy. Limit the queries with --query-limit.",
        false => {
            "Behind these settings the exact attack fails, and so does a short distillation. Only a limit on the queries stops a longer one."
        }
    };
    let plot = arguments.draw(&guard::trade_off(&tried, arguments.max_loss))?;
    let (out, notes) = (
        arguments.out.display().to_string(),
        vec![
            outcome,
            "Give the file to `device build` as --guard, or its settings to `defend::Guarded` in your own firmware.",
        ],
    );
    let (version, max_loss) = (env!("CARGO_PKG_VERSION"), arguments.max_loss);
    output::print(
        &Swept {
            version,
            seed,
            model: source,
            defence: Defence::Guard,
            out,
            max_loss,
            chosen,
            trials: tried,
            plot,
            notes,
        },
        format,
    )
}

impl Report for Swept {
    fn write_text(&self, page: &mut Page) {
        page.line("model", format!("{}, under {} access", self.model.path, self.trials[0].guard.access.name()));
        page.line("wrote", &self.out);
        page.line("drew", &self.plot);
        self.notes.iter().for_each(|note| page.line("note", note));
        let row = |(place, Tried { guard, cost, leaks, attack }): (usize, &Tried)| {
            let agrees =
                attack.measures.agreement.map_or(String::new(), |agreement| format!("{:.1}%", 100.0 * agreement.share));
            let copy = if attack.exact {
                "exact"
            } else if *leaks {
                "close"
            } else {
                "none"
            };
            let (mark, decimals) = (
                if place == self.chosen { "written" } else { "" },
                guard.decimals.map_or("all".to_owned(), |places| places.to_string()),
            );
            vec![
                mark.into(),
                decimals,
                guard.noise.to_string(),
                percent(*cost),
                copy.into(),
                agrees,
                count(attack.queries),
            ]
        };
        page.table(
            &["", "decimals", "noise", "cost", "copy", "it agrees on", "queries"],
            self.trials.iter().enumerate().map(row),
        );
    }
}
