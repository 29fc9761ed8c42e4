use std::fs;

use weightspill_core::Random;

use crate::harness::*;

const SIDE: usize = 20;

/// Pictures of overlapping rectangles, as flat rows. The class is whether the top half is the brighter.
fn pictures(folder: &Folder, name: &str, count: usize, seed: u64) -> String {
    let mut random = Random::new(seed);
    let row = |_| {
        let mut pixels = vec![0.0f64; SIDE * SIDE];
        for _ in 0..14 {
            let ([top, left], [height, width]) =
                ([(); 2].map(|()| random.below(SIDE)), [(); 2].map(|()| 3 + random.below(8)));
            let level = 0.5 + 0.5 * random.signed::<f64>();
            for line in top..top + height {
                (left..left + width).for_each(|pixel| pixels[line % SIDE * SIDE + pixel % SIDE] = level);
            }
        }
        let (upper, lower) = pixels.split_at(SIDE * SIDE / 2);
        let class = u8::from(upper.iter().sum::<f64>() > lower.iter().sum::<f64>());
        pixels.iter().map(|value| format!("{value:.3}")).chain([class.to_string()]).collect::<Vec<_>>()
    };
    folder.write(name, joined(&(0..count).map(row).collect::<Vec<_>>()))
}

/// A model, its training images and held-out ones.
fn victim(folder: &Folder, count: usize, model: &str, training: &str) -> [String; 3] {
    let (train, model) = (pictures(folder, "train.csv", count, 1), format!("architecture = \"mlp\"\n{model}"));
    json(&["train", &folder.recipe("model", &train, ["normalise = \"centre\"", &model, training])]);
    [folder.path("model.onnx"), train, pictures(folder, "holdout.csv", 300, 2)]
}

fn leaky(folder: &Folder) -> [String; 3] {
    victim(
        folder,
        14,
        "hidden = [60, 30]\nfirst_layer_deviation = 1e-4",
        "optimiser = \"sgd\"\nrate = 0.05\nepochs = 1500",
    )
}

#[test]
fn images_come_back_from_the_weights_alone() {
    let folder = Folder::new();
    let [model, train, holdout] = leaky(&folder);
    let rebuild = |name: &str, threads: &str, flags: &[&str]| {
        let arguments = ["reconstruct", &model, "--steps", "600", "--format", "json", "--out", &folder.path(name)];
        let ran = program().args(arguments).args(flags).env("RAYON_NUM_THREADS", threads).output().unwrap();
        (serde_json::from_slice::<serde_json::Value>(&ran.stdout).unwrap(), fs::read(folder.path(name)).unwrap())
    };
    let ((blind, unseen), (scored, seen)) =
        (rebuild("blind.npy", "1", &[]), rebuild("scored.npy", "3", &["--train", &train, "--holdout", &holdout]));
    assert!(unseen == seen && blind["findings"][0].is_null(), "the data changed the attack");
    let (finding, steps) = (
        &scored["findings"][0],
        scored["trials"].as_array().unwrap().iter().map(|trial| trial["steps"].as_u64().unwrap()),
    );
    let [unmixing, kkt, inversion] =
        ["unmixing", "kkt", "inversion"].map(|name| finding["details"]["by_attack"][name].as_u64().unwrap());
    assert!(finding["verdict"] == "leaks" && unmixing >= 11 && kkt >= 3 && kkt > inversion, "{finding:#}");
    assert_eq!(steps.collect::<Vec<_>>(), [600, 300, 150, 150, 75, 75, 75, 75]);
    assert!(image::open(folder.path("scored.png")).is_ok_and(|grid| grid.height() > 2 * SIDE as u32));
}

#[test]
fn images_that_did_not_train_it_neither_leak_nor_resist() {
    let folder = Folder::new();
    let [model, train, holdout] = leaky(&folder);
    let others = pictures(&folder, "others.csv", 100, 3);
    for data in [
        &["--train", &others, "--holdout", &holdout][..],
        &["--train", &train],
        &["--train", &train, "--holdout", &train],
    ] {
        let finding = finding_of("reconstruction", &[&[&model[..]], data].concat());
        assert!(finding["verdict"] == "inconclusive", "{finding:#}");
    }
}

#[test]
fn a_narrow_network_resists_and_a_barely_trained_one_cannot_be_told() {
    for (training, verdict) in [
        ("optimiser = \"sgd\"\nrate = 0.05\nweight_decay = 0.01\nepochs = 600\nbatch = 1500", "resisted"),
        ("epochs = 1\nrate = 1e-4", "inconclusive"),
    ] {
        let folder = Folder::new();
        let [model, train, holdout] = victim(&folder, 1500, "hidden = [4]", training);
        let finding = finding_of("reconstruction", &[&model, "--train", &train, "--holdout", &holdout]);
        assert!(finding["verdict"] == verdict, "{finding:#}");
    }
}

#[test]
fn a_report_shows_training_images_only_when_asked() {
    let folder = Folder::new();
    let ([model, train, holdout], page) = (leaky(&folder), folder.path("report.html"));
    for flags in [&[][..], &["--show-samples"]] {
        let audit = [
            "audit",
            &model,
            "--train",
            &train,
            "--holdout",
            &holdout,
            "--only",
            "reconstruction",
            "--deny",
            "reconstruction",
            "--report",
            &page,
        ];
        assert_eq!(run(&[&audit, flags].concat()).status, 1);
        assert_eq!(fs::read_to_string(&page).unwrap().contains("data:image/png"), !flags.is_empty());
    }
}

#[test]
fn what_the_attack_does_not_apply_to_is_named() {
    let folder = Folder::new();
    for model in ["networks/digits_conv.tflite", "logistic.onnx", "mlp_classifier.onnx"] {
        assert_refused(&["reconstruct", model, "--out", &folder.path("out.npy")], &[model, "dense layers with ReLU"]);
    }
    json(&["train", &folder.recipe("table", "two.csv", ["", "architecture = \"mlp\"", ""])]);
    let finding = finding_of("reconstruction", &[&folder.path("table.onnx"), "--train", "two.csv"]);
    assert!(
        finding["verdict"] == "not-run" && finding["summary"].as_str().unwrap().contains("no images"),
        "{finding:#}"
    );
}
