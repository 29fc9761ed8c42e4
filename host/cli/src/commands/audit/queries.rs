//! The flags of the extraction check, and the budgets that keep an audit short.

use anyhow::{Result, anyhow, bail};
use clap::Args;
use weightspill_audit::Finding;
use weightspill_audit::extraction::{self, Distilling, Plan};
use weightspill_core::extract::{Access, Method};
use weightspill_model::Model;

use crate::data::Scored;
use crate::policy::Policy;
use crate::values;
use crate::victim::{Target, Victim};

/// The default budget for each kind of access, unless it would take more multiplications than this.
const FILE_BUDGET: u64 = 1_000_000;
const MOST_WORK: u64 = 40_000_000_000;
/// Other queries may take a real device's time.
const COMMAND_BUDGET: u64 = 200_000;
const VERIFIED: u64 = 1000;
/// The most real rows that judge a trained copy.
const JUDGED: usize = 2000;

#[derive(Args)]
#[command(next_help_heading = "Extraction check")]
pub struct Queries {
    /// What the device answers [default: try each]
    #[arg(long, value_name = "ACCESS,…", value_delimiter = ',', ignore_case = true, value_parser = values::one_of(&Access::ALL, Access::name))]
    access: Vec<Access>,
    /// The most queries under each kind of access [default: 200,000 of a command or device; up to 1,000,000 of a file; up to 10,000 to distil]
    #[arg(long, value_name = "N")]
    budget: Option<u64>,
    /// How fast an attacker can ask. The default is a 115,200 baud line with 64 inputs
    #[arg(long, value_name = "X", default_value = "40", value_parser = values::positive)]
    queries_per_second: f64,
}

impl Queries {
    pub fn check(
        &self,
        (victim, model): (&mut Victim, &Model),
        data: [Option<&Scored>; 2],
        policy: &Policy,
        distilling: &Distilling,
        draws: bool,
        seed: u64,
    ) -> Result<Finding> {
        let (inputs, [train, holdout]) = (model.inputs.len(), data.map(|own| own.map(|scored| &scored.data)));
        let affordable = |access: Access| match &victim.target {
            // Handling a query's numbers costs the attack about as much as a layer of 200 units would.
            Target::File(guarded, _) => {
                let work = (guarded.oracle.work() + 200 * inputs) as u64 * if access.has_gradients() { 20 } else { 1 };
                (MOST_WORK / work).clamp(100, FILE_BUDGET)
            }
            _ => COMMAND_BUDGET,
        };
        let budgets = Access::ALL.map(|access| (access, affordable(access)));
        let (ranges, unseen) = (victim.real_rows(train.or(holdout))?, victim.real_rows(holdout.or(train))?);
        let measured = (budgets[0].1 / 20).max(50);
        let sample = |most: usize| {
            unseen
                .chunks_exact(inputs)
                .step_by((unseen.len() / inputs).div_ceil(most).max(1))
                .collect::<Vec<_>>()
                .concat()
        };
        let real = sample(measured as usize);
        let plan = |&(access, affordable): &(Access, u64)| Plan {
            method: Method::Exact,
            access,
            budget: self.budget.max(policy.budget()).unwrap_or(affordable),
            most_units: None,
            verify: VERIFIED.min(measured) as usize,
            seed,
            ranges: &ranges,
            holdout: &real,
            classifies: victim.classifies(model, train.or(holdout)),
        };
        let plans: Vec<Plan> = budgets
            .iter()
            .filter(|&&(access, _)| {
                // Labels tell less than any other answer, so they are tried where they are all there is.
                let is_usual = access != Access::Label || victim.offered() == access;
                victim.offered().allows(access)
                    && if self.access.is_empty() { is_usual } else { self.access.contains(&access) }
            })
            .map(plan)
            .collect();
        if plans.is_empty() {
            bail!("it gives only {} access; name that in --access", victim.offered().name());
        }
        let options = extraction::Options {
            distilling,
            holdout: &sample(JUDGED),
            budget: self.budget.max(policy.budget()),
            doubt: data.into_iter().flatten().find_map(|scored| scored.report.fit.doubt.as_deref()),
            queries_per_second: self.queries_per_second,
            least_agreement: policy.least_agreement(),
            draws,
        };
        extraction::check(victim, &plans, options).map_err(|message| anyhow!(message))
    }
}
