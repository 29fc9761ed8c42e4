//! Times the core's routines on one thread, with a chip's algebra and the host's, on some rows and on ten times as many.

use std::hint::black_box;
use std::time::Instant;

use weightspill_core::algebra::{Algebra, Portable, dot};
use weightspill_core::defend::{Guard, Guarded, Rounding};
use weightspill_core::extract::{self, Access, DenseOracle, Interface, Oracle, Settings};
use weightspill_core::hyper::weighted::{self, Problem};
use weightspill_core::hyper::{
    Equations, Form, Intercept, LinearEquations, Loss, Penalty, RowLoss, closed_form, feasible, hinge, matrix_free,
    roles,
};
use weightspill_core::model::{Activation, Dense, Kernel, Link};
use weightspill_core::wire::{Command, frame::Frame};
use weightspill_core::{Matrix, Random};
use weightspill_model::Labels;
use weightspill_solve::{Faer, Sample, Simplex, Trainer};
use weightspill_studies::synthetic::Synthetic;

const WIDTH: usize = 50;
const GRID: Rounding = Rounding::Decimals(4);

type Timings = Vec<(&'static str, f64)>;

/// The least of three, in milliseconds.
fn time<R>(mut work: impl FnMut() -> R) -> f64 {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        1e3 * start.elapsed().as_secs_f64()
    };
    (0..3).map(once).fold(f64::INFINITY, f64::min)
}

/// Gaussian rows with noisy linear targets, and the rounded parameters that this loss fits to them.
fn trained(rows: usize, loss: Loss) -> (Sample, Vec<f64>) {
    let mut random = Random::new(1);
    let features: Vec<f64> = (0..rows * WIDTH).map(|_| random.normal()).collect();
    let scores = features.chunks(WIDTH).map(|row| dot(row, &features[..WIDTH]) / 7.0 + 0.5 * random.normal::<f64>());
    let (labels, targets) = match loss {
        Loss::Squared => (Labels::Real(1), scores.collect()),
        _ => (Labels::Classes(vec![String::new(); 2]), scores.map(|score| f64::from(score > 0.0)).collect()),
    };
    let sample = Sample { width: WIDTH, features, labels, targets, weights: Vec::new() };
    let body = Trainer::new(loss, 1, Intercept::Free).fit(&sample, [0.0, rows as f64 / 100.0]).unwrap();
    let stored = body.last_layer().unwrap().parameters().iter().map(|&value| GRID.round(value)).collect();
    (sample, stored)
}

fn estimators(algebra: impl Algebra<f64>, rows: usize) -> Timings {
    let [(sample, stored), (margins, supported)] = [Loss::Squared, Loss::Hinge].map(|loss| trained(rows, loss));
    let (block, roles) = (sample.block(), Vec::from_iter(roles(WIDTH, 1, Intercept::Free)));
    let (loss, steps) = (RowLoss::regression(Loss::Squared), [GRID.step(1.0); WIDTH + 1]);
    let equations = LinearEquations { algebra, rows: &block, loss, form: Form::Primal, inputs: WIDTH, outputs: 1 };
    let problem = Problem { stored: &stored, steps: &steps, roles: &roles, penalty: Penalty::L2, missing_share: 0.0 };
    let (scratch, truth) = (&mut vec![0.0; hinge::memory(WIDTH, 1000)], rows as f64 / 100.0);
    let published = time(|| {
        let mut gradient = [0.0; WIDTH + 1];
        equations.evaluate(&stored, &mut gradient, None, scratch).unwrap();
        closed_form(Penalty::L2, roles.iter().copied(), &stored, &gradient).unwrap()
    });
    let (within, on_margins) = ((truth / 10.0, truth * 10.0), Problem { stored: &supported, ..problem });
    let hinge_loss = RowLoss::classification(Loss::Hinge);
    vec![
        ("closed_form", published),
        (
            "weighted::fit",
            time(|| {
                weighted::fit(algebra, &equations, problem, weighted::ROUNDS, &mut stored.clone(), scratch).unwrap()
            }),
        ),
        ("matrix_free::fit", time(|| matrix_free::fit(&equations, &stored, &steps, &roles, scratch).unwrap())),
        ("feasible::range", time(|| feasible::range(algebra, &equations, problem, &stored, within, scratch).unwrap())),
        (
            "hinge::range",
            time(|| hinge::range(&Simplex, &margins.block(), hinge_loss, on_margins, WIDTH, scratch).unwrap()),
        ),
    ]
}

