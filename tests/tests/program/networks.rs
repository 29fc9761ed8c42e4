//! Networks from Keras, PyTorch and emlearn.

use serde_json::Value;

use crate::harness::*;

const PIXELS: [&str; 2] = ["--input-scale", "1/16"];

fn network(name: &Value) -> String {
    format!("networks/{}", name.as_str().unwrap())
}

#[test]
fn predictions_are_each_runtimes() {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("networks/outputs.json")).unwrap();
    assert!(cases.len() >= 18);
    for case in cases {
        let flags: Vec<_> = case["flags"].as_array().into_iter().flatten().map(|flag| flag.as_str().unwrap()).collect();
        let (model, expected) =
            (network(&case["model"]), serde_json::from_value::<Vec<f64>>(case["values"].clone()).unwrap());
        let (_, found) = predict(&model, &network(&case["data"]), &flags);
        match case["step"].as_f64().unwrap() {
            0.0 => assert_outputs(&model, &found, &expected, case["share"].as_f64().unwrap()),
            step => assert!(
                found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2.01 * step),
                "{model}: {found:?}"
            ),
        }
    }
}

#[test]
fn conversions_are_the_frameworks_own() {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("networks/decays.json")).unwrap();
    assert_eq!(cases.len(), 6);
    for case in cases {
        let found = finding(&network(&case[0]), &network(&case[1]), &[]);
        assert_recovers(
            &found,
            case[2].as_str().unwrap(),
            case[3].as_str().unwrap(),
            case[4].as_f64().unwrap(),
            case[5].as_f64().unwrap(),
        );
    }
}

#[test]
fn decay_is_found_overall_and_by_layer_in_int8() {
    for (model, l2, layers) in [("networks/digits_dense.tflite", 0.004, 2), ("networks/digits_conv.tflite", 0.01, 3)] {
        let found = finding(model, "networks/digits.npz", &PIXELS);
        assert_recovers(&found, "keras", "l2", l2, 0.1);
        let each: Vec<_> = found["details"]["layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| layer["l2"]["estimate"].as_f64().unwrap())
            .collect();
        assert!(each.len() == layers && each.iter().all(|own| (own / l2 - 1.0).abs() < 0.2), "{each:?}");
    }
}

#[test]
fn each_layers_own_decay_is_found() {
    let found = finding("networks/digits_by_layer.tflite", "networks/digits.npz", &PIXELS);
    assert!(
        found["verdict"] == "leaks" && found["summary"].as_str().unwrap().contains("differs by layer"),
        "{found:#}"
    );
    for (layer, l2) in [0.02, 0.002].into_iter().enumerate() {
        let own = found["details"]["layers"][layer]["l2"]["estimate"].as_f64().unwrap();
        assert!((own / l2 - 1.0).abs() < 0.1, "{own} for {l2}");
    }
}

#[test]
fn a_head_on_frozen_features_is_found() {
    let found = finding("networks/digits_head.tflite", "networks/digits.npz", &PIXELS);
    assert_recovers(&found, "keras", "l2", 0.01, 0.05);
    assert!(found["notes"][0].as_str().unwrap().contains("last layer"));
}

#[test]
fn emlearns_c_gives_scikit_learns_alpha() {
    assert_recovers(&finding("networks/emlearn.h", "two.csv", &[]), "scikit-learn", "alpha", 0.8, 0.02);
}

#[test]
fn a_network_with_no_penalty_is_inconclusive_with_the_reason() {
    let found = finding("networks/digits_plain.tflite", "networks/digits.npz", &PIXELS);
    assert_inconclusive(&found, "not stationary");
}

#[test]
fn an_unknown_operator_is_named_and_no_check_passes() {
    let folder = Folder::new();
    let mut bytes = std::fs::read(fixtures().join("networks/image_torch.onnx")).unwrap();
    let place = bytes.windows(6).position(|window| window == b"\x22\x04Relu").unwrap();
    bytes[place + 2..place + 6].copy_from_slice(b"Mish");
    let model = folder.write("mish.onnx", bytes);
    for found in json(&["audit", &model, "--train", "networks/image.npz"])["findings"].as_array().unwrap() {
        assert!(found["verdict"] == "not-run" && found["summary"].as_str().unwrap().contains("Mish"), "{found:#}");
    }
    assert!(run(&["inspect", &model]).out.contains("Conv, Mish"));
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() {
    let (folder, name) = (Folder::new(), "image_external.onnx.data");
    let bytes = std::fs::read(fixtures().join("networks/image_external.onnx")).unwrap();
    let data = folder.write("age_external.onnx.data", std::fs::read(fixtures().join("networks").join(name)).unwrap());
    std::fs::create_dir(folder.path("inner")).unwrap();
    let model = folder.write("inner/model.onnx", &bytes);
    assert_refused(&["inspect", &model], &[name, "copy that file"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(data, folder.path(&format!("inner/{name}"))).unwrap();
        assert_refused(&["inspect", &model], &["outside the model's folder"]);
    }
    let mut climbing = bytes.clone();
    for place in (0..bytes.len()).filter(|&place| bytes[place..].starts_with(name.as_bytes())) {
        climbing[place..place + 3].copy_from_slice(b"../");
    }
    assert_refused(&["inspect", &folder.write("inner/climbing.onnx", climbing)], &["outside the model's folder"]);
}
