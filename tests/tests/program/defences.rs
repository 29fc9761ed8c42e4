//! The defences against membership inference.

use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use weightspill_formats::{Original, Strip, read_models};
use weightspill_learn::train::{
    Architecture, Defence, DefenceKind, Examples, Family, Job, Optimiser, Rule, Settings, Start,
};
use weightspill_learn::{Backend, run_rows};
use weightspill_model::checkpoint::{Checkpoint, Forgetful, Store, StoreError};
use weightspill_model::graph::Graph;
use weightspill_model::{Change, Link};

use crate::harness::*;

const KINDS: [DefenceKind; 11] = {
    use DefenceKind::*;
    [L1, L2, Dropout, LabelSmoothing, ConfidencePenalty, RelaxLoss, MixupMmd, Adversarial, Past, AdaptiveL2, LossGap]
};

fn constants(graph: &Graph) -> Vec<usize> {
    (0..graph.nodes.len()).filter(|&node| graph.constant(node).is_some()).collect()
}

fn weights(graph: &Graph) -> Vec<f64> {
    constants(graph)
        .into_iter()
        .flat_map(|node| graph.constant(node).unwrap().values.iter().map(|&own| own.into()))
        .collect()
}

/// The golden network, its members and its reference rows.
fn small() -> (Graph, [Examples; 2]) {
    let (golden, singles) = (golden("defended"), |list: &_| numbers(list).into_iter().map(|own| own as f32).collect());
    let mut graph =
        Architecture { hidden: vec![5], ..Architecture::usual(Family::Mlp) }.build(&[4], 3, Link::None).unwrap();
    constants(&graph)
        .into_iter()
        .enumerate()
        .for_each(|(place, node)| graph.set_values(node, singles(&golden["start"][place])));
    let targets: Vec<f32> = (0..36).map(|place| f32::from(place % 3 == place / 3 % 3)).collect();
    (
        graph,
        ["inputs", "reference"].map(|name| Examples {
            inputs: singles(&golden[name]),
            targets: targets.clone(),
            axes: vec![4],
            outputs: 3,
        }),
    )
}

#[test]
fn defended_steps_are_pytorchs() {
    let (graph, [members, reference]) = small();
    for case in golden("defended")["cases"].as_array().unwrap() {
        let kind = KINDS.into_iter().find(|kind| kind.name() == case["name"]).unwrap();
        let [strength, shape] = ["strength", "shape"].map(|name| case[name].as_f64().unwrap() as f32);
        let rule = Rule { optimiser: Optimiser::Sgd, momentum: 0.0, weight_decay: 0.0 };
        let settings = Settings {
            rule,
            rate: 0.1,
            epochs: 4,
            defence: Some(Defence { kind, strength, shape }),
            ..Settings::default()
        };
        for backend in [Backend::CPU, gpu()] {
            let job = Job { reference: Some(&reference), ..Job::new(&graph, Start::default(), settings, &members) };
            assert_outputs(
                kind.name(),
                &weights(&job.tune(0, &backend, &Forgetful).unwrap().graph),
                &numbers(&case["weights"]),
                1e-5,
            );
        }
    }
}

/// Keeps the checkpoint of one step alone.
struct OneStep(u64, Mutex<Option<Checkpoint>>);

impl Store for OneStep {
    fn load(&self, _: &str) -> Result<Option<Checkpoint>, StoreError> {
        Ok(self.1.lock().unwrap().clone())
    }

    fn save(&self, _: &str, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        if checkpoint.step == self.0 {
            *self.1.lock().unwrap() = Some(checkpoint.clone());
        }
        Ok(())
    }

    fn interval(&self) -> Duration {
        Duration::ZERO
    }
}

#[test]
fn each_defence_changes_training_and_resumes_to_the_bit() {
    let (graph, [members, reference]) = small();
    let train = |defence, store: &dyn Store| {
        let settings = Settings { rate: 0.02, epochs: 8, batch: 4, defence, ..Settings::default() };
        let job = Job { reference: Some(&reference), ..Job::new(&graph, Start::default(), settings, &members) };
        job.run(&[1], &Backend::CPU, store).map(|own| (weights(&own[0].graph), own[0].resumed)).unwrap()
    };
    for kind in KINDS {
        let (store, defence) = (OneStep(14, Mutex::default()), Some(kind.usual(3)));
        let (whole, resumed) = (train(defence, &store), train(defence, &store));
        assert!(whole.0 == resumed.0 && resumed.1 == 14 && whole.0 != train(None, &Forgetful).0, "{kind:?}");
    }
}

