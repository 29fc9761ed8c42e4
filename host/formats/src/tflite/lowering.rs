//! Running through a TFLite graph's operators, building ours.

use weightspill_model::Model;
use weightspill_model::graph::{Arithmetic, Constant, Finish, GraphBuilder, NodeId, Op, Quantise};

use super::schema::{Operator, Subgraph, Tensor};
use super::{layers, reshaping};
use crate::array::Element;
use crate::error::{Result, damaged, unsupported};
use crate::limits::MODEL_VALUES;

/// Enough to send exact halves away from zero, as TFLite does, whatever `f32` has done to them.
pub(super) const HALVES_AWAY: f32 = 1e-4;

pub(super) struct Lowering<'g> {
    pub builder: GraphBuilder,
    tensors: &'g [Tensor<'g>],
    nodes: Vec<Option<NodeId>>,
}

/// An operator's node, and the finish that is its own before its output's rounding.
pub(super) struct Lowered {
    pub node: NodeId,
    /// TFLite's code for a fused activation.
    pub activation: u8,
    pub nudges: Vec<f32>,
}

impl From<NodeId> for Lowered {
    fn from(node: NodeId) -> Self {
        Self { node, activation: 0, nudges: vec![HALVES_AWAY] }
    }
}

type Rule = fn(&mut Lowering, &Operator) -> Result<Lowered>;

fn rule(name: &str) -> Result<Option<Rule>> {
    Ok(Some(match name {
        "FULLY_CONNECTED" => layers::fully_connected,
        "CONV_2D" | "DEPTHWISE_CONV_2D" => layers::convolution,
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" => layers::pool,
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => layers::lstm,
        "ADD" | "SUB" | "MUL" | "DIV" => arithmetic,
        "RELU" | "RELU_N1_TO_1" | "RELU6" | "QUANTIZE" | "DEQUANTIZE" | "LEAKY_RELU" | "LOGISTIC" | "TANH"
        | "SOFTMAX" | "LOG_SOFTMAX" => elementwise,
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => reshaping::reshape,
        "MEAN" => reshaping::mean,
        "PAD" => reshaping::pad,
        "TRANSPOSE" => reshaping::transpose,
        "SLICE" | "STRIDED_SLICE" => reshaping::slice,
        "CONCATENATION" | "PACK" => reshaping::concatenate,
        // Shapes that are computed as the model runs are also stated on its tensors.
        "SHAPE" => return Ok(None),
        "CUSTOM:ethos-u" => {
            return unsupported(
                "Arm's Vela compiled it into one opaque ethos-u operator; audit the model from before that step",
            );
        }
        _ => return unsupported(format!("the TFLite operator {name} is not supported")),
    }))
}

pub(super) fn lower(graph: &Subgraph) -> Result<Model> {
    let rules = graph.operators.iter().map(|operator| rule(&operator.name)).collect::<Result<Vec<_>>>()?;
    let (&[input], &[output]) = (&graph.inputs[..], &graph.outputs[..]) else {
        return unsupported(format!(
            "it has {} inputs and {} outputs, and one of each is supported",
            graph.inputs.len(),
            graph.outputs.len()
        ));
    };
    let mut lowering =
        Lowering { builder: GraphBuilder::default(), tensors: &graph.tensors, nodes: vec![None; graph.tensors.len()] };
    lowering.builder = GraphBuilder::new(lowering.tensor(input)?.shape.clone())?;
    lowering.conclude(input, 0.into())?;
    for (operator, rule) in graph.operators.iter().zip(rules) {
        let &[result] = &operator.outputs[..] else {
            return damaged(format!("its {} has no single output", operator.name));
        };
        let computes_a_shape =
            lowering.tensor(result)?.element == Some(Element::Signed(4)) && lowering.tensor(result)?.scales.is_empty();
        if let Some(rule) = rule.filter(|_| !computes_a_shape) {
            lowering.require_one_type(operator, result)?;
            let lowered = rule(&mut lowering, operator)?;
            lowering.conclude(result, lowered)?;
        }
    }
    let output = lowering.node(output)?;
    Ok(Model::of_graph(lowering.builder.build(output)?))
}

impl<'g> Lowering<'g> {
    pub fn tensor(&self, index: i32) -> Result<&'g Tensor<'g>> {
        self.tensors.get(index as usize).map_or_else(|| damaged(format!("it has no tensor {index}")), Ok)
    }

    /// An operator's input tensor, if it is there.
    pub fn optional(&self, operator: &Operator, place: usize) -> Option<i32> {
        operator.inputs.get(place).copied().filter(|&index| index >= 0)
    }

    pub fn input_tensor(&self, operator: &Operator, place: usize) -> Result<&'g Tensor<'g>> {
        self.tensor(self.optional(operator, place).unwrap_or(-1))
    }

    pub fn input(&mut self, operator: &Operator, place: usize) -> Result<NodeId> {
        self.node(self.optional(operator, place).unwrap_or(-1))
    }

    /// An input that holds axes, sizes or the like.
    pub fn integers(&mut self, operator: &Operator, place: usize) -> Result<Vec<i64>> {
        let node = self.input(operator, place)?;
        match self.builder.as_constant(node) {
            Some(constant) => Ok(constant.values.iter().map(|&value| value as i64).collect()),
            None => unsupported(format!(
                "the TFLite operator {} is not supported with a parameter that depends on the input",
                operator.name
            )),
        }
    }

