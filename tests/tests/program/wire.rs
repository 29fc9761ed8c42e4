//! The serving loop and the host's side of the protocol, over a link within this process.

use std::assert_matches;
use std::time::Duration;

use weightspill_core::Random;
use weightspill_core::defend::{Guard, Rounding};
use weightspill_core::extract::{Access, Method, Oracle, Refusal, Settings};
use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty};
use weightspill_core::jobs::{Estimator, Job, Trained};
use weightspill_core::wire::frame::Frame;
use weightspill_core::wire::{Board, Command, Fault, Fit, Recovery, Status, Victim};
use weightspill_device::image::{Weights, pack};
use weightspill_device::{Device, DeviceError, Link, Loopback};
use weightspill_formats::read_models;
use weightspill_learn::ModelOracle;
use weightspill_model::Model;
use weightspill_solve::Faer;
use weightspill_studies::synthetic::Synthetic;

use crate::harness::*;

const PATIENCE: Duration = Duration::from_secs(20);
const FRAME: usize = 256;
const FIT: Fit = Fit {
    inputs: 2,
    outputs: 1,
    loss: Loss::Squared,
    classifies: false,
    penalty: Penalty::L2,
    intercept: Intercept::Free,
};

struct Open;

impl Board for Open {
    const NAME: &str = "open";
}

struct Locked;

impl Board for Locked {
    const NAME: &str = "locked";
    const IS_LOCKED: bool = true;
}

fn connect(link: impl Link + 'static) -> Device {
    Device::connect(Box::new(link), PATIENCE).unwrap()
}

fn network() -> Model {
    Synthetic::<f64>::new(&[4, 3, 2], 0.5, 0).model()
}

fn serving(model: &Model, weights: Option<Weights>, guard: Guard) -> Device {
    let mut device = connect(Loopback::serve(Open, FRAME, 1 << 18));
    device.load(&pack(model, weights, guard, [1, 2]).unwrap()).unwrap();
    device.set_access(guard.access);
    device
}

/// The outputs, and the last output's gradients if the oracle has them.
fn answers(oracle: &mut dyn Oracle<f64>, points: &[f64]) -> Result<[Vec<f64>; 2], Refusal> {
    let interface = oracle.interface();
    let mut values = vec![0.0; points.len() / interface.inputs * interface.outputs];
    let mut gradients = vec![0.0; points.len()];
    let wanted = interface.access.has_gradients().then_some((interface.outputs - 1, &mut gradients[..]));
    oracle.ask(points, &mut values, wanted).map(|()| [values, gradients])
}

fn points(count: usize) -> Vec<f64> {
    let mut random = Random::new(3);
    (0..count).map(|_| random.normal::<f32>().into()).collect()
}

/// Other tests pin the host's outputs and gradients to each format's runtime and to PyTorch.
#[test]
fn a_served_model_answers_as_the_host_runs_it() {
    let cases = [
        ("ridge.onnx", None, 1e-5),
        ("logistic_scaled.onnx", None, 1e-5),
        ("softmax.onnx", None, 1e-5),
        ("hinge.onnx", None, 1e-5),
        ("liblinear.model", None, 1e-5),
        ("ridge_int8.onnx", None, 1e-5),
        ("kernel_ridge.npz", None, 1e-4),
        ("svc.onnx", None, 1e-4),
        ("mlp_classifier.onnx", None, 1e-5),
        ("networks/keras_classes.tflite", None, 1e-5),
        ("networks/torch_real.onnx", None, 1e-5),
        ("networks/digits_dense.tflite", None, 0.03),
        ("networks/torch_real.onnx", Some(Weights::Int8), 0.03),
    ];
    for (name, weights, within) in cases {
        let model = read_models(&fixtures().join(name)).unwrap().models.remove(0).model.unwrap();
        let mut host = ModelOracle::new(Faer, &model, [f64::NEG_INFINITY, f64::INFINITY]).unwrap();
        host.set_access(Access::Gradient);
        let points = points(40 * model.inputs.len());
        let found = answers(&mut serving(&model, weights, Guard::OPEN), &points).unwrap();
        // A gradient through rounding is a matter of convention.
        let compared = if name.contains("digits") { 1 } else { 2 };
        for (found, expected) in found.iter().zip(answers(&mut host, &points).unwrap()).take(compared) {
            assert_outputs(name, found, &expected, within);
        }
    }
}

