//! One Keras layer as graph operators.

use serde_json::Value;
use weightspill_model::graph::{Arithmetic, Constant, Finish, GraphBuilder, NodeId, Op, Window};

use crate::error::{Result, damaged, unsupported};

pub(super) struct Layer<'a> {
    pub builder: &'a mut GraphBuilder,
    pub class: &'a str,
    pub config: &'a Value,
    pub weights: &'a dyn Fn() -> Result<Vec<Constant>>,
}

impl Layer<'_> {
    pub fn lower(&mut self, inputs: &[NodeId]) -> Result<NodeId> {
        if self.config["data_format"] == "channels_first" {
            return self.refuse("with channels first");
        }
        let (input, family) = (inputs[0], self.class.trim_end_matches("1D").trim_end_matches("2D"));
        let node = match family {
            "Dense" => {
                let mut weights = self.constants()?.into_iter();
                let kernel = self.needed(weights.next())?;
                self.builder.layer(Op::Dense, input, kernel, weights.next())?
            }
            "Conv"
            | "DepthwiseConv"
            | "SeparableConv"
            | "MaxPooling"
            | "AveragePooling"
            | "GlobalMaxPooling"
            | "GlobalAveragePooling"
            | "ZeroPadding" => {
                let images = self.builder.as_images(input)?;
                let results = self.on_images(family, images)?;
                match self.builder.shape(results).to_vec()[..] {
                    [batch, _, _, channels] if family.starts_with("Global") && self.config["keepdims"] != true => {
                        self.builder.reshape(results, vec![batch, channels])?
                    }
                    _ => self.builder.like(results, input)?,
                }
            }
            "BatchNormalization" | "Normalization" => self.normalisation(input)?,
            "LSTM" => return self.lstm(input),
            "Flatten" => self.builder.reshape(input, vec![1, self.builder.node(input).size()])?,
            "Reshape" => {
                self.builder.reshape_with_unknown(input, &[&[1], &self.integers("target_shape")[..]].concat())?
            }
            "Permute" => self.builder.transpose(
                input,
                &[0].into_iter().chain(self.integers("dims")).map(|axis| axis as usize).collect::<Vec<_>>(),
            )?,
            "Concatenate" => self.builder.concatenate(inputs, self.integers("axis").pop().unwrap_or(-1))?,
            "Add" => self.combine(Arithmetic::Add, inputs)?,
            "Subtract" => self.combine(Arithmetic::Subtract, inputs)?,
            "Multiply" => self.combine(Arithmetic::Multiply, inputs)?,
            "Rescaling" => {
                let [scale, offset] = [self.vector("scale")?, self.vector("offset")?];
                let scaled = self.builder.arithmetic(Arithmetic::Multiply, input, scale)?;
                self.builder.arithmetic(Arithmetic::Add, scaled, offset)?
            }
            "ReLU" | "LeakyReLU" => {
                let (slope, limit) =
                    (self.number("negative_slope").or(self.number("alpha")).unwrap_or(0.0), self.number("max_value"));
                match (slope, limit) {
                    _ if self.number("threshold").is_some_and(|threshold| threshold != 0.0) => {
                        return self.refuse("with a threshold");
                    }
                    (0.0, _) => self
                        .builder
                        .finish(input, Finish::clamp(0.0, limit.map_or(f32::INFINITY, |limit| limit as f32)))?,
                    (_, None) => self.builder.map(Op::LeakyRelu(slope as f32), input)?,
                    _ => return self.refuse("with both a slope and a limit"),
                }
            }
            "Softmax" if self.integers("axis").iter().all(|&axis| axis == -1) => {
                self.builder.map(Op::Softmax, input)?
            }
            "Activation" | "Dropout" | "SpatialDropout" | "GaussianNoise" | "GaussianDropout" | "Identity" => input,
            "RandomFlip" | "RandomRotation" | "RandomZoom" | "RandomTranslation" | "RandomContrast"
            | "RandomBrightness" => input,
            _ => return unsupported(format!("the Keras layer {:?} is not supported", self.class)),
        };
        self.activate(node)
    }

    fn refuse<T>(&self, how: &str) -> Result<T> {
        unsupported(format!("the Keras layer {:?} is not supported {how} (layer {})", self.class, self.config["name"]))
    }

    fn needed<T>(&self, part: Option<T>) -> Result<T> {
        part.map_or_else(
            || damaged(format!("layer {} lacks a weight, or has a setting out of range", self.config["name"])),
            Ok,
        )
    }

    fn constants(&mut self) -> Result<Vec<NodeId>> {
        (self.weights)()?.into_iter().map(|constant| Ok(self.builder.constant(constant)?)).collect()
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.config[key].as_f64()
    }

    fn numbers(&self, key: &str) -> Vec<f64> {
        fn all(value: &Value) -> Vec<f64> {
            value
                .as_array()
                .map_or_else(|| value.as_f64().into_iter().collect(), |items| items.iter().flat_map(all).collect())
        }
        all(&self.config[key])
    }

    fn integers(&self, key: &str) -> Vec<i64> {
        self.numbers(key).into_iter().map(|value| value as i64).collect()
    }

    fn vector(&mut self, key: &str) -> Result<NodeId> {
        let values = self.numbers(key);
        Ok(self.builder.constant(Constant::new(key, vec![values.len()], values))?)
    }

    fn combine(&mut self, operator: Arithmetic, inputs: &[NodeId]) -> Result<NodeId> {
        Ok(inputs[1..].iter().try_fold(inputs[0], |total, &next| self.builder.arithmetic(operator, total, next))?)
    }

    fn activate(&mut self, node: NodeId) -> Result<NodeId> {
        let op = match &self.config["activation"] {
            Value::Null => return Ok(node),
            name => match name.as_str().or(name["config"].as_str()) {
                Some("linear") => return Ok(node),
                Some("relu") => return Ok(self.builder.finish(node, Finish::RELU)?),
                Some("relu6") => return Ok(self.builder.finish(node, Finish::clamp(0.0, 6.0))?),
                Some("leaky_relu") => Op::LeakyRelu(0.2),
                Some("sigmoid") => Op::Sigmoid,
                Some("tanh") => Op::Tanh,
                Some("softmax") => Op::Softmax,
                Some("log_softmax") => Op::LogSoftmax,
                _ => return self.refuse(&format!("with the activation {name}")),
            },
        };
        Ok(self.builder.map(op, node)?)
    }

    fn window(&self, size_key: &str, images: NodeId) -> Result<Window> {
        let [size, stride, dilation] = [size_key, "strides", "dilation_rate"].map(|key| self.integers(key));
        let window =
            self.needed(Window::of_lists(&size, if stride.is_empty() { &size } else { &stride }, &dilation))?;
        match self.config["padding"].as_str() {
            Some("valid") => Ok(window),
            Some("same") => Ok(window.padded_same(self.builder.image_size(images)?)),
            Some("causal") => Ok(Window { padding: [[0, 0], [window.span(1) - 1, 0]], ..window }),
            _ => self.refuse("with this padding"),
        }
    }

    fn on_images(&mut self, family: &str, mut images: NodeId) -> Result<NodeId> {
        if family == "ZeroPadding" {
            let sides: Vec<usize> = self.integers("padding").into_iter().map(|count| count as usize).collect();
            let [top, bottom, left, right] =
                self.needed([&vec![0; 4usize.saturating_sub(sides.len())][..], &sides].concat().try_into().ok())?;
            return Ok(self.builder.pad(images, vec![[0, 0], [top, bottom], [left, right], [0, 0]])?);
        }
        if family.ends_with("Pooling") {
            let whole = Window::new(self.builder.image_size(images)?, [1, 1], [1, 1]);
            let window =
                if family.starts_with("Global") { self.needed(whole)? } else { self.window("pool_size", images)? };
            return Ok(self.builder.pool(images, window, family.contains("Average").then_some(false))?);
        }
        if self.number("groups").is_some_and(|groups| groups != 1.0) {
            return self.refuse("with groups");
        }
        let (mut window, mut weights) = (self.window("kernel_size", images)?, self.constants()?.into_iter());
        if family != "Conv" {
            let kernel = self.needed(weights.next())?;
            let kernel =
                self.builder.reshape_with_unknown(kernel, &[window.size[0] as i64, window.size[1] as i64, -1])?;
            let biases = if family == "DepthwiseConv" { weights.next() } else { None };
            images = self.builder.layer(Op::Depthwise(window), images, kernel, biases)?;
            window = Window::SINGLE;
        }
        if family == "DepthwiseConv" {
            return Ok(images);
        }
        let kernel = self.needed(weights.next())?;
        let kernel = self.builder.as_images_of_weights(kernel)?;
        Ok(self.builder.layer(Op::Convolution(window), images, kernel, weights.next())?)
    }

    fn normalisation(&mut self, input: NodeId) -> Result<NodeId> {
        let stored = (self.weights)()?;
        let mut stored = stored.iter().map(|constant| constant.values.to_vec());
        let axes = self.integers("axis");
        let (&[axis], None | Some(false)) = (&axes[..], self.config["invert"].as_bool()) else {
            return self.refuse("over these axes, or inverted");
        };
        let axis = self.builder.axis(input, axis)?;
        let all = |value: f32| Some(vec![value; self.builder.shape(input)[axis]]);
        let is_batch_norm = self.class == "BatchNormalization";
        let [scale, shift] = [("scale", 1.0), ("center", 0.0)].map(|(key, default)| {
            if is_batch_norm && self.config[key] != false { stored.next() } else { all(default) }
        });
        let [mean, variance] = ["mean", "variance"].map(|key| {
            stored.next().unwrap_or_else(|| self.numbers(key).into_iter().map(|value| value as f32).collect())
        });
        let (scale, shift, epsilon) =
            (self.needed(scale)?, self.needed(shift)?, self.number("epsilon").unwrap_or(1e-14));
        Ok(self.builder.batch_norm(input, axis, [&mean, &variance, &scale, &shift], epsilon)?)
    }

    fn lstm(&mut self, sequences: NodeId) -> Result<NodeId> {
        let is_plain = self.config["activation"] == "tanh" && self.config["recurrent_activation"] == "sigmoid";
        if !is_plain
            || ["go_backwards", "stateful", "return_state", "time_major"].iter().any(|key| self.config[key] == true)
            || self.config["use_bias"] == false
        {
            return self.refuse("unless it runs forwards from zero, with biases and the usual activations");
        }
        let stored = self.constants()?;
        let [weights, recurrent, biases] = self.needed(stored.try_into().ok())?;
        let steps = self.builder.lstm([sequences, weights, recurrent, biases], f32::INFINITY, Finish::NONE)?;
        Ok(if self.config["return_sequences"] == true { steps } else { self.builder.pick(steps, 1, -1)? })
    }
}
