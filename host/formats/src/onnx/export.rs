//! Any graph in floats, as ONNX. Images stay with their channels first from one convolution to the next.

use weightspill_model::graph::{Arithmetic, Constant, Finish, Graph, Node, NodeId, Op, Window};

use super::proto::Attribute;
use super::writer::{FLOAT, INPUT, Writer, float, int, ints};

struct Export<'a> {
    graph: &'a Graph,
    writer: Writer,
    /// Each node's name as it is, and with its channels first, where those are written.
    names: Vec<[Option<String>; 2]>,
    /// Whether every operator leaves the first axis alone, so that any number of rows can run.
    takes_batches: bool,
}

pub(crate) fn encode(graph: &Graph) -> Vec<u8> {
    let keeps_rows = |node: &Node| match &node.op {
        Op::Constant(_) => true,
        Op::Transpose(order) if order[0] != 0 => false,
        Op::Mean(axes) if axes.contains(&0) => false,
        Op::Concatenate(_) if node.inputs.iter().any(|&input| graph.constant(input).is_some()) => false,
        _ => node.shape.len() > 1 && node.shape[0] == 1,
    };
    let (takes_batches, names) = (graph.nodes.iter().all(keeps_rows), vec![[None, None]; graph.nodes.len()]);
    let mut export = Export { graph, writer: Writer::default(), names, takes_batches };
    for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| graph.constant(id).is_none()) {
        let (name, is_turned) = export.operator(node);
        export.names[id][usize::from(is_turned)] = Some(export.finish(name, &node.finish));
    }
    export.name(graph.output(), false);
    let shape = |node: NodeId| {
        [&[if takes_batches { 0 } else { graph.nodes[node].shape[0] }], &graph.nodes[node].shape[1..]].concat()
    };
    export.writer.finish(FLOAT, [shape(0), shape(graph.output())])
}

fn sliding(window: &Window) -> Vec<Attribute> {
    let [[top, bottom], [left, right]] = window.padding;
    vec![ints("kernel_shape", &window.size), ints("strides", &window.stride), ints("pads", &[top, left, bottom, right])]
}

