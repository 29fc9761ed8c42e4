//! Other people's models, from the folder that `WEIGHTSPILL_CORPUS` names. Run them with `--ignored`.

use std::fs::File;
use std::io::Read;

use crate::harness::*;

fn corpus(path: &str) -> String {
    format!("{}/{path}", std::env::var("WEIGHTSPILL_CORPUS").expect("WEIGHTSPILL_CORPUS names the corpus"))
}

/// One array of a model's reference outputs, as a `.npy` file.
fn reference(stem: &str, key: &str) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(File::open(corpus(&format!("expected/{stem}.npz"))).unwrap()).unwrap();
    let mut bytes = Vec::new();
    archive.by_name(&format!("{key}.npy")).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn davis_has_c_of_one() {
    let found = finding(&corpus("models/onnx/logistic_davis.onnx"), &corpus("datasets/davis/davis_train.csv"), &[]);
    assert_recovers(&found, "scikit-learn", "C", 1.0, 1e-3);
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn the_heart_svm_has_c_of_one_without_data() {
    assert_recovers(
        &finding_of("hyperparameters", &[&corpus("models/libsvm/heart_scale_rbf.model")]),
        "libsvm",
        "C",
        1.0,
        1e-9,
    );
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn loosely_converged_liblinear_models_give_no_confident_number() {
    for name in ["l2loss", "mcsvm"] {
        let model = corpus(&format!("models/libsvm/heart_scale_liblinear_{name}.model"));
        for hints in [&[][..], &["--loss", "squared-hinge", "--penalty", "l2"], &["--loss", "hinge", "--penalty", "l2"]]
        {
            assert_eq!(finding(&model, &corpus("datasets/heart_scale/heart_scale"), hints)["verdict"], "inconclusive");
        }
    }
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn onnx_ml_predictions_are_onnxruntimes() {
    for stem in ["logistic_davis", "logreg_iris"] {
        let folder = Folder::new();
        let (_, found) = predict(
            &corpus(&format!("models/onnx/{stem}.onnx")),
            &folder.write("x.npy", reference(stem, "input")),
            &[],
        );
        assert_outputs(stem, &found, &read_npy(&reference(stem, "output")[..]).1, 1e-4);
    }
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn trees_and_precomputed_kernels_are_not_run() {
    for (path, cause) in [("onnx/treecl2.onnx", "tree ensemble"), ("refuse/libsvm_precomputed.model", "precomputed")] {
        let found = finding_of("hyperparameters", &[&corpus(&format!("models/{path}"))]);
        assert!(found["verdict"] == "not-run" && found["summary"].as_str().unwrap().contains(cause), "{found:#}");
    }
}
