//! Milli, Schmidt, Dragan and Hardt, "Model Reconstruction from Model Explanations": the gradient queries that copy a
//! network with one hidden layer, against its number of units.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::extract::{Access, Ending, Method};
use weightspill_solve::Faer;

use crate::synthetic::Synthetic;

/// The paper's Theorem 1, at the chance of failure that its algorithm is set for here.
pub const CLAIM: &str = "O(h log h) gradient queries copy h units, whatever the number of inputs, 9 times in 10";
/// The error under which a copy counts.
const EXACT: f64 = 1e-8;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Size {
    pub inputs: usize,
    pub units: usize,
    pub paper: Cost,
    pub bisection: Cost,
    pub ours: Cost,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cost {
    /// The median over the networks that were copied; `None` if none was.
    pub queries: Option<u64>,
    pub queries_per_unit: Option<f64>,
    pub copied: usize,
    pub networks: usize,
}

/// All three attack the same networks, which have no biases, as the baselines need. Only they are told the units.
pub fn run(sizes: &[[usize; 2]], networks: usize, seed: u64) -> Vec<Size> {
    let measure = |&[inputs, units]: &[usize; 2]| {
        let cost = |method| {
            let seeds =
                (0..networks as u64).into_par_iter().map(|index| seed.wrapping_mul(1 << 20).wrapping_add(index));
            let trials = seeds.map(|seed| {
                Synthetic::<f64>::new(&[inputs, units, 1], 0.0, seed).trial(Faer, method, Access::Gradient, seed)
            });
            let copies = trials.filter(|trial| trial.ending == Ending::Complete && trial.error < EXACT);
            let mut counts: Vec<u64> = copies.map(|trial| trial.queries).collect();
            counts.sort_unstable();
            let queries = counts.get(counts.len() / 2).copied();
            Cost {
                queries,
                queries_per_unit: queries.map(|queries| queries as f64 / units as f64),
                copied: counts.len(),
                networks,
            }
        };
        Size {
            inputs,
            units,
            paper: cost(Method::Paper(units)),
            bisection: cost(Method::Bisection(units)),
            ours: cost(Method::Exact),
        }
    };
    sizes.iter().map(measure).collect()
}
