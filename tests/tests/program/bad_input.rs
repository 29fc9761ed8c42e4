//! Each fault is refused with its file, its place and its cure.

use std::fs;

use crate::harness::*;

#[track_caller]
fn assert_table_refused(change: impl FnOnce(&mut Vec<Vec<String>>), words: &[&str]) {
    let (folder, mut rows) = (Folder::new(), cells("two.csv"));
    change(&mut rows);
    let path = folder.write("bad.csv", joined(&rows));
    assert_refused(&["audit", "logistic.onnx", "--train", &path], &[words, &["bad.csv"]].concat());
}

#[test]
fn bad_cells() {
    assert_table_refused(|rows| rows[7][2].clear(), &["line 8", "\"ash\"", "empty", "fill it in"]);
    assert_table_refused(|rows| rows[1][0] = "high".into(), &["line 2", "\"alcohol\"", "\"high\" is not a number"]);
    assert_table_refused(|rows| rows[9][1] = "inf".into(), &["line 10", "infinite"]);
    assert_table_refused(|rows| rows[9][5].clear(), &["line 10", "\"target\"", "empty"]);
    assert_table_refused(|rows| rows[170][5] = "7".into(), &["line 171", "\"7\" is not one of"]);
    assert_table_refused(|rows| rows[4].truncate(3), &["line 5", "3 cell(s)", "6 columns"]);
}

#[test]
fn bad_columns() {
    assert_table_refused(|rows| rows.iter_mut().for_each(|row| drop(row.remove(0))), &["takes 5 features", "has 4"]);
    assert_table_refused(|rows| rows.iter_mut().for_each(|row| row.insert(0, row[1].clone())), &["has 6", "--ignore"]);
    assert_table_refused(|rows| rows.iter_mut().for_each(|row| drop(row.pop())), &["no label column"]);
    assert_table_refused(
        |rows| rows[1..].iter_mut().for_each(|row| row[5] = row[0].clone()),
        &["continuous", "--label"],
    );
    assert_table_refused(|rows| rows.truncate(1), &["no rows"]);
    assert_refused(
        &["audit", "logistic.onnx", "--train", "two.csv", "--label", "kind"],
        &["two.csv", "\"kind\"", "\"alcohol\""],
    );
    assert_refused(&["audit", "pipeline.onnx", "--train", "two.csv"], &["two.csv", "\"Colour_depth\""]);
    assert_refused(&["audit", "logistic.onnx", "--train", "two.csv", "--class-weight", "cat=2"], &["\"cat\""]);
}

#[test]
fn a_mark_that_may_group_thousands_is_not_guessed() {
    let folder = Folder::new();
    for text in ["a;b\n1.250;1\n17;0\n", "a\tb\n1,250\t1\n17\t0\n"] {
        assert_refused(
            &["audit", "logistic.onnx", "--train", &folder.write("marks.csv", text)],
            &["marks.csv", "thousands"],
        );
    }
}

#[test]
fn bad_models() {
    let folder = Folder::new();
    for name in ["pipeline.onnx", "libsvm.model", "liblinear.model", "kernel_ridge.npz", "softmax.safetensors"] {
        let whole = fs::read(fixtures().join(name)).unwrap();
        for kept in [whole.len() / 2, whole.len() - 5] {
            assert_refused(&["audit", &folder.write(name, &whole[..kept])], &[name, "cut short"]);
        }
    }
    assert_refused(&["audit", "two.csv"], &["two.csv", "not a model", "ONNX"]);
    assert_refused(&["audit", "absent.onnx"], &["absent.onnx", "check the path"]);
    assert_refused(&["audit", "nan.onnx"], &["nan.onnx", "LinearRegressor.coefficients", "NaN"]);
    assert_refused(&["audit", "real.npz"], &["real.npz", "coef"]);
    assert_refused(&["inspect", "pickled.npz"], &["pickled", "never loaded"]);
    assert_refused(&["inspect", &folder.write("model.pkl", b"\x80\x04\x95")], &["pickle"]);
    assert_refused(&["audit", "logistic.onnx", "--train", "logistic.onnx"], &["not a table"]);
}

#[test]
fn sizes_past_the_limits_are_refused_before_they_are_allocated() {
    let folder = Folder::new();
    let header = format!("{:<117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (4000000000, 4000000000), }");
    let array = folder.write("huge.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes()].concat());
    assert_refused(&["audit", "logistic.onnx", "--train", &array], &["huge.npy", "limit"]);
    assert_refused(
        &["audit", "logistic.onnx", "--train", &folder.write("wide.txt", "1 4000000000:1\n")],
        &["wide.txt", "limit"],
    );
}

#[test]
fn predict_never_writes_over_an_input_or_leaves_half_a_file() {
    let folder = Folder::new();
    let data = folder.write("rows.csv", fixture_text("two.csv"));
    assert_refused(
        &["predict", "logistic.onnx", "--data", &data, "--out", &folder.path("./rows.csv")],
        &["never overwritten"],
    );
    assert_refused(&["predict", "tree.onnx", "--data", &data, "--out", &folder.path("out.npy")], &["tree ensemble"]);
    assert_refused(
        &["predict", "logistic.onnx", "--data", &data, "--out", &folder.path("no/out.npy")],
        &["folder exists"],
    );
    assert_eq!(fs::read_to_string(&data).unwrap(), fixture_text("two.csv"));
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
fn a_files_text_cannot_drive_the_terminal() {
    let folder = Folder::new();
    let data = folder.write("escape.csv", fixture_text("two.csv").replace("target", "\u{1b}[2Jkind"));
    let ran = run(&["audit", "logistic.onnx", "--train", &data]);
    assert!(ran.out.contains("[2Jkind") && !ran.out.contains('\u{1b}'), "{}", ran.out);
}
