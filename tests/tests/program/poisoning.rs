use std::fs;

use serde_json::Value;
use weightspill_core::hyper::{Intercept, Loss};
use weightspill_model::Labels;
use weightspill_solve::bilevel::{Bilevel, Goal, Method};
use weightspill_solve::{Sample, Trainer};

use crate::harness::*;

const CONVERGED: Method = Method::Implicit { tolerance: 1e-10 };

struct Case {
    trainer: Trainer,
    sample: Sample,
    trusted: Sample,
    moving: usize,
    strength: f64,
    reverse: Method,
    golden: Value,
}

fn cases() -> Vec<Case> {
    let case = |golden: &Value| {
        let (loss, whole): (Loss, _) = (serde_json::from_value(golden["loss"].clone()).unwrap(), |name: &str| {
            golden[name].as_u64().unwrap() as usize
        });
        let labels = if loss == Loss::Squared {
            Labels::Real(1)
        } else {
            Labels::Classes(vec![String::new(); whole("outputs").max(2)])
        };
        let rows = |features: &str, targets: &str| Sample {
            features: numbers(&golden[features]),
            width: 4,
            labels: labels.clone(),
            targets: numbers(&golden[targets]),
            weights: Vec::new(),
        };
        Case {
            trainer: Trainer::new(loss, whole("outputs"), Intercept::Free),
            sample: rows("rows", "targets"),
            trusted: rows("trusted", "truths"),
            moving: whole("moving"),
            strength: golden["strength"].as_f64().unwrap(),
            reverse: Method::Reverse { steps: whole("steps"), rate: golden["rate"].as_f64() },
            golden: golden.clone(),
        }
    };
    golden("hypergradients").as_array().unwrap().iter().map(case).collect()
}

impl Case {
    /// The goal, and its gradient in the moving rows and then in the strength's logarithm.
    fn at(&self, sample: &Sample, strength: f64, method: Method, goal: Goal) -> (f64, Vec<f64>) {
        let found = Bilevel::new(&self.trainer, &self.trusted, method, goal)
            .hypergradient(sample, self.moving, strength)
            .unwrap();
        (found.goal, [found.rows, vec![found.ln_strength]].concat())
    }
}

#[test]
fn hypergradients_are_pytorchs() {
    for case in cases() {
        for (name, method) in [("reverse", case.reverse), ("converged", CONVERGED)] {
            let ((goal, found), golden) =
                (case.at(&case.sample, case.strength, method, Goal::Loss), &case.golden[name]);
            assert!((goal - golden["goal"].as_f64().unwrap()).abs() < 1e-9);
            assert_outputs(
                name,
                &found,
                &[numbers(&golden["rows"]), vec![golden["ln_strength"].as_f64().unwrap()]].concat(),
                1e-7,
            );
        }
    }
}

#[test]
fn hypergradients_agree_with_finite_differences() {
    const STEP: f64 = 1e-5;
    for (mut case, variant) in (0..3).flat_map(|variant| cases().into_iter().map(move |case| (case, variant))) {
        case.trainer.intercept = [Intercept::Free, Intercept::Absent, Intercept::Penalised(1.0)][variant];
        case.sample.weights = (0..case.sample.rows() * variant.min(1)).map(|row| 1.0 + (row % 3) as f64).collect();
        // With fewer rows than features, the preconditioner is factored in the rows' space.
        case.sample = case.sample.pick(&Vec::from_iter(if variant == 2 { 10..14 } else { 0..14 }));
        for (method, goal) in
            [CONVERGED, case.reverse].into_iter().flat_map(|method| [(method, Goal::Loss), (method, Goal::Error)])
        {
            let moved = |place: usize, step: f64| {
                let mut sample = case.sample.clone();
                let value = sample.features.get_mut(place).map(|value| *value += step);
                case.at(&sample, case.strength * if value.is_none() { step.exp() } else { 1.0 }, method, goal).0
            };
            let end = case.sample.features.len();
            let differences: Vec<f64> = (end - 4 * case.moving..=end)
                .map(|place| (moved(place, STEP) - moved(place, -STEP)) / (2.0 * STEP))
                .collect();
            assert_outputs(
                &format!("{method:?} {goal:?} {variant}"),
                &case.at(&case.sample, case.strength, method, goal).1,
                &differences,
                1e-5,
            );
        }
    }
}

