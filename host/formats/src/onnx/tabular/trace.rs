//! The record of running a graph on one symbolic row.

use std::rc::Rc;

use weightspill_core::model::Kernel;
use weightspill_model::formulas::{Binary, Node, NodeId, Unary, softmax};
use weightspill_model::{Input, InputKind};

use super::call::Row;
use crate::error::{Result, unsupported};
use crate::limits::{GRAPH_STEPS, MODEL_VALUES, TABLE_COLUMNS};
use crate::onnx::proto::{STRING, ValueInfo};

/// What a [`Node::Given`] of the trace stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Column(usize),
    Score { head: usize, output: usize },
}

/// A trained layer.
#[derive(Clone)]
pub(super) struct Head {
    pub inputs: Rc<[NodeId]>,
    /// One row an output.
    pub weights: Rc<[f64]>,
    /// `None` for a bare product, which a sum may yet give its intercepts.
    pub intercepts: Option<Vec<f64>>,
    pub outputs: usize,
    /// The kernel and the support vectors.
    pub kernel: Option<(Kernel, Rc<[f64]>)>,
}

#[derive(Default)]
pub(super) struct Trace {
    pub nodes: Vec<Node>,
    pub origins: Vec<Origin>,
    pub heads: Vec<Head>,
    pub inputs: Vec<Input>,
    /// The axes of one row of the last input.
    pub input_shape: Vec<usize>,
    /// The labels that the last operator to name any gave.
    pub classes: Option<Vec<String>>,
    pub regresses: bool,
    pub has_softmax: bool,
    pub pairwise: bool,
    pub output_note: Option<&'static str>,
    /// Work and memory spent so far, which a small file could otherwise multiply without end.
    steps: usize,
    weights: usize,
}

impl Trace {
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = GRAPH_STEPS.check(&[self.steps.saturating_add(steps)])?;
        Ok(())
    }

    pub fn add(&mut self, node: Node) -> Result<NodeId> {
        self.spend(1)?;
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn add_given(&mut self, origin: Origin) -> Result<NodeId> {
        self.origins.push(origin);
        self.add(Node::Given(self.origins.len() - 1))
    }

    pub fn origin(&self, node: NodeId) -> Option<Origin> {
        if let Node::Given(index) = self.nodes[node] { Some(self.origins[index]) } else { None }
    }

    /// Adds a graph input. Where there are `several`, one that is a single column is bound by its name.
    pub fn add_input(&mut self, input: &ValueInfo, several: bool) -> Result<Row> {
        let sizes = input.sizes();
        let shape: Vec<usize> = sizes.iter().copied().skip(1).collect();
        if sizes.is_empty() || shape.contains(&0) {
            return unsupported(format!(
                "its input {:?} is not a table of a stated width; export it with one",
                input.name
            ));
        }
        let width = TABLE_COLUMNS.check(&shape)?;
        let kind = match input.tensor().is_some_and(|tensor| tensor.element == STRING) {
            true => InputKind::Text { categories: Vec::new(), open: true },
            false => InputKind::Number,
        };
        let first = self.inputs.len();
        let nodes =
            (first..first + width).map(|column| self.add_given(Origin::Column(column))).collect::<Result<_>>()?;
        self.inputs.resize(first + width, Input { name: (several && width == 1).then(|| input.name.clone()), kind });
        self.input_shape.clone_from(&shape);
        Ok(Row { nodes, shape })
    }

    /// Adds a layer, and returns its scores.
    pub fn add_head(&mut self, head: Head) -> Result<Vec<NodeId>> {
        let (index, outputs) = (self.heads.len(), head.outputs);
        if Rc::strong_count(&head.weights) == 1 {
            self.weights = MODEL_VALUES.check(&[self.weights + head.weights.len()])?;
        }
        self.heads.push(head);
        (0..outputs).map(|output| self.add_given(Origin::Score { head: index, output })).collect()
    }

    /// The head whose scores these are, all of them and in order.
    pub fn head_of(&self, nodes: &[NodeId]) -> Option<usize> {
        let Some(Origin::Score { head, .. }) = self.origin(*nodes.first()?) else { return None };
        let in_order =
            nodes.iter().enumerate().all(|(output, &node)| self.origin(node) == Some(Origin::Score { head, output }));
        (in_order && nodes.len() == self.heads[head].outputs).then_some(head)
    }

    pub fn constant(&mut self, value: f64) -> Result<NodeId> {
        self.add(Node::Constant(value))
    }

    pub fn unary(&mut self, operator: Unary, of: NodeId) -> Result<NodeId> {
        self.add(Node::Unary(operator, of))
    }

    /// `(of - offset) · scale`. Chains of these fold into one, so a scaler looks the same however it was exported.
    pub fn affine(&mut self, of: NodeId, offset: f64, scale: f64) -> Result<NodeId> {
        self.add(match self.nodes[of] {
            Node::Affine { of, offset: inner, scale: first } if first != 0.0 => {
                Node::Affine { of, offset: inner + offset / first, scale: first * scale }
            }
            _ => Node::Affine { of, offset, scale },
        })
    }

    pub fn binary(&mut self, operator: Binary, left: NodeId, right: NodeId) -> Result<NodeId> {
        match (operator, &self.nodes[left], &self.nodes[right]) {
            (_, &Node::Constant(left), &Node::Constant(right)) => self.constant(operator.apply(left, right)),
            (Binary::Add | Binary::Multiply, Node::Constant(_), _) => self.binary(operator, right, left),
            (Binary::Add, _, &Node::Constant(value)) => self.affine(left, -value, 1.0),
            (Binary::Subtract, _, &Node::Constant(value)) => self.affine(left, value, 1.0),
            (Binary::Multiply, _, &Node::Constant(value)) => self.affine(left, 0.0, value),
            (Binary::Divide, _, &Node::Constant(value)) => self.affine(left, 0.0, value.recip()),
            _ => self.add(Node::Binary(operator, left, right)),
        }
    }

    /// Applies `change` to each value of a row.
    pub fn map(
        &mut self,
        row: &Row,
        mut change: impl FnMut(&mut Self, usize, NodeId) -> Result<NodeId>,
    ) -> Result<Row> {
        let nodes =
            row.nodes.iter().enumerate().map(|(index, &node)| change(self, index, node)).collect::<Result<_>>()?;
        Ok(Row { nodes, shape: row.shape.clone() })
    }

    /// Combines a row's values into one. A row is never empty.
    pub fn reduce(&mut self, operator: Binary, row: &Row) -> Result<NodeId> {
        row.nodes[1..].iter().try_fold(row.nodes[0], |total, &node| self.binary(operator, total, node))
    }

    pub fn softmax(&mut self, row: &Row) -> Result<Row> {
        self.has_softmax = true;
        self.spend(4 * row.nodes.len())?;
        let nodes = softmax(&row.nodes, |node| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        Ok(Row { nodes: nodes.into(), shape: row.shape.clone() })
    }
}
