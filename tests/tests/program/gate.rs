//! The policy, several models in one call, and what installs beside the program.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::*;

fn status_and_json(arguments: &[&str]) -> (i32, Value) {
    let ran = run(&[arguments, &["--format", "json"]].concat());
    (ran.status, serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{arguments:?}: {}", ran.err)))
}

#[test]
fn a_model_fails_the_default_policy_and_passes_once_hardened() {
    let folder = Folder::new();
    let (policy, out) = (folder.path("policy.toml"), folder.path("hardened.onnx"));
    json(&["init", &policy]);
    assert_refused(&["init", &policy], &["exists already"]);
    let gate = |model: &str, flags: &[&str]| {
        status_and_json(&[&["audit", model, "--policy", &policy, "--true-value", "C=0.35"], flags].concat())
    };
    let (model, train) = ("../../examples/model.onnx", ["--train", "../../examples/train.csv"]);
    let (status, report) = gate(model, &train);
    assert_eq!((status, &report["gate"]["failed"]), (1, &serde_json::json!(["hyperparameters"])));
    json(
        &[
            &["harden", model, "--out", &out, "--secret-file", &folder.write("secret", "a secret for the tests")],
            &train[..],
        ]
        .concat(),
    );
    assert_eq!(gate(&out, &train).0, 0);
    // A check that could not run fails, also where another was asked for alone.
    assert_eq!(gate(&out, &["--only", "disclosure"]).0, 1);
}

#[test]
fn less_data_never_turns_a_failure_into_a_pass() {
    let (cases, folder): (Vec<Value>, _) = (serde_json::from_str(&fixture_text("cases.json")).unwrap(), Folder::new());
    for case in cases.iter().filter(|case| case["data"].as_str().unwrap().ends_with(".csv")) {
        let (name, truth) = case["truth"].as_object().unwrap().iter().next().unwrap();
        let (truth, rows) = (format!("{name}={truth}"), cells(case["data"].as_str().unwrap()));
        let mut gate = vec![
            "audit",
            case["model"].as_str().unwrap(),
            "--only",
            "hyperparameters",
            "--deny",
            "hyperparameters",
            "--true-value",
            &truth,
        ];
        gate.extend(case["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()));
        assert_ne!(run(&gate).status, 0, "{gate:?}");
        for percent in [100, 95, 80, 60, 40, 20, 10, 3] {
            let kept: Vec<_> = rows
                .iter()
                .enumerate()
                .filter(|(row, _)| row * 37 % 100 < percent)
                .map(|(_, row)| row.clone())
                .collect();
            let (train, all) = (folder.write("part.csv", joined(&kept)), (rows.len() - 1).to_string());
            for told in [
                &[][..],
                &["--loss", case["loss"].as_str().unwrap(), "--penalty", case["penalty"].as_str().unwrap()],
                &["--trained-rows", &all],
            ] {
                assert_ne!(
                    run(&[&gate[..], &["--train", &train], told].concat()).status,
                    0,
                    "{gate:?} {told:?} on {percent}%"
                );
            }
        }
    }
}

#[test]
fn a_policy_moves_the_lines_and_makes_exceptions() {
    let folder = Folder::new();
    let under = |policy: &str, model: &str| {
        status_and_json(&["audit", model, "--train", "three.csv", "--policy", &folder.write("policy.toml", policy)])
    };
    let (_, report) =
        under("[hyperparameters]\nleaks_within_factor = 1.000001\n[extraction]\nbudget_queries = 3", "softmax.onnx");
    let findings = &report["findings"];
    assert!(
        findings[0]["verdict"] == "inconclusive" && findings[0]["line"].as_str().unwrap().contains("1.000001x"),
        "{report:#}"
    );
    assert_eq!(findings[2]["details"]["attacks"][0]["budget"], 3);

    let excepting = |model: &str| {
        format!(
            "deny = [\"hyperparameters\"]\n[[exception]]\ncheck = \"hyperparameters\"\nmodel = \"{model}\"\nreason = \"It is published.\""
        )
    };
    let (status, report) = under(&excepting("softmax.onnx"), "../fixtures/softmax.onnx");
    assert_eq!((status, &report["gate"]["excepted"][0]["reason"]), (0, &"It is published.".into()));
    assert_eq!(under(&excepting(report["model"]["sha256"].as_str().unwrap()), "softmax.onnx").0, 0);
    let (status, report) = under(&excepting("max.onnx"), "softmax.onnx");
    assert!(status == 1 && report["notes"][0].as_str().unwrap().contains("not needed"), "{report:#}");
}

#[test]
fn a_policy_error_is_shown_at_its_line() {
    let folder = Folder::new();
    let cases = [
        ("deny = []\n\ndney = [\"disclosure\"]", "line 3", "`deny`"),
        ("\u{feff}# ours\r\ndeny = [\"extract\"]\r\n", "line 2", "`extraction`"),
        ("[extraction]\nleaks_at_agreement_percent = 0.9", "line 2", "above 1"),
        ("[hyperparameters]\nleaks_within_factor = nan", "line 2", "above 1"),
        ("[hyperparameters]\n\nleaks_within_factor = 4", "line 3", "at least that"),
        ("\n[[exception]]\ncheck = \"disclosure\"\nmodel = \"a.onnx\"", "line 2", "`reason`"),
        ("[[exception]]\ncheck = \"disclosure\"\nmodel = \"a.onnx\"\nreason = \" \"", "line 4", "empty"),
        ("deny = [\"disclosure\"", "line 1", "]"),
    ];
    for (policy, line, cause) in cases {
        assert_refused(
            &["audit", "ridge.onnx", "--policy", &folder.write("policy.toml", policy)],
            &["policy.toml", line, cause],
        );
    }
    assert_refused(
        &["audit", "ridge.onnx", "--policy", &folder.write("empty.toml", "# ours")],
        &["empty.toml", "no keys"],
    );
}

#[test]
fn one_unreadable_model_in_a_folder_does_not_stop_the_others() {
    let folder = Folder::new();
    fs::create_dir(folder.path("deeper")).unwrap();
    for (from, to) in [
        ("ridge.onnx", "a.onnx"),
        ("networks/sine.elf", "deeper/z.ELF"),
        ("svc.onnx", "c.onnx"),
        ("real.npz", "data.npz"),
        ("two.csv", "two.csv"),
    ] {
        fs::copy(fixtures().join(from), folder.path(to)).unwrap();
    }
    folder.write("main.c", "int main(void) { return 0; }");
    let (root, broken) =
        (folder.path(""), folder.write("b.onnx", &fs::read(fixtures().join("ridge.onnx")).unwrap()[..90]));
    let audit = ["audit", &root, &folder.path("a.onnx"), "--only", "disclosure", "--deny", "disclosure"];
    let (status, report) = status_and_json(&audit);
    let passes: Vec<_> = report["audits"].as_array().unwrap().iter().map(|audit| &audit["gate"]["passed"]).collect();
    assert_eq!(
        (status, &report["errors"][0]["path"], report["skipped"].as_array().unwrap().len()),
        (2, &broken.as_str().into(), 2)
    );
    assert_eq!(passes, [true, false, true]);
    fs::remove_file(broken).unwrap();
    assert_eq!(run(&audit).status, 1);
    assert_refused(&["audit", &root, "--report", &folder.path("c.onnx")], &["never overwritten"]);
    assert_refused(&["audit", &Folder::new().path("")], &["no model"]);
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    for arguments in
        [&["audit", "ridge.onnx", "--format", "sarif"][..], &["completions", "zsh"], &["schema"], &["--help"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = program().args(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((ran.status.code(), &ran.stderr[..]), (Some(0), &b""[..]), "{arguments:?}");
    }
}

#[test]
fn every_command_has_an_example_and_a_completion() {
    let (completions, mut pending) = (run(&["completions", "bash"]).out, vec![Vec::<String>::new()]);
    while let Some(command) = pending.pop() {
        let words: Vec<&str> = command.iter().map(String::as_str).collect();
        let help = run(&[&words[..], &["--help"]].concat()).out;
        assert!(help.contains(format!("Example: weightspill {}", words.join(" ")).trim_end()), "{help}");
        assert!(words.iter().all(|word| completions.contains(word)));
        let listed = help.split("Commands:\n").nth(1).unwrap_or_default().lines().take_while(|line| !line.is_empty());
        let names = listed
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        pending.extend(names.map(|name| [&command[..], &[name.to_owned()]].concat()));
    }
}
