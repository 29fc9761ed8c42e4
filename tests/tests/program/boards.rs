//! The firmware under QEMU. These need `qemu-system-arm` and Rust's Arm targets.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::Value;
use weightspill_core::extract::Reading;
use weightspill_device::boards::{Board, Build};
use weightspill_device::qemu::{Qemu, Wiring};
use weightspill_device::{Logs, Spec};
use weightspill_formats::{ReluStack, write_onnx};
use weightspill_studies::synthetic::Synthetic;

use crate::harness::*;

const EMULATED: [&str; 4] = ["qemu:microbit", "qemu:mps2-an386", "qemu:mps2-an505", "qemu:netduinoplus2"];
const M0: &str = EMULATED[0];
const M4F: &str = EMULATED[1];

fn network(folder: &Folder, widths: &[usize]) -> String {
    let (path, model) = (folder.path("network.onnx"), Synthetic::<f64>::new(widths, 0.5, 2027).model());
    let stack = ReluStack { layers: model.body.layers(), reading: Reading::Scores, is_single: true, input_shape: &[] };
    write_onnx(path.as_ref(), &[], &stack).unwrap();
    path
}

fn query(flags: &[&str]) -> Vec<f64> {
    let folder = Folder::new();
    json(&[&["device", "query", "--out", &folder.path("out.npy")], flags].concat());
    read_npy(std::fs::File::open(folder.path("out.npy")).unwrap()).1
}

fn start(spec: &str, build: Build, logs: &Logs) -> Qemu {
    let board = Board::find(&spec.parse::<Spec>().unwrap()).unwrap();
    let firmware = board.build(Build { is_emulated: true, ..build }).unwrap();
    Qemu::start(&board.qemu.unwrap(), &firmware.path, Wiring::Pipes, false, logs).unwrap()
}

