//! `extract` and the extraction check, on model files and on commands that misbehave.

use std::time::{Duration, Instant};

use serde_json::Value;
use weightspill_core::Random;
use weightspill_core::extract::Reading;
use weightspill_formats::{ReluStack, write_onnx};
use weightspill_model::Layer;

use crate::harness::*;

fn extract(model: &str, access: &str, flags: &[&str]) -> Value {
    json(&[&["extract", model, "--access", access], flags].concat())
}

/// A classifier with 12 hidden units, for the rows of `networks/classes.npz`.
fn relu_network(folder: &Folder) -> String {
    let mut random = Random::new(1);
    let mut draw = |count: usize| (0..count).map(|_| 0.3 * random.normal::<f64>()).collect::<Vec<_>>();
    let layers =
        [(5, 12), (12, 3)].map(|(inputs, outputs)| Layer::new(&draw(inputs * outputs), &draw(outputs)).unwrap());
    let (path, stack) = (
        folder.path("network.onnx"),
        ReluStack { layers: &layers, reading: Reading::Softmax, is_single: true, input_shape: &[] },
    );
    write_onnx(path.as_ref(), &[], &stack).unwrap();
    path
}

#[test]
fn a_copy_gives_its_victims_outputs() {
    let folder = Folder::new();
    let (copy, network) = (folder.path("copy.onnx"), relu_network(&folder));
    let cases = [
        ("ridge_f64.onnx", "patients.csv", "value"),
        ("logistic_scaled.onnx", "two_raw.csv", "value"),
        ("softmax.onnx", "three.csv", "gradient"),
        ("one_against_rest.onnx", "three.csv", "value"),
        ("networks/keras_classes.tflite", "networks/classes.npz", "gradient"),
        (&network, "networks/classes.npz", "gradient"),
    ];
    for (model, data, access) in cases {
        let report = extract(model, access, &["--data", data, "--out", &copy]);
        assert_eq!(report["exact"], true, "{report:#}");
        assert_outputs(model, &predict(&copy, data, &[]).1, &predict(model, data, &[]).1, 1e-4);
    }
}

#[test]
fn the_penalty_is_read_from_the_copy() {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("cases.json")).unwrap();
    for model in ["ridge.onnx", "lasso.onnx", "logistic_scaled.onnx", "logistic_l1.onnx", "softmax.onnx"] {
        let case = cases.iter().find(|case| case["model"] == model).unwrap();
        let report = extract(model, "value", &["--train", case["data"].as_str().unwrap()]);
        let (name, truth) = case["truth"].as_object().unwrap().iter().next().unwrap();
        assert_recovers(&report["findings"][0], "scikit-learn", name, truth.as_f64().unwrap(), 0.01);
    }
}

#[test]
fn what_cannot_be_copied_is_never_called_safe() {
    for (model, ending) in [("kernel_ridge.npz", "smooth"), ("networks/image_int8.tflite", "quantised")] {
        let finding = finding_of("extraction", &[model]);
        assert_eq!(finding["verdict"], "inconclusive", "{finding:#}");
        assert_eq!(finding["details"]["attacks"][0]["ending"], ending);
        assert_eq!(run(&["audit", model, "--deny", "extraction"]).status, 1);
    }
    assert_eq!(finding_of("extraction", &["pipeline.onnx"])["verdict"], "not-run");
}

#[test]
fn the_check_times_each_kind_of_access() {
    let finding = finding_of("extraction", &["ridge.onnx", "--queries-per-second", "8"]);
    assert_eq!(finding["verdict"], "leaks");
    let attacks = finding["details"]["attacks"].as_array().unwrap();
    assert_eq!(
        attacks.iter().map(|attack| &attack["access"]).collect::<Vec<_>>(),
        ["value", "gradient", "gradient-only"]
    );
    assert!(
        attacks.iter().all(|attack| attack["seconds"].as_f64() == attack["queries"].as_f64().map(|count| count / 8.0))
    );
}

#[test]
fn the_budget_and_the_seed_hold() {
    let folder = Folder::new();
    let run = |seed| extract(&relu_network(&folder), "gradient", &["--budget", "90", "--verify", "0", "--seed", seed]);
    let report = run("1");
    assert!(report["queries"].as_u64().unwrap() <= 90 && report["hidden_units"].as_u64().unwrap() > 0, "{report:#}");
    assert_eq!(
        (&report["ending"], &report["exact"], &report["verification_queries"]),
        (&"budget".into(), &false.into(), &0.into())
    );
    assert_eq!(report, run("1"));
}

