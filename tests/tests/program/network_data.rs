//! IDX, Parquet, image folders, windows, and preprocessing that is outside the model.

use std::fs::{self, File};
use std::io::Read;

use serde_json::Value;

use crate::harness::*;

const MODEL: &str = "networks/digits_dense.tflite";
const WORDS: [&str; 10] = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];

/// The pixels and the labels.
fn digits() -> [Vec<u8>; 2] {
    let mut archive = zip::ZipArchive::new(File::open(fixtures().join("networks/digits.npz")).unwrap()).unwrap();
    ["x.npy", "y.npy"].map(|name| {
        let mut bytes = Vec::new();
        archive.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        npyz::NpyFile::new(&bytes[..]).unwrap().into_vec().unwrap()
    })
}

fn score(arguments: &[&str]) -> Value {
    json(&[&["audit", MODEL, "--input-scale", "1/16"], arguments].concat())["train"]["score"].clone()
}

#[test]
fn idx_images_find_their_labels_by_name_or_are_given_them() {
    let (folder, [pixels, labels]) = (Folder::new(), digits());
    let idx = |shape: &[u32], values: &[u8]| {
        [
            &[0, 0, 8, shape.len() as u8],
            &shape.iter().flat_map(|size| size.to_be_bytes()).collect::<Vec<_>>()[..],
            values,
        ]
        .concat()
    };
    let images = folder.write("train-images-idx3-ubyte", idx(&[640, 8, 8], &pixels));
    assert_refused(&["audit", MODEL, "--train", &images], &["no labels"]);
    assert_refused(
        &["audit", MODEL, "--train", &images, "--train", &folder.write("few", idx(&[9], &labels[..9]))],
        &["9 for 640 images"],
    );
    assert_refused(
        &["audit", MODEL, "--train", &folder.write("cut", idx(&[640, 8, 8], &pixels[..999]))],
        &["cut short"],
    );
    let expected = score(&["--train", "networks/digits.npz"]);
    assert_eq!(score(&["--train", &images, "--train", &folder.write("answers", idx(&[640], &labels))]), expected);
    folder.write("train-labels-idx1-ubyte", idx(&[640], &labels));
    assert_eq!(score(&["--train", &images]), expected);
}

#[test]
fn image_folders_take_their_order_from_classes() {
    let (folder, [pixels, labels]) = (Folder::new(), digits());
    for (index, (pixels, &label)) in pixels.chunks(64).zip(&labels).enumerate() {
        fs::create_dir_all(folder.path(WORDS[usize::from(label)])).unwrap();
        image::save_buffer(
            folder.path(&format!("{}/{index}.png", WORDS[usize::from(label)])),
            pixels,
            8,
            8,
            image::ColorType::L8,
        )
        .unwrap();
    }
    folder.write("one/notes.txt", "not an image");
    let (path, classes) = (folder.path(""), WORDS.join(","));
    assert_eq!(score(&["--train", &path, "--classes", &classes]), score(&["--train", "networks/digits.npz"]));
    assert_refused(&["audit", MODEL, "--train", &path, "--classes", "zero,one"], &["2 labels", "10 classes"]);
    assert_refused(&["audit", "logistic.onnx", "--train", &path], &["8 x 8", "5 values"]);
    folder.write("two/broken.png", b"\x89PNG\r\n\x1a\n");
    assert_refused(&["audit", MODEL, "--train", &path], &["broken.png", "cannot be decoded"]);
}

#[test]
fn parquet_gives_the_csvs_result() {
    assert_eq!(finding("logistic.onnx", "networks/two.parquet", &[]), finding("logistic.onnx", "two.csv", &[]));
}

#[test]
fn the_scaling_that_cures_a_bad_score_is_suggested() {
    let found = finding(MODEL, "networks/digits.npz", &["--input-scale", "1/4080"]);
    assert!(
        found["verdict"] == "inconclusive" && found["summary"].as_str().unwrap().contains("--input-scale 255"),
        "{found:#}"
    );
}

#[test]
fn windows_overlap_by_their_stride_and_stay_within_a_recording() {
    let rows = |flags: &[&str]| {
        predict("networks/signal_float.tflite", "networks/log.csv", &[&["--window", "12"], flags].concat())
    };
    assert_eq!(rows(&["--recording", "take"]), predict("networks/signal_float.tflite", "networks/signal.npz", &[]));
    // Four recordings of 24 steps, or one of 96.
    assert_eq!(rows(&["--stride", "4", "--recording", "take"]).0, [16, 3]);
    assert_eq!(rows(&["--stride", "4", "--ignore", "take"]).0, [22, 3]);
    assert_refused(
        &["audit", "networks/signal_float.tflite", "--train", "networks/log.csv", "--window", "5"],
        &["36 values", "--window"],
    );
}

#[test]
fn labels_in_another_order_are_named_with_the_order_to_give() {
    let (folder, [pixels, labels]) = (Folder::new(), digits());
    let header = (0..64).map(|pixel| format!("p{pixel},")).collect::<String>() + "label\n";
    // In sorted order, three of the ten are out of place.
    let names = ["c", "a", "b", "d", "e", "f", "g", "h", "i", "j"];
    let line = |(pixels, &label): (&[u8], &u8)| {
        pixels.iter().map(|pixel| format!("{pixel},")).collect::<String>() + names[usize::from(label)] + "\n"
    };
    let data = folder.write("digits.csv", header + &pixels.chunks(64).zip(&labels).map(line).collect::<String>());
    let audit = ["audit", MODEL, "--input-scale", "1/16", "--train", &data, "--only", "disclosure"];
    let doubt = json(&audit)["train"]["doubt"].to_string();
    assert!(doubt.contains(&format!("--classes {}", names.join(","))), "{doubt}");
    let mended = json(&[&audit[..], &["--classes", &names.join(",")]].concat());
    assert_eq!(mended["train"]["doubt"], Value::Null);
    assert!(!mended["findings"].to_string().contains("10 classes"), "the file names none: {mended:#}");
}

#[test]
fn a_log_with_no_window_is_told_which_to_give() {
    assert_refused(&["audit", "networks/signal_float.tflite", "--train", "networks/log.csv"], &["--window "]);
}
