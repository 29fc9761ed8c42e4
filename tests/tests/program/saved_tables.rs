//! Tables as people and their programs save them.

use std::io::Write;

use serde_json::Value;

use crate::harness::*;

fn result(model: &str, data: &[&str], flags: &[&str]) -> [Value; 3] {
    let train: Vec<_> = data.iter().flat_map(|&path| ["--train", path]).collect();
    let report = json(&[&["audit", model], &train[..], flags].concat());
    [report["train"]["rows"].clone(), report["train"]["score"].clone(), report["findings"].clone()]
}

fn numbered(text: &str, header: &str) -> String {
    let label = |index: usize| index.checked_sub(1).map_or(header.to_owned(), |row| row.to_string());
    text.lines()
        .enumerate()
        .map(|(index, line)| format!("{}{line}\n", if index == 0 { label(0) } else { label(index) + "," }))
        .collect()
}

#[test]
fn every_way_of_saving_gives_the_clean_result() {
    for (model, name) in [("logistic_scaled.onnx", "two_raw.csv"), ("softmax.onnx", "three.csv")] {
        let (folder, clean) = (Folder::new(), fixture_text(name));
        let european = clean.replace(',', ";").replace('.', ",");
        let body = clean.split_once('\n').unwrap().1;
        let label_first: Vec<_> = cells(name).into_iter().map(|row| [&row[5..], &row[..5]].concat()).collect();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(clean.as_bytes()).unwrap();
        let utf16 = format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            ("decimal commas", european.clone()),
            ("tabs", clean.replace(',', "\t")),
            ("spaces", clean.replace(',', "  ")),
            ("padding", clean.replace(',', " , ")),
            ("CRLF", clean.replace('\n', "\r\n")),
            ("CR", clean.replace('\n', "\r")),
            ("byte-order mark", format!("\u{feff}{clean}")),
            ("title", format!("Wines, spring 2024\n\n{clean}")),
            ("padded title", format!("Wines,,,,,\n,,,,,\n{clean}")),
            ("blank rows", clean.replacen('\n', "\n\n,,,,,\n  \n", 3) + "\n\n"),
            ("trailing separators", clean.replace('\n', ",\n")),
            ("quotes", clean.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect()),
            ("pandas index", numbered(&clean, ",")),
            ("pandas index, read and saved", numbered(&clean, "Unnamed: 0,")),
            ("R row names", numbered(&clean, "")),
            ("Target first", joined(&label_first).replace("target", "Target")),
            ("no header", body.to_owned()),
            ("numbered header", format!("0,1,2,3,4,5\n{body}")),
            (
                "all at once",
                format!(
                    "\u{feff}Export\r\n\r\n{}",
                    numbered(&european, ",")
                        .replace("\n", "\r\n")
                        .lines()
                        .map(|line| line.replacen(',', ";", 1) + "\r\n")
                        .collect::<String>()
                ),
            ),
        ];
        let expected = result(model, &[name], &[]);
        let binaries = [("gzip", gzip.finish().unwrap()), ("UTF-16", utf16)];
        for (way, bytes) in texts.map(|(way, text)| (way, text.into_bytes())).into_iter().chain(binaries) {
            assert_eq!(result(model, &[&folder.write(way, bytes)], &[]), expected, "{way}");
        }
    }
}

#[test]
fn joined_files_are_matched_by_their_headers() {
    let (folder, mut rows) = (Folder::new(), cells("two.csv"));
    let mut later = rows.split_off(100);
    later.insert(0, rows[0].clone());
    later.iter_mut().for_each(|row| row.swap(1, 4));
    let parts = [folder.write("a.csv", joined(&rows)), folder.write("b.csv", joined(&later))];
    assert_eq!(result("logistic.onnx", &[&parts[0], &parts[1]], &[]), result("logistic.onnx", &["two.csv"], &[]));
}

#[test]
fn named_inputs_are_bound_by_name_whatever_else_is_there() {
    let (folder, clean) = (Folder::new(), fixture_text("mixed.csv"));
    let (header, body) = clean.split_once('\n').unwrap();
    let moved = |line: &str| line.split_once(',').map(|(first, rest)| format!("x,{rest},{first}\n")).unwrap();
    let changed: String = [header.to_uppercase().as_str()].into_iter().chain(body.lines()).map(moved).collect();
    assert_eq!(
        result("pipeline.onnx", &[&folder.write("moved.csv", changed)], &[]),
        result("pipeline.onnx", &["mixed.csv"], &[])
    );
}

#[test]
fn words_stand_for_encoded_labels_in_their_order() {
    let folder = Folder::new();
    let words = folder.write("words.csv", fixture_text("two.csv").replace(",0\n", ",no\n").replace(",1\n", ",yes\n"));
    assert_eq!(result("logistic.onnx", &[&words], &[]), result("logistic.onnx", &["two.csv"], &[]));
    assert!(run(&["audit", "logistic.onnx", "--train", &words]).out.contains("no = 0, yes = 1"));
}

#[test]
fn an_error_far_into_a_file_has_its_line() {
    let (folder, clean) = (Folder::new(), fixture_text("two.csv"));
    let long = format!("Title\n{clean}{}1,2,x,4,5,0\n", format!("\n{}", clean.split_once('\n').unwrap().1).repeat(300));
    let line = format!("line {},", long.lines().count());
    assert_refused(&["audit", "logistic.onnx", "--train", &folder.write("long.csv", long)], &[&line, "\"ash\""]);
}
