use std::fs;
use std::process::Stdio;
use std::time::Duration;

use proptest::prelude::*;
use weightspill_core::Random;
use weightspill_formats::{read_models, write_graph};
use weightspill_learn::train::{Architecture, Examples, Family, Job, Settings, Start};
use weightspill_learn::{Backend, Precision, Runner, Wanted, flat, run_rows};
use weightspill_model::checkpoint::Forgetful;
use weightspill_model::graph::{Constant, GraphBuilder, Op, Window};
use weightspill_model::{Body, Link};

use crate::harness::*;

const DIGITS: &str = "networks/digits.npz";
const RESNET: [&str; 3] =
    ["", "architecture = \"ResNet_8\"", "epochs = 3\nbatch = 50\nflip = true\ncrop = 1\nschedule = \"cosine\""];

fn widened(values: Vec<f32>) -> Vec<f64> {
    values.into_iter().map(f64::from).collect()
}

fn with_heading(recipe: &str, heading: &str) {
    fs::write(recipe, format!("{heading}\n{}", fs::read_to_string(recipe).unwrap())).unwrap();
}

#[test]
fn the_example_trains_a_model_that_audit_reads_as_it_was_scored() {
    let out = Folder::new();
    let trained = json(&["train", "../../examples/recipe.toml", "--out", &out.path("model.onnx")]);
    let audit =
        json(&["audit", &out.path("model.onnx"), "--holdout", "../../examples/holdout.csv", "--only", "disclosure"]);
    let rows = cells("../../examples/holdout.csv");
    let outputs = predict(&out.path("model.onnx"), "../../examples/holdout.csv", &[]).1;
    let right =
        outputs.chunks(3).zip(&rows[1..]).filter(|(shares, row)| shares[row[13].parse::<usize>().unwrap()] > 0.5);
    let accuracy = trained["models"][0]["holdout"]["accuracy"].as_f64().unwrap();
    assert!(accuracy > 0.9 && trained["backend"] == "cpu", "{trained:#}");
    assert_eq!(right.count() as f64 / (rows.len() - 1) as f64, accuracy);
    assert!(
        audit["holdout"]["score"]["balanced_accuracy"].as_f64() > Some(0.9)
            && audit["findings"][0]["verdict"] == "resisted",
        "{audit:#}"
    );
}

#[test]
fn threads_and_kills_do_not_change_the_model() {
    let folder = Folder::new();
    let (recipe, out) = (folder.recipe("model", DIGITS, RESNET), folder.path("model.onnx"));
    let on_threads = |threads: &str| {
        assert!(
            program().args(["train", &recipe]).env("RAYON_NUM_THREADS", threads).output().unwrap().status.success()
        );
        fs::read(&out).unwrap()
    };
    let whole = on_threads("1");
    assert!(whole == on_threads("3"));
    fs::remove_file(&out).unwrap();

    with_heading(&recipe, "checkpoint_seconds = 0");
    let saved = || {
        fs::read_dir(format!("{out}.checkpoints"))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| file.path().extension().is_some())
    };
    let newest = || saved().filter_map(|file| file.metadata().ok()?.modified().ok()).max();
    for pause in [0, 3, 7] {
        let (before, mut child) = (newest(), program().args(["train", &recipe]).stdout(Stdio::null()).spawn().unwrap());
        while newest() == before {
            assert!(child.try_wait().unwrap().is_none(), "it ended with no checkpoint");
        }
        std::thread::sleep(Duration::from_millis(pause));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert!(json(&["train", &recipe])["models"][0]["resumed"].as_u64() >= Some(3));
    assert!(whole == fs::read(&out).unwrap() && saved().count() == 0);
}

#[test]
fn a_stored_checkpoint_is_taken_up_and_a_damaged_one_is_named() {
    let (folder, stored) = (Folder::new(), fixtures().join("checkpoint"));
    fs::create_dir(folder.path("model.onnx.checkpoints")).unwrap();
    let name = fs::read_dir(&stored)
        .unwrap()
        .flatten()
        .map(|file| file.file_name().into_string().unwrap())
        .find(|name| name.ends_with(".safetensors"))
        .unwrap();
    let (bytes, place) = (fs::read(stored.join(&name)).unwrap(), format!("model.onnx.checkpoints/{name}"));
    let train = ["train", "checkpoint/recipe.toml", "--out", &folder.path("model.onnx")];
    folder.write(&place, &bytes[..bytes.len() - 1]);
    assert_refused(&train, &[&name, "delete it"]);
    folder.write(&place, &bytes);
    let model = &json(&train)["models"][0];
    assert!(model["resumed"].as_u64() > Some(0) && model["train"]["accuracy"].as_f64() > Some(0.8), "{model:#}");
}

#[test]
fn each_of_many_networks_is_what_its_seed_gives_alone() {
    let folder = Folder::new();
    let recipe = folder.recipe("model", "three.csv", ["", "architecture = \"mlp\"\nhidden = [9]", "batch = 32"]);
    json(&["train", &recipe, "--seed", "6"]);
    with_heading(&recipe, "count = 3\nseed = 5");
    json(&["train", &recipe]);
    let [alone, first, second] =
        ["model", "model-1", "model-2"].map(|name| fs::read(folder.path(&format!("{name}.onnx"))).unwrap());
    assert!(alone == second && alone != first);
}

