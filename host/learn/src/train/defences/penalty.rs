//! Penalties on the weights: plain L1 and L2, and PAST's, which falls on the weights that the loss gap is sensitive to.
//!
//! For a weight in a layer `M`, with `G` the gap between the reference rows' mean loss and the members',
//! `γ = |M| · |∂G/∂θ| / Σ_M |∂G/∂θ|`. It is found once an epoch, and no gradient is taken through it.

use candle_core::{Result, Tensor};
use rayon::prelude::*;
use weightspill_model::graph::{Graph, NodeId};

use super::{Defence, DefenceKind};
use crate::backend::fuse;
use crate::train::{Examples, Learner, Loss, Rule, tunable};
use crate::{Backend, Runner, Wanted, flat};

/// The rows of one batch of a pass that takes no step.
const PASS_ROWS: usize = 256;

pub(super) struct Penalty {
    defence: Defence,
    backend: Backend,
    /// Each layer's variables.
    modules: Vec<Vec<Weighted>>,
}

struct Weighted {
    node: NodeId,
    /// `λ γ^α`
    strengths: Tensor,
    /// The gradients of the members' loss, summed over this epoch's steps.
    summed: Tensor,
}

fn modules(graph: &Graph, variables: &[NodeId]) -> Vec<Vec<NodeId>> {
    let own = |layer: NodeId| {
        graph.nodes[layer].inputs[1..].iter().copied().filter(|node| variables.contains(node)).collect()
    };
    graph.trained().map(|(layer, _)| own(layer)).collect()
}

/// The gradient of the rows' mean loss in each node.
pub(super) fn mean_gradient(
    learner: &Learner,
    graph: &Graph,
    rows: &Examples,
    loss: Loss,
) -> Result<Vec<Option<Tensor>>> {
    let mut sums: Vec<Option<Tensor>> = vec![None; graph.nodes.len()];
    for batch in Vec::from_iter(0..rows.rows()).chunks(PASS_ROWS) {
        let [inputs, targets] = rows.select(batch).into_tensors(&learner.backend)?;
        let tape = learner.runner.record(&inputs, graph.link().1, Wanted::Variables)?;
        let [_, slopes] = loss.evaluate(&tape.results, &targets, 1.0 / rows.rows() as f64)?;
        for (sum, own) in sums.iter_mut().zip(tape.pull_back(&slopes)?) {
            *sum = sum.take().zip(own.as_ref()).map(|(sum, own)| sum + own).transpose()?.or(own);
        }
    }
    Ok(sums)
}

/// The sizes of `outside - share · inside`.
fn gap(inside: Option<&Tensor>, outside: Option<&Tensor>, share: f32, backend: &Backend) -> Result<Vec<f32>> {
    let Some((inside, outside)) = inside.zip(outside) else { return Ok(Vec::new()) };
    let [gaps] = fuse!(backend, [inside = inside, outside = outside] => [outside - inside * share])?;
    Ok(flat(&gaps)?.into_iter().map(f32::abs).collect())
}

impl Penalty {
    pub fn new(defence: Defence, graph: &Graph, variables: &[NodeId], backend: &Backend) -> Result<Self> {
        let weighted = |node: NodeId| {
            let summed = backend.zeros(&graph.nodes[node].shape[..])?;
            Ok(Weighted { node, strengths: (&summed + f64::from(defence.strength))?, summed })
        };
        let modules = modules(graph, variables).into_iter().map(|own| own.into_iter().map(weighted).collect());
        Ok(Self { defence, backend: backend.clone(), modules: modules.collect::<Result<_>>()? })
    }

    pub fn state(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.modules.iter_mut().flatten().flat_map(|own| [&mut own.strengths, &mut own.summed])
    }

    /// Starts an epoch. Without `inside`, the members' gradient is the mean over the last epoch's `steps`.
    pub fn adapt(&mut self, inside: Option<&[Option<Tensor>]>, outside: &[Option<Tensor>], steps: u64) -> Result<()> {
        let (Defence { strength, shape: alpha, .. }, backend) = (self.defence, &self.backend);
        for module in &mut self.modules {
            let of = |own: &Weighted| match inside {
                Some(inside) => gap(inside[own.node].as_ref(), outside[own.node].as_ref(), 1.0, backend),
                None => gap(Some(&own.summed), outside[own.node].as_ref(), 1.0 / steps as f32, backend),
            };
            let gaps = module.iter().map(of).collect::<Result<Vec<_>>>()?;
            let total: f64 = gaps.iter().flatten().map(|&gap| f64::from(gap)).sum();
            let factor = (gaps.iter().map(Vec::len).sum::<usize>() as f64 / total.max(1e-25)) as f32;
            for (own, mut gaps) in module.iter_mut().zip(gaps).filter(|(_, gaps)| !gaps.is_empty()) {
                // The floor keeps powers out of the subnormal range, where arithmetic is slow.
                gaps.par_iter_mut()
                    .with_min_len(1 << 14)
                    .for_each(|gap| *gap = strength * (*gap * factor).max(1e-4).powf(alpha));
                (own.strengths, own.summed) = (backend.tensor(gaps, own.summed.shape())?, own.summed.zeros_like()?);
            }
        }
        Ok(())
    }

    /// Adds its own gradient to the loss's.
    pub fn add_to(&mut self, gradients: &mut [Option<Tensor>], runner: &Runner) -> Result<()> {
        // A weight times the first, within plus or minus the second: its sign, or twice itself.
        let (steep, most) =
            if matches!(self.defence.kind, DefenceKind::L1 | DefenceKind::Past) { (1e20, 1.0) } else { (2.0, 1e30) };
        for Weighted { node, strengths, summed } in self.modules.iter_mut().flatten() {
            let Some(gradient) = &mut gradients[*node] else { continue };
            [*summed, *gradient] = fuse!(
                @overwrite self.backend,
                [sum = &*summed, slope = &gradient.contiguous()?, strength = &*strengths, value = runner.constant(*node)] =>
                [sum + slope, slope + strength * (value * steep).clamp(-most, most)]
            )?;
        }
        Ok(())
    }
}

/// `|∂G/∂θ|` for every weight of a trained network.
pub fn sensitivities(
    graph: &Graph,
    [members, others]: [&Examples; 2],
    loss: Loss,
    backend: &Backend,
) -> Result<Vec<f32>> {
    let learner = Learner::new(std::slice::from_ref(graph), &tunable(graph), Rule::ADAM, backend)?;
    let (inside, outside) =
        (mean_gradient(&learner, graph, members, loss)?, mean_gradient(&learner, graph, others, loss)?);
    let gaps =
        inside.iter().zip(&outside).map(|(inside, outside)| gap(inside.as_ref(), outside.as_ref(), 1.0, backend));
    Ok(gaps.collect::<Result<Vec<_>>>()?.concat())
}

/// The Gini index of the weights' sizes: 0 where all are equal, and near 1 where a few hold everything.
pub fn gini(graph: &Graph) -> f64 {
    let mut sizes: Vec<f32> =
        graph.trained().flat_map(|(_, weights)| weights.values.iter().map(|value| value.abs())).collect();
    sizes.par_sort_unstable_by(f32::total_cmp);
    let (count, total) = (sizes.len() as f64, sizes.iter().map(|&size| f64::from(size)).sum::<f64>());
    let ranked: f64 =
        sizes.iter().enumerate().map(|(rank, &size)| (2.0 * rank as f64 + 1.0 - count) * f64::from(size)).sum();
    ranked / (count * total).max(1e-300)
}
