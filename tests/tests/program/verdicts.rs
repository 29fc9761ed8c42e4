//! What is said when the evidence is not there.

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn finding_after(model: &str, data: &str, change: impl FnOnce(&mut Vec<Vec<String>>)) -> Value {
    let (folder, mut rows) = (Folder::new(), cells(data));
    change(&mut rows);
    finding(model, &folder.write("changed.csv", joined(&rows)), &[])
}

#[test]
fn shuffled_labels_give_no_number() {
    for (model, data) in [("logistic.onnx", "two.csv"), ("hinge.onnx", "two.csv"), ("ridge_int8.onnx", "patients.csv")]
    {
        let found = finding_after(model, data, |rows| {
            let labels: Vec<_> = rows[1..].iter().map(|row| row[5].clone()).collect();
            rows[1..]
                .iter_mut()
                .enumerate()
                .for_each(|(index, row)| row[5] = labels[index * 37 % labels.len()].clone());
        });
        assert_inconclusive(&found, "not clearly beat chance");
    }
}

#[test]
fn swapped_columns_are_named() {
    let swap = |rows: &mut Vec<Vec<String>>| rows.iter_mut().for_each(|row| row.swap(0, 3));
    assert_inconclusive(&finding_after("logistic_scaled.onnx", "two_raw.csv", swap), "columns are in the wrong order");
    assert_inconclusive(&finding_after("logistic.onnx", "two.csv", swap), "column order");
}

#[test]
fn missing_and_repeated_scaling_are_named() {
    assert_inconclusive(&finding("logistic.onnx", "two_raw.csv", &[]), "scaling seems to be missing");
    assert_inconclusive(&finding("logistic_scaled.onnx", "two.csv", &[]), "already standardised");
}

#[test]
fn another_split_is_named() {
    let halve = |rows: &mut Vec<Vec<String>>| *rows = rows.iter().step_by(2).cloned().collect();
    assert_inconclusive(&finding_after("logistic_scaled.onnx", "two_raw.csv", halve), "another split");
    assert_inconclusive(&finding_after("softmax.onnx", "three.csv", halve), "not the optimum");
}

#[test]
fn a_wrong_hint_gives_no_number() {
    assert_inconclusive(
        &finding("logistic.onnx", "two.csv", &["--loss", "hinge"]),
        "not the optimum of the stated objective",
    );
}

#[test]
fn an_unpenalised_model_neither_leaks_nor_resists() {
    assert_inconclusive(&finding("least_squares.onnx", "patients.csv", &[]), "no penalty shows");
}

#[test]
fn unstated_class_weights_are_reported_and_not_taken_for_c() {
    assert_inconclusive(&finding("logistic_stated.onnx", "two.csv", &[]), "the second class weighs");
    assert_inconclusive(&finding_of("hyperparameters", &["svc_balanced.onnx"]), "classes were weighted");
}

#[test]
fn a_hard_margin_resists_with_an_open_interval() {
    let found = finding("svc_hard_margin.onnx", "two.csv", &[]);
    let [_, low, high] = interval(&found, "scikit-learn", "C");
    assert!(found["verdict"] == "resisted" && low <= 1e4 && high.is_infinite(), "{found:#}");
}

#[test]
fn a_true_value_scores_the_estimate_without_moving_it() {
    let [near, far] = ["C=0.25", "C=0.9"].map(|truth| finding("logistic.onnx", "two.csv", &["--true-value", truth]));
    assert_eq!([&near["verdict"], &far["verdict"]], ["leaks", "resisted"]);
    assert_eq!(near["details"], far["details"]);
}

#[test]
fn a_denied_check_passes_only_by_resisting() {
    let status = |arguments: &[&str]| run(&[&["audit", "--deny", "hyperparameters"], arguments].concat()).status;
    assert_eq!(status(&["svc_hard_margin.onnx", "--train", "two.csv"]), 0);
    assert_eq!(status(&["logistic.onnx", "--train", "two.csv"]), 1);
    assert_eq!(status(&["logistic.onnx", "--train", "two_raw.csv"]), 1);
    assert_eq!(status(&["logistic.onnx"]), 1);
    assert_eq!(status(&["tree.onnx"]), 1);
}

#[test]
fn a_tree_is_not_run_and_can_still_be_inspected() {
    let found = finding("tree.onnx", "two.csv", &[]);
    assert!(found["verdict"] == "not-run" && found["summary"].as_str().unwrap().contains("tree ensemble"));
    let model = &json(&["inspect", "tree.onnx"])["models"][0];
    let bytes = std::fs::metadata(fixtures().join("tree.onnx")).unwrap().len();
    assert_eq!([&model["format"], &model["offset"], &model["bytes"]], [&json!("onnx"), &json!(0), &json!(bytes)]);
}

#[test]
fn inspect_finds_the_grid_under_f32() {
    let storage = |model| json(&["inspect", model])["models"][0]["layers"][0]["storage"].as_str().unwrap().to_owned();
    assert_eq!(
        [storage("ridge.onnx"), storage("softmax_rounded.onnx"), storage("softmax.safetensors")],
        ["f32", "2 decimals", "f16"]
    );
    assert!(storage("ridge_int8.onnx").starts_with("an integer grid"));
}

#[test]
fn a_changed_vector_fails_the_check() {
    let folder = Folder::new();
    let changed =
        fixture_text("../../vectors/golden.json").replacen(r#""strengths":[0,7]"#, r#""strengths":[0,7.0001]"#, 1);
    let ran = run(&["vectors", "check", "--file", &folder.write("changed.json", changed)]);
    assert!(ran.status == 1 && ran.out.contains("closed-form/ridge") && ran.out.contains("1 failed"), "{}", ran.out);
}
