//! Random ReLU networks, and an attack on one measured against the truth.

use weightspill_core::algebra::{Algebra, norm, scale};
use weightspill_core::extract::{
    self, Access, Counted, DenseOracle, Ending, Interface, Method, Oracle, Region, Settings,
};
use weightspill_core::model::{Activation, Dense, Link};
use weightspill_core::{Random, Real};
use weightspill_model::formulas::Formulas;
use weightspill_model::{Body, Layer, Model, Network, Task};

/// The fresh inputs on which a copy is measured.
const FRESH: usize = 1000;

#[derive(Clone, Debug)]
pub struct Synthetic<T> {
    pub widths: Vec<usize>,
    /// For each layer and output, the weights and then the bias.
    pub parameters: Vec<T>,
    pub activation: Activation,
    pub link: Link,
    pub bounds: [T; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub queries: u64,
    /// The largest difference on fresh inputs, over the outputs' range. Without values, a constant is allowed.
    pub error: f64,
    pub ending: Ending,
    /// The attack's own estimate of that error.
    pub check_error: f64,
    pub units: usize,
}

impl<T: Real> Synthetic<T> {
    /// Hidden rows are Gaussian and of length one, and output weights standard normal. Biases have this deviation.
    pub fn new(widths: &[usize], bias_deviation: f64, seed: u64) -> Self {
        let (mut random, mut parameters) = (Random::new(seed).fork(), Vec::new());
        for (index, pair) in widths.windows(2).enumerate() {
            for _ in 0..pair[1] {
                let mut row: Vec<T> = (0..pair[0]).map(|_| random.normal()).collect();
                let length = if index + 2 < widths.len() { norm(&row) } else { T::one() };
                scale(&mut row, length.recip());
                parameters.extend(row.into_iter().chain([T::of(bias_deviation) * random.normal()]));
            }
        }
        let bounds = [T::neg_infinity(), T::infinity()];
        Self { widths: widths.to_vec(), parameters, activation: Activation::Relu, link: Link::None, bounds }
    }

    /// As if it had been read from a file.
    pub fn model(&self) -> Model {
        let mut rest = &self.parameters[..];
        let layer = |pair: &[usize]| {
            let rows = rest.split_off(..(pair[0] + 1) * pair[1]).unwrap_or_default().chunks_exact(pair[0] + 1);
            let weights: Vec<f64> = rows.clone().flat_map(|row| &row[..pair[0]]).map(|weight| weight.widen()).collect();
            Layer::new(&weights, &rows.map(|row| row[pair[0]].widen()).collect::<Vec<_>>()).expect("no width is zero")
        };
        let network =
            Network::new(self.widths.windows(2).map(layer).collect(), vec![self.activation; self.widths.len() - 2]);
        let outputs = Formulas::of_link(self.link, self.widths[self.widths.len() - 1]);
        Model { outputs, ..Model::bare(Body::Network(network), Task::Unknown) }.with_link(self.link)
    }

    pub fn with_oracle<R>(
        &self,
        algebra: impl Algebra<T>,
        access: Access,
        visit: impl FnOnce(&mut dyn Oracle<T>) -> R,
    ) -> R {
        let activations = vec![self.activation; self.widths.len() - 2];
        let network = Dense::new(&self.parameters, &self.widths, &activations).expect("`new` made it to these widths");
        let interface = Interface::unbounded(self.widths[0], self.widths[self.widths.len() - 1], access);
        let scratch = &mut vec![T::zero(); 512 * Dense::<T>::units(&self.widths)];
        visit(&mut DenseOracle {
            algebra,
            network,
            link: self.link,
            interface: Interface { bounds: self.bounds, ..interface },
            scratch,
        })
    }

    /// Attacks it with ample memory.
    pub fn trial(&self, algebra: impl Algebra<T>, method: Method, access: Access, seed: u64) -> Trial {
        let most_units = 64 + 4 * self.widths[1..self.widths.len() - 1].iter().sum::<usize>();
        let memory = extract::ample_memory(self.widths[0], self.widths[self.widths.len() - 1], most_units);
        let settings = Settings { most_units, seed };
        self.with_oracle(algebra, access, |oracle| self.trial_through(algebra, oracle, method, settings, memory))
    }

    /// Attacks it through an oracle that may be its own, or wrap that.
    pub fn trial_through(
        &self,
        algebra: impl Algebra<T>,
        oracle: &mut dyn Oracle<T>,
        method: Method,
        settings: Settings,
        memory: usize,
    ) -> Trial {
        let (interface, memory) = (oracle.interface(), &mut vec![T::zero(); memory]);
        let mut counted = Counted::new(oracle, u64::MAX);
        let copy = extract::recover_by(method, algebra, &mut counted, settings, memory).expect("the memory is enough");

        let (mut random, mut points) = (Random::new(!settings.seed), vec![T::zero(); FRESH * interface.inputs]);
        let [mut truth, mut copied] = [(); 2].map(|()| vec![T::zero(); FRESH * interface.outputs]);
        let mut hidden = vec![T::zero(); settings.most_units];
        for (point, outputs) in
            points.chunks_exact_mut(interface.inputs).zip(copied.chunks_exact_mut(interface.outputs))
        {
            Region::of(&interface).typical(&mut random, T::one(), point);
            copy.predict(point, &mut hidden, outputs);
        }
        self.with_oracle(algebra, Access::Value, |oracle| oracle.ask(&points, &mut truth, None)).expect("it answers");
        let constant = |place: usize| match interface.access.has_values() {
            true => T::zero(),
            false => truth[place % interface.outputs] - copied[place % interface.outputs],
        };
        let difference = (0..truth.len()).map(|place| (truth[place] - copied[place] - constant(place)).abs().widen());
        let [low, high] = [T::min, T::max].map(|pick| truth.iter().copied().fold(truth[0], pick).widen());
        Trial {
            queries: counted.queries(),
            error: difference.max_by(f64::total_cmp).unwrap_or(0.0) / (high - low),
            ending: copy.ending,
            check_error: copy.check_error.widen(),
            units: copy.first.map_or(0, |first| first.width()) + copy.last.width(),
        }
    }
}
