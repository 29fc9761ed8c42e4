//! One operator's inputs and attributes.

use std::collections::HashMap;
use std::rc::Rc;

use weightspill_model::formulas::NodeId;

use crate::array::{Array, require_finite};
use crate::error::{Result, damaged};
use crate::onnx::constants::from_attribute;
use crate::onnx::proto::NodeProto;

/// What a tensor of the graph holds for one row.
#[derive(Clone)]
pub(super) enum Value {
    Constant(Rc<Array>),
    Row(Row),
    /// The class with the best of these scores.
    Label(Row),
    /// The shape of a [`Row`].
    ShapeOf(Row),
}

#[derive(Clone)]
pub(super) struct Row {
    pub nodes: Rc<[NodeId]>,
    /// The axes after the batch.
    pub shape: Vec<usize>,
}

impl Row {
    pub fn flat(nodes: Vec<NodeId>) -> Self {
        Self { shape: vec![nodes.len()], nodes: nodes.into() }
    }

    /// The same axes but for the last, which holds `nodes`.
    pub fn along_last_axis(&self, nodes: Vec<NodeId>) -> Self {
        let mut shape = vec![1; self.shape.len().max(1) - 1];
        shape.push(nodes.len());
        Self { nodes: nodes.into(), shape }
    }
}

impl From<Row> for Vec<Value> {
    fn from(row: Row) -> Self {
        vec![Value::Row(row)]
    }
}

pub(super) struct Call<'a> {
    node: &'a NodeProto,
    /// `None` for an optional input that is left out.
    inputs: Vec<Option<&'a Value>>,
}

impl<'a> Call<'a> {
    pub fn new(node: &'a NodeProto, values: &'a HashMap<&str, Value>) -> Result<Self> {
        let find = |name: &String| match values.get(name.as_str()) {
            None if !name.is_empty() => damaged(format!("its {} uses {name:?}, which nothing computes", node.op_type)),
            found => Ok(found),
        };
        Ok(Self { node, inputs: node.input.iter().map(find).collect::<Result<_>>()? })
    }

    pub fn operator(&self) -> &'a str {
        &self.node.op_type
    }

    pub fn refuse<T>(&self, how: &str) -> Result<T> {
        self.node.refuse(how)
    }

    pub fn malformed<T>(&self, what: &str) -> Result<T> {
        self.node.malformed(what)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &'a Value> {
        self.inputs.iter().flatten().copied()
    }

    pub fn input(&self, index: usize) -> Result<&'a Value> {
        self.inputs.get(index).copied().flatten().map_or_else(|| self.malformed("an input is missing"), Ok)
    }

    pub fn row(&self, index: usize) -> Result<&'a Row> {
        match self.input(index)? {
            Value::Row(row) => Ok(row),
            _ => self.refuse("on a value that does not come from the model's input"),
        }
    }

    /// The first input, where all its values lie along the last axis and `axis` is that one.
    pub fn along(&self, row: &'a Row, axis: f64) -> Result<&'a Row> {
        let is_last = axis == -1.0 || axis == row.shape.len() as f64;
        match is_last && row.shape.last() == Some(&row.nodes.len()) {
            true => Ok(row),
            false => self.refuse("along any axis but a row's features"),
        }
    }

    /// An optional input that must be a constant.
    pub fn constant(&self, index: usize) -> Result<Option<&'a Rc<Array>>> {
        match self.inputs.get(index).copied().flatten() {
            None => Ok(None),
            Some(Value::Constant(array)) => Ok(Some(array)),
            Some(_) => self.refuse("with a parameter that depends on the input"),
        }
    }

    /// An attribute, or an empty array.
    pub fn attribute(&self, name: &str) -> Result<Array> {
        self.node.attribute.iter().find(|attribute| attribute.name == name).map_or(Ok(Array::default()), from_attribute)
    }

    /// The first attribute of these that is there.
    pub fn any_attribute(&self, names: &[&str]) -> Result<Array> {
        let found = self.node.attribute.iter().find(|attribute| names.contains(&attribute.name.as_str()));
        found.map_or(Ok(Array::default()), from_attribute)
    }

    /// An attribute's finite numbers.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let numbers = self.attribute(name)?.numbers;
        require_finite(&format!("{}.{name}", self.operator()), &numbers)?;
        Ok(numbers)
    }

    pub fn number_or(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.numbers(name)?.first().copied().unwrap_or(default))
    }

    pub fn text_or(&self, name: &str, default: &str) -> Result<String> {
        Ok(self.attribute(name)?.texts.pop().unwrap_or_else(|| default.to_owned()))
    }

    /// Numbers that older operator sets give as an attribute, and newer ones as an input.
    pub fn parameter(&self, name: &str, input: usize) -> Result<Vec<f64>> {
        self.constant(input)?.map_or_else(|| self.numbers(name), |array| Ok(array.numbers.clone()))
    }

    /// One value for each of `width` features, from that many or from one.
    pub fn spread(&self, values: Vec<f64>, width: usize, default: f64) -> Result<Vec<f64>> {
        match values[..] {
            [] => Ok(vec![default; width]),
            [shared] => Ok(vec![shared; width]),
            _ if values.len() == width => Ok(values),
            _ => self.malformed(&format!("{} values do not fit {width} features", values.len())),
        }
    }

    pub fn class_labels(&self) -> Result<Vec<String>> {
        Ok(self.any_attribute(&["classlabels_ints", "classlabels_int64s", "classlabels_strings"])?.labels())
    }
}