#[test]
fn the_guard_limits_each_answer() {
    let (model, points) = (network(), points(4 * 500));
    let behind = |guard| serving(&model, None, guard);
    let [plain, _] = answers(&mut behind(Guard::OPEN), &points).unwrap();

    let rounded = answers(&mut behind(Guard { decimals: Some(1), ..Guard::OPEN }), &points).unwrap();
    assert!(rounded.concat().iter().all(|value| (10.0 * value - (10.0 * value).round()).abs() < 1e-5));
    assert!(rounded[0].iter().zip(&plain).all(|(rounded, plain)| (rounded - plain).abs() < 0.0501));

    let mut noisy = behind(Guard { noise: 0.1, ..Guard::OPEN });
    let [first, _] = answers(&mut noisy, &points).unwrap();
    let deviation = weightspill_core::algebra::distance(&first, &plain) / (plain.len() as f64).sqrt();
    assert!((0.09..0.11).contains(&deviation), "{deviation}");
    assert_eq!(answers(&mut noisy, &points).unwrap()[0], first, "asking again would average the noise away");

    let mut labelled = behind(Guard { access: Access::Label, ..Guard::OPEN });
    let classes = plain.chunks(2).flat_map(|row| [row[0] >= row[1], row[0] < row[1]].map(f64::from));
    assert_eq!(answers(&mut labelled, &points).unwrap()[0], classes.collect::<Vec<_>>());
    let refused = labelled.call(&Command::Query(Some(0)), &[0; 16]);
    assert_matches!(refused, Err(DeviceError::Refused(Fault::Guard(Refusal::NotOffered))));

    let mut limited = behind(Guard { bounds: Some([0.0, 1.0]), budget: Some(3), ..Guard::OPEN });
    for outside in [-0.1, 1.1, f64::NAN] {
        assert_eq!(answers(&mut limited, &[0.5, outside, 0.5, 0.5]), Err(Refusal::OutOfBounds));
    }
    assert!(answers(&mut limited, &[0.5; 12]).is_ok());
    assert_eq!(answers(&mut limited, &[0.5; 4]), Err(Refusal::Budget));
}

fn recovery(victim: Victim) -> Recovery {
    Recovery { victim, method: Method::Exact, settings: Settings::new(6), budget: 300, memory: 800 }
}

/// Each command that does more than ask, with bytes that it takes.
fn changes() -> Vec<(Command, Vec<u8>)> {
    let floats = |count| points(count).iter().flat_map(|&value| (value as f32).to_le_bytes()).collect();
    vec![
        (Command::Load, pack(&network(), None, Guard::OPEN, [0; 2]).unwrap()),
        (Command::Guard(Guard { decimals: Some(6), ..Guard::OPEN }, [0; 2]), vec![]),
        (Command::Round(Rounding::Decimals(2)), vec![]),
        (Command::BeginFit(FIT), floats(3)),
        (Command::Rows(0), floats(12)),
        (Command::EndFit, vec![]),
        (Command::Job(1), [&1.5f64.to_le_bytes()[..], &[3, 8]].concat()),
        (Command::Recover(recovery(Victim::Own(Access::Gradient))), vec![]),
        (Command::Usage, vec![]),
        (Command::Unload, vec![]),
    ]
}

#[test]
fn a_locked_device_only_answers_queries() {
    let mut open = connect(Loopback::serve(Open, FRAME, 1 << 13));
    let mut locked = connect(Loopback::serve(Locked, FRAME, 1 << 13));
    for (command, bytes) in changes() {
        open.call(&command, &bytes).unwrap();
        assert_matches!(locked.call(&command, &bytes), Err(DeviceError::Refused(Fault::Locked)), "{command:?}");
    }
}

fn encoded(message: &Command, offset: u32, bytes: &[u8]) -> Vec<u8> {
    Frame { sequence: 7, offset, message, bytes }.encode(&mut [0; 2048]).unwrap().to_vec()
}

