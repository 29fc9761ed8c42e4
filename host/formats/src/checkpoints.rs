//! Checkpoints as safetensors files in a folder, each named by its key.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ::safetensors::tensor::TensorView;
use ::safetensors::{Dtype, SafeTensors, serialize};
use weightspill_model::checkpoint::{Checkpoint, Store, StoreError};

use crate::{Problem, write_bytes};

const VERSION: &str = "1";

pub struct CheckpointFolder {
    folder: PathBuf,
    interval: Duration,
    /// The files that were asked for, whether or not they exist.
    used: Mutex<BTreeSet<PathBuf>>,
}

impl CheckpointFolder {
    /// The folder is made when the first checkpoint is saved.
    pub fn new(folder: PathBuf, interval: Duration) -> Self {
        Self { folder, interval, used: Mutex::default() }
    }

    /// For the work that makes `out`.
    pub fn beside(out: &Path, interval: Duration) -> Self {
        let mut folder = out.as_os_str().to_owned();
        folder.push(".checkpoints");
        Self::new(folder.into(), interval)
    }

    fn path(&self, key: &str) -> PathBuf {
        let path = self.folder.join(format!("{key}.safetensors"));
        self.used.lock().expect("nothing panics under it").insert(path.clone());
        path
    }

    /// Removes this work's own checkpoints, and the folder if that empties it. What cannot be removed only takes room.
    pub fn clear(self) {
        // A run that was killed while it saved leaves its draft.
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let drafts =
            files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b".tmp")).map(|file| file.path());
        self.used.into_inner().into_iter().flatten().chain(drafts).for_each(|path| drop(std::fs::remove_file(path)));
        let _ = std::fs::remove_dir(&self.folder);
    }
}

fn decode(bytes: &[u8]) -> Option<Checkpoint> {
    let (tensors, header) = (SafeTensors::deserialize(bytes).ok()?, SafeTensors::read_metadata(bytes).ok()?.1);
    let notes =
        header.metadata().as_ref().filter(|notes| notes.get("checkpoint").is_some_and(|version| version == VERSION))?;
    let array = |number: usize| {
        let tensor = tensors.tensor(&number.to_string()).ok().filter(|tensor| tensor.dtype() == Dtype::F32)?;
        Some(tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    };
    Some(Checkpoint {
        step: notes.get("step")?.parse().ok()?,
        arrays: (0..tensors.len()).map(array).collect::<Option<_>>()?,
    })
}

impl Store for CheckpointFolder {
    fn load(&self, key: &str) -> Result<Option<Checkpoint>, StoreError> {
        let path = self.path(key);
        let unread =
            || Problem::invalid("it is no checkpoint that this release wrote", "delete it to start that work again");
        let read = || std::fs::read(&path).map_err(Problem::from).and_then(|bytes| decode(&bytes).ok_or_else(unread));
        Ok(path.exists().then(read).transpose().map_err(|problem| problem.in_file(&path))?)
    }

    fn save(&self, key: &str, Checkpoint { step, arrays }: &Checkpoint) -> Result<(), StoreError> {
        std::fs::create_dir_all(&self.folder).map_err(|error| Problem::Write(error).in_file(&self.folder))?;
        let bytes: Vec<Vec<u8>> =
            arrays.iter().map(|values| values.iter().flat_map(|value| value.to_le_bytes()).collect()).collect();
        let views = bytes
            .iter()
            .map(|bytes| TensorView::new(Dtype::F32, vec![bytes.len() / 4], bytes))
            .collect::<Result<Vec<_>, _>>()?;
        let notes =
            HashMap::from([("checkpoint".to_owned(), VERSION.to_owned()), ("step".to_owned(), step.to_string())]);
        let file =
            serialize(views.into_iter().enumerate().map(|(number, view)| (number.to_string(), view)), Some(notes))?;
        Ok(write_bytes(&self.path(key), &[], &file)?)
    }

    fn interval(&self) -> Duration {
        self.interval
    }
}