    pub fn node(&mut self, index: i32) -> Result<NodeId> {
        let tensor = self.tensor(index)?;
        if let Some(node) = self.nodes[index as usize] {
            return Ok(node);
        }
        let (name, count) = (&tensor.name, MODEL_VALUES.check(&tensor.shape)?);
        let element = match tensor.element {
            _ if tensor.data.is_empty() => {
                return unsupported(format!("tensor {name:?} is neither stored nor computed from the input"));
            }
            Some(element) if !tensor.is_sparse => element,
            _ => return unsupported(format!("tensor {name:?} is sparse, or of a type that is not supported")),
        };
        if tensor.data.len() != count * element.size() {
            return damaged(format!(
                "tensor {name:?} has {} bytes for the shape {:?}",
                tensor.data.len(),
                tensor.shape
            ));
        }
        let mut constant =
            Constant::new(name, tensor.shape.clone(), element.decode_all(tensor.data).unwrap_or_default());
        if !tensor.scales.is_empty() && !matches!(element, Element::Float(_)) {
            let Some(real) = constant.dequantised(&tensor.scales, &tensor.zeros, tensor.scaled_axis) else {
                return damaged(format!(
                    "tensor {name:?} has {} scales for the shape {:?}",
                    tensor.scales.len(),
                    tensor.shape
                ));
            };
            constant = real;
        }
        Ok(*self.nodes[index as usize].insert(self.builder.constant(constant)?))
    }

    /// A runtime that was not built for a mix of types runs it as something else, so it is refused.
    fn require_one_type(&self, operator: &Operator, result: i32) -> Result<()> {
        let (input, output) = (self.input_tensor(operator, 0)?, self.tensor(result)?);
        if input.element == output.element || ["QUANTIZE", "DEQUANTIZE"].contains(&operator.name.as_str()) {
            return Ok(());
        }
        unsupported(format!(
            "its {} takes {:?} in one type and gives {:?} in another",
            operator.name, input.name, output.name
        ))
    }

    /// How a tensor that is computed is rounded.
    pub fn rounding(&self, tensor: &Tensor, nudges: Vec<f32>) -> Result<Option<Quantise>> {
        let (least, most) = match tensor.element {
            Some(Element::Float(4)) => return Ok(None),
            Some(Element::Signed(1)) => (-128.0, 127.0),
            Some(Element::Unsigned(1)) => (0.0, 255.0),
            Some(Element::Signed(2)) => (-32768.0, 32767.0),
            _ => return unsupported(format!("tensor {:?} is of a type that is not supported", tensor.name)),
        };
        let &[step] = &tensor.scales[..] else {
            return unsupported(format!("tensor {:?} holds integers with no single scale", tensor.name));
        };
        let zero = tensor.zeros.first().copied().unwrap_or(0.0);
        Ok(Some(Quantise { step, range: [least - zero, most - zero], nudges }))
    }

    /// Gives a node its tensor's shape, its activation and its rounding.
    fn conclude(&mut self, index: i32, Lowered { mut node, activation, nudges }: Lowered) -> Result<()> {
        let tensor = self.tensor(index)?;
        let clamp = match activation {
            0 => Finish::NONE.clamp,
            1 => Finish::RELU.clamp,
            2 => [-1.0, 1.0],
            3 => [0.0, 6.0],
            other => {
                return unsupported(format!(
                    "the fused activation {other} of tensor {:?} is not supported",
                    tensor.name
                ));
            }
        };
        let quantise = self.rounding(tensor, nudges)?;
        let earlier = self.builder.node(node).finish.quantise.as_ref();
        let already_rounded =
            earlier.zip(quantise.as_ref()).is_some_and(|(own, new)| (own.step, own.range) == (new.step, new.range));
        if self.builder.as_constant(node).is_none() {
            node = self.builder.finish(node, Finish { clamp, quantise: quantise.filter(|_| !already_rounded) })?;
        }
        // Old converters leave some shapes out.
        self.nodes[index as usize] =
            Some(if tensor.shape.is_empty() { node } else { self.builder.reshape(node, tensor.shape.clone())? });
        Ok(())
    }
}

fn arithmetic(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let kind = match operator.name.as_str() {
        "ADD" => Arithmetic::Add,
        "SUB" => Arithmetic::Subtract,
        "MUL" => Arithmetic::Multiply,
        _ => Arithmetic::Divide,
    };
    let (left, right) = (lowering.input(operator, 0)?, lowering.input(operator, 1)?);
    // These are computed with twenty spare bits, so only a true half rounds away.
    Ok(Lowered {
        node: lowering.builder.arithmetic(kind, left, right)?,
        activation: operator.options.byte(0)?,
        nudges: vec![1e-6],
    })
}

fn elementwise(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (mut node, builder) = (lowering.input(operator, 0)?, &mut lowering.builder);
    let activation = ["RELU", "RELU_N1_TO_1", "RELU6"]
        .iter()
        .position(|name| *name == operator.name)
        .map_or(0, |place| place as u8 + 1);
    let op = match operator.name.as_str() {
        "LEAKY_RELU" => Op::LeakyRelu(operator.options.float(0)?),
        "LOGISTIC" => Op::Sigmoid,
        "TANH" => Op::Tanh,
        "LOG_SOFTMAX" => Op::LogSoftmax,
        "SOFTMAX" => Op::Softmax,
        _ => return Ok(Lowered { activation, ..node.into() }),
    };
    if op == Op::Softmax && operator.options.float(0)? != 1.0 {
        let beta = builder.scalar(operator.options.float(0)?.into())?;
        node = builder.arithmetic(Arithmetic::Multiply, node, beta)?;
    }
    Ok(builder.map(op, node)?.into())
}
