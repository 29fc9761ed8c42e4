//! A model file as a device would serve it: in the precision of its weights, with gradients in its inputs.

use rayon::prelude::*;
use weightspill_core::algebra::Algebra;
use weightspill_core::defend::Rounding;
use weightspill_core::extract::{Access, Gradients, Interface, Oracle, Refusal};
use weightspill_core::model::Dense;
use weightspill_core::{Matrix, Real};
use weightspill_model::graph::Graph;
use weightspill_model::{Body, KernelMachine, Model, Network};

use crate::outputs::batch_rows;
use crate::{Backend, Error, Precision, Result, Runner, Wanted, flat};

/// Batches with less work than this stay on one thread.
const LEAST_SHARED_WORK: usize = 1 << 21;

pub struct ModelOracle<'a, A> {
    algebra: A,
    model: &'a Model,
    engine: Engine<'a>,
    interface: Interface<f64>,
    failure: Option<Error>,
}

enum Engine<'a> {
    Doubles(Stack<f64>),
    Singles(Stack<f32>),
    Kernel(&'a KernelMachine),
    Graph(&'a Graph, Box<Runner<'a>>),
}

struct Stack<T> {
    network: Network,
    parameters: Vec<T>,
}

/// Turns a batch's scores into the derivatives of the wanted output in them.
type Pull<'a> = Option<&'a dyn Fn(&[f64]) -> Vec<f64>>;

impl<T: Real> Stack<T> {
    fn new(network: Network) -> Self {
        Self { parameters: network.parameters.iter().map(|&value| T::of(value)).collect(), network }
    }

    /// The scores and, where there is a pull, the gradients in the features.
    fn run(&self, algebra: impl Algebra<T>, features: &[f64], pull: Pull) -> Result<[Vec<f64>; 2]> {
        let Network { widths, activations, .. } = &self.network;
        let (dense, widened) = (Dense::new(&self.parameters, widths, activations)?, |values: &[T]| {
            values.iter().map(|value| value.widen()).collect()
        });
        let mut features: Vec<T> = features.iter().map(|&value| T::of(value)).collect();
        let mut units = vec![T::zero(); features.len() / widths[0] * Dense::<T>::units(widths)];
        let last = dense.forward(algebra, Matrix::new(&features, widths[0]), &mut units)?;
        let scores: Vec<f64> = widened(last);
        let Some(pull) = pull else { return Ok([scores, Vec::new()]) };
        last.iter_mut().zip(pull(&scores)).for_each(|(score, slope)| *score = T::of(slope));
        let mut spare = units.clone();
        dense.pull_back(algebra, &mut units, &mut spare, &mut features)?;
        Ok([scores, widened(&features)])
    }
}

fn run_kernel(
    algebra: impl Algebra<f64>,
    machine: &KernelMachine,
    features: &[f64],
    pull: Pull,
) -> Result<[Vec<f64>; 2]> {
    let (supports, layer) = (machine.supports(), machine.layer.linear());
    let rows = Matrix::new(features, supports.columns());
    let (mut values, mut scores) = (vec![0.0; rows.rows() * supports.rows()], vec![0.0; rows.rows() * layer.outputs()]);
    machine.kernel.values(algebra, rows, supports, &mut values)?;
    layer.scores(algebra, Matrix::new(&values, supports.rows()), &mut scores)?;
    let Some(pull) = pull else { return Ok([scores, Vec::new()]) };
    let (mut factors, mut gradients) = (values.clone(), vec![0.0; features.len()]);
    layer.pull_back(algebra, &pull(&scores), &mut factors);
    for (place, (&value, &factor)) in values.iter().zip(&factors).enumerate() {
        let (row, support) = (place / supports.rows(), supports.row(place % supports.rows()));
        machine.kernel.add_gradient(
            [rows.row(row), support],
            value,
            factor,
            &mut gradients[row * support.len()..][..support.len()],
        );
    }
    Ok([scores, gradients])
}

fn run_graph(graph: &Graph, runner: &Runner, features: &[f64], pull: Pull) -> Result<[Vec<f64>; 2]> {
    let singles = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
    let widened = |tensor| Ok::<_, Error>(flat(tensor)?.into_iter().map(f64::from).collect::<Vec<_>>());
    let rows = Backend::CPU.tensor(singles(features), ((), graph.nodes[0].size()))?;
    let tape = runner.record(&rows, graph.output(), if pull.is_some() { Wanted::Inputs } else { Wanted::Nothing })?;
    let outputs = widened(&tape.results)?;
    let Some(pull) = pull else { return Ok([outputs, Vec::new()]) };
    let gradients = tape.pull_back(&Backend::CPU.tensor(singles(&pull(&outputs)), ((),))?)?;
    Ok([outputs, gradients[0].as_ref().map_or(Ok(vec![0.0; features.len()]), widened)?])
}