#[test]
fn a_gpus_stack_of_networks_trains_as_each_does_alone() {
    let mut random = Random::new(1);
    let inputs: Vec<f32> = (0..50 * 6).map(|_| random.normal()).collect();
    let examples = Examples {
        targets: inputs.iter().step_by(6).map(|&first| f32::from(first > 0.0)).collect(),
        inputs,
        axes: vec![6],
        outputs: 1,
    };
    let graph =
        Architecture { hidden: vec![7, 5], ..Architecture::usual(Family::Mlp) }.build(&[6], 1, Link::Sigmoid).unwrap();
    let job = Job::new(&graph, Start::default(), Settings { batch: 16, rate: 0.02, ..Settings::default() }, &examples);
    let [alone, stacked] = [Backend::CPU, gpu()].map(|backend| job.run(&[1, 2, 3], &backend, &Forgetful).unwrap());
    for (alone, stacked) in alone.iter().zip(&stacked) {
        let [alone, stacked] = [alone, stacked]
            .map(|own| widened(run_rows(&own.graph, graph.output(), &examples.inputs, &Backend::CPU).unwrap()));
        assert_outputs("the stack", &stacked, &alone, 1e-3);
    }
}

#[test]
fn every_network_is_written_as_it_runs() {
    let (folder, mut written) = (Folder::new(), 0);
    for file in fs::read_dir(fixtures().join("networks")).unwrap().flatten().map(|file| file.path()) {
        let model = read_models(&file).ok().and_then(|mut found| found.models.pop()?.model.ok());
        let Some(Body::Graph(graph)) = model.map(|model| model.body) else { continue };
        let (graph, mut random) = (Start::default().draw(&graph, 1), Random::new(2));
        let (rows, width) =
            (Vec::from_iter((0..3 * graph.nodes[0].size()).map(|_| random.signed::<f32>())), graph.nodes[0].size());
        write_graph(folder.path("out.onnx").as_ref(), &[], &graph).unwrap();
        let text: String = rows
            .chunks(width)
            .map(|row| format!("{}\n", row.iter().map(f32::to_string).collect::<Vec<_>>().join(",")))
            .collect();
        let found = predict(&folder.path("out.onnx"), &folder.write("rows.csv", text), &[]).1;
        assert_outputs(
            &file.display().to_string(),
            &found,
            &widened(run_rows(&graph, graph.output(), &rows, &Backend::CPU).unwrap()),
            1e-3,
        );
        written += 1;
    }
    assert!(written > 35, "{written}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: proptest::test_runner::RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    /// Sizes on both sides of those at which a GPU splits its sums among blocks.
    #[test]
    fn both_backends_agree_on_batch_normalisation(rows in 2..40usize, side in 1..24usize, channels in 1..70usize) {
        let (mut builder, mut random) = (GraphBuilder::new(vec![1, side, 5, channels]).unwrap(), Random::new(rows as u64));
        let [zeros, ones] = [0.0, 1.0].map(|value| vec![value; channels]);
        let last = builder.batch_norm(0, 3, [&zeros, &ones, &ones, &zeros], 0.0).unwrap();
        let graph = builder.build(last).unwrap();
        let [inputs, slopes] = [(); 2].map(|()| Vec::from_iter((0..rows * graph.nodes[0].size()).map(|_| random.normal::<f32>())));
        let [ours, theirs] = [Backend::CPU, gpu()].map(|backend| {
            let mut runner = Runner::new(&graph, Precision::Float, &backend).unwrap();
            Start::default().variables(&graph).into_iter().for_each(|node| runner.set(node, runner.constant(node).clone()));
            let [inputs, slopes] = [&inputs, &slopes].map(|values| backend.tensor(values.clone(), (rows, ())).unwrap());
            let tape = runner.record(&inputs, graph.output(), Wanted::Training).unwrap();
            let gradients = tape.pull_back(&slopes).unwrap().into_iter().flatten();
            // A single value has no range, so it is measured from zero.
            let with_range = |own: Vec<f64>| if let [only] = own[..] { vec![only, 0.0] } else { own };
            Vec::from_iter(gradients.chain([tape.results]).map(|own| with_range(widened(flat(&own).unwrap()))))
        });
        assert_eq!((ours.len(), theirs.len()), (3, 3));
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_outputs("the normalisation", ours, theirs, 1e-4));
    }

    /// The CPU's kernels share no code with the operators that a GPU runs.
    #[test]
    fn both_backends_agree_on_any_window(
        kind in 0..4usize,
        [size, stride, dilation] in [[1..4usize, 1..4usize], [1..3, 1..3], [1..3, 1..3]],
        padding in [[0..3usize, 0..3usize], [0..3, 0..3]],
        (channels, times) in (1..20usize, 1..3usize),
    ) {
        let (mut builder, mut random) = (GraphBuilder::new(vec![1, 7, 6, channels]).unwrap(), Random::new(channels as u64));
        let window = Window { size, stride, dilation: if kind < 2 { dilation } else { [1, 1] }, padding };
        let shape = [&size[..], &[channels, channels * times][kind.min(1)..]].concat();
        let weights = builder.constant(Constant::new("", shape.clone(), (0..shape.iter().product()).map(|_| random.normal::<f64>()))).unwrap();
        let last = match kind {
            0 => builder.layer(Op::Convolution(window), 0, weights, None),
            1 => builder.layer(Op::Depthwise(window), 0, weights, None),
            _ => builder.pool(0, window, (kind == 3).then_some(times == 1)),
        };
        let Ok(graph) = last.and_then(|last| builder.build(last)) else { return Ok(()) };
        let [rows, slopes] = [0, graph.output()].map(|node| Vec::from_iter((0..3 * graph.nodes[node].size()).map(|_| random.normal::<f32>())));
        let [ours, portable] = [Backend::CPU, gpu()].map(|backend| {
            let mut runner = Runner::new(&graph, Precision::Float, &backend).unwrap();
            Start::default().variables(&graph).into_iter().for_each(|node| runner.set(node, runner.constant(node).clone()));
            let [rows, slopes] = [&rows, &slopes].map(|values| backend.tensor(values.clone(), (3, ())).unwrap());
            let tapes = [Wanted::Inputs, Wanted::Variables].map(|wanted| runner.record(&rows, graph.output(), wanted).unwrap());
            let gradients = tapes.iter().flat_map(|tape| tape.pull_back(&slopes).unwrap()).flatten();
            widened(gradients.chain([tapes[0].results.clone()]).flat_map(|own| flat(&own).unwrap()).collect())
        });
        assert_outputs("the kernels", &ours, &portable, 1e-5);
    }
}

