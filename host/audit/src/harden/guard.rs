//! The guard's settings, swept against the extraction attack.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::class_of;
use weightspill_core::defend::Guard;
use weightspill_core::extract::{Access, Oracle};
use weightspill_model::progress::Progress;
use weightspill_model::{Dataset, Labels};

use super::{Error, Result};
use crate::chart::{Axis, Chart, Stroke};
use crate::extraction::{self, Distilling, Extraction, Plan, Victim};

/// The finest rounding that is tried keeps this many digits of the outputs' spread.
const MOST_DIGITS: i32 = 4;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Tried {
    pub guard: Guard,
    /// The share of rows whose class changes, which bounds the accuracy lost; or the squared error's rise, as a share.
    pub cost: f64,
    pub leaks: bool,
    pub attack: Extraction,
}

pub struct Sweep {
    /// From none to the coarsest.
    pub tried: Vec<Tried>,
    pub chosen: usize,
}

fn answers(oracle: &mut dyn Oracle<f64>, rows: &[f64]) -> Result<Vec<f64>> {
    let interface = oracle.interface();
    let mut values = vec![0.0; rows.len() / interface.inputs * interface.outputs];
    oracle
        .ask(rows, &mut values, None)
        .map_err(|refusal| Error::Inapplicable(format!("the guard refused the rows: {refusal}")))?;
    Ok(values)
}

/// Tries rounding, and then rounding with noise, on top of `base`. `threshold` parts the classes of a single output.
pub fn sweep<V: Victim>(
    behind: impl Fn(Guard) -> V,
    base: Guard,
    (plan, how): (&Plan, &Distilling),
    data: &Dataset,
    threshold: f64,
    max_loss: f64,
) -> Result<Sweep> {
    let rows: Vec<f64> = data.rows_from(0).flat_map(|row| &row[..data.input_titles.len()]).copied().collect();
    let shown = |guard: Guard| answers(behind(Guard { budget: None, ..guard }).attackers(Access::Value), &rows);
    let plain = shown(Guard::OPEN)?;
    let (outputs, mean) = (plain.len() / data.rows(), plain.iter().sum::<f64>() / plain.len() as f64);
    let spread = (plain.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / plain.len() as f64).sqrt();
    let cost = |guarded: &[f64]| {
        if let Labels::Real(_) = data.labels {
            let targets = || data.rows_from(0).flat_map(|row| data.targets(row));
            let squares = |answers: &[f64]| {
                answers.iter().zip(targets()).map(|(answer, target)| (answer - target).powi(2)).sum::<f64>()
            };
            return squares(guarded) / squares(&plain).max(1e-300) - 1.0;
        }
        let class = |row: &[f64]| class_of(row, threshold);
        let changed = plain
            .chunks_exact(outputs)
            .zip(guarded.chunks_exact(outputs))
            .filter(|(plain, guarded)| class(plain) != class(guarded));
        changed.count() as f64 / data.rows() as f64
    };
    let mut guards = vec![base];
    for places in (0..=MOST_DIGITS).rev().map(|digits| digits - spread.max(1e-9).log10().floor() as i32) {
        let rounded = Guard { decimals: Some(places.clamp(0, 9) as u8), ..base };
        guards.extend((0..=9).contains(&places).then_some(rounded));
        guards.push(Guard { noise: (0.5 * 10f64.powi(-places)) as f32, ..rounded });
    }
    let attempt = |guard: Guard| {
        let mut attack = extraction::extract(&mut behind(guard), plan)?;
        if !attack.is_a_copy(extraction::USUAL_AGREEMENT) {
            let plan = Plan { budget: plan.budget.min(extraction::USUAL_QUERIES), ..*plan };
            attack = extraction::distill(&mut behind(guard), &plan, how)?;
        }
        Ok(Tried { guard, cost: cost(&shown(guard)?), leaks: attack.is_a_copy(extraction::USUAL_AGREEMENT), attack })
    };
    let tried = Progress::over("guards", guards).map(attempt).collect::<Result<Vec<_>>>()?;
    // A patient attacker gains with every digit, so the coarsest is taken.
    let affordable = || (0..tried.len()).rev().filter(|&place| tried[place].cost <= max_loss);
    let chosen = affordable().find(|&place| !tried[place].leaks).or(affordable().next()).unwrap_or(0);
    Ok(Sweep { tried, chosen })
}

pub fn trade_off(tried: &[Tried], max_loss: f64) -> Chart {
    let up = Axis::linear("real rows on which the copy agrees, %").marked("leaks over this", 90.0);
    let mut chart = Chart::new(
        "What each guard leaves the attack",
        Axis::linear("cost, %").marked("most allowed", 100.0 * max_loss),
        up,
    );
    for (group, name) in ["no noise", "with noise"].into_iter().enumerate() {
        let own = tried.iter().filter(|one| usize::from(one.guard.noise > 0.0) == group);
        chart.add(
            name,
            group,
            Stroke::None,
            own.filter_map(|one| Some([100.0 * one.cost, 100.0 * one.attack.measures.agreement?.share])),
        );
    }
    chart
}