impl Export<'_> {
    fn constant(&mut self, constant: &Constant) -> String {
        self.writer.singles("weights", &constant.shape, constant.values.iter().copied())
    }

    /// A node's values, as they are or with their channels first.
    fn name(&mut self, node: NodeId, is_turned: bool) -> String {
        if let Some(name) = &self.names[node][usize::from(is_turned)] {
            return name.clone();
        }
        let name = match (self.graph.constant(node), self.names[node][usize::from(!is_turned)].clone()) {
            (Some(constant), _) => self.constant(constant),
            (_, other) => {
                let order = if is_turned { [0, 3, 1, 2] } else { [0, 2, 3, 1] };
                self.writer.add("Transpose", &[&other.expect("inputs come first")], vec![ints("perm", &order)])
            }
        };
        self.names[node][usize::from(is_turned)].insert(name).clone()
    }

    fn of_inputs(
        &mut self,
        operator: &str,
        node: &Node,
        is_turned: bool,
        attributes: Vec<Attribute>,
    ) -> (String, bool) {
        let inputs: Vec<String> = node.inputs.iter().map(|&input| self.name(input, is_turned)).collect();
        (self.writer.add(operator, &inputs.iter().map(String::as_str).collect::<Vec<_>>(), attributes), is_turned)
    }

    /// The operator on its first input as it is, with lists of integers after that.
    fn with_lists(&mut self, operator: &str, node: &Node, lists: &[Vec<i64>]) -> (String, bool) {
        let mut inputs = vec![self.name(node.inputs[0], false)];
        inputs.extend(lists.iter().map(|list| self.writer.integers(list.iter().copied())));
        (self.writer.add(operator, &inputs.iter().map(String::as_str).collect::<Vec<_>>(), Vec::new()), false)
    }

    /// Its output, and whether that has its channels first.
    fn operator(&mut self, node: &Node) -> (String, bool) {
        let graph = self.graph;
        let parameter = |place: usize| graph.constant(node.inputs[place]).expect("parameters are constants");
        let are_turned = node.inputs.iter().all(|&input| self.names[input][1].is_some());
        let (rank, signed) = (node.shape.len(), |values: &mut dyn Iterator<Item = usize>| {
            values.map(|value| value as i64).collect::<Vec<_>>()
        });
        match &node.op {
            Op::Input | Op::Constant(_) => (INPUT.to_owned(), false),
            Op::Dense if rank == 2 => self.of_inputs("Gemm", node, false, Vec::new()),
            Op::Dense => {
                let [rows, weights, biases] = [0, 1, 2].map(|place| self.name(node.inputs[place], false));
                let products = self.writer.add("MatMul", &[&rows, &weights], Vec::new());
                (self.writer.add("Add", &[&products, &biases], Vec::new()), false)
            }
            Op::Convolution(window) | Op::Depthwise(window) => {
                let (outputs, channels) = (node.shape[3], graph.nodes[node.inputs[0]].shape[3]);
                let groups = if matches!(node.op, Op::Depthwise(_)) { channels } else { 1 };
                let kernel = Constant {
                    shape: vec![window.size[0], window.size[1], channels / groups, outputs],
                    ..parameter(1).clone()
                };
                let [images, weights, biases] = [
                    self.name(node.inputs[0], true),
                    self.constant(&kernel.transposed(&[3, 2, 0, 1])),
                    self.name(node.inputs[2], false),
                ];
                let more = [ints("dilations", &window.dilation), int("group", groups as i64)];
                (
                    self.writer.add(
                        "Conv",
                        &[&images, &weights, &biases],
                        sliding(window).into_iter().chain(more).collect(),
                    ),
                    true,
                )
            }
            Op::MaxPool(window) => self.of_inputs("MaxPool", node, true, sliding(window)),
            Op::AveragePool { window, counts_padding } => {
                let attributes =
                    sliding(window).into_iter().chain([int("count_include_pad", (*counts_padding).into())]);
                self.of_inputs("AveragePool", node, true, attributes.collect())
            }
            Op::BatchNorm => {
                // ONNX has the channels on axis 1, as every reader of ours found them or left them last.
                let channels = parameter(1).values.len();
                let axis = parameter(1).shape.iter().position(|&size| size > 1).unwrap_or(1);
                let is_turned = rank == 4 && axis == 3;
                if axis != 1 && !is_turned {
                    let [values, scales, shifts] = [0, 1, 2].map(|place| self.name(node.inputs[place], false));
                    let scaled = self.writer.add("Mul", &[&values, &scales], Vec::new());
                    return (self.writer.add("Add", &[&scaled, &shifts], Vec::new()), false);
                }
                let values = self.name(node.inputs[0], is_turned);
                let lists = [
                    parameter(1).values.to_vec(),
                    parameter(2).values.to_vec(),
                    vec![0.0; channels],
                    vec![1.0; channels],
                ];
                let [scales, shifts, means, variances] =
                    lists.map(|list| self.writer.singles("weights", &[channels], list));
                (
                    self.writer.add(
                        "BatchNormalization",
                        &[&values, &scales, &shifts, &means, &variances],
                        vec![float("epsilon", 0.0)],
                    ),
                    is_turned,
                )
            }
            Op::Arithmetic(Arithmetic::Add) => self.of_inputs("Add", node, are_turned, Vec::new()),
            Op::Arithmetic(Arithmetic::Subtract) => self.of_inputs("Sub", node, are_turned, Vec::new()),
            Op::Arithmetic(Arithmetic::Multiply) => self.of_inputs("Mul", node, are_turned, Vec::new()),
            Op::Arithmetic(Arithmetic::Divide) => self.of_inputs("Div", node, are_turned, Vec::new()),
            Op::Concatenate(axis) => {
                let axis = if are_turned { [0, 2, 3, 1][*axis] } else { *axis };
                self.of_inputs("Concat", node, are_turned, vec![int("axis", axis as i64)])
            }
            Op::Mean(axes) => self.of_inputs("ReduceMean", node, false, vec![ints("axes", axes)]),
            Op::Transpose(order) => self.of_inputs("Transpose", node, false, vec![ints("perm", order)]),
            Op::LeakyRelu(slope) => self.of_inputs("LeakyRelu", node, are_turned, vec![float("alpha", *slope)]),
            Op::Sigmoid => self.of_inputs("Sigmoid", node, are_turned, Vec::new()),
            Op::Tanh => self.of_inputs("Tanh", node, are_turned, Vec::new()),
            Op::Softmax => self.of_inputs("Softmax", node, false, vec![int("axis", -1)]),
            Op::LogSoftmax => self.of_inputs("LogSoftmax", node, false, vec![int("axis", -1)]),
            Op::Reshape if rank == 2 && self.takes_batches => self.of_inputs("Flatten", node, false, Vec::new()),
            Op::Reshape => {
                let mut sizes = signed(&mut node.shape.iter().copied());
                sizes.iter_mut().take(usize::from(self.takes_batches)).for_each(|rows| *rows = -1);
                self.with_lists("Reshape", node, &[sizes])
            }
            Op::Pad(zeros) => self.with_lists(
                "Pad",
                node,
                &[signed(&mut (0..2).flat_map(|end| zeros.iter().map(move |own| own[end])))],
            ),
            Op::Slice(walks) => {
                let axes = usize::from(self.takes_batches)..rank;
                let list = |entry: &dyn Fn(usize) -> usize| signed(&mut axes.clone().map(entry));
                let ends = list(&|axis| walks[axis][0] + (node.shape[axis] - 1) * walks[axis][1] + 1);
                self.with_lists(
                    "Slice",
                    node,
                    &[list(&|axis| walks[axis][0]), ends, list(&|axis| axis), list(&|axis| walks[axis][1])],
                )
            }
            Op::Lstm { .. } => (self.lstm(node, [1, 2, 3].map(parameter)), false),
        }
    }

    fn lstm(&mut self, node: &Node, [weights, recurrent, biases]: [&Constant; 3]) -> String {
        // ONNX has the gates as input, output, forget and cell.
        let regrouped =
            |values: &[f32]| [0, 3, 1, 2].map(|gate| &values[gate * values.len() / 4..][..values.len() / 4]).concat();
        let [weights, recurrent] = [weights, recurrent].map(|own| {
            self.writer.singles("weights", &[1, own.shape[1], own.shape[0]], regrouped(&own.transposed(&[1, 0]).values))
        });
        let units = node.shape[2];
        let biases =
            self.writer.singles("weights", &[1, 8 * units], [regrouped(&biases.values), vec![0.0; 4 * units]].concat());
        let sequences = self.name(node.inputs[0], false);
        let by_time = self.writer.add("Transpose", &[&sequences], vec![ints("perm", &[1, 0, 2])]);
        let steps =
            self.writer.add("LSTM", &[&by_time, &weights, &recurrent, &biases], vec![int("hidden_size", units as i64)]);
        let sizes = self.writer.integers([node.shape[1] as i64, -1, units as i64]);
        let steps = self.writer.add("Reshape", &[&steps, &sizes], Vec::new());
        self.writer.add("Transpose", &[&steps], vec![ints("perm", &[1, 0, 2])])
    }

    fn finish(&mut self, values: String, finish: &Finish) -> String {
        if finish.clamp == Finish::NONE.clamp {
            return values;
        }
        if finish.clamp == Finish::RELU.clamp {
            return self.writer.add("Relu", &[&values], Vec::new());
        }
        let [low, high] =
            finish.clamp.map(|limit| self.writer.singles("limit", &[], [limit.clamp(f32::MIN, f32::MAX)]));
        self.writer.add("Clip", &[&values, &low, &high], Vec::new())
    }
}
