use std::num::NonZeroU16;

use anyhow::{Result, bail};
use clap::Args;
use weightspill_model::{ImageShape, Model};

#[derive(Args)]
pub struct ShapeFlag {
    /// The axes of one input, where the model takes images as a flat list: 28,28 or 32,32,3 or 3,32,32
    #[arg(long, value_name = "SIZE,…", value_delimiter = ',', help_heading = "Options")]
    shape: Vec<NonZeroU16>,
}

impl ShapeFlag {
    pub fn axes(&self, model: &Model) -> Result<Vec<usize>> {
        let (stated, width) =
            (Vec::from_iter(self.shape.iter().map(|size| usize::from(size.get()))), model.inputs.len());
        if !stated.is_empty() && (stated.len() > 3 || stated.iter().product::<usize>() != width) {
            bail!("--shape: the model takes {width} values; give two or three sizes whose product is that");
        }
        Ok(if stated.is_empty() { model.axes() } else { stated })
    }

    pub fn of_images(&self, model: &Model) -> Result<Option<ImageShape>> {
        Ok(ImageShape::of_axes(&self.axes(model)?))
    }
}
