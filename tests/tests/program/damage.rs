//! Cut and corrupted files, through the libraries so that thousands can be tried. A panic or a hang fails.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use weightspill_audit::data_fit::DataFit;
use weightspill_audit::hyperparameters::{self, Options, Training};
use weightspill_formats::{read_models, read_tables};
use weightspill_learn::{Outputs, evaluate};
use weightspill_model::{Binding, bind_labelled};
use weightspill_solve::Faer;

use crate::harness::*;

const PAIRS: [(&str, &str); 24] = [
    ("pipeline.onnx", "mixed.csv"),
    ("one_against_rest.onnx", "three.csv"),
    ("svc_balanced.onnx", "three.csv"),
    ("mlp_classifier.onnx", "two.csv"),
    ("logistic_f64.onnx", "two_raw.csv"),
    ("ridge_polynomial.onnx", "patients.csv"),
    ("ridge_pca.onnx", "patients.csv"),
    ("hinge.onnx", "two.csv"),
    ("libsvm.model", "three.libsvm"),
    ("liblinear.model", "two.libsvm"),
    ("kernel_ridge.npz", "real.npy"),
    ("softmax.safetensors", "words.npz"),
    ("logistic.onnx", "networks/two.parquet"),
    ("networks/image.keras", "networks/image.npz"),
    ("networks/image.h5", "networks/image.npz"),
    ("networks/image_int8.tflite", "networks/image.npz"),
    ("networks/image_float16.tflite", "networks/image.npz"),
    ("networks/image_qdq.onnx", "networks/image.npz"),
    ("networks/sequence.keras", "networks/sequence.npz"),
    ("networks/sequence_lstm.onnx", "networks/sequence.npz"),
    ("networks/image_torch.onnx", "networks/image.npz"),
    ("networks/emlearn.h", "two.csv"),
    ("networks/sine.elf", "networks/sine.npz"),
    ("networks/sine.hex", "networks/sine.npz"),
];

/// Goes as far as the files allow. A refusal must name one of them.
fn audit(model_path: &Path, data_path: &Path) -> Result<(), String> {
    let found = read_models(model_path).map_err(|error| error.to_string())?.models.pop();
    let Some(Ok(mut model)) = found.map(|found| found.model) else { return Ok(()) };
    let tables = read_tables(&[data_path.to_owned()], model.inputs.len(), &[]).map_err(|error| error.to_string())?;
    model.widen(tables[0].feature_count.filter(|_| tables[0].sparse).unwrap_or(0).min(100));
    let data = bind_labelled(&model, tables, &Binding::default(), None).map_err(|error| error.to_string())?;
    assert_eq!(evaluate(Faer, &model, &data, Outputs::Final).unwrap().len(), data.rows() * model.outputs.width());
    let fit = DataFit::of_training(&model, &data).unwrap();
    hyperparameters::check(Ok(&model), Some(Training { data: &data, fit: &fit }), &Options::default()).unwrap();
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 6000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_is_refused_by_name_or_survived(
        (model, data) in prop::sample::select(&PAIRS[..]),
        in_model in prop::bool::weighted(0.7),
        cut in prop::option::weighted(0.15, any::<Index>()),
        flips in prop::collection::vec((any::<Index>(), 0..8u8, any::<bool>()), 1..4),
    ) {
        let (folder, name) = (Folder::new(), if in_model { model } else { data });
        let mut bytes = fs::read(fixtures().join(name)).unwrap();
        for (place, bit, in_header) in flips {
            let reach = if in_header { bytes.len().min(200) } else { bytes.len() };
            bytes[place.index(reach)] ^= 1 << bit;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        let damaged = folder.write(name.trim_start_matches("networks/"), bytes);
        let path = |own: &str| if own == name { damaged.clone().into() } else { fixtures().join(own) };
        if let Err(message) = audit(&path(model), &path(data)) {
            prop_assert!([model, data].iter().any(|name| message.contains(name.trim_start_matches("networks/"))), "{message}");
        }
    }
}
