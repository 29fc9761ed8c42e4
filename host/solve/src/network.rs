use weightspill_core::Random;
use weightspill_core::algebra::largest_size;
use weightspill_core::hyper::{Intercept, NetworkFold, RowLoss, Rows, roles};
use weightspill_core::model::Activation;
use weightspill_model::{Layer, Network};

use crate::descent::Descent;
use crate::threads::Threaded;
use crate::{Faer, Result, Sample};

/// One hidden layer of sigmoids and one output, under L2, by so many passes of L-BFGS. It need not converge.
pub fn train_network(
    sample: &Sample,
    loss: RowLoss<f64>,
    units: usize,
    strength: f64,
    passes: usize,
    seed: u64,
) -> Result<Network> {
    let (widths, activations, mut random) = ([sample.width, units, 1], [Activation::Sigmoid], Random::new(seed));
    let each_role = || widths.array_windows().flat_map(|&[inputs, units]| roles(inputs, units, Intercept::Free));
    let gradient = |point: &[f64]| {
        let mut gradient: Vec<f64> =
            each_role().zip(point).map(|(role, &value)| strength * role.penalty_slopes(value)[1]).collect();
        Threaded(sample.block()).fold(
            &NetworkFold::new(Faer, point, &widths, &activations, loss)?,
            &mut gradient,
            &mut [],
        )?;
        Ok(gradient)
    };
    let point: Vec<f64> =
        each_role().map(|_| random.normal::<f64>() / ((sample.width + units) as f64).sqrt()).collect();
    let mut descent = Descent { gradient: gradient(&point)?, point };
    descent.run(passes, 1e-10 * largest_size(&descent.gradient), None, gradient)?;
    let (first, second) = descent.point.split_at((sample.width + 1) * units);
    Ok(Network::new(
        vec![Layer::of_parameters(first, sample.width), Layer::of_parameters(second, units)],
        activations.into(),
    ))
}
