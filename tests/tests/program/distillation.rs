use serde_json::Value;

use crate::harness::*;

const CONVOLUTIONAL: [&str; 5] = ["networks/digits_conv.tflite", "--input-scale", "1/16", "--holdout", DIGITS];
const DIGITS: &str = "networks/digits.npz";

fn share(extraction: &Value) -> f64 {
    extraction["agreement"]["share"].as_f64().unwrap_or_else(|| panic!("{extraction:#}"))
}

fn distilled(flags: &[&str]) -> Value {
    json(
        &[
            &["extract", "--data", DIGITS, "--student", "cnn", "--shape", "8,8", "--steps", "300"],
            &CONVOLUTIONAL[..],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn logistic_regression_is_copied_from_its_gradients_at_one_input() {
    let folder = Folder::new();
    for (model, data, budget) in [("logistic.onnx", "two.csv", "2"), ("softmax.onnx", "three.csv", "3")] {
        let out = folder.path("copy.onnx");
        let copy =
            json(&["extract", model, "--method", "distill", "--access", "gradient", "--budget", budget, "--out", &out]);
        assert!(
            copy["distilled"]["inputs"] == 1 && copy["distilled"]["student"] == "linear" && copy["exact"] == false,
            "{copy:#}"
        );
        assert_outputs(model, &predict(&out, data, &[]).1, &predict(model, data, &[]).1, 1e-3);
    }
}

#[test]
fn gradients_gain_on_outputs_and_outputs_on_labels() {
    let [gradients, outputs, labels] = [("gradient", "80"), ("value", "8"), ("label", "8")]
        .map(|(access, budget)| distilled(&["--access", access, "--budget", budget]));
    assert!([&gradients, &outputs, &labels].iter().all(|own| own["distilled"]["inputs"] == 8));
    assert!(
        share(&gradients) > share(&outputs) + 0.1 && share(&outputs) > share(&labels),
        "{gradients:#} {outputs:#} {labels:#}"
    );
    let smoothed = distilled(&["--access", "gradient", "--budget", "808", "--smoothgrad", "0.3"]);
    assert!(
        smoothed["queries"] == 808
            && smoothed["distilled"]["gradient_requests"] == 80
            && share(&smoothed) > share(&outputs) + 0.1,
        "{smoothed:#}"
    );
}

#[test]
fn a_copy_is_never_judged_on_rows_that_it_asked_about() {
    let copy = distilled(&["--access", "label", "--budget", "2000"]);
    let [asked, judged] =
        [&copy["distilled"]["real_inputs"], &copy["agreement"]["rows"]].map(|count| count.as_u64().unwrap());
    assert!(asked + judged <= 640 && judged >= 100 && share(&copy) > 0.85, "{copy:#}");
}

#[test]
fn extract_distils_what_allows_no_exact_copy() {
    let copy = json(&[
        "extract",
        "softmax.onnx",
        "--access",
        "value",
        "--noise",
        "0.05",
        "--data",
        "three.csv",
        "--budget",
        "3000",
    ]);
    assert!(
        copy["method"] == "distill" && copy["ending"] == "noisy" && copy["queries"] == 3000 && share(&copy) > 0.93,
        "{copy:#}"
    );
}

#[test]
fn only_a_stated_budget_spent_on_real_rows_can_be_resisted() {
    let check =
        |flags: &[&str]| finding_of("extraction", &[&CONVOLUTIONAL[..], &["--access", "label"], flags].concat());
    for (flags, verdict) in [
        (&["--budget", "20"][..], "resisted"),
        (&["--query-limit", "20"], "resisted"),
        (&["--budget", "5000"], "leaks"),
    ] {
        let finding = check(flags);
        assert!(finding["verdict"] == verdict, "{finding:#}");
    }
    let few = Folder::new();
    let few = few.write("few.csv", joined(&cells("three.csv").into_iter().step_by(20).collect::<Vec<_>>()));
    for flags in [&["--budget", "20"][..], &["--budget", "20", "--holdout", &few]] {
        let finding = finding_of("extraction", &[&["softmax.onnx", "--access", "label"], flags].concat());
        assert!(finding["verdict"] == "inconclusive", "{finding:#}");
    }
    let unscaled = finding_of(
        "extraction",
        &[CONVOLUTIONAL[0], "--holdout", DIGITS, "--input-scale", "-1", "--access", "label", "--budget", "20"],
    );
    assert!(unscaled["verdict"] != "resisted", "{unscaled:#}");
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    let extract = |flags: &[&'static str]| [&["extract", "softmax.onnx"], flags].concat();
    assert_refused(&extract(&["--access", "label", "--method", "exact"]), &["--method distill"]);
    assert_refused(&extract(&["--access", "value", "--smoothgrad", "1"]), &["--access gradient"]);
    assert_refused(&extract(&["--access", "value", "--queries", "real"]), &["--data"]);
    assert_refused(&extract(&["--access", "value", "--student", "cnn"]), &["images"]);
    assert_refused(&extract(&["--access", "value", "--shape", "2,2"]), &["5 values"]);
}