#[test]
fn the_check_attacks_the_recovered_penalty_and_few_rows_do_not_resist() {
    let folder = Folder::new();
    let rows = cells("two.csv");
    let check = |model: &str, holdout: &str, policy: &str| {
        let policy = folder.write("policy.toml", format!("[poisoning]\n{policy}"));
        finding_of("poisoning", &[model, "--train", "two.csv", "--holdout", holdout, "--policy", &policy])
    };
    let heavy = check("logistic.onnx", "two.csv", "share_percent = 30");
    let [found, recovered] = [
        &heavy["details"]["shipped"]["parameters"]["scikit-learn"]["C"],
        &finding("logistic.onnx", "two.csv", &[])["details"]["parameters"]["scikit-learn"]["C"]["estimate"],
    ]
    .map(|own| own.as_f64().unwrap());
    assert!(heavy["verdict"] == "leaks" && (found / recovered - 1.0).abs() < 1e-9, "{heavy:#}");
    assert_eq!(
        check("logistic.onnx", "two.csv", "share_percent = 0.5\nleaks_at_error_points = 15")["verdict"],
        "resisted"
    );
    assert_eq!(
        check("logistic.onnx", &folder.write("few.csv", joined(&rows[..30])), "share_percent = 0.5")["verdict"],
        "inconclusive"
    );
    assert_eq!(check("svc.onnx", "two.csv", "")["verdict"], "not-run");
}

#[test]
fn poison_repeats_at_any_thread_count() {
    let folder = Folder::new();
    let written = |threads: &str| {
        let arguments = [
            "poison",
            "--train",
            "three.csv",
            "--holdout",
            "three.csv",
            "--points",
            "1",
            "--out",
            &folder.path("out.csv"),
        ];
        assert!(program().args(arguments).env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
        fs::read(folder.path("out.csv")).unwrap()
    };
    assert_eq!(written("1"), written("3"));
}

#[test]
fn bad_input_to_poison_is_named() {
    let (folder, rows) = (Folder::new(), cells("two.csv"));
    let changed = |name: &str, change: &dyn Fn(&mut [String])| {
        let mut rows = rows.clone();
        rows[1..].iter_mut().for_each(|row| change(row));
        folder.write(name, joined(&rows))
    };
    let last = rows[0].len() - 1;
    let one = changed("one.csv", &|row| row[last] = "1".to_owned());
    let flat = changed("flat.csv", &|row| row[..last].fill("2".to_owned()));
    let few = folder.write("few.csv", joined(&rows[..9]));
    let refused = |[train, holdout]: [&str; 2], flags: &[&str], words: &[&str]| {
        assert_refused(&[&["poison", "--train", train, "--holdout", holdout], flags].concat(), words)
    };
    refused([&one, "two.csv"], &[], &["one.csv", "classes"]);
    refused([&flat, "two.csv"], &[], &["flat.csv", "constant"]);
    refused(["two.csv", &few], &[], &["few.csv", "too few"]);
    ["0", "0.6", "-0.1", "10", "nan"]
        .into_iter()
        .for_each(|share| refused(["two.csv"; 2], &["--share", share], &["(0, 0.5]"]));
    refused(
        ["two.csv"; 2],
        &["--method", "reverse", "--alpha", "1", "--rate", "1e6", "--one-curve"],
        &["two.csv", "did not converge"],
    );
    refused(["two.csv"; 2], &["--out", "two.csv"], &["two.csv"]);
    refused(["two.csv"; 2], &["--model", "svc.onnx"], &["--model", "last layer"]);
}
