//! A stack of dense layers with ReLU between them, as ONNX.

use prost::Message;
use weightspill_core::extract::Reading;
use weightspill_model::{Layer, Link};

use super::proto::*;

const IR_VERSION: i64 = 8;
/// The first in which onnxruntime runs all of these in double precision.
const OPSET: i64 = 14;
const FLOAT: i32 = 1;
const DOUBLE: i32 = 11;
/// `AttributeProto.AttributeType`'s value for one integer.
const INT: i32 = 2;

pub struct ReluStack<'a> {
    pub layers: &'a [Layer],
    pub reading: Reading,
    pub is_single: bool,
    /// The axes of one input; none for a plain list.
    pub input_shape: &'a [usize],
}

pub(crate) fn encode(stack: &ReluStack) -> Vec<u8> {
    let element = if stack.is_single { FLOAT } else { DOUBLE };
    let mut graph = GraphProto { name: "copy".into(), ..Default::default() };
    let mut last = "input".to_owned();
    let mut add = |operator: &str, constants: Vec<TensorProto>, attribute: Option<&str>| {
        let output = format!("{}_{}", operator.to_lowercase(), graph.node.len());
        let one = |name: &str| Attribute { name: name.into(), int: Some(1), kind: INT, ..Default::default() };
        graph.node.push(NodeProto {
            input: [std::mem::replace(&mut last, output.clone())]
                .into_iter()
                .chain(constants.iter().map(|tensor| tensor.name.clone()))
                .collect(),
            op_type: operator.into(),
            attribute: attribute.map(one).into_iter().collect(),
            name: output.clone(),
            output: vec![output],
            ..Default::default()
        });
        graph.initializer.extend(constants);
    };
    let tensor = |name: String, dims: &[usize], values: &mut dyn Iterator<Item = f64>| TensorProto {
        name,
        dims: dims.iter().map(|&size| size as i64).collect(),
        data_type: element,
        raw_data: match stack.is_single {
            true => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
            false => values.flat_map(f64::to_le_bytes).collect(),
        },
        ..Default::default()
    };
    if stack.input_shape.len() > 1 {
        add("Flatten", Vec::new(), None);
    }
    for (number, layer) in (1..).zip(stack.layers) {
        let mut weights = layer.linear().weights().each_row().flatten().copied();
        let weights = tensor(format!("weights_{number}"), &[layer.outputs(), layer.inputs()], &mut weights);
        add(
            "Gemm",
            vec![weights, tensor(format!("biases_{number}"), &[layer.outputs()], &mut layer.intercepts())],
            Some("transB"),
        );
        match stack.reading.link() {
            _ if number < stack.layers.len() => add("Relu", Vec::new(), None),
            Link::None => {}
            Link::Sigmoid => add("Sigmoid", Vec::new(), None),
            Link::Softmax => add(
                if stack.reading == Reading::LogSoftmax { "LogSoftmax" } else { "Softmax" },
                Vec::new(),
                Some("axis"),
            ),
        }
    }
    if stack.reading == Reading::NormalisedSigmoid {
        add("LpNormalization", Vec::new(), Some("p"));
    }
    graph.node.last_mut().into_iter().for_each(|node| node.output = vec!["output".into()]);
    let flat = [stack.layers[0].inputs()];
    graph.input = vec![rows_of("input", element, if stack.input_shape.len() > 1 { stack.input_shape } else { &flat })];
    graph.output = vec![rows_of("output", element, &[stack.layers[stack.layers.len() - 1].outputs()])];
    let opset_import = vec![OperatorSet { version: OPSET }];
    ModelProto {
        ir_version: IR_VERSION,
        producer_name: "weightspill".into(),
        graph: Some(graph),
        opset_import,
        ..Default::default()
    }
    .encode_to_vec()
}

fn rows_of(name: &str, element: i32, shape: &[usize]) -> ValueInfo {
    let sizes = shape.iter().map(|&size| Dimension { value: size as i64, symbol: String::new() });
    let dim = [Dimension { value: 0, symbol: "rows".into() }].into_iter().chain(sizes).collect();
    ValueInfo {
        name: name.into(),
        kind: Some(ValueType { tensor: Some(TensorType { element, shape: Some(Shape { dim }) }) }),
    }
}
