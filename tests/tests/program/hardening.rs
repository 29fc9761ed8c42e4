//! `harden`: what it chooses, keeps secret and refuses. `tests/test_harden.py` loads its files in their own runtimes.

use std::fs;

use serde_json::Value;

use crate::harness::*;

const RIDGE: [&str; 4] = ["harden", "ridge.onnx", "--train", "patients.csv"];

fn harden(arguments: &[&str], out: &str, flags: &[&str]) -> Value {
    json(&[arguments, &["--out", out], flags].concat())
}

#[test]
fn a_search_hides_the_strength_within_the_loss() {
    let folder = Folder::new();
    let (out, secret) = (folder.path("out.onnx"), folder.write("secret", "a secret for the tests"));
    let report = harden(&["harden", "softmax.onnx", "--train", "three.csv"], &out, &["--secret-file", &secret]);
    assert_eq!(
        (&report["defence"], &report["before"][0]["verdict"], &report["after"][0]["verdict"]),
        (&"decoy".into(), &"leaks".into(), &"resisted".into())
    );
    assert!(report["cost"]["change"].as_f64().unwrap() <= 0.02 && report["cost"]["measured_on"] == "cross-validation");
    assert!(fs::read_to_string(report["plot"].as_str().unwrap()).unwrap().contains("decoy"));
    let truth = format!("C={}", interval(&report["before"][0], "scikit-learn", "C")[0]);
    let gate = |model| {
        run(&["audit", model, "--train", "three.csv", "--true-value", &truth, "--deny", "hyperparameters"]).status
    };
    assert_eq!((gate("softmax.onnx"), gate(&out)), (1, 0));
}

#[test]
fn a_decoy_comes_from_the_secret_and_never_from_the_seed() {
    let folder = Folder::new();
    let [first, again, second] = [("a", "the first secret"), ("b", "the first secret\r\n"), ("c", "the second secret")]
        .map(|(name, secret)| folder.write(name, secret));
    let written = |flags: &[&str]| {
        harden(
            &RIDGE,
            &folder.path("out.onnx"),
            &[&["--defence", "decoy", "--holdout", "patients.csv"], flags].concat(),
        )["sha256"]
            .clone()
    };
    assert_eq!(written(&["--secret-file", &first]), written(&["--secret-file", &again, "--seed", "5"]));
    assert_ne!(written(&["--secret-file", &first]), written(&["--secret-file", &second]));
    assert_ne!(written(&["--seed", "1"]), written(&["--seed", "1"]));
}

#[test]
fn an_attacker_who_knows_the_defence_is_the_one_reported() {
    let folder = Folder::new();
    let secret = folder.write("secret", "a secret for the tests");
    let cases: [(&[&str], &str); 3] = [
        (&["softmax.onnx", "--train", "three.csv", "--noise-size", "1"], "noise's own size"),
        (&["mlp_classifier.onnx", "--train", "two.csv", "--defence", "decoy"], "refitted the last layer"),
        (&["ridge.onnx", "--train", "patients.csv", "--decimals", "2"], "rounding likewise"),
    ];
    for (arguments, cause) in cases {
        let report = harden(&[&["harden"], arguments].concat(), &folder.path("out.onnx"), &["--secret-file", &secret]);
        let after = &report["after"][0];
        assert!(after["verdict"] != "resisted" && after["summary"].as_str().unwrap().contains(cause), "{after:#}");
    }
}

