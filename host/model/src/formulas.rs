//! Arithmetic on one row: the preprocessing before a model's trained layers, and the formatting after them.

use weightspill_core::Real;
use weightspill_core::model::Activation;

/// The index of a [`Node`], which always precedes the nodes that use it.
pub type NodeId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Exp,
    Sqrt,
    Truncate,
    Activation(Activation),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Max,
    /// One where true, else zero; likewise `Equal`.
    Less,
    Equal,
    /// The first operand, or the second where that is missing.
    OrElse,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// An element of the row given to [`Formulas::evaluate`].
    Given(usize),
    Constant(f64),
    /// `(of - offset) · scale`
    Affine {
        of: NodeId,
        offset: f64,
        scale: f64,
    },
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    /// A constant plus a weighted sum.
    Sum(f64, Vec<(NodeId, f64)>),
}

impl Node {
    /// Its operands, for renumbering.
    pub fn operands_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Given(_) | Self::Constant(_) => Vec::new(),
            Self::Affine { of, .. } | Self::Unary(_, of) => vec![of],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Sum(_, terms) => terms.iter_mut().map(|(node, _)| node).collect(),
        }
    }
}

impl Unary {
    pub fn apply(self, value: f64) -> f64 {
        match self {
            Self::Abs => value.abs(),
            Self::Exp => Real::exp(value),
            Self::Sqrt => value.sqrt(),
            Self::Truncate => value.trunc(),
            Self::Activation(activation) => activation.apply(value),
        }
    }

    fn slope(self, value: f64, result: f64) -> f64 {
        match self {
            Self::Abs => value.sign(),
            Self::Exp => result,
            Self::Sqrt => 0.5 / result,
            Self::Truncate => 0.0,
            Self::Activation(activation) => activation.slope(result),
        }
    }
}

impl Binary {
    pub fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Max => left.max(right),
            Self::Less => f64::from(left < right),
            Self::Equal => f64::from(left == right),
            Self::OrElse if left.is_nan() => right,
            Self::OrElse => left,
        }
    }

    fn slopes(self, left: f64, right: f64) -> [f64; 2] {
        match self {
            Self::Add => [1.0, 1.0],
            Self::Subtract => [1.0, -1.0],
            Self::Multiply => [right, left],
            Self::Divide => [1.0 / right, -left / (right * right)],
            Self::Less | Self::Equal => [0.0, 0.0],
            Self::Max | Self::OrElse if self.apply(left, right) == left => [1.0, 0.0],
            Self::Max | Self::OrElse => [0.0, 1.0],
        }
    }
}

/// A result that is a column, centred and scaled.
#[derive(Clone, Copy, Debug)]
pub struct Scaled {
    pub result: usize,
    pub column: usize,
    pub offset: f64,
    pub scale: f64,
}

/// Several results computed from one row.
#[derive(Clone, Debug)]
pub struct Formulas {
    nodes: Vec<Node>,
    results: Vec<NodeId>,
    /// Offsets and scales, where result `i` is just column `i` rescaled. That common case runs vectorised.
    columnwise: Option<(Vec<f64>, Vec<f64>)>,
}

impl Formulas {
    pub fn new(nodes: Vec<Node>, results: Vec<NodeId>) -> Self {
        let rescaled = |(index, &result): (usize, &NodeId)| match nodes[result] {
            Node::Given(column) if column == index => Some((0.0, 1.0)),
            Node::Affine { of, offset, scale } if nodes[of] == Node::Given(index) => Some((offset, scale)),
            _ => None,
        };
        let columnwise = results.iter().enumerate().map(rescaled).collect();
        Self { nodes, results, columnwise }
    }

    /// Each of `width` columns, unchanged.
    pub fn identity(width: usize) -> Self {
        Self::new((0..width).map(Node::Given).collect(), (0..width).collect())
    }

    /// Each column less its offset, over its divisor.
    pub fn rescaling(columns: &[[f64; 2]]) -> Self {
        let scaled =
            (0..).zip(columns).map(|(of, &[offset, divisor])| Node::Affine { of, offset, scale: 1.0 / divisor });
        Self::new(
            (0..columns.len()).map(Node::Given).chain(scaled).collect(),
            (columns.len()..2 * columns.len()).collect(),
        )
    }

    /// A link applied to `width` scores.
    pub fn of_link(link: crate::Link, width: usize) -> Self {
        let mut nodes: Vec<_> = (0..width).map(Node::Given).collect();
        let mut add = |node| {
            nodes.push(node);
            nodes.len() - 1
        };
        let results = match link {
            crate::Link::None => (0..width).collect(),
            crate::Link::Sigmoid => {
                (0..width).map(|score| add(Node::Unary(Unary::Activation(Activation::Sigmoid), score))).collect()
            }
            crate::Link::Softmax => softmax(&(0..width).collect::<Vec<_>>(), add),
        };
        Self::new(nodes, results)
    }

