use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use weightspill_learn::Backend;

pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// Tests start in their crate's folder, here or on a GPU's host.
pub fn fixtures() -> PathBuf {
    std::path::absolute("fixtures").unwrap()
}

/// The GPU under the `cuda` feature, and otherwise the CPU run as one.
pub fn gpu() -> Backend {
    if cfg!(feature = "cuda") { Backend::cuda(true).unwrap() } else { Backend::PORTABLE }
}

pub fn fixture_text(name: &str) -> String {
    fs::read_to_string(fixtures().join(name)).unwrap()
}

/// The program, started among the fixtures.
pub fn program() -> Command {
    let tests = std::env::current_exe().unwrap();
    let built = tests.ancestors().map(|folder| folder.join("weightspill")).find(|path| path.is_file());
    let mut command = Command::new(built.expect("run the tests of the whole workspace, which builds the program"));
    command.current_dir(fixtures());
    command
}

pub fn run(arguments: &[&str]) -> Ran {
    let output = program().args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub fn json(arguments: &[&str]) -> Value {
    let ran = run(&[arguments, &["--format", "json"]].concat());
    assert_eq!(ran.status, 0, "{arguments:?}: {}", ran.err);
    serde_json::from_str(&ran.out).unwrap()
}

/// One check's finding.
pub fn finding_of(check: &str, arguments: &[&str]) -> Value {
    json(&[&["audit", "--only", check], arguments].concat())["findings"][0].clone()
}

pub fn finding(model: &str, data: &str, flags: &[&str]) -> Value {
    finding_of("hyperparameters", &[&[model, "--train", data], flags].concat())
}

/// A parameter's estimate and interval.
pub fn interval(finding: &Value, convention: &str, name: &str) -> [f64; 3] {
    let value = &finding["details"]["parameters"][convention][name];
    assert!(value.is_object(), "no {convention} {name} in {finding:#}");
    ["estimate", "low", "high"].map(|part| value[part].as_f64().unwrap_or(f64::INFINITY))
}

#[track_caller]
pub fn assert_recovers(finding: &Value, convention: &str, name: &str, truth: f64, tolerance: f64) {
    let [estimate, low, high] = interval(finding, convention, name);
    let close = (estimate / truth - 1.0).abs() <= tolerance;
    assert!(finding["verdict"] == "leaks" && close && low <= truth && truth <= high, "{name} is {truth}: {finding:#}");
}

/// The program exits with status 2, prints no result, and names each of `words`.
#[track_caller]
pub fn assert_refused(arguments: &[&str], words: &[&str]) {
    let ran = run(arguments);
    assert_eq!((ran.status, ran.out.as_str()), (2, ""), "{arguments:?}: {}", ran.err);
    for word in words {
        assert!(ran.err.contains(word), "{word:?} is not in: {}", ran.err);
    }
}

/// A folder for files that a test makes.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// A recipe of these three tables, which trains `name.onnx` on a fixture or on a file's whole path.
    pub fn recipe(&self, name: &str, train: &str, [data, model, training]: [&str; 3]) -> String {
        let text =
            format!("[data]\ntrain = {:?}\n{data}\n[model]\n{model}\n[training]\n{training}\n", fixtures().join(train));
        self.write(&format!("{name}.toml"), text)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

/// A fixture table with no quoted cells, header first.
pub fn cells(name: &str) -> Vec<Vec<String>> {
    fixture_text(name).lines().map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

pub fn joined(rows: &[Vec<String>]) -> String {
    rows.iter().map(|row| row.join(",") + "\n").collect()
}

/// The shape and values of a `.npy` file of floats.
pub fn read_npy(mut reader: impl Read) -> (Vec<u64>, Vec<f64>) {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    let open = || npyz::NpyFile::new(&bytes[..]).unwrap();
    let singles = || open().into_vec::<f32>().unwrap().into_iter().map(f64::from).collect();
    (open().shape().to_vec(), open().into_vec().unwrap_or_else(|_| singles()))
}

pub fn predict(model: &str, data: &str, flags: &[&str]) -> (Vec<u64>, Vec<f64>) {
    let folder = Folder::new();
    json(&[&["predict", model, "--data", data, "--out", &folder.path("out.npy")], flags].concat());
    read_npy(fs::File::open(folder.path("out.npy")).unwrap())
}

/// Each value is within `share` of the expected ones' range.
#[track_caller]
pub fn assert_outputs(what: &str, found: &[f64], expected: &[f64], share: f64) {
    let range = expected.iter().copied().fold(f64::MIN, f64::max) - expected.iter().copied().fold(f64::MAX, f64::min);
    assert_eq!(found.len(), expected.len(), "{what}");
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= share * range, "{what}: {found} is not {expected}");
    }
}

pub fn assert_inconclusive(finding: &Value, cause: &str) {
    assert_eq!(finding["verdict"], "inconclusive", "{finding:#}");
    assert!(finding["summary"].as_str().unwrap().contains(cause), "{finding:#}");
    assert_eq!(finding["details"]["parameters"], serde_json::json!({}));
}

/// No process is left of those whose ids are in this file.
pub fn assert_gone(ids: &str) {
    for id in std::fs::read_to_string(ids).unwrap().split_whitespace() {
        // An orphan that nothing has reaped yet shows as a zombie.
        let is_alive = || std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        assert!(
            (0..200).any(|_| !is_alive() || {
                std::thread::sleep(std::time::Duration::from_millis(10));
                false
            }),
            "{id} lives"
        );
    }
}

/// One part of the expected values that `vectors/generate_privacy.py` writes.
pub fn golden(part: &str) -> Value {
    serde_json::from_str::<Value>(&fixture_text("privacy.json")).unwrap()[part].take()
}

pub fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

/// A table of three overlapping classes in 30 features, on which a network overfits.
pub fn blobs(rows: usize, seed: u64) -> String {
    let mut random = weightspill_core::Random::new(seed).fork();
    let header: String = (0..30).map(|column| format!("x{column},")).collect();
    let line = |row: usize| {
        let value = |column: usize| random.normal::<f64>() + if column % 3 == row % 3 { 0.45 } else { 0.0 };
        (0..30).map(value).map(|own| format!("{own:.4},")).collect::<String>() + &format!("{}\n", row % 3)
    };
    header + "label\n" + &(0..rows).map(line).collect::<String>()
}

/// A network that has overfitted, with its recipe and its rows.
pub struct Overfitted {
    pub folder: Folder,
    pub model: String,
    pub recipe: String,
    pub train: String,
    pub holdout: String,
}

impl Overfitted {
    pub fn new() -> Self {
        let folder = Folder::new();
        let (train, holdout) = (folder.write("train.csv", blobs(600, 1)), folder.write("holdout.csv", blobs(900, 2)));
        let recipe = folder.recipe(
            "model",
            &train,
            ["", "architecture = \"mlp\"\nhidden = [48]", "epochs = 50\nbatch = 32\nrate = 0.003"],
        );
        json(&["train", &recipe]);
        Self { model: folder.path("model.onnx"), folder, recipe, train, holdout }
    }

    /// The membership finding, with these two sets.
    pub fn attacked(&self, [train, holdout]: [&str; 2], flags: &[&str]) -> Value {
        finding_of("membership", &[&[self.model.as_str(), "--train", train, "--holdout", holdout], flags].concat())
    }
}

pub fn attack<'a>(finding: &'a Value, name: &str) -> &'a Value {
    let attacks = finding["details"]["attacks"].as_array().unwrap();
    attacks.iter().find(|attack| attack["name"] == name).unwrap_or_else(|| panic!("no {name} in {finding:#}"))
}