fn models(algebra: impl Algebra<f64>, rows: usize) -> Timings {
    let (mut random, widths) = (Random::new(2), [WIDTH, 64, 10]);
    let (values, out) = (Vec::from_iter((0..rows * WIDTH).map(|_| random.normal::<f64>())), &mut vec![0.0; rows * 200]);
    let (all, supports) = (Matrix::new(&values, WIDTH), Matrix::new(&values[..200 * WIDTH], WIDTH));
    let parameters = Synthetic::<f64>::new(&widths, 0.1, 3).parameters;
    let network = Dense::new(&parameters, &widths, &[Activation::Relu]).unwrap();
    let (interface, scratch) = (Interface::unbounded(WIDTH, 10, Access::Value), &mut vec![0.0; 1 << 15]);
    let mut guarded = Guarded {
        oracle: DenseOracle { algebra, network, link: Link::Softmax, interface, scratch },
        guard: Guard { decimals: Some(2), noise: 0.01, ..Guard::OPEN },
        key: [1, 2],
        threshold: 0.5,
        answered: 0,
    };
    let (units, victim) = (rows / 250, Synthetic::<f64>::new(&[784, rows / 250, 1], 0.1, 4));
    let memory = &mut vec![0.0; extract::ample_memory(784, 1, units)];
    let mut recover =
        |oracle: &mut dyn Oracle<f64>| extract::recover(algebra, oracle, Settings::new(units), memory).unwrap().ending;
    let buffer = &mut [0; 1024];
    let mut there_and_back = |row: &[f64]| {
        let bytes = Vec::from_iter(row.iter().flat_map(|value| value.to_le_bytes()));
        let length =
            Frame { sequence: 1, offset: 0, message: Command::More, bytes: &bytes }.encode(buffer).unwrap().len();
        Frame::<Command>::decode(&mut buffer[..length - 1]).unwrap().bytes.len()
    };
    vec![
        (
            "Kernel::values, 200 supports",
            time(|| Kernel::Rbf { gamma: 0.02 }.values(algebra, all, supports, out).unwrap()),
        ),
        ("Dense::forward, 50-64-10", time(|| network.forward(algebra, all, out).unwrap()[0])),
        ("Guarded::ask", time(|| guarded.ask(&values, &mut out[..rows * 10], None).unwrap())),
        (
            "recover, 784 inputs and a unit for 250 rows",
            time(|| victim.with_oracle(algebra, Access::Gradient, &mut recover)),
        ),
        ("Rounding::round", time(|| values.iter().map(|&value| GRID.round(value)).sum::<f64>())),
        ("Frame::encode and decode", time(|| values.chunks(WIDTH).map(&mut there_and_back).sum::<usize>())),
    ]
}

fn main() {
    let columns = [5000, 50_000].map(|rows| {
        [
            [estimators(Portable, rows), models(Portable, rows)].concat(),
            [estimators(Faer, rows), models(Faer, rows)].concat(),
        ]
    });
    println!("| ms | 5,000 rows: chip | host | 50,000: chip | host |\n|---|---|---|---|---|");
    for (line, (name, _)) in columns[0][0].iter().enumerate() {
        println!(
            "| {name} |{}",
            String::from_iter(columns.as_flattened().iter().map(|own| format!(" {:.2} |", own[line].1)))
        );
    }
}