    /// Whether each result is its own column, unchanged.
    pub fn is_identity(&self) -> bool {
        self.results.iter().enumerate().all(|(column, &result)| self.nodes[result] == Node::Given(column))
    }

    /// Each column's offset and scale, if that is all that is done to them.
    pub fn as_rescaling(&self) -> Option<(&[f64], &[f64])> {
        self.columnwise.as_ref().map(|(offsets, scales)| (&offsets[..], &scales[..]))
    }

    /// Whether any result is a weighted sum, as a trained layer's is.
    pub fn has_sums(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node, Node::Sum(..)))
    }

    pub fn width(&self) -> usize {
        self.results.len()
    }

    /// Appends the results for each row to `out`.
    pub fn evaluate<'a>(&self, rows: impl Iterator<Item = &'a [f64]>, out: &mut Vec<f64>) {
        if let Some((offsets, scales)) = &self.columnwise {
            for row in rows {
                out.extend(
                    row.iter().zip(offsets).zip(scales).map(|((value, offset), scale)| (value - offset) * scale),
                );
            }
            return;
        }
        let mut values = vec![0.0; self.nodes.len()];
        for row in rows {
            self.compute(row, &mut values);
            out.extend(self.results.iter().map(|&result| values[result]));
        }
    }

    #[inline]
    fn compute(&self, row: &[f64], values: &mut [f64]) {
        for (index, node) in self.nodes.iter().enumerate() {
            values[index] = match *node {
                Node::Given(column) => row[column],
                Node::Constant(value) => value,
                Node::Affine { of, offset, scale } => (values[of] - offset) * scale,
                Node::Unary(operator, of) => operator.apply(values[of]),
                Node::Binary(operator, left, right) => operator.apply(values[left], values[right]),
                Node::Sum(start, ref terms) => terms.iter().fold(start, |sum, &(of, weight)| sum + values[of] * weight),
            };
        }
    }

    /// The gradient in one row of what has these derivatives in its results.
    pub fn pull_back(&self, row: &[f64], slopes: &[f64]) -> Vec<f64> {
        let mut gradient = vec![0.0; row.len()];
        if let Some((_, scales)) = &self.columnwise {
            gradient.iter_mut().zip(slopes).zip(scales).for_each(|((out, slope), scale)| *out = slope * scale);
            return gradient;
        }
        let [mut values, mut pulls] = [(); 2].map(|()| vec![0.0; self.nodes.len()]);
        self.compute(row, &mut values);
        self.results.iter().zip(slopes).for_each(|(&result, slope)| pulls[result] += slope);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let pull = pulls[index];
            match *node {
                _ if pull == 0.0 => {}
                Node::Given(column) => gradient[column] += pull,
                Node::Constant(_) => {}
                Node::Affine { of, scale, .. } => pulls[of] += pull * scale,
                Node::Unary(operator, of) => pulls[of] += pull * operator.slope(values[of], values[index]),
                Node::Binary(operator, left, right) => {
                    let slopes = operator.slopes(values[left], values[right]);
                    pulls[left] += pull * slopes[0];
                    pulls[right] += pull * slopes[1];
                }
                Node::Sum(_, ref terms) => terms.iter().for_each(|&(of, weight)| pulls[of] += pull * weight),
            }
        }
        gradient
    }

    /// The results that a scaler made from a column, perhaps after filling its gaps.
    pub fn scaled(&self) -> Vec<Scaled> {
        let column = |node: NodeId| match self.nodes[node] {
            Node::Binary(Binary::OrElse, of, _) => &self.nodes[of],
            ref other => other,
        };
        let scaled = |(result, &node): (usize, &NodeId)| match self.nodes[node] {
            Node::Affine { of, offset, scale } => match *column(of) {
                Node::Given(column) => Some(Scaled { result, column, offset, scale }),
                _ => None,
            },
            _ => None,
        };
        self.results.iter().enumerate().filter_map(scaled).collect()
    }
}

/// The nodes of a softmax over some scores, made with `add`.
pub fn softmax(scores: &[NodeId], mut add: impl FnMut(Node) -> NodeId) -> Vec<NodeId> {
    let largest = scores[1..].iter().fold(scores[0], |largest, &score| add(Node::Binary(Binary::Max, largest, score)));
    let below: Vec<_> = scores.iter().map(|&score| add(Node::Binary(Binary::Subtract, score, largest))).collect();
    let powers: Vec<_> = below.into_iter().map(|score| add(Node::Unary(Unary::Exp, score))).collect();
    let total = add(Node::Sum(0.0, powers.iter().map(|&power| (power, 1.0)).collect()));
    powers.into_iter().map(|power| add(Node::Binary(Binary::Divide, power, total))).collect()
}
