//! Being a test of this package, this also has cargo build the program for the end-to-end tests.

use std::process::Command;

#[test]
fn the_golden_vectors_pass() {
    let output = Command::new(env!("CARGO_BIN_EXE_weightspill"))
        .args(["vectors", "check", "--format", "json"])
        .output()
        .unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && report["failed"] == 0 && report["passed"].as_u64() > Some(60), "{report:#}");
}
