//! Writing ONNX, a node at a time.

use prost::Message;
use weightspill_core::extract::Reading;
use weightspill_model::{Layer, Link};

use super::proto::*;

const IR_VERSION: i64 = 8;
/// The first in which onnxruntime runs a stack's operators in double precision.
const OPSET: i64 = 14;
pub(super) const FLOAT: i32 = 1;
const INT64: i32 = 7;
const DOUBLE: i32 = 11;
pub(super) const INPUT: &str = "input";

#[derive(Default)]
pub(super) struct Writer(GraphProto);

// The numbers are `AttributeProto.AttributeType`'s.
pub(super) fn float(name: &str, value: f32) -> Attribute {
    Attribute { name: name.into(), float: Some(value), kind: 1, ..Default::default() }
}

pub(super) fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), int: Some(value), kind: 2, ..Default::default() }
}

pub(super) fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute {
        name: name.into(),
        ints: values.iter().map(|&value| value as i64).collect(),
        kind: 7,
        ..Default::default()
    }
}

impl Writer {
    /// The name of its output.
    pub fn add(&mut self, operator: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let name = format!("{}_{}", operator.to_lowercase(), self.0.node.len());
        let (input, output) = (inputs.iter().map(|&input| input.to_owned()).collect(), vec![name.clone()]);
        self.0.node.push(NodeProto {
            input,
            output,
            op_type: operator.into(),
            attribute,
            name: name.clone(),
            ..Default::default()
        });
        name
    }

    fn tensor(&mut self, kind: &str, data_type: i32, dims: &[usize], raw_data: Vec<u8>) -> String {
        let (name, dims) =
            (format!("{kind}_{}", self.0.initializer.len()), dims.iter().map(|&size| size as i64).collect());
        self.0.initializer.push(TensorProto { name: name.clone(), dims, data_type, raw_data, ..Default::default() });
        name
    }

    pub fn singles(&mut self, kind: &str, dims: &[usize], values: impl IntoIterator<Item = f32>) -> String {
        self.tensor(kind, FLOAT, dims, values.into_iter().flat_map(f32::to_le_bytes).collect())
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let bytes: Vec<u8> = values.into_iter().flat_map(i64::to_le_bytes).collect();
        self.tensor("sizes", INT64, &[bytes.len() / 8], bytes)
    }

    /// The last node gives the output. In the input's and output's shapes, zero stands for any number of rows.
    pub fn finish(mut self, element: i32, shapes: [Vec<usize>; 2]) -> Vec<u8> {
        self.0.node.last_mut().into_iter().for_each(|node| node.output = vec!["output".into()]);
        let [input, output] = [(INPUT, &shapes[0]), ("output", &shapes[1])].map(|(name, shape)| {
            let axis =
                |&size: &usize| Dimension { value: size as i64, symbol: if size == 0 { "rows" } else { "" }.into() };
            let tensor = TensorType { element, shape: Some(Shape { dim: shape.iter().map(axis).collect() }) };
            vec![ValueInfo { name: name.into(), kind: Some(ValueType { tensor: Some(tensor) }) }]
        });
        ModelProto {
            ir_version: IR_VERSION,
            producer_name: "weightspill".into(),
            graph: Some(GraphProto { name: "model".into(), input, output, ..self.0 }),
            opset_import: vec![OperatorSet { version: OPSET }],
            ..Default::default()
        }
        .encode_to_vec()
    }
}

/// Dense layers with ReLU between them, in either precision.
pub struct ReluStack<'a> {
    pub layers: &'a [Layer],
    pub reading: Reading,
    pub is_single: bool,
    /// The axes of one input; none for a plain list.
    pub input_shape: &'a [usize],
}

pub(crate) fn encode(stack: &ReluStack) -> Vec<u8> {
    let (mut writer, mut last) = (Writer::default(), INPUT.to_owned());
    if stack.input_shape.len() > 1 {
        last = writer.add("Flatten", &[&last], Vec::new());
    }
    for (number, layer) in (1..).zip(stack.layers) {
        let mut tensor = |kind, dims: &[usize], values: &mut dyn Iterator<Item = f64>| match stack.is_single {
            true => writer.singles(kind, dims, values.map(|value| value as f32)),
            false => writer.tensor(kind, DOUBLE, dims, values.flat_map(f64::to_le_bytes).collect()),
        };
        let weights = tensor(
            "weights",
            &[layer.outputs(), layer.inputs()],
            &mut layer.linear().weights().each_row().flatten().copied(),
        );
        let biases = tensor("biases", &[layer.outputs()], &mut layer.intercepts());
        last = writer.add("Gemm", &[&last, &weights, &biases], vec![int("transB", 1)]);
        let softmax = if stack.reading == Reading::LogSoftmax { "LogSoftmax" } else { "Softmax" };
        last = match stack.reading.link() {
            _ if number < stack.layers.len() => writer.add("Relu", &[&last], Vec::new()),
            Link::None => last,
            Link::Sigmoid => writer.add("Sigmoid", &[&last], Vec::new()),
            Link::Softmax => writer.add(softmax, &[&last], vec![int("axis", 1)]),
        };
    }
    if stack.reading == Reading::NormalisedSigmoid {
        writer.add("LpNormalization", &[&last], vec![int("p", 1)]);
    }
    let flat = [stack.layers[0].inputs()];
    let input = [&[0][..], if stack.input_shape.len() > 1 { stack.input_shape } else { &flat }].concat();
    writer.finish(
        if stack.is_single { FLOAT } else { DOUBLE },
        [input, vec![0, stack.layers[stack.layers.len() - 1].outputs()]],
    )
}