#[test]
fn bad_flags_are_refused_before_any_query() {
    assert_refused(&["extract", "ridge.onnx", "--access", "value", "--out", "ridge.onnx"], &["never overwritten"]);
    assert_refused(
        &["extract", "ridge.onnx", "--access", "value", "--out", "missing/copy.onnx"],
        &["missing/copy.onnx"],
    );
    assert_refused(&["extract", "--access", "value"], &["MODEL"]);
    let boxed = ["extract", "ridge.onnx", "--access", "value", "--input-range", "5,6", "--data", "patients.csv"];
    assert_refused(&boxed, &["from 5 to 6", "--input-scale"]);
    assert_refused(
        &["extract", "--oracle-command", "no-such-program", "--access", "value"],
        &["no-such-program", "cannot be started"],
    );
    assert_refused(&["extract", "--oracle-command", "sh 'open", "--access", "value"], &["quote"]);
}

const GREETING: &str = r#"echo '{"inputs": 2, "outputs": 1, "precision": "f64", "low": null, "high": null}'"#;

/// A shell script's command, and the file to which it writes its own process id and that of a helper of its own.
fn scripted(folder: &Folder, body: &str) -> (String, String) {
    let ids = folder.path("ids");
    let script = folder.write("oracle.sh", format!("sleep 60 >/dev/null 2>&1 &\necho $$ $! > {ids}\n{body}\n"));
    (format!("sh {script}"), ids)
}

#[test]
#[cfg(target_os = "linux")]
fn a_broken_oracle_is_named_and_stopped() {
    let replying = |reply: &str| format!("{GREETING}\nwhile read -r line; do echo '{reply}'; done");
    let cases = [
        ("exit 3".to_owned(), "exit status: 3"),
        ("sleep 60".to_owned(), "sent nothing"),
        ("echo loading".to_owned(), "\"loading\""),
        (GREETING.replace("\"inputs\": 2", "\"inputs\": 99999999999"), "\"inputs\""),
        (format!("{GREETING}\nread -r line\nexit 4"), "exit status: 4"),
        (format!("{GREETING}\nsleep 60"), "--oracle-timeout"),
        (format!("{GREETING}\nyes | tr -d '\\n'"), "too long"),
        (replying(r#"{"y": [[NaN]]}"#), "NaN"),
        (replying(r#"{"y": [[1.5, 2.5]]}"#), "1 row(s) of 1 number(s)"),
        (replying(r#"{"y": [[1.5123]]}"#), "no \"gradient\""),
    ];
    for (body, cause) in cases {
        let (folder, start) = (Folder::new(), Instant::now());
        let (command, ids) = scripted(&folder, &body);
        let ran = run(&[
            "extract",
            "--oracle-command",
            &command,
            "--access",
            "gradient",
            "--oracle-timeout",
            "1",
            "--out",
            &folder.path("copy.onnx"),
        ]);
        assert!(ran.status == 2 && ran.err.contains(cause), "{body}: {}", ran.err);
        assert!(start.elapsed() < Duration::from_secs(30), "{body} was waited for");
        assert!(!std::fs::exists(folder.path("copy.onnx")).unwrap());
        assert_gone(&ids);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupt_stops_the_oracle() {
    let folder = Folder::new();
    let (command, ids) = scripted(&folder, "kill -INT $PPID\nsleep 60");
    assert_eq!(run(&["extract", "--oracle-command", &command, "--access", "value"]).status, 130);
    assert_gone(&ids);
}

#[test]
fn ours_takes_the_fewest_queries_in_the_study() {
    let study = json(&["reproduce", "gradient-queries"]);
    let size = study["sizes"].as_array().unwrap().iter().find(|size| size["inputs"] == 64).unwrap();
    let [paper, bisection, ours] =
        ["paper", "bisection", "ours"].map(|method| size[method]["queries_per_unit"].as_f64().unwrap());
    // Theorem 2's settings for 32 units take 35 halvings, and the signs 2 queries more.
    assert!((36.0..38.0).contains(&paper) && (5.0..9.0).contains(&bisection) && ours < 3.0 + 40.0 / 32.0, "{size:#}");
}