#[test]
fn a_fault_in_a_recipe_is_shown_at_its_line() {
    let (folder, mlp) = (Folder::new(), "architecture = \"mlp\"");
    for (tables, words) in [
        (["", mlp, "epoch = 3"], ["line 7", "`epochs`"]),
        (["", mlp, "rate = -1"], ["line 7", "zero or more"]),
        (["", mlp, "batch = 0"], ["line 7", "nonzero"]),
        (["", mlp, "momentum = 1"], ["line 7", "under 1"]),
        (["", mlp, "flip = true"], ["line 7", "images"]),
        (["shape = [2, 2]", mlp, ""], ["line 3", "5 values"]),
        (["", "architecture = \"resnet\"", ""], ["line 5", "resnet-18"]),
        (["", "architecture = \"cnn\"", ""], ["line 4", "height and width"]),
        (["", "architecture = \"vgg-11\"\nhidden = [3]", ""], ["line 6", "only"]),
        (["", "", ""], ["line 4", "`like`"]),
        (["", "architecture = \"mlp\"\nhidden = [3000000, 3000000]", ""], ["GB of memory", "smaller"]),
        (["", mlp, "optimiser = \"sgd\"\nrate = 1e4"], ["diverged", "lower the rate"]),
    ] {
        assert_refused(
            &["train", &folder.recipe("model", "three.csv", tables)],
            &[&words[..], &["model.toml"]].concat(),
        );
    }
    assert_refused(
        &["train", &folder.recipe("model", "three.csv", ["label = \"ash\"", mlp, ""])],
        &["three.csv", "squared"],
    );
    let recipe = folder.recipe("model", "three.csv", ["", mlp, ""]);
    assert_refused(&["train", &recipe, "--out", "three.csv"], &["never overwritten"]);
    assert_refused(&["train", &recipe, "--backend", "cuda"], &["--backend cuda", "--backend cpu"]);
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1, "only the recipe is there");
}

#[test]
fn a_recipes_other_files_are_matched_to_its_training_columns_by_name() {
    let (folder, plain) = (Folder::new(), blobs(200, 2));
    let train = folder.write("train.csv", blobs(200, 1));
    let recipe = |name: &str, holdout: String| {
        let data = format!("holdout = {:?}", folder.write(&format!("{name}.csv"), holdout));
        folder.recipe(name, &train, [&data, "architecture = \"linear\"", "epochs = 5"])
    };
    let turn = |line: &str| {
        let mut cells: Vec<&str> = line.split(',').collect();
        cells[..30].rotate_left(1);
        cells.join(",").to_uppercase() + "\n"
    };
    let score = |recipe: String| json(&["train", &recipe])["models"][0]["holdout"].take();
    let expected = score(recipe("plain", plain.clone()));
    assert!(expected.is_object(), "{expected}");
    assert_eq!(score(recipe("turned", plain.lines().map(turn).collect())), expected);
    assert_eq!(score(recipe("renamed", plain.replace('x', "column"))), expected);
    let shifted = recipe("shifted", plain.replacen("x0,x1,", "x1,other,", 1));
    assert_refused(&["train", &shifted], &["shifted.csv", "the same columns"]);
}
