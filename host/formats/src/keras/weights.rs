//! Where each layer's weights lie in the HDF5 file.

use hdf5_pure::File;
use weightspill_model::graph::Constant;

use crate::Problem;
use crate::error::{Result, damaged};
use crate::guard::guarded;
use crate::limits::MODEL_VALUES;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    /// `.h5`: a group for each of the model's own layers, which lists its weights.
    ByLayerName,
    /// `.keras`: a group for each layer at any depth, named for its class and numbered.
    ByClass,
}

/// A layer by its name, and by its class with its number among those.
#[derive(Clone)]
pub(super) struct Place {
    pub name: String,
    pub numbered_class: String,
}

pub(super) struct Weights {
    file: File,
    naming: Naming,
}

pub(super) fn broken(error: impl std::fmt::Display) -> Problem {
    Problem::Damaged(format!("it is no valid Keras HDF5 file ({error})"))
}

impl Weights {
    pub fn open(bytes: Vec<u8>, naming: Naming) -> Result<Self> {
        Ok(Self { file: File::from_bytes(bytes).map_err(broken)?, naming })
    }

    pub fn text(&self, attribute: &str) -> Result<Option<String>> {
        guarded("HDF5", || {
            Ok(self
                .file
                .root()
                .attrs()
                .map_err(broken)?
                .get(attribute)
                .and_then(|value| value.as_str())
                .map(str::to_owned))
        })
    }

    pub fn has_optimiser_state(&self) -> bool {
        let is_filled = |path| {
            self.file
                .group(path)
                .is_ok_and(|group| [group.groups(), group.datasets()].into_iter().flatten().flatten().next().is_some())
        };
        guarded("HDF5", || Ok(is_filled("optimizer_weights") || is_filled("optimizer/vars"))).unwrap_or(false)
    }

    /// The weights of the layer at the end of `path`, in Keras's order.
    pub fn of(&self, path: &[Place]) -> Result<Vec<Constant>> {
        let name = &path[path.len() - 1].name;
        let read = |dataset: &String| {
            let dataset = self.file.dataset(dataset).map_err(broken)?;
            let shape: Vec<usize> = dataset.shape().map_err(broken)?.into_iter().map(|size| size as usize).collect();
            // Keras does not compress, so a tensor that is larger than its file is a false one.
            if MODEL_VALUES.check(&shape)? > self.file.as_bytes().len() {
                return damaged(format!("layer {name:?} has a tensor of shape {shape:?}"));
            }
            Ok(Constant::new(name, shape, dataset.read_f64().map_err(broken)?))
        };
        guarded("HDF5", || self.datasets(path)?.iter().map(read).collect())
    }

    fn datasets(&self, path: &[Place]) -> Result<Vec<String>> {
        if self.naming == Naming::ByClass {
            let layer: String = path.iter().map(|place| format!("layers/{}/", place.numbered_class)).collect();
            // A recurrent layer keeps its weights in its cell.
            let groups = ["cell/vars", "vars"].map(|ending| format!("{layer}{ending}"));
            let found = groups.iter().find_map(|path| Some((path, self.file.group(path).ok()?.datasets().ok()?.len())));
            return Ok(
                found.map_or(Vec::new(), |(path, count)| (0..count).map(|index| format!("{path}/{index}")).collect())
            );
        }
        let group = format!("model_weights/{}", path[0].name);
        let attributes = self.file.group(&group).and_then(|group| group.attrs()).map_err(broken)?;
        let listed = attributes.get("weight_names").and_then(|names| names.as_strings()).unwrap_or_default();
        let is_own =
            |listed: &&String| path.len() == 1 || listed.split('/').any(|part| part == path[path.len() - 1].name);
        Ok(listed.iter().filter(is_own).map(|listed| format!("{group}/{listed}")).collect())
    }
}
