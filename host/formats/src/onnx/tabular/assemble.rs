//! Cutting a trace into preprocessing, trained layers and formatting.

use std::collections::{BTreeSet, HashMap};

use weightspill_core::model::Activation;
use weightspill_model::formulas::{Formulas, Node, NodeId, Unary};
use weightspill_model::{Body, KernelMachine, Link, Model, Network, Task};

use super::trace::{Head, Origin, Trace};
use crate::error::{Result, damaged, unsupported};
use crate::layers;

pub(super) fn model(trace: Trace, outputs: &[NodeId]) -> Result<Model> {
    let formatting = reachable(&trace, outputs, false);
    let (mut last, first_scores) = last_layer(&trace, &formatting)?;
    let has_sigmoid = formatting
        .iter()
        .any(|&node| matches!(trace.nodes[node], Node::Unary(Unary::Activation(Activation::Sigmoid), _)));
    let link = if trace.has_softmax {
        Link::Softmax
    } else if has_sigmoid {
        Link::Sigmoid
    } else {
        Link::None
    };
    let mirrored = link != Link::Softmax && trace.classes.is_some() && drop_mirrored_rows(&mut last);
    let outputs = extract(&trace, &formatting, outputs, |origin, nodes| {
        let Origin::Score { head, output } = origin else { unreachable!("`last_layer` refuses columns") };
        let index = first_scores[&head] + output;
        if !mirrored {
            return Ok(Node::Given(index));
        }
        nodes.push(Node::Given(index / 2));
        Ok(Node::Affine { of: nodes.len() - 1, offset: 0.0, scale: if index % 2 == 0 { -1.0 } else { 1.0 } })
    })?;
    let (body, first_inputs) = body(&trace, last)?;
    let features = preprocessing(&trace, &first_inputs)?;
    let mut model =
        Model { features, outputs, link, output_note: trace.output_note, ..Model::bare(body, Task::Unknown) };
    model.task = match trace.classes {
        Some(classes) if classes.len() == model.class_count() => Task::Classes(classes),
        Some(classes) => {
            return damaged(format!("it lists {} classes, and has scores for {}", classes.len(), model.class_count()));
        }
        None if trace.regresses => Task::Regression,
        None if link != Link::None => Task::Classes(model.numbered_classes()),
        None => Task::Unknown,
    };
    Ok(Model { inputs: trace.inputs, input_shape: trace.input_shape, ..model })
}

/// The nodes that `roots` depend on, and with `through_heads` those that the layers among them do.
fn reachable(trace: &Trace, roots: &[NodeId], through_heads: bool) -> BTreeSet<NodeId> {
    let (mut found, mut entered, mut pending) = (BTreeSet::new(), BTreeSet::new(), roots.to_vec());
    while let Some(node) = pending.pop() {
        if !found.insert(node) {
            continue;
        }
        pending.extend(trace.nodes[node].clone().operands_mut().into_iter().map(|operand| *operand));
        if let Some(Origin::Score { head, .. }) = trace.origin(node)
            && through_heads
            && entered.insert(head)
        {
            pending.extend(trace.heads[head].inputs.iter());
        }
    }
    found
}

/// The heads that feed the formatting, stacked into one layer, and where each one's scores start in it.
fn last_layer(trace: &Trace, formatting: &BTreeSet<NodeId>) -> Result<(Head, HashMap<usize, usize>)> {
    let mut heads = BTreeSet::new();
    for origin in formatting.iter().filter_map(|&node| trace.origin(node)) {
        let Origin::Score { head, .. } = origin else {
            return unsupported("an input reaches its output without passing a trained layer");
        };
        heads.insert(head);
    }
    let Some(first) = heads.first().map(|&head| &trace.heads[head]) else {
        return unsupported("it has no trained layer");
    };
    let (mut weights, mut intercepts, mut starts) = (Vec::new(), Vec::new(), HashMap::new());
    for &index in &heads {
        let head = &trace.heads[index];
        if head.inputs != first.inputs || (heads.len() > 1 && head.kernel.is_some()) {
            return unsupported("it combines several models; export each of them alone");
        }
        crate::limits::MODEL_VALUES.check(&[weights.len() + head.weights.len()])?;
        starts.insert(index, intercepts.len());
        weights.extend(head.weights.iter());
        intercepts.extend(intercepts_of(head));
    }
    Ok((
        Head { weights: weights.into(), outputs: intercepts.len(), intercepts: Some(intercepts), ..first.clone() },
        starts,
    ))
}