#[test]
#[ignore = "needs QEMU"]
fn the_vectors_pass_on_every_board() {
    for spec in EMULATED {
        let report = json(&["vectors", "check", "--device", spec]);
        assert_eq!(report["failed"], 0, "{report:#}");
        let skipped = report["vectors"].as_array().unwrap().iter().filter(|vector| vector["skipped"].is_string());
        let skipped: Vec<_> = skipped.map(|vector| vector["name"].as_str().unwrap()).collect();
        // Smaller vectors run the same algorithms.
        let too_large =
            ["interval/softmax-l2-3-decimals", "interval/kernel-ridge-rbf-3-decimals", "recovery/two-hidden-layers"];
        assert_eq!(skipped, &too_large[..if spec == M0 { 3 } else { 0 }]);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_firmware_keeps_to_its_budgets() {
    let report = json(&["device", "measure", "--device", M4F, "--device", M0]);
    let figure = |board: usize, name: &str| report["boards"][board][name].as_f64().unwrap();
    assert!(figure(0, "flash_bytes") <= 128.0 * 1024.0, "{report:#}");
    assert!(
        figure(0, "ridge_instructions_per_feature") <= 15.0 && figure(0, "ridge_ram_bytes") <= 4096.0,
        "{report:#}"
    );
    let spare = 16.0 * 1024.0
        - ["fixed_ram_bytes", "memory_bytes", "stack_bytes"].map(|name| figure(1, name)).iter().sum::<f64>();
    assert!(spare >= 1024.0, "{report:#}");
}

#[test]
#[ignore = "needs QEMU"]
fn a_network_is_copied_over_the_link_and_on_the_chip() {
    let cases: [(&[usize], &[&str]); 3] = [
        (&[64, 32, 1], &["--device", M4F]),
        (&[16, 8, 1], &["--device", M0, "--on-chip", "own"]),
        (&[16, 8, 1], &["--device", M0, "--on-chip", "relay"]),
    ];
    for (widths, flags) in cases {
        let folder = Folder::new();
        let (victim, copy) = (network(&folder, widths), folder.path("copy.onnx"));
        let report = json(&[&["extract", &victim, "--access", "gradient", "--out", &copy], flags].concat());
        assert_eq!((&report["exact"], &report["hidden_units"]), (&true.into(), &widths[1].into()), "{report:#}");
        let mut random = weightspill_core::Random::new(9);
        let mut row = |_| (0..widths[0]).map(|_| random.normal::<f64>().to_string()).collect();
        let rows = folder.write("rows.csv", joined(&(0..200).map(&mut row).collect::<Vec<_>>()));
        assert_outputs("the copy", &predict(&copy, &rows, &[]).1, &predict(&victim, &rows, &[]).1, 1e-4);
    }
}

fn truth(model: &str, name: &str) -> f64 {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("cases.json")).unwrap();
    cases.iter().find(|case| case["model"] == model).unwrap()["truth"][name].as_f64().unwrap()
}

#[test]
#[ignore = "needs QEMU"]
fn the_penalty_is_read_through_the_link_and_on_the_chip() {
    let (model, data) = ("logistic_scaled.onnx", "two_raw.csv");
    let report = json(&["extract", model, "--device", M4F, "--access", "value", "--train", data]);
    assert_recovers(&report["findings"][0], "scikit-learn", "C", truth(model, "C"), 0.01);

    let estimate = |flags: &[&str]| {
        json(&[&["device", "estimate", "ridge.onnx", "--train", "patients.csv", "--device", M0], flags].concat())
    };
    assert!((estimate(&[])["l2"].as_f64().unwrap() / truth("ridge.onnx", "alpha") - 1.0).abs() < 1e-3);
    assert!(estimate(&["--penalty", "l1"])["l1"].is_null());
}

#[test]
#[ignore = "needs QEMU"]
fn each_boards_uart_carries_queries() {
    let expected = predict("ridge.onnx", "patients.csv", &[]).1;
    for spec in EMULATED {
        let found = query(&["ridge.onnx", "--data", "patients.csv", "--device", spec, "--link", "uart"]);
        assert_outputs(spec, &found, &expected, 1e-5);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_smallest_board_survives_bad_frames() {
    crate::wire::survives_bad_frames(&mut start(M0, Build::default(), &Logs::default()), 10_000);
}

#[test]
#[ignore = "needs QEMU"]
fn a_locked_build_serves_its_own_model_and_takes_no_other() {
    let folder = Folder::new();
    let (elf, out) = (folder.path("locked.elf"), folder.path("out.npy"));
    json(&["device", "build", "logistic_scaled.onnx", "--device", M0, "--locked", "--out", &elf]);
    let device = ["--device", M0, "--firmware", &elf];
    let found = query(&[&["--data", "two_raw.csv"], &device[..]].concat());
    assert_outputs("flash", &found, &predict("logistic_scaled.onnx", "two_raw.csv", &[]).1, 1e-5);
    for (flags, cause) in
        [(&["ridge.onnx"][..], "locked"), (&["--expose", "gradient"], "locked"), (&["--gradient", "0"], "guard")]
    {
        assert_refused(
            &[&["device", "query", "--data", "two_raw.csv", "--out", &out], &device[..], flags].concat(),
            &[cause],
        );
    }
    let findings = json(&[&["audit", "--train", "two_raw.csv"], &device[..]].concat())["findings"].clone();
    let of =
        |check: &str| findings.as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap().clone();
    assert_eq!(of("extraction")["verdict"], "leaks");
    assert_recovers(&of("hyperparameters"), "scikit-learn", "C", truth("logistic_scaled.onnx", "C"), 0.01);
}

/// Interrupts it, if a test fails first.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", self.0.id())]).status().unwrap();
        assert!(self.0.wait().unwrap().code() == Some(130) || std::thread::panicking());
    }
}

#[test]
#[ignore = "needs QEMU"]
#[cfg(target_os = "linux")]
fn a_serial_port_reaches_a_running_device_which_an_interrupt_stops() {
    let arguments = ["device", "run", "ridge.onnx", "--device", M0];
    let mut running = Running(program().args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let first_line = |stream: &mut dyn std::io::Read| BufReader::new(stream).lines().next().unwrap().unwrap();
    let announcement = first_line(running.0.stdout.as_mut().unwrap());
    assert!(first_line(running.0.stderr.as_mut().unwrap()).contains("serving on microbit, with 8192 bytes"));
    let report =
        json(&["extract", "--device", announcement.rsplit(' ').next().unwrap(), "--access", "value", "--verify", "50"]);
    assert_eq!(report["exact"], true, "{report:#}");

    let is_child =
        |stat: &String| stat.rsplit(") ").next().unwrap().split(' ').nth(1) == Some(&running.0.id().to_string());
    let stats = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let children: Vec<String> = stats.filter(is_child).map(|stat| stat.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(children.len(), 1);
    drop(running);
    assert_gone(&Folder::new().write("ids", children.join(" ")));
}

#[test]
#[ignore = "needs QEMU"]
fn flashing_is_planned_for_real_chips() {
    for (chip, start) in [("probe:nRF52840_xxAA", 0), ("probe:STM32F405RG", 0x0800_0000)] {
        let report = json(&["device", "flash", "ridge.onnx", "--locked", "--device", chip, "--dry-run"]);
        assert_eq!(report["blocks"][0]["address"], start, "{report:#}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_example_runs() {
    let logs = Logs::default();
    let build = Build { other: Some(["--example", "own_firmware"]), ..Build::default() };
    assert!(start(M4F, build, &logs).has_ended(Duration::from_secs(60)));
    assert_eq!(logs.take(), ["open: 2 units, complete: true", "labels: 0 units, complete: false"]);
}

#[test]
#[ignore = "needs QEMU"]
fn a_board_that_answers_with_labels_alone_is_distilled() {
    let labels = ["--device", M4F, "--expose", "label", "--budget", "400"];
    let finding = finding_of("extraction", &[&["softmax.onnx", "--holdout", "three.csv"], &labels[..]].concat());
    let attack = &finding["details"]["attacks"][0];
    assert!(
        attack["access"] == "label" && attack["queries"] == 400 && attack["agreement"]["share"].as_f64() > Some(0.85),
        "{finding:#}"
    );
}

#[test]
#[ignore = "needs QEMU"]
fn what_does_not_fit_a_board_is_refused_with_the_cure() {
    let folder = Folder::new();
    let extract = ["extract", "--access", "gradient", "--device"];
    assert_refused(
        &[&extract[..], &[M0, &network(&folder, &[64, 32, 1])]].concat(),
        &["microbit has 8192", "--weights int8"],
    );
    assert_refused(&[&extract[..], &[M4F]].concat(), &["no model", "name a model file"]);
    assert_refused(&[&extract[..], &["qemu:mps3-an547", "ridge.onnx"]].concat(), &["qemu:microbit", "--firmware"]);
    for (model, cause) in [
        ("one_against_rest.onnx", "softmax"),
        ("ridge_pca.onnx", "preprocessing"),
        ("networks/digits_conv.tflite", "other operators"),
    ] {
        assert_refused(&[&extract[..], &[M4F, model]].concat(), &[model, cause]);
    }
    let elf = folder.path("m4f.elf");
    json(&["device", "build", "--device", M4F, "--out", &elf]);
    assert_refused(
        &[&extract[..], &[M0, "ridge.onnx", "--firmware", &elf, "--oracle-timeout", "2"]].concat(),
        &["check that"],
    );
    assert_refused(&["vectors", "check", "--device", M4F, "--firmware", &elf], &["--vectors"]);
}

#[test]
#[cfg(unix)]
fn a_missing_tool_is_named_with_its_cure() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let refusal = |arguments: &[&str]| {
        let output = program().args(arguments).env("PATH", folder.path("")).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal(&["vectors", "check", "--device", M0]).contains("apt install qemu-system-arm"));
    // A toolchain that has no library for the target.
    for (tool, body) in [("cargo", "exit 101"), ("rustc", "echo /no/such/folder")] {
        std::fs::set_permissions(folder.write(tool, format!("#!/bin/sh\n{body}\n")), PermissionsExt::from_mode(0o755))
            .unwrap();
    }
    assert!(refusal(&["device", "build", "--device", M0]).contains("rustup target add thumbv6m-none-eabi"));
    assert_refused(&["vectors", "check", "--device", &format!("serial:{}", folder.path("port"))], &["device list"]);
    assert_refused(&["vectors", "check", "--device", "qemu:a,b"], &["qemu:MACHINE"]);
    // With a probe plugged in, this would flash whatever is behind it.
    if json(&["device", "list"])["probes"] == serde_json::json!([]) {
        assert_refused(&["device", "flash", "--device", "probe:nRF52840_xxAA"], &["no debug probe"]);
    }
}
