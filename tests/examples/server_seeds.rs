//! Writes the fuzzer's seeds for the request handler, a conversation for each kind of command, into a folder.

use weightspill_core::Random;
use weightspill_core::defend::{Guard, Rounding};
use weightspill_core::extract::{Access, Interface, Method, Settings};
use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty};
use weightspill_core::jobs::{Estimator, Job, Precision, Trained};
use weightspill_core::model::{Activation, Kernel, Link};
use weightspill_core::wire::frame::Frame;
use weightspill_core::wire::{Command, Fit, Header, Recovery, Stage, Victim};

type Request = (Command, Vec<u8>);

fn encoded(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_vec(value).unwrap()
}

fn with_floats(command: Command, count: usize) -> Request {
    let mut random = Random::new(count as u64);
    (command, (0..count).flat_map(|_| random.normal::<f32>().to_le_bytes()).collect())
}

fn plain(command: Command) -> Request {
    (command, Vec::new())
}

/// A 3-2-2 network in floats, or a scaled and quantised kernel model of those sizes.
fn load(kernel: Option<Kernel>) -> Request {
    let stage = |activation| Stage { outputs: 2, is_in_bytes: kernel.is_some(), activation };
    let header = Header {
        guard: Guard::OPEN,
        key: [1, 2],
        inputs: 3,
        is_scaled: kernel.is_some(),
        is_quantised: kernel.is_some(),
        kernel: kernel.map(|kernel| (kernel, 2)),
        stages: [stage(Some(Activation::Relu)), stage(None)].into(),
        link: Link::Softmax,
    };
    let mut image = encoded(&header);
    image.resize(image.len().next_multiple_of(4), 0);
    image.extend(with_floats(Command::Load, if kernel.is_some() { 34 } else { 14 }).1);
    (Command::Load, image)
}

fn job(job: Job, numbers: &[f64]) -> Request {
    (
        Command::Job(numbers.len() as u16),
        numbers.iter().flat_map(|own| own.to_le_bytes()).chain(encoded(&job)).collect(),
    )
}

/// Of a model with three parameters, on two rows or, if it is linear, four.
fn estimate(loss: Loss, kernel: Option<Kernel>, estimator: Estimator) -> Request {
    let features = if kernel.is_some() { FeatureMap::Kernel } else { FeatureMap::Linear };
    let rows = if kernel.is_some() { 2 } else { 4 };
    let model = Trained {
        objective: Objective { loss, penalty: Penalty::L2, features },
        intercept: Intercept::Free,
        widths: [2, 1].into(),
        activations: [].into(),
        kernel,
        classifies: loss != Loss::Squared,
        trained_rows: None,
        rounding: Rounding::Decimals(1),
        lengths: [3, 2 * rows, rows, 0, 0],
    };
    let features = [1.0, 0.5, -1.0, 0.3, 0.2, -0.7, 0.4, 0.9];
    let numbers = [&[-0.6, 0.2, 0.1], &features[..2 * rows], &[0.0, 1.0, 1.0, 0.0][..rows]].concat();
    job(Job::Estimate(model, estimator), &numbers)
}

fn recover(victim: Victim, method: Method) -> Request {
    plain(Command::Recover(Recovery { victim, method, settings: Settings::new(4), budget: 200, memory: 2000 }))
}

fn main() {
    let (rbf, own) = (Some(Kernel::Rbf { gamma: 0.5 }), Victim::Own(Access::Gradient));
    let (loss, penalty, intercept) = (Loss::Squared, Penalty::L2, Intercept::Free);
    let fit = Command::BeginFit(Fit { inputs: 2, outputs: 1, loss, classifies: false, penalty, intercept });
    let guard = Command::Guard(Guard { decimals: Some(2), noise: 0.1, budget: Some(9), ..Guard::OPEN }, [3, 4]);
    let relayed = Victim::Relayed(Interface::unbounded(2, 1, Access::Gradient));
    let lasso = Objective { loss, penalty: Penalty::L1, features: FeatureMap::Linear };
    let conversations = [
        vec![load(None), plain(guard), with_floats(Command::Query(Some(1)), 6), plain(Command::Usage)],
        vec![load(rbf), with_floats(Command::Query(Some(0)), 3), plain(Command::Unload)],
        vec![load(None), plain(Command::Round(Rounding::F16)), recover(own, Method::Exact)],
        vec![load(None), recover(own, Method::Paper(2)), recover(Victim::Own(Access::Value), Method::Exact)],
        vec![recover(relayed, Method::Bisection(1)), with_floats(Command::Answer(None), 3)],
        vec![with_floats(fit, 3), with_floats(Command::Rows(0), 12), plain(Command::EndFit)],
        vec![job(Job::Ceiling(Precision::F32), &[1.0, 1.0, 0.5, 0.2]), job(Job::RoundToBits(4), &[0.3, -2.0])],
        vec![estimate(loss, None, Estimator::ClosedForm(Precision::F32)), estimate(loss, None, Estimator::Sensitivity)],
        vec![estimate(Loss::Logistic, None, Estimator::Interval), estimate(loss, rbf, Estimator::Gamma)],
        vec![estimate(loss, None, Estimator::Identification([lasso].into()))],
        vec![estimate(loss, None, Estimator::FeasibleSet(0.01, 100.0))],
        vec![estimate(Loss::Hinge, None, Estimator::HingeRange), with_floats(Command::Answer(None), 4)],
    ];
    let folder = std::path::PathBuf::from(std::env::args().nth(1).expect("name a folder"));
    for (index, requests) in conversations.into_iter().enumerate() {
        let framed = |(message, bytes): Request| {
            let body = encoded(&Frame { sequence: 1, offset: 0, message, bytes: &bytes });
            [(body.len() as u16).to_le_bytes().to_vec(), body].concat()
        };
        std::fs::write(folder.join(format!("seed-{index}")), requests.into_iter().flat_map(framed).collect::<Vec<_>>())
            .unwrap();
    }
}
