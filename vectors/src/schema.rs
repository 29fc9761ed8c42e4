//! The format of a file of vectors. Unknown fields are errors. Pairs of strengths are `[λ1, λ2]`.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use weightspill_core::defend::Rounding;
use weightspill_core::extract::{Access, Ending, Method};
use weightspill_core::hyper::{Intercept, Objective};
use weightspill_core::model::{Activation, Kernel, Link};

pub const SCHEMA: u32 = 1;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VectorFile {
    pub schema: u32,
    /// The version of each library that made the answers.
    pub generator: BTreeMap<String, String>,
    pub vectors: Vec<Vector>,
    /// These are for the host alone.
    #[serde(default)]
    pub training: Vec<Training>,
}

/// A network of a recipe's usual sizes, trained for a few steps on one batch. Its weights and rows come from an integer
/// hash, which `generate_training.py` defines. Names are a recipe's.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training {
    pub name: String,
    pub architecture: String,
    pub axes: Vec<usize>,
    pub outputs: usize,
    pub rows: usize,
    pub steps: usize,
    pub loss: String,
    pub optimiser: String,
    pub rate: f32,
    pub momentum: f32,
    pub weight_decay: f32,
    pub schedule: String,
    /// Before training, with evenly spread entries of a gradient in the inputs.
    pub scores: Vec<f32>,
    pub input_gradient: Vec<f32>,
    /// How far each layer's weights went.
    pub moved: Vec<f32>,
    pub trained_scores: Vec<f32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vector {
    pub name: String,
    /// Where the expected answer comes from.
    pub source: String,
    #[serde(deserialize_with = "by_kind")]
    pub test: Test,
}

/// A trained model with its rows. Matrices are row-major, and `null` is NaN.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trained {
    pub objective: Objective,
    pub intercept: Intercept,
    /// For each layer and output, the weights and then the intercept.
    pub parameters: Vec<Option<f64>>,
    /// The features, each hidden layer and the outputs.
    pub widths: Vec<usize>,
    #[serde(default)]
    pub activations: Vec<Activation>,
    /// The support vectors of a kernel model are its rows.
    pub kernel: Option<NamedKernel>,
    pub features: Vec<f64>,
    /// Whether each target is a class index.
    pub classifies: bool,
    pub targets: Vec<f64>,
    #[serde(default)]
    pub weights: Vec<f64>,
    /// One weight a class.
    #[serde(default)]
    pub class_weights: Vec<f64>,
    /// How many rows trained it, where `features` has only some.
    pub trained_rows: Option<usize>,
    /// The grid of every parameter; `f64` if it is left out.
    pub rounding: Option<Rounding>,
}

/// A kernel with its name among its fields.
#[derive(Clone, Copy, Debug)]
pub struct NamedKernel(pub Kernel);

impl<'de> Deserialize<'de> for NamedKernel {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        KernelFields::deserialize(variant("name", json)?).map(Self).map_err(Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(remote = "Kernel", rename_all = "kebab-case")]
enum KernelFields {
    Linear,
    Rbf { gamma: f64 },
    Laplacian { gamma: f64 },
    Poly { gamma: f64, coef0: f64, degree: u8 },
    Sigmoid { gamma: f64, coef0: f64 },
}

/// A dense network behind an oracle.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Victim {
    pub widths: Vec<usize>,
    /// For each layer and output, the weights and then the bias.
    pub parameters: Vec<f64>,
    pub activation: Activation,
    pub link: Link,
    /// The least and greatest input, if they are bounded.
    pub bounds: Option<[f64; 2]>,
    /// The units that the attack has room for.
    pub most_units: usize,
}

/// In a file, its `kind` is among its fields.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Test {
    /// The closed form gives these strengths, within a relative tolerance in `f64` and one in `f32`.
    ClosedForm { model: Trained, strengths: [f64; 2], tolerances: [f64; 2] },
    /// The closed form refuses, in both precisions.
    Refusal { model: Trained, error: Refusal },
    /// The closed form has this gradient in the parameters.
    Sensitivity { model: Trained, gradient: Vec<f64>, tolerance: f64 },
    /// Weighted least squares has an interval that holds these strengths, and pins their sum within this factor.
    Interval { model: Trained, strengths: [f64; 2], within: f64 },
    /// The model's objective is the likeliest among its own and these.
    Identification { model: Trained, rivals: Vec<Objective> },
    /// The feasible set, sought `within` a range, has these ends.
    FeasibleSet { model: Trained, within: (f64, f64), ends: [f64; 2], tolerance: f64 },
    /// The hinge range holds this strength, and pins it within this factor; `null` if it must reach zero.
    HingeRange { model: Trained, strength: f64, within: Option<f64> },
    /// The search finds the kernel's own `gamma`.
    Gamma { model: Trained, gamma: f64, tolerance: f64 },
    /// These dual coefficients and margins show this `C`; `null` if they must show none.
    Ceiling { sizes: Vec<f64>, margins: Vec<f64>, c: Option<f64> },
    /// The values round to these, bit for bit. With `bits`, the grid is the values' own symmetric integer one.
    Rounding { rounding: Option<Rounding>, bits: Option<u8>, values: Vec<f64>, rounded: Vec<f64> },
    /// An attack on this victim ends so, within the budget. Its copy gives the `outputs` at the `points`, within a
    /// tolerance in `f64` and one in `f32`.
    Recovery {
        victim: Victim,
        access: Access,
        method: Method,
        budget: u64,
        ending: Ending,
        points: Vec<f64>,
        outputs: Vec<f64>,
        tolerances: [f64; 2],
    },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    Underdetermined,
    NotFinite,
    Shape,
}

/// Takes a variant's name out of its fields. serde's own `tag` fails on floats once any crate turns on serde_json's
/// `arbitrary_precision`, as defmt-decoder does.
fn variant<'de, D: Deserializer<'de>>(tag: &'static str, json: D) -> Result<Value, D::Error> {
    let mut fields = Map::deserialize(json)?;
    let Some(Value::String(name)) = fields.remove(tag) else { return Err(Error::missing_field(tag)) };
    Ok(if fields.is_empty() { name.into() } else { Map::from_iter([(name, fields.into())]).into() })
}

fn by_kind<'de, D: Deserializer<'de>>(json: D) -> Result<Test, D::Error> {
    Test::deserialize(variant("kind", json)?).map_err(Error::custom)
}
