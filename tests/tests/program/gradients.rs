//! Each operator's results and gradients, against PyTorch's.

use serde_json::Value;
use weightspill_formats::read_models;
use weightspill_learn::{Device, Precision, Runner, Tensor, Var};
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
    for case in cases {
        let name = case["model"].as_str().unwrap();
        let model = read_models(&fixtures().join("networks").join(name)).unwrap().models.remove(0).model.unwrap();
        let Body::Graph(graph) = &model.body else { panic!("{name} is no graph") };
        let mut runner = Runner::new(graph, Precision::Device).unwrap();
        let weights = graph.trained().flat_map(|(node, _)| {
            &graph.nodes[node].inputs[1..if matches!(graph.nodes[node].op, Op::Lstm { .. }) { 3 } else { 2 }]
        });
        let weights: Vec<Var> = weights.map(|&node| runner.variable(node).unwrap()).collect();
        let rows = Var::from_vec(
            numbers(&case["x"]).iter().map(|&x| x as f32).collect(),
            (2, model.inputs.len()),
            &Device::Cpu,
        )
        .unwrap();

        let results = runner.run(&rows, graph.output(), None).unwrap().flatten_all().unwrap();
        let pulls =
            Tensor::from_iter((0..results.elem_count()).map(|index| (index as f32).sin()), &Device::Cpu).unwrap();
        let gradients = (&results * pulls).unwrap().sum_all().unwrap().backward().unwrap();

        assert_outputs(name, &widened(&results), &numbers(&case["y"]), 1e-5);
        assert_outputs(
            &format!("{name}, inputs"),
            &widened(gradients.get(&rows).unwrap()),
            &numbers(&case["dx"]),
            1e-5,
        );
        assert_eq!(weights.len(), case["dw"].as_array().unwrap().len(), "{name}");
        for (weights, expected) in weights.iter().zip(case["dw"].as_array().unwrap()) {
            let (gradient, expected) = (widened(gradients.get(weights).unwrap()), numbers(expected));
            let along: f64 = gradient.iter().zip(widened(weights)).map(|(slope, weight)| slope * weight).sum();
            let length = gradient.iter().map(|slope| slope * slope).sum::<f64>().sqrt();
            let close = (along - expected[0]).abs().max((length - expected[1]).abs()) < 1e-4 * expected[1];
            assert!(close, "{name}, weights: {along} and {length}, not {expected:?}");
        }
    }
}
