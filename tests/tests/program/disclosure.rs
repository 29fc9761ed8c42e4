use crate::harness::*;

/// The verdict, and each item as `kind: what`.
fn disclosed(model: &str) -> (String, String) {
    let found = finding_of("disclosure", &[model]);
    let items = found["details"]["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| format!("{}: {}\n", item["kind"].as_str().unwrap(), item["what"].as_str().unwrap()));
    (found["verdict"].as_str().unwrap().to_owned(), items.collect())
}

#[track_caller]
fn assert_discloses(model: &str, verdict: &str, words: &[&str]) {
    let (found, items) = disclosed(model);
    assert!(found == verdict && words.iter().all(|word| items.contains(word)), "{model}: {found}\n{items}");
}

#[test]
fn keras_files_hold_their_training_settings_and_their_tflite_export_does_not() {
    for model in ["networks/image.keras", "networks/image.h5"] {
        assert_discloses(model, "leaks", &["l2 = 0.004", "learning_rate = 0.002", "dropout 0.25", "optimiser-state"]);
    }
    assert_discloses("networks/image_int8.tflite", "resisted", &["names:"]);
}

#[test]
fn support_vectors_are_training_rows_and_are_not_printed() {
    assert_discloses("svc.onnx", "leaks", &["training-rows", "gamma"]);
    let row = fixture_text("libsvm.model").lines().last().unwrap().rsplit(':').next().unwrap().trim().to_owned();
    assert!(!run(&["audit", "libsvm.model", "--format", "json"]).out.contains(&row));
}

#[test]
fn vocabularies_and_statistics_are_notes() {
    assert_discloses(
        "pipeline.onnx",
        "resisted",
        &["vocabulary: the 3 categories of \"Colour_depth\"", "statistics: a scaler's"],
    );
}

#[test]
fn a_setting_in_metadata_is_disclosed_and_never_estimated_from() {
    let folder = Folder::new();
    let entry = [b"\x0a\x01C\x12\x03".as_slice(), b"9.0"].concat();
    let bytes =
        [std::fs::read(fixtures().join("logistic.onnx")).unwrap(), vec![0x72, entry.len() as u8], entry].concat();
    let model = folder.write("noted.onnx", bytes);
    assert_discloses(&model, "leaks", &["hyperparameter: C = 9.0"]);
    assert_eq!(finding(&model, "two.csv", &[]), finding("logistic.onnx", "two.csv", &[]));
}