#[test]
fn a_recipes_defences_lower_the_advantage_and_keep_their_reference_rows_out_of_an_audit() {
    let own = Overfitted::new();
    let advantage = |finding: &serde_json::Value| attack(finding, "loss")["advantage"].as_f64().unwrap();
    let plain = advantage(&own.attacked([&own.train, &own.holdout], &[]));
    let (text, reference) =
        (fs::read_to_string(&own.recipe).unwrap(), own.folder.write("reference.csv", blobs(600, 5)));
    for table in [
        "[past]\nlambda = 0.005",
        "[defence]\nname = \"RelaxLoss\"\nstrength = 0.8",
        "[defence]\nname = \"mixup-mmd\"\nstrength = 20",
        "[defence]\nname = \"adversarial\"\nstrength = 5",
        "[defence]\nname = \"dropout\"\nstrength = 0.8\n[past]\nlambda = 0.005",
    ] {
        fs::write(&own.recipe, text.replace("[model]", "reference = \"reference.csv\"\n[model]") + table).unwrap();
        json(&["train", &own.recipe]);
        let finding = own.attacked([&own.train, &own.holdout], &["--holdout", &reference, "--recipe", &own.recipe]);
        assert!(
            advantage(&finding) < 0.85 * plain && finding["details"]["non_members"] == 900,
            "{table}: {} of {plain}",
            advantage(&finding)
        );
    }
    for (table, words) in [
        ("[past]", "reference"),
        ("[defence]\nname = \"dropout\"\nstrength = 1", "under 1"),
        ("[defence]\nname = \"past\"", "relax-loss"),
    ] {
        assert_refused(&["train", &own.folder.write("bad.toml", text.clone() + table)], &["bad.toml", "line", words]);
    }
}

#[test]
fn past_halves_a_shipped_networks_advantage() {
    let own = Overfitted::new();
    let out = own.folder.path("tuned.onnx");
    let report = json(&[
        "harden",
        &own.model,
        "--defence",
        "past",
        "--train",
        &own.train,
        "--holdout",
        &own.holdout,
        "--out",
        &out,
    ]);
    assert_eq!(report["before"][0]["verdict"], "leaks");
    // Judged on rows that it has never met.
    let fresh = own.folder.write("fresh.csv", blobs(3000, 8));
    let [before, after] =
        [&own.model, &out].map(|model| finding_of("membership", &[model, "--train", &own.train, "--holdout", &fresh]));
    let figures = |own: &serde_json::Value| {
        [&attack(own, "loss")["advantage"], &own["details"]["target"]["holdout"]].map(|own| own.as_f64().unwrap())
    };
    let (before, after) = (figures(&before), figures(&after));
    assert!(after[0] < before[0] / 2.0 && after[1] > before[1] - 0.02, "{before:?} to {after:?}");
    assert_refused(&["harden", &own.model, "--defence", "past", "--train", &own.train, "--out", &out], &["--holdout"]);
}

#[test]
fn new_weights_go_back_into_each_format_or_are_refused() {
    let files = fs::read_dir(fixtures().join("networks")).unwrap().chain(fs::read_dir(fixtures()).unwrap()).flatten();
    let mut written = std::collections::BTreeMap::<&str, usize>::new();
    for path in files.map(|file| file.path()) {
        let Some(found) =
            read_models(&path).ok().and_then(|mut file| file.models.pop().map(|found| (file.container, found)))
        else {
            continue;
        };
        let (Ok(model), Ok(original)) =
            (&found.1.model, Original::read(&path, found.0, found.1.format, &found.1.sha256))
        else {
            continue;
        };
        let Some(mut graph) = model.body.graph() else { continue };
        for node in graph
            .trained()
            .filter(|&(node, _)| graph.nodes[node].op.is_layer())
            .flat_map(|(node, _)| graph.nodes[node].inputs[1..].to_vec())
            .collect::<Vec<_>>()
        {
            let values = graph
                .constant(node)
                .unwrap()
                .values
                .iter()
                .enumerate()
                .map(|(place, own)| own * [0.7, 1.1, 0.9][place % 3]);
            graph.set_values(node, values.collect());
        }
        let Ok(changed) = original.changed(model, &Change::Retrain(graph.clone()), Strip::Leaks) else { continue };
        let rows: Vec<f32> = (0..4 * graph.nodes[0].size()).map(|place| (place * 7 % 11) as f32 / 11.0).collect();
        let [found_scores, wanted] = [changed.body.graph().unwrap(), graph].map(|own| {
            run_rows(&own, own.link().1, &rows, &Backend::CPU).unwrap().into_iter().map(f64::from).collect::<Vec<_>>()
        });
        assert_outputs(
            &path.display().to_string(),
            &found_scores,
            &wanted,
            if model.body.is_rounded() { 0.1 } else { 2e-3 },
        );
        *written.entry(found.1.format.name()).or_default() += 1;
    }
    assert!(
        ["onnx", "tflite", "keras", "safetensors"].iter().all(|format| written.contains_key(format)),
        "{written:?}"
    );
}
