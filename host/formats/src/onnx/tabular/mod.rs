//! ONNX-ML pipelines, and plain stacks of dense layers, in `f64`.
//!
//! The graph is run on one symbolic row. Each value becomes a list of formulas, and each matrix product or ML
//! operator a trained layer. [`assemble`] then cuts the result into preprocessing, body and formatting.

mod arithmetic;
mod assemble;
mod call;
mod encoders;
mod estimators;
mod reshaping;
mod trace;

use std::collections::HashMap;
use std::rc::Rc;

use weightspill_model::Model;

use super::constants;
use super::proto::{self, GraphProto};
use crate::array::require_finite;
use crate::error::{Result, damaged, unsupported};
use call::{Call, Value};
use trace::Trace;

pub(super) fn lower(graph: &GraphProto) -> Result<Model> {
    let operators = graph.node.iter().map(|node| Ok((node, operator(node)?))).collect::<Result<Vec<_>>>()?;
    let (mut trace, mut values) = (Trace::default(), HashMap::new());
    for tensor in &graph.initializer {
        let array = constants::from_tensor(tensor)?;
        require_finite(&tensor.name, &array.numbers)?;
        values.insert(tensor.name.as_str(), Value::Constant(Rc::new(array)));
    }
    // Old files list their weights among the inputs.
    let inputs: Vec<_> = graph.input.iter().filter(|input| !values.contains_key(input.name.as_str())).collect();
    for input in &inputs {
        values.insert(&input.name, Value::Row(trace.add_input(input, inputs.len() > 1)?));
    }
    for (node, run) in operators {
        let results = run(&mut trace, &Call::new(node, &values)?)?;
        values.extend(node.output.iter().map(String::as_str).zip(results));
    }
    let mut outputs = Vec::new();
    for output in &graph.output {
        outputs.push(
            values
                .get(output.name.as_str())
                .map_or_else(|| damaged(format!("nothing computes {:?}", output.name)), Ok)?,
        );
    }
    // Probabilities where there are any; otherwise the scores behind the label.
    let row = outputs.iter().find(|value| matches!(value, Value::Row(_))).or(outputs.first());
    match row {
        Some(Value::Row(row) | Value::Label(row)) => assemble::model(trace, &row.nodes),
        _ => unsupported("its outputs do not depend on its inputs"),
    }
}

type Operator = fn(&mut Trace, &Call) -> Result<Vec<Value>>;

fn operator(node: &proto::NodeProto) -> Result<Operator> {
    let name = node.op_type.as_str();
    let standard = ["", "ai.onnx", "ai.onnx.ml"].contains(&node.domain.as_str());
    Ok(match name {
        _ if !standard => return unsupported(format!("the operator {name:?} of {:?} is not supported", node.domain)),
        "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Max" | "Less" | "Equal" => arithmetic::elementwise,
        "Abs" | "Exp" | "Neg" | "Sqrt" | "Sigmoid" | "Tanh" | "Relu" => arithmetic::unary,
        "ReduceSum" | "ReduceProd" | "ReduceMax" => arithmetic::reduce,
        "Softmax" => arithmetic::softmax,
        "Normalizer" | "LpNormalization" => arithmetic::normalizer,
        "Cast" => arithmetic::cast,
        "Identity" | "Dropout" => reshaping::identity,
        "Constant" => reshaping::constant,
        "Shape" => reshaping::shape,
        "ConstantOfShape" => reshaping::constant_of_shape,
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => reshaping::reshape,
        "Concat" | "FeatureVectorizer" => reshaping::concat,
        "Gather" | "ArrayFeatureExtractor" => reshaping::gather,
        "Slice" => reshaping::slice,
        "ArgMax" => reshaping::arg_max,
        "ZipMap" => reshaping::zip_map,
        "Scaler" => encoders::scaler,
        "Imputer" => encoders::imputer,
        "OneHotEncoder" => encoders::one_hot,
        "LabelEncoder" => encoders::label_encoder,
        "MatMul" | "Gemm" => estimators::matrix_product,
        "LinearRegressor" | "LinearClassifier" => estimators::linear,
        "SVMRegressor" | "SVMClassifier" => estimators::svm,
        _ if name.starts_with("TreeEnsemble") => {
            return unsupported(format!(
                "it is a tree ensemble ({name}), and trees have no penalised weights to solve for"
            ));
        }
        _ => return unsupported(format!("the ONNX operator {name:?} is not supported")),
    })
}