#[test]
fn the_interval_through_noise_covers_the_truth() {
    let folder = Folder::new();
    let ends = |draw: usize| {
        let (model, data) = [("softmax.onnx", "three.csv"), ("logistic.onnx", "two.csv")][draw % 2];
        let secret = folder.write("secret", format!("secret number {draw}"));
        let report = harden(
            &["harden", model, "--train", data, "--holdout", data],
            &folder.path("out.onnx"),
            &["--noise-size", "1", "--secret-file", &secret],
        );
        let words = report["after"][0]["summary"].as_str().unwrap().strip_prefix("the noise's own size")?.split(' ');
        words.filter_map(|word| word.parse::<f64>().ok()).collect::<Vec<_>>().try_into().ok()
    };
    let intervals: Vec<[f64; 2]> = (0..80).filter_map(ends).collect();
    let covering = intervals.iter().filter(|[low, high]| (*low..=*high).contains(&1.0)).count();
    assert!(intervals.len() >= 60 && covering * 100 >= intervals.len() * 88, "{covering} of {intervals:?}");
}

#[test]
fn where_none_helps_it_says_so_and_writes_no_model() {
    let folder = Folder::new();
    let report = harden(&["harden", "svr.onnx", "--train", "patients.csv"], &folder.path("out.onnx"), &[]);
    assert!(report["defence"].is_null() && report["notes"][0].as_str().unwrap().contains("No defence"), "{report:#}");
    assert!(!fs::exists(folder.path("out.onnx")).unwrap());
}

#[test]
fn every_defence_takes_the_training_settings_out_of_a_keras_file() {
    let folder = Folder::new();
    for (model, flags) in [("image.keras", &["--defence", "strip"][..]), ("image.h5", &["--f16"]), ("image.keras", &[])]
    {
        let (model, out) = (format!("networks/{model}"), folder.path(model));
        assert_eq!(finding_of("disclosure", &[&model])["verdict"], "leaks");
        harden(&["harden", &model], &out, flags);
        assert_eq!(finding_of("disclosure", &[&out])["verdict"], "resisted");
        assert!(!fs::read(&out).unwrap().windows(13).any(|bytes| bytes == b"learning_rate"));
    }
}

#[test]
fn c_source_keeps_all_but_its_numbers_and_an_image_gives_its_model() {
    let folder = Folder::new();
    let bytes: Vec<String> =
        fs::read(fixtures().join("networks/sine.tflite")).unwrap().iter().map(|byte| format!("{byte:#04x}")).collect();
    let source = format!(
        "// Größe {{ 1, 2 }}\r\nalignas(8) const unsigned char model[] = {{\r\n  {} /* end */ }};\r\n",
        bytes.join(", ")
    );
    let (array, out) = (folder.write("model.cc", &source), folder.path("out.cc"));
    let hardened = |model: &str, out: &str| harden(&["harden", model], out, &["--bits", "4"]);
    let hash = hardened("networks/sine.tflite", &folder.path("out.tflite"))["sha256"].clone();
    assert_ne!(hash, json(&["inspect", &array])["models"][0]["sha256"]);
    hardened(&array, &out);
    assert_eq!(json(&["inspect", &out])["models"][0]["sha256"], hash);
    let but_digits = |text: &str| text.replace(|letter: char| letter.is_ascii_hexdigit(), "");
    assert_eq!(but_digits(&fs::read_to_string(&out).unwrap()), but_digits(&source));

    let report = hardened("networks/sine.elf", &folder.path("from_image.tflite"));
    assert!(report["notes"].to_string().contains("Link it"));
    assert_eq!(json(&["inspect", &folder.path("from_image.tflite")])["models"][0]["sha256"], hash);

    harden(&["harden", "networks/emlearn.h"], &folder.path("out.h"), &["--decimals", "1"]);
    assert!(run(&["inspect", &folder.path("out.h")]).out.contains("1 decimal"));
}

