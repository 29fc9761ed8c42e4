//! Changes to a graph that is built.

use super::{Arithmetic, Constant, Finish, Graph, Node, NodeId, Op};
use crate::Link;

impl Graph {
    /// Gives a constant as many other values, in floats.
    pub fn set_values(&mut self, node: NodeId, values: Vec<f32>) {
        if let Op::Constant(constant) = &mut self.nodes[node].op {
            assert_eq!(values.len(), constant.values.len(), "a constant keeps its shape");
            (constant.values, constant.steps) = (values.into(), None);
        }
    }

    pub fn is_finite(&self) -> bool {
        let mut constants = (0..self.nodes.len()).filter_map(|node| self.constant(node));
        // Folded and not searched, so that it runs on vectors.
        constants.all(|own| own.values.iter().fold(true, |finite, value| finite & value.is_finite()))
    }

    /// The same network behind `(input - centre) · factor`, with one of each for every input.
    pub fn with_scaling(&self, centres: &[f32], factors: &[f32]) -> Self {
        let (input, mut nodes) = (&self.nodes[0], vec![Node { finish: Finish::NONE, ..self.nodes[0].clone() }]);
        for (name, values, operator, idle) in
            [("centres", centres, Arithmetic::Subtract, 0.0), ("factors", factors, Arithmetic::Multiply, 1.0)]
        {
            if values.iter().any(|&value| value != idle) {
                let constant =
                    Constant { name: name.into(), shape: input.shape.clone(), values: values.into(), steps: None };
                let (plain, last) = (nodes[0].clone(), nodes.len() - 1);
                nodes.push(Node { op: Op::Constant(constant), ..plain.clone() });
                nodes.push(Node { op: Op::Arithmetic(operator), inputs: vec![last, last + 1], ..plain });
            }
        }
        self.behind(nodes)
    }

    /// The same network, taking rows with these axes; with none, as a flat list.
    pub fn taking(&self, axes: &[usize]) -> Self {
        let shape = if axes.is_empty() { vec![1, self.nodes[0].size()] } else { [&[1], axes].concat() };
        if shape == self.nodes[0].shape {
            return self.clone();
        }
        let input = Node { shape, finish: Finish::NONE, ..self.nodes[0].clone() };
        self.behind(vec![input, Node { op: Op::Reshape, inputs: vec![0], ..self.nodes[0].clone() }])
    }

    /// With the last of these nodes in place of its input.
    fn behind(&self, mut nodes: Vec<Node>) -> Self {
        let shift = nodes.len() - 1;
        nodes[shift].finish = self.nodes[0].finish.clone();
        let moved =
            |node: &Node| Node { inputs: node.inputs.iter().map(|input| input + shift).collect(), ..node.clone() };
        nodes.extend(self.nodes[1..].iter().map(moved));
        Self { nodes }
    }

    /// The same network with a softmax or a sigmoid after it.
    pub fn with_link(mut self, link: Link) -> Self {
        let op = match link {
            Link::None => return self,
            Link::Sigmoid => Op::Sigmoid,
            Link::Softmax => Op::Softmax,
        };
        let (inputs, shape) = (vec![self.output()], self.nodes[self.output()].shape.clone());
        self.nodes.push(Node { op, inputs, shape, finish: Finish::NONE });
        self
    }

    /// What follows `start`, with that as its input. `None` if anything goes around it.
    pub fn after(&self, start: NodeId) -> Option<Self> {
        let mut nodes = self.nodes.clone();
        nodes[0].shape.clone_from(&self.nodes[start].shape);
        for (id, node) in nodes.iter_mut().enumerate().skip(1).filter(|&(id, _)| self.constant(id).is_none()) {
            if id <= start {
                // It keeps its place, so that the other nodes keep their numbers.
                *node = Node {
                    op: Op::Constant(Constant::new("", vec![1], [0.0])),
                    inputs: Vec::new(),
                    shape: vec![1],
                    finish: Finish::NONE,
                };
            }
            for input in node.inputs.iter_mut().filter(|input| **input <= start && self.constant(**input).is_none()) {
                *input = (*input == start).then_some(0)?;
            }
        }
        Some(Self { nodes })
    }
}
