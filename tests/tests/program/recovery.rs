//! Models from other trainers and exporters, against what they were trained at.

use serde_json::Value;

use crate::harness::*;

/// Each case with its model, data and flags.
fn each_case(test: impl Fn(&Value, &str, &str, &[&str])) {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("cases.json")).unwrap();
    assert!(cases.len() > 30);
    for case in &cases {
        let flags: Vec<_> = case["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()).collect();
        test(case, case["model"].as_str().unwrap(), case["data"].as_str().unwrap(), &flags);
    }
}

fn assert_truth(case: &Value, finding: &Value) {
    assert_eq!(
        [&finding["details"]["loss"], &finding["details"]["penalty"]],
        [&case["loss"], &case["penalty"]],
        "{case}: {finding:#}"
    );
    for (name, truth) in case["truth"].as_object().unwrap() {
        assert_recovers(finding, "scikit-learn", name, truth.as_f64().unwrap(), case["tolerance"].as_f64().unwrap());
    }
}

#[test]
fn objective_and_strength_are_found_unaided() {
    each_case(|case, model, data, flags| assert_truth(case, &finding(model, data, flags)));
}

#[test]
fn strength_is_found_when_told_the_objective() {
    each_case(|case, model, data, flags| {
        let hints = ["--loss", case["loss"].as_str().unwrap(), "--penalty", case["penalty"].as_str().unwrap()];
        assert_truth(case, &finding(model, data, &[flags, &hints].concat()));
    });
}

#[test]
fn predictions_are_the_runtimes() {
    each_case(|case, model, data, flags| {
        let Ok(expected) = serde_json::from_value::<Vec<f64>>(case["outputs"].clone()) else { return };
        let flags = if flags.contains(&"--weight") { flags } else { &[] };
        assert_outputs(model, &predict(model, data, flags).1[..expected.len()], &expected, 1e-4);
    });
}

#[test]
fn scores_are_scikit_learns() {
    each_case(|case, model, data, flags| {
        let report = json(&[&["audit", model, "--train", data], flags].concat());
        for (name, expected) in case["score"].as_object().unwrap() {
            let found = report["train"]["score"][name].as_f64().unwrap();
            assert!((found - expected.as_f64().unwrap()).abs() < 1e-4, "{model}: {name} is {expected}, not {found}");
        }
    });
}

#[test]
fn an_svm_needs_no_data() {
    let found = finding_of("hyperparameters", &["libsvm.model"]);
    assert_recovers(&found, "libsvm", "C", 0.75, 1e-6);
    assert_eq!(found["attacker"], "has the weights alone");
}

#[test]
fn liblinears_c_is_found_whatever_solver_the_file_names() {
    let folder = Folder::new();
    let renamed = folder.write("renamed.model", fixture_text("liblinear.model").replace("L2R_LR", "L1R_L2LOSS_SVC"));
    let found = finding(&renamed, "two.libsvm", &[]);
    assert_recovers(&found, "liblinear", "C", 0.3, 1e-4);
    assert_eq!(found["details"]["loss"], "logistic");
}

#[test]
fn the_papers_estimator_is_exact_on_exact_weights_and_poor_on_rounded_ones() {
    let paper =
        |model| finding(model, "patients.csv", &["--estimator", "paper", "--loss", "squared", "--penalty", "l2"]);
    assert_recovers(&paper("ridge_f64.onnx"), "paper", "lambda", 3.0, 1e-8);
    let error = |found: &Value| (interval(found, "paper", "lambda")[0] - 3.0).abs();
    assert!(error(&paper("ridge_int8.onnx")) > 10.0 * error(&finding("ridge_int8.onnx", "patients.csv", &[])));
}

#[test]
fn part_of_the_rows_gives_a_wider_interval_that_still_holds_the_truth() {
    let folder = Folder::new();
    let rows: Vec<_> =
        cells("three.csv").into_iter().enumerate().filter(|(index, _)| index % 20 != 7).map(|row| row.1).collect();
    let found = finding("softmax.onnx", &folder.write("part.csv", joined(&rows)), &["--trained-rows", "178"]);
    assert_recovers(&found, "scikit-learn", "C", 0.2, 0.15);
}

#[test]
fn the_result_does_not_depend_on_the_threads() {
    let (folder, text) = (Folder::new(), fixture_text("two.csv"));
    // Every row 120 times has the same optimum at a C that many times smaller.
    let (header, rows) = text.split_once('\n').unwrap();
    let data = folder.write("long.csv", format!("{header}\n{}", rows.repeat(120)));
    let report = |threads| {
        let arguments = ["audit", "logistic.onnx", "--train", &data, "--format", "json"];
        program().args(arguments).env("RAYON_NUM_THREADS", threads).output().unwrap().stdout
    };
    assert_eq!(report("1"), report("5"));
    assert_recovers(&finding("logistic.onnx", &data, &[]), "scikit-learn", "C", 0.2 / 120.0, 0.02);
}

#[test]
fn the_readmes_audit_finds_the_examples_c() {
    let ran = run(&["audit", "../../examples/model.onnx", "--train", "../../examples/train.csv"]);
    assert!(
        ran.out.contains("hyperparameters: LEAKS") && ran.out.contains("logistic regression, C = 0.35"),
        "{}",
        ran.out
    );
}