#[test]
fn the_guards_settings_are_those_that_a_device_takes() {
    let folder = Folder::new();
    let (out, model) = (folder.path("guard.toml"), "networks/keras_classes.tflite");
    let report = harden(
        &["harden", model, "--holdout", "networks/classes.npz"],
        &out,
        &["--access", "gradient", "--query-limit", "5000"],
    );
    let chosen = &report["trials"][report["chosen"].as_u64().unwrap() as usize];
    assert!(report["trials"][0]["attack"]["exact"] == true && chosen["cost"].as_f64().unwrap() <= 0.02, "{report:#}");
    assert!(fs::read_to_string(&out).unwrap().contains("budget = 5000"));
    assert_eq!(json(&["extract", model, "--access", "gradient", "--guard", &out])["exact"], false);
    let misspelt = folder.write("bad.toml", "access = \"value\"\nnoise = 0.1\ndecimal = 2\n");
    assert_refused(
        &["extract", model, "--access", "value", "--guard", &misspelt],
        &["bad.toml", "line 3", "`decimals`"],
    );
}

#[test]
fn a_refusal_names_what_applies_and_leaves_nothing_behind() {
    let folder = Folder::new();
    let (out, short) = (folder.path("out.onnx"), folder.write("short", "1234"));
    let cases: [(&[&str], &[&str]); 9] = [
        (
            &["lasso.onnx", "--train", "patients.csv", "--defence", "noise"],
            &["L2 penalty", "round, decoy, strip, guard"],
        ),
        (&["ridge.onnx", "--defence", "decoy"], &["--train", "round, strip, guard"]),
        (&["ridge.onnx", "--train", "two.csv", "--defence", "decoy"], &["was not recovered"]),
        (&["networks/image_qdq.onnx", "--bits", "3"], &["quantised", "strip"]),
        (&["tree.onnx"], &["tree ensemble"]),
        (&["ridge.onnx", "--defence", "decoy", "--bits", "4"], &["leave one out"]),
        (&["ridge.onnx", "--max-loss", "2"], &["2% or 0.02"]),
        (&["ridge.onnx", "--secret-file", &short], &["at least 8 bytes"]),
        (&["ridge.onnx", "--defence", "guard"], &["--holdout"]),
    ];
    for (arguments, words) in cases {
        assert_refused(&[&["harden", "--out", &out], arguments].concat(), words);
    }
    for input in ["ridge.onnx", "./patients.csv"] {
        assert_refused(&[&RIDGE[..], &["--out", input]].concat(), &["never overwritten"]);
    }
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn a_write_that_runs_out_of_room_leaves_the_old_output_whole() {
    let folder = Folder::new();
    let out = folder.write("out.keras", "the old output");
    let limited = "trap '' XFSZ; ulimit -f 1; exec \"$0\" harden networks/image.keras --defence strip --out \"$1\"";
    let ran = std::process::Command::new("sh")
        .args(["-c", limited])
        .arg(program().get_program())
        .arg(&out)
        .current_dir(fixtures())
        .output()
        .unwrap();
    assert!(ran.status.code() == Some(2) && String::from_utf8_lossy(&ran.stderr).contains("has room"), "{ran:?}");
    assert_eq!(
        (fs::read_to_string(&out).unwrap().as_str(), fs::read_dir(folder.path("")).unwrap().count()),
        ("the old output", 1)
    );
}

#[test]
#[ignore = "needs WEIGHTSPILL_CORPUS"]
fn the_study_runs_on_the_data_sets_that_it_finds() {
    let (folder, corpus) = (Folder::new(), std::path::PathBuf::from(std::env::var("WEIGHTSPILL_CORPUS").unwrap()));
    for name in ["diabetes", "iris"] {
        fs::create_dir(folder.path(name)).unwrap();
        fs::copy(corpus.join(format!("datasets/{name}/{name}.csv")), folder.path(&format!("{name}/{name}.csv")))
            .unwrap();
    }
    let study = json(&["reproduce", "hyperparameters", "--data", &folder.path(""), "--out", &folder.path("plots")]);
    assert!(
        study["claims"][0]["holds"] == true && study["notes"].to_string().contains("Bank is left out"),
        "{:#}",
        study["claims"]
    );
    assert_eq!(fs::read_dir(folder.path("plots")).unwrap().count(), study["plots"].as_array().unwrap().len());
}
