//! Fuzzes the reader that `PARSER` names, through the calls that the program makes.
#![no_main]

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::{Corpus, fuzz_target};
use tempfile::TempDir;
use weightspill_core::algebra::Portable;
use weightspill_formats::{Original, Strip, read_models, read_tables};
use weightspill_model::{Binding, Body, Change, Dataset, Grid, Windows, bind_labelled, stand_in_for};
use zip::write::SimpleFileOptions;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a folder of seeds"));
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fuzz_target!(|bytes: &[u8]| -> Corpus {
    let has = |word: &str| bytes.windows(word.len()).any(|own| own == word.as_bytes());
    let starts = |magics: &[&[u8]]| magics.iter().any(|magic| bytes.starts_with(magic));
    // An input that another reader would take is dropped, so that the time is this one's.
    match PARSER.as_str() {
        "tflite" if bytes.get(4..8) == Some(b"TFL3") => model(bytes),
        "onnx" if starts(&[b"\x08"]) => model(bytes),
        "keras" if starts(&[b"{"]) => model(&keras_archive(bytes, has)),
        "hdf5" if starts(&[b"\x89HDF"]) => model(bytes),
        "firmware" if starts(&[b"UF2\n", b":", b"\x7fELF", b"\xff"]) => model(bytes),
        "c-source" if has("{") && !bytes.contains(&0) => model(bytes),
        "libsvm" if starts(&[b"svm_type"]) => model(bytes),
        "liblinear" if starts(&[b"solver_type"]) => model(bytes),
        "bare" if starts(&[b"PK"]) || bytes.get(8) == Some(&b'{') => model(bytes),
        "delimited" => table(bytes),
        "sparse" if has(":") => table(bytes),
        "arrays" if starts(&[b"\x93NUMPY", b"PK", b"\0\0", b"\x1f\x8b"]) => table(bytes),
        "parquet" if starts(&[b"PAR1"]) => table(bytes),
        _ => return Corpus::Reject,
    }
    Corpus::Keep
});

fn saved(bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Reads each model, runs it if it needs no tensors, and writes it back rounded.
fn model(bytes: &[u8]) {
    let path = saved(bytes);
    let Ok(file) = read_models(&path) else { return };
    for found in file.models {
        let Ok(model) = found.model else { continue };
        let width = model.inputs.len();
        if !matches!(model.body, Body::Graph(_)) {
            model.predict(Portable, &Dataset::of_inputs(vec![0.0; width], width)).unwrap();
        }
        let original = Original::read(&path, file.container, found.format, &found.sha256).unwrap();
        let _ = original.rewrite(&model, &Change::Round(Grid::Decimals(2)), Strip::All);
    }
}

/// Reads a table, and binds it as classes and as windows of a signal.
fn table(bytes: &[u8]) {
    let windows = Some(Windows { length: 2, stride: 1, recording: None });
    let paths = [saved(bytes)];
    for (classifies, binding) in [(true, Binding::default()), (false, Binding { windows, ..Binding::default() })] {
        let Ok(tables) = read_tables(&paths, 0, &["w"]) else { return };
        if let Ok(model) = stand_in_for(&tables, &binding, classifies) {
            let _ = bind_labelled(&model, tables, &binding, None);
        }
    }
}

/// A `.keras` file of this configuration, with the weights of the seed that it came from. A checksum would stop any
/// change to the archive itself.
fn keras_archive(config: &[u8], has: impl Fn(&str) -> bool) -> Vec<u8> {
    let name =
        [("LSTM", "sequence"), ("Conv2D", "image")].iter().find(|(layer, _)| has(layer)).map_or("signal", |own| own.1);
    let seed = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/networks/{name}.keras"));
    let mut seed = zip::ZipArchive::new(Cursor::new(std::fs::read(seed).unwrap())).unwrap();
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for member in ["metadata.json", "model.weights.h5"] {
        archive.raw_copy_file(seed.by_name(member).unwrap()).unwrap();
    }
    archive.start_file("config.json", SimpleFileOptions::DEFAULT).unwrap();
    archive.write_all(config).unwrap();
    archive.finish().unwrap().into_inner()
}
