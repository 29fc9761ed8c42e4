//! Each operator's results and gradients, against PyTorch's.

use serde_json::Value;
use weightspill_formats::read_models;
use weightspill_learn::{Backend, Precision, Runner, Tensor, Wanted};
use weightspill_model::Body;
use weightspill_model::graph::Op;

use crate::harness::*;

fn numbers(value: &Value) -> Vec<f64> {
    serde_json::from_value(value.clone()).unwrap()
}

fn widened(tensor: &Tensor) -> Vec<f64> {
    tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap().into_iter().map(f64::from).collect()
}

#[test]
fn operators_differentiate_as_pytorchs_do() {
    let cases: Vec<Value> = serde_json::from_str(&fixture_text("networks/gradients.json")).unwrap();
    assert!(cases.len() >= 18);
    for (case, backend) in cases.iter().flat_map(|case| [(case, Backend::CPU), (case, gpu())]) {
        let name = case["model"].as_str().unwrap();
        let model = read_models(&fixtures().join("networks").join(name)).unwrap().models.remove(0).model.unwrap();
        let Body::Graph(graph) = &model.body else { panic!("{name} is no graph") };
        let mut runner = Runner::new(graph, Precision::Device, &backend).unwrap();
        let weights = graph.trained().flat_map(|(node, _)| {
            &graph.nodes[node].inputs[1..if matches!(graph.nodes[node].op, Op::Lstm { .. }) { 3 } else { 2 }]
        });
        let weights: Vec<usize> = weights.copied().collect();
        let rows = backend.tensor(numbers(&case["x"]).iter().map(|&x| x as f32).collect(), (2, ())).unwrap();

        let tape = runner.record(&rows, graph.output(), Wanted::Inputs).unwrap();
        let pulls =
            backend.tensor((0..tape.results.elem_count()).map(|index| (index as f32).sin()).collect(), ((),)).unwrap();
        assert_outputs(name, &widened(&tape.results), &numbers(&case["y"]), 1e-5);
        let in_inputs = tape.pull_back(&pulls).unwrap().swap_remove(0).unwrap();
        assert_outputs(&format!("{name}, inputs"), &widened(&in_inputs), &numbers(&case["dx"]), 1e-5);

        weights.iter().for_each(|&node| runner.set(node, runner.constant(node).clone()));
        let gradients = runner.record(&rows, graph.output(), Wanted::Variables).unwrap().pull_back(&pulls).unwrap();
        assert_eq!(weights.len(), case["dw"].as_array().unwrap().len(), "{name}");
        for (&node, expected) in weights.iter().zip(case["dw"].as_array().unwrap()) {
            let (weights, expected) = (runner.constant(node), numbers(expected));
            let gradient = widened(gradients[node].as_ref().unwrap());
            let along: f64 = gradient.iter().zip(widened(weights)).map(|(slope, weight)| slope * weight).sum();
            let length = gradient.iter().map(|slope| slope * slope).sum::<f64>().sqrt();
            let close = (along - expected[0]).abs().max((length - expected[1]).abs()) < 1e-4 * expected[1];
            assert!(close, "{name}, weights: {along} and {length}, not {expected:?}");
        }
    }
}