fn intercepts_of(head: &Head) -> Vec<f64> {
    head.intercepts.clone().unwrap_or_else(|| vec![0.0; head.outputs])
}

/// skl2onnx stores each two-class model as the rows `[-w, w]`. Training saw only `w`, so only that is kept.
fn drop_mirrored_rows(head: &mut Head) -> bool {
    let (width, intercepts) = (head.weights.len() / head.outputs, intercepts_of(head));
    let mirrors = |values: &[f64], width: usize| {
        values.chunks_exact(2 * width).all(|pair| pair[..width].iter().zip(&pair[width..]).all(|(a, b)| *a == -b))
    };
    if !head.outputs.is_multiple_of(2)
        || head.kernel.is_some()
        || !mirrors(&head.weights, width)
        || !mirrors(&intercepts, 1)
    {
        return false;
    }
    head.weights = head.weights.chunks_exact(width).skip(1).step_by(2).flatten().copied().collect();
    head.intercepts = Some(intercepts.into_iter().skip(1).step_by(2).collect());
    head.outputs /= 2;
    true
}

/// The body that ends in `last`, and what its first layer takes.
fn body(trace: &Trace, last: Head) -> Result<(Body, Vec<NodeId>)> {
    if let Some((kernel, supports)) = &last.kernel {
        let machine = layers::kernel_machine(*kernel, supports.to_vec(), &last.weights, &intercepts_of(&last))?;
        return Ok((Body::Kernel(KernelMachine { pairwise: trace.pairwise, ..machine }), last.inputs.to_vec()));
    }
    let (mut stack, mut activations, mut head) = (Vec::new(), Vec::new(), &last);
    loop {
        stack.insert(0, layers::layer(&head.weights, &intercepts_of(head))?);
        let Some((activation, earlier)) = hidden_layer(trace, &head.inputs) else { break };
        activations.insert(0, activation);
        head = earlier;
    }
    let body =
        if stack.len() == 1 { Body::Linear(stack.remove(0)) } else { Body::Network(Network::new(stack, activations)) };
    Ok((body, head.inputs.to_vec()))
}

/// The layer and activation of which `units` are the outputs, if they are.
fn hidden_layer<'a>(trace: &'a Trace, units: &[NodeId]) -> Option<(Activation, &'a Head)> {
    let Node::Unary(Unary::Activation(activation), _) = trace.nodes[units[0]] else { return None };
    let score = |&unit: &NodeId| match trace.nodes[unit] {
        Node::Unary(Unary::Activation(own), score) if own == activation => Some(score),
        _ => None,
    };
    let head = &trace.heads[trace.head_of(&units.iter().map(score).collect::<Option<Vec<_>>>()?)?];
    head.kernel.is_none().then_some((activation, head))
}

/// The formulas from the model's inputs to `features`. A linear layer among them, such as PCA, is preprocessing.
fn preprocessing(trace: &Trace, features: &[NodeId]) -> Result<Formulas> {
    extract(trace, &reachable(trace, features, true), features, |origin, _| match origin {
        Origin::Column(column) => Ok(Node::Given(column)),
        Origin::Score { head, .. } if trace.heads[head].kernel.is_some() => {
            unsupported("a kernel model feeds another model")
        }
        Origin::Score { head, output } => {
            let Head { inputs, weights, intercepts, .. } = &trace.heads[head];
            let terms = inputs.iter().copied().zip(weights[output * inputs.len()..].iter().copied());
            Ok(Node::Sum(intercepts.as_ref().map_or(0.0, |intercepts| intercepts[output]), terms.collect()))
        }
    })
}

/// Copies the `kept` nodes into formulas of their own. `given` replaces each origin, and may first add nodes;
/// operands of a sum that it returns are the trace's, and any other node's are those it added.
fn extract(
    trace: &Trace,
    kept: &BTreeSet<NodeId>,
    results: &[NodeId],
    given: impl Fn(Origin, &mut Vec<Node>) -> Result<Node>,
) -> Result<Formulas> {
    let (mut nodes, mut places) = (Vec::new(), HashMap::new());
    for &old in kept {
        let origin = trace.origin(old);
        let mut node = origin.map_or_else(|| Ok(trace.nodes[old].clone()), |origin| given(origin, &mut nodes))?;
        if origin.is_none() || matches!(node, Node::Sum(..)) {
            node.operands_mut().into_iter().for_each(|operand| *operand = places[operand]);
        }
        places.insert(old, nodes.len());
        nodes.push(node);
    }
    Ok(Formulas::new(nodes, results.iter().map(|result| places[result]).collect()))
}
