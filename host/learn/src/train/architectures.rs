//! The networks that a recipe can name, with their weights at zero. Image networks are the usual ones for 32 by 32.

use serde::{Deserialize, Serialize};
use weightspill_model::graph::{Arithmetic, Constant, Finish, Graph, GraphBuilder, GraphError, NodeId, Op, Window};
use weightspill_model::{ImageShape, Link};

use crate::{Backend, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    #[serde(alias = "logistic")]
    Linear,
    Mlp,
    Cnn,
    DsCnn,
    #[serde(rename = "vgg-11", alias = "vgg11")]
    Vgg11,
    #[serde(rename = "resnet-8", alias = "resnet8")]
    Resnet8,
    #[serde(rename = "resnet-18", alias = "resnet18")]
    Resnet18,
    #[serde(rename = "densenet-121", alias = "densenet121")]
    Densenet121,
}

impl Family {
    pub const ALL: [Self; 8] = [
        Self::Linear,
        Self::Mlp,
        Self::Cnn,
        Self::DsCnn,
        Self::Vgg11,
        Self::Resnet8,
        Self::Resnet18,
        Self::Densenet121,
    ];

    pub fn name(self) -> &'static str {
        ["linear", "mlp", "cnn", "ds-cnn", "vgg-11", "resnet-8", "resnet-18", "densenet-121"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Architecture {
    pub family: Family,
    /// The dense layers of an `Mlp` or a `Cnn`.
    pub hidden: Vec<usize>,
    /// The convolutions of a `Cnn` or a `DsCnn`.
    pub channels: Vec<usize>,
}

impl Architecture {
    pub fn usual(family: Family) -> Self {
        let (hidden, channels) = match family {
            Family::Mlp => (vec![256], Vec::new()),
            Family::Cnn => (vec![128], vec![16, 32]),
            Family::DsCnn => (Vec::new(), vec![64; 5]),
            _ => (Vec::new(), Vec::new()),
        };
        Self { family, hidden, channels }
    }

    /// `axes` are those of one row.
    pub fn build(&self, axes: &[usize], outputs: usize, link: Link) -> Result<Graph> {
        let mut net = Layers { builder: GraphBuilder::new([&[1], axes].concat())?, count: 0 };
        let mut last = match self.family {
            Family::Linear | Family::Mlp => 0,
            _ => net.images(axes)?,
        };
        last = match self.family {
            Family::Linear | Family::Mlp => last,
            Family::Cnn => self.channels.iter().try_fold(last, |last, &channels| {
                let results = net.convolution(last, channels, 3, 1)?;
                net.relu(results).and_then(|results| net.halved(results, None))
            })?,
            Family::DsCnn => net.separable(last, &self.channels)?,
            Family::Vgg11 => net.vgg(last)?,
            Family::Resnet8 => net.residual(last, &[16, 32, 64], 1)?,
            Family::Resnet18 => net.residual(last, &[64, 128, 256, 512], 2)?,
            Family::Densenet121 => net.densely_connected(last, &[6, 12, 24, 16], 32)?,
        };
        if !matches!(self.family, Family::Linear | Family::Mlp | Family::Cnn) {
            last = net.builder.mean(last, &[1, 2], true)?;
        }
        last = net.builder.reshape_with_unknown(last, &[1, -1])?;
        for &units in &self.hidden {
            last = net.layer(Op::Dense, last, vec![net.width(last), units]).and_then(|sums| net.relu(sums))?;
        }
        last = net.layer(Op::Dense, last, vec![net.width(last), outputs])?;
        Ok(net.builder.build(last)?.with_link(link))
    }
}

struct Layers {
    builder: GraphBuilder,
    count: usize,
}

impl Layers {
    fn width(&self, node: NodeId) -> usize {
        self.builder.shape(node).last().copied().unwrap_or(1)
    }

    /// The input with its channels last.
    fn images(&mut self, axes: &[usize]) -> Result<NodeId> {
        let cure = || {
            GraphError::Shape(format!("it takes images, and a row has the shape {axes:?}; state its height and width"))
        };
        let shape = ImageShape::of_axes(axes).ok_or_else(cure)?;
        let images = self.builder.reshape(0, [&[1], &shape.axes()[..]].concat())?;
        Ok(if shape.is_planar { self.builder.transpose(images, &[0, 2, 3, 1])? } else { images })
    }

    fn layer(&mut self, op: Op, input: NodeId, shape: Vec<usize>) -> Result<NodeId> {
        let size = shape.iter().fold(1usize, |size, &axis| size.saturating_mul(axis));
        // Before they are allocated: the weights, their gradient and an optimiser's two moments.
        if size > 1 << 24 {
            Backend::CPU.room_for((size as u64).saturating_mul(16))?;
        }
        self.count += 1;
        let name = format!("layer_{}", self.count);
        let weights = self.builder.constant(Constant { name, shape, values: vec![0.0; size].into(), steps: None })?;
        Ok(self.builder.layer(op, input, weights, None)?)
    }

    fn relu(&mut self, node: NodeId) -> Result<NodeId> {
        Ok(self.builder.finish(node, Finish::RELU)?)
    }

    fn window(size: usize, stride: usize) -> Window {
        Window { size: [size; 2], stride: [stride; 2], padding: [[size / 2; 2]; 2], ..Window::SINGLE }
    }

    fn convolution(&mut self, images: NodeId, channels: usize, size: usize, stride: usize) -> Result<NodeId> {
        self.layer(Op::Convolution(Self::window(size, stride)), images, vec![size, size, self.width(images), channels])
    }

    fn normalised(&mut self, images: NodeId) -> Result<NodeId> {
        let [zeros, ones] = [0.0, 1.0].map(|value| vec![value; self.width(images)]);
        Ok(self.builder.batch_norm(images, 3, [&zeros, &ones, &ones, &zeros], 0.0)?)
    }

    fn activated(&mut self, images: NodeId) -> Result<NodeId> {
        self.normalised(images).and_then(|results| self.relu(results))
    }

    /// A convolution, its batch normalisation and a ReLU.
    fn unit(&mut self, images: NodeId, channels: usize, size: usize, stride: usize) -> Result<NodeId> {
        self.convolution(images, channels, size, stride).and_then(|results| self.activated(results))
    }

    /// A pool of two, on each axis that has two.
    fn halved(&mut self, images: NodeId, average: Option<bool>) -> Result<NodeId> {
        let size = self.builder.image_size(images)?.map(|length| length.min(2));
        Ok(self.builder.pool(images, Window { size, stride: size, ..Window::SINGLE }, average)?)
    }

    fn separable(&mut self, mut last: NodeId, widths: &[usize]) -> Result<NodeId> {
        for (index, &channels) in widths.iter().enumerate() {
            if index > 0 {
                last = self.layer(Op::Depthwise(Self::window(3, 1)), last, vec![3, 3, self.width(last)])?;
                last = self.activated(last)?;
            }
            last = if index > 0 { self.unit(last, channels, 1, 1)? } else { self.unit(last, channels, 3, 2)? };
        }
        Ok(last)
    }

    fn vgg(&mut self, mut last: NodeId) -> Result<NodeId> {
        for (channels, repeats) in [(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)] {
            last = (0..repeats).try_fold(last, |last, _| self.unit(last, channels, 3, 1))?;
            last = self.halved(last, None)?;
        }
        Ok(last)
    }

    fn residual(&mut self, images: NodeId, widths: &[usize], blocks: usize) -> Result<NodeId> {
        let mut last = self.unit(images, widths[0], 3, 1)?;
        for &channels in widths.iter().flat_map(|width| std::iter::repeat_n(width, blocks)) {
            let stride = if channels == self.width(last) { 1 } else { 2 };
            let inner = self.unit(last, channels, 3, stride)?;
            let inner = self.convolution(inner, channels, 3, 1).and_then(|results| self.normalised(results))?;
            if stride > 1 {
                last = self.convolution(last, channels, 1, stride).and_then(|results| self.normalised(results))?;
            }
            let sum = self.builder.arithmetic(Arithmetic::Add, inner, last)?;
            last = self.relu(sum)?;
        }
        Ok(last)
    }

    fn densely_connected(&mut self, images: NodeId, blocks: &[usize], growth: usize) -> Result<NodeId> {
        let mut last = self.convolution(images, 2 * growth, 3, 1)?;
        for (index, &layers) in blocks.iter().enumerate() {
            if index > 0 {
                let narrowed = self.activated(last).and_then(|own| self.convolution(own, self.width(own) / 2, 1, 1))?;
                last = self.halved(narrowed, Some(false))?;
            }
            for _ in 0..layers {
                let neck = self.activated(last).and_then(|own| self.unit(own, 4 * growth, 1, 1))?;
                let grown = self.convolution(neck, growth, 3, 1)?;
                last = self.builder.concatenate(&[last, grown], 3)?;
            }
        }
        self.activated(last)
    }
}
