//! Writing a Keras file afresh, since HDF5 keeps the bytes of whatever is deleted from it.

use hdf5_pure::{AttrValue, DType, File, FileBuilder, Group, GroupBuilder};
use serde_json::Value;

use super::weights::broken;
use super::{CONFIG, HDF5_MAGIC, json};
use crate::array::Element;
use crate::error::{Result, damaged};
use crate::guard::guarded;
use crate::limits::MODEL_VALUES;
use crate::npz::with_members;
use crate::rewrite::{Editor, Strip};

/// What only training reads, at the root of a file.
const FOR_TRAINING: [&str; 4] = ["optimizer_weights", "optimizer", "metrics", "training_config"];
/// Links may form a loop.
const MOST_GROUPS: usize = 1 << 18;
const MOST_DEPTH: usize = 64;

pub(crate) fn rewrite(bytes: &[u8], editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    if bytes.starts_with(HDF5_MAGIC) {
        return hdf5(bytes.to_vec(), editor);
    }
    with_members(bytes, |name, contents| {
        Ok(Some(match name {
            CONFIG => for_inference(&contents)?.into(),
            "model.weights.h5" => hdf5(contents, editor)?,
            "metadata.json" if strip == Strip::All => {
                serde_json::json!({"keras_version": json(&contents)?["keras_version"]}).to_string().into()
            }
            _ => contents,
        }))
    })
}

fn for_inference(config: &[u8]) -> Result<String> {
    fn clear(value: &mut Value) {
        let is_dropout = super::topology::class(value).contains("Dropout");
        value
            .get_mut("config")
            .and_then(|config| config.get_mut("rate"))
            .filter(|_| is_dropout)
            .into_iter()
            .for_each(|rate| *rate = 0.0.into());
        value.as_array_mut().into_iter().flatten().for_each(clear);
        let Some(fields) = value.as_object_mut() else { return };
        fields.shift_remove("compile_config");
        for (key, value) in fields {
            match key {
                _ if key.ends_with("_regularizer") => *value = Value::Null,
                _ if key.ends_with("dropout") && value.is_number() => *value = 0.0.into(),
                _ => clear(value),
            }
        }
    }
    let mut config = json(config)?;
    clear(&mut config);
    Ok(config.to_string())
}

/// A file's builder and a group's have the same methods, and no trait.
macro_rules! copy_contents {
    ($copier:expr, $group:expr, $builder:expr, $depth:expr) => {
        let is_kept = |name: &String| $depth != 0 || !FOR_TRAINING.contains(&name.as_str());
        for (name, value) in attributes($group)?.into_iter().filter(|(name, _)| is_kept(name)) {
            $builder.set_attr(&name, value);
        }
        for name in $group.datasets().map_err(broken)? {
            $copier.dataset(&$group.dataset(&name).map_err(broken)?, $builder.create_dataset(&name))?;
        }
        for name in $group.groups().map_err(broken)?.into_iter().filter(is_kept) {
            let mut inner = $builder.create_group(&name);
            $copier.group(&$group.group(&name).map_err(broken)?, &mut inner, $depth + 1)?;
            $builder.add_group(inner.finish());
        }
    };
}

/// In order, so that the output repeats.
fn attributes(group: &Group) -> Result<Vec<(String, AttrValue)>> {
    let mut all = Vec::new();
    for (name, value) in group.attrs().map_err(broken)? {
        let config = value.as_str().filter(|_| name == "model_config").map(|text| for_inference(text.as_bytes()));
        all.push((name, config.transpose()?.map_or(value, AttrValue::VarLenString)));
    }
    all.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(all)
}

struct Copier<'a> {
    editor: &'a Editor,
    groups: usize,
    /// Keras does not compress, so its tensors are no larger than their file.
    values_left: usize,
}

impl Copier<'_> {
    fn group(&mut self, group: &Group, builder: &mut GroupBuilder, depth: usize) -> Result<()> {
        self.groups += 1;
        if depth > MOST_DEPTH || self.groups > MOST_GROUPS {
            return damaged("its HDF5 groups nest without end");
        }
        copy_contents!(self, group, builder, depth);
        Ok(())
    }

    fn dataset(&mut self, dataset: &hdf5_pure::Dataset, builder: &mut hdf5_pure::DatasetBuilder) -> Result<()> {
        let shape = dataset.shape().map_err(broken)?;
        let count = MODEL_VALUES.check(&shape.iter().map(|&size| size as usize).collect::<Vec<_>>())?;
        let Some(left) = self.values_left.checked_sub(count) else {
            return damaged("its tensors are larger than itself");
        };
        self.values_left = left;
        let mut raw = dataset.read_raw().map_err(broken)?;
        if let kind @ (DType::F32 | DType::F64) = dataset.dtype().map_err(broken)?
            && let Some(values) = self.editor.edited(&dataset.read_f64().map_err(broken)?)
        {
            raw = Element::Float(if kind == DType::F32 { 4 } else { 8 }).encode(&values);
        }
        builder.with_raw_data(dataset.datatype().map_err(broken)?, raw, count as u64).with_shape(&shape);
        Ok(())
    }
}

fn hdf5(bytes: Vec<u8>, editor: &Editor) -> Result<Vec<u8>> {
    guarded("HDF5", || {
        let (mut copier, mut builder) = (Copier { editor, groups: 0, values_left: bytes.len() }, FileBuilder::new());
        let file = File::from_bytes(bytes).map_err(broken)?;
        copy_contents!(copier, &file.root(), builder, 0usize);
        builder.finish().map_err(broken)
    })
}