/// A frame around any body, with the right checksum.
fn framed(body: &[u8]) -> Vec<u8> {
    let sum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(body);
    [cobs::encode_vec(&[body, &sum.to_le_bytes()].concat()), vec![0]].concat()
}

/// The last frame of the reply to these bytes.
fn reply_to(link: &mut dyn Link, bytes: &[u8]) -> Status {
    link.write(bytes).unwrap();
    let (mut arrived, mut block) = (Vec::new(), [0; 4096]);
    loop {
        let count = link.read(&mut block, PATIENCE).unwrap();
        assert!(count > 0, "no reply to {bytes:?}");
        arrived.extend(&block[..count]);
        if let [frames @ .., 0] = &mut arrived.clone()[..] {
            match Frame::<Status>::decode(frames.rsplit_mut(|&byte| byte == 0).next().unwrap()).unwrap().message {
                Status::More => {}
                status => return status,
            }
        }
    }
}

/// Each is refused, and the model that was loaded before them is still there after each.
pub fn survives_bad_frames(link: &mut dyn Link, count: usize) {
    let (mut random, (load, image)) = (Random::new(11), changes().remove(0));
    assert_matches!(reply_to(link, &encoded(&load, 0, &image)), Status::Done);
    let query = encoded(&Command::Query(None), 0, &[0; 16]);
    for turn in 0..count {
        let mut noise = |length: usize| (0..length).map(|_| 1 + random.below(255) as u8).collect::<Vec<_>>();
        let (place, other) = (usize::from(noise(1)[0]) % (query.len() - 2), noise(1)[0]);
        let (bad, expected) = match turn % 6 {
            0 => (
                [&query[..place], &[if other == query[place] { other % 255 + 1 } else { other }], &query[place + 1..]]
                    .concat(),
                Fault::Corrupt,
            ),
            1 => ([&query[..=place], &[0]].concat(), Fault::Corrupt),
            2 => ([noise(1 + usize::from(other)), vec![0]].concat(), Fault::Corrupt),
            3 => ([noise(2049 + usize::from(other)), vec![0]].concat(), Fault::Oversized),
            4 => (framed(&[&[1, 7, 0, 20 + other % 100][..], &noise(place)].concat()), Fault::Unknown),
            _ => (framed(&[&[other.max(2)][..], &noise(place)].concat()), Fault::Version(other.max(2))),
        };
        let status = reply_to(link, &bad);
        assert_matches!(status, Status::Refused(fault) if fault == expected, "{bad:?}");
        assert_matches!(reply_to(link, &query), Status::Done, "after {bad:?}");
    }
}

#[test]
fn bad_frames_are_refused_and_the_next_request_works() {
    survives_bad_frames(&mut Loopback::serve(Open, FRAME, 1 << 13), 10_000);
}

#[test]
fn no_command_with_a_right_checksum_stops_the_server() {
    let (mut link, mut random) = (Loopback::serve(Open, 1024, 1 << 13), Random::new(5));
    let mut commands = changes();
    commands.push((Command::Query(Some(1)), vec![0; 32]));
    let relayed = weightspill_core::extract::Interface::unbounded(3, 1, Access::Gradient);
    commands.push((Command::Recover(recovery(Victim::Relayed(relayed))), vec![]));
    for _ in 0..30_000 {
        let (command, bytes) = &commands[random.below(commands.len())];
        let mut body = cobs::decode_vec(&encoded(command, 0, bytes)).unwrap();
        body.truncate(body.len() - 4);
        for _ in 0..random.below(4) {
            let place = 2 + random.below((body.len() - 2).min(48));
            body[place] = [0, 1, 2, 0x7f, 0xff, random.below(256) as u8][random.below(6)];
        }
        let mut status = reply_to(&mut link, &framed(&body));
        while matches!(status, Status::Ask(_) | Status::Balance(_)) {
            status = reply_to(&mut link, &encoded(&Command::Answer(Some(Refusal::Failed)), 0, &[]));
        }
    }
    assert_matches!(reply_to(&mut link, &encoded(&Command::Hello, 0, &[])), Status::Hello(_));
}