impl<'a, A: Algebra<f64> + Algebra<f32>> ModelOracle<'a, A> {
    pub fn new(algebra: A, model: &'a Model, bounds: [f64; 2]) -> Result<Self> {
        let is_single = model.body.layers().iter().all(|layer| layer.storage().float() == Rounding::F32);
        let stack = |network| {
            if is_single { Engine::Singles(Stack::new(network)) } else { Engine::Doubles(Stack::new(network)) }
        };
        let engine = match &model.body {
            Body::Linear(layer) => stack(Network::new(vec![layer.clone()], Vec::new())),
            Body::Network(network) => stack(network.clone()),
            Body::Kernel(machine) => Engine::Kernel(machine),
            Body::Graph(graph) => Engine::Graph(graph, Runner::new(graph, Precision::Device, &Backend::CPU)?.into()),
        };
        let (outputs, quantised) = match &model.body {
            Body::Graph(graph) => (model.body.outputs(), graph.nodes.iter().any(|node| node.finish.quantise.is_some())),
            _ => (model.outputs.width(), false),
        };
        let precision = if is_single { f32::EPSILON.into() } else { f64::EPSILON };
        let interface = Interface {
            precision,
            bounds,
            quantised,
            ..Interface::unbounded(model.inputs.len(), outputs, Access::Value)
        };
        Ok(Self { algebra, model, engine, interface, failure: None })
    }

    pub fn set_access(&mut self, access: Access) {
        self.interface.access = access;
    }

    /// Why the last query failed.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// About how many multiplications one query takes.
    pub fn work(&self) -> usize {
        match &self.model.body {
            Body::Graph(graph) => graph.work(),
            Body::Kernel(machine) => machine.supports.len() + 20 * machine.layer.inputs(),
            body => body.layers().iter().map(|layer| layer.parameters().len()).sum(),
        }
    }

    /// The outputs, and any gradients.
    fn answer(&self, points: &[f64], output: Option<usize>) -> Result<[Vec<f64>; 2]> {
        let (Interface { inputs, outputs, .. }, model) = (self.interface, self.model);
        let (mut features, scores) = (Vec::new(), model.body.outputs());
        model.features.evaluate(points.chunks_exact(inputs), &mut features);
        let is_graph = matches!(self.engine, Engine::Graph(..));
        let chosen: Vec<f64> = (0..outputs).map(|index| f64::from(Some(index) == output)).collect();
        let pull = |batch: &[f64]| {
            let slopes = |row| if is_graph { chosen.clone() } else { model.outputs.pull_back(row, &chosen) };
            batch.chunks_exact(scores).flat_map(slopes).collect()
        };
        let pull: Pull = output.is_some().then_some(&pull);
        let [results, slopes] = match &self.engine {
            Engine::Doubles(stack) => stack.run(self.algebra, &features, pull),
            Engine::Singles(stack) => stack.run(self.algebra, &features, pull),
            Engine::Kernel(machine) => run_kernel(self.algebra, machine, &features, pull),
            Engine::Graph(graph, runner) => run_graph(graph, runner, &features, pull),
        }?;
        let mut values = if is_graph { results.clone() } else { Vec::new() };
        model.outputs.evaluate(results.chunks_exact(scores).filter(|_| !is_graph), &mut values);
        let rows = points.chunks_exact(inputs).zip(slopes.chunks_exact(model.features.width()));
        let mut answers = [values, rows.flat_map(|(point, slopes)| model.features.pull_back(point, slopes)).collect()];
        if self.interface.precision > f64::EPSILON {
            answers.iter_mut().flatten().for_each(|value| *value = f64::from(*value as f32));
        }
        Ok(answers)
    }
}

impl<A: Algebra<f64> + Algebra<f32>> Oracle<f64> for ModelOracle<'_, A> {
    fn interface(&self) -> Interface<f64> {
        self.interface
    }

    fn ask(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        gradients: Gradients<f64>,
    ) -> std::result::Result<(), Refusal> {
        let Interface { inputs, access, .. } = self.interface;
        let output = gradients.as_ref().map(|(output, _)| *output);
        if output.is_some() && !access.has_gradients() {
            return Err(Refusal::Failed);
        }
        // Blocks do not depend on the threads, so neither do the sums.
        let most = if let Engine::Graph(graph, _) = self.engine { batch_rows(graph) } else { 256 };
        let block = inputs * (LEAST_SHARED_WORK / self.work().max(1)).max(32).min(most);
        let answers: Result<Vec<_>> = match points.len() > block {
            true => points.par_chunks(block).map(|points| self.answer(points, output)).collect(),
            false => self.answer(points, output).map(|answer| vec![answer]),
        };
        let answers = answers.map_err(|error| {
            self.failure = Some(error);
            Refusal::Failed
        })?;
        let wanted = [access.has_values().then_some(values), gradients.map(|(_, gradients)| gradients)];
        for (part, out) in wanted.into_iter().enumerate() {
            out.into_iter()
                .flatten()
                .zip(answers.iter().flat_map(|answer| &answer[part]))
                .for_each(|(out, &value)| *out = value);
        }
        Ok(())
    }
}