/// An SVM on one feature, whose six numbers are cut in these lengths.
fn job_on_svm(lengths: [usize; 5], estimator: Estimator) -> Vec<u8> {
    let model = Trained {
        objective: Objective { loss: Loss::Hinge, penalty: Penalty::L2, features: FeatureMap::Linear },
        intercept: Intercept::Free,
        widths: [1, 1].into(),
        activations: [].into(),
        kernel: None,
        classifies: true,
        trained_rows: None,
        rounding: Rounding::F32,
        lengths,
    };
    let numbers = [0.5f64, 0.0, -2.0, 2.0, 0.0, 1.0].iter().flat_map(|own| own.to_le_bytes()).collect::<Vec<_>>();
    encoded(&Command::Job(6), 0, &[numbers, postcard::to_vec(&Job::Estimate(model, estimator)).unwrap()].concat())
}

#[test]
fn a_job_whose_rows_lack_targets_or_weights_is_refused() {
    let mut link = Loopback::serve(Open, 1024, 1 << 13);
    for lengths in [[2, 4, 0, 0, 0], [2, 3, 1, 0, 0], [2, 2, 1, 1, 0], [2, 0, 4, 0, 0]] {
        for estimator in [Estimator::HingeRange, Estimator::Interval, Estimator::FeasibleSet(0.1, 10.0)] {
            let status = reply_to(&mut link, &job_on_svm(lengths, estimator));
            assert_matches!(status, Status::Refused(Fault::Failed(weightspill_core::Error::Shape)));
        }
    }
}

#[test]
fn a_job_whose_host_gives_up_asks_for_no_more_programs() {
    let (mut link, hello) = (Loopback::serve(Open, 1024, 1 << 13), encoded(&Command::Hello, 0, &[]));
    assert_matches!(reply_to(&mut link, &job_on_svm([2, 2, 2, 0, 0], Estimator::HingeRange)), Status::Balance(_));
    assert!(!matches!(reply_to(&mut link, &hello), Status::Balance(_)));
    assert_matches!(reply_to(&mut link, &hello), Status::Hello(_));
}

/// A link whose replies are changed on their way.
struct Tampered<F>(Loopback, F);

impl<F: FnMut(&mut [u8]) -> usize> Link for Tampered<F> {
    fn write(&mut self, bytes: &[u8]) -> weightspill_device::Result<()> {
        Link::write(&mut self.0, bytes)
    }

    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> weightspill_device::Result<usize> {
        let count = Link::read(&mut self.0, bytes, patience)?;
        Ok(if count > 0 { self.1(&mut bytes[..count]) } else { 0 })
    }
}

#[test]
fn rows_whose_reply_is_damaged_count_once() {
    let mut turn = 0;
    let damage = move |reply: &mut [u8]| {
        turn += 1;
        reply[2] ^= if turn % 3 == 0 && reply[2] != 1 { 1 } else { 0 };
        reply.len()
    };
    let rows: Vec<f32> = points(3 * 400).iter().map(|&value| value as f32).collect();
    let estimate = |mut device: Device| device.estimate(FIT, &[0.5, -0.25, 0.125], [rows.clone()].into_iter()).unwrap();
    let clean = estimate(connect(Loopback::serve(Open, FRAME, 4096)));
    assert_eq!(estimate(connect(Tampered(Loopback::serve(Open, FRAME, 4096), damage))), clean);
}

#[test]
fn a_silent_device_another_version_and_too_large_a_model_are_named() {
    let refusal = |tamper: fn(&mut [u8]) -> usize| {
        let link = Tampered(Loopback::serve(Open, FRAME, 4096), tamper);
        Device::connect(Box::new(link), Duration::from_millis(600)).err().unwrap().to_string()
    };
    assert!(refusal(|_| 0).contains("sent nothing for 600ms"));
    let message = refusal(|reply| {
        let newer = framed(&[9]);
        reply[..newer.len()].copy_from_slice(&newer);
        newer.len()
    });
    assert!(message.contains("version 9") && message.contains("flash"), "{message}");

    let large = pack(&Synthetic::<f64>::new(&[64, 32, 1], 0.5, 0).model(), None, Guard::OPEN, [0; 2]).unwrap();
    let message = connect(Loopback::serve(Open, FRAME, 4096)).load(&large).unwrap_err().to_string();
    assert!(message.contains("open has 4096") && message.contains("--weights int8"), "{message}");
}
