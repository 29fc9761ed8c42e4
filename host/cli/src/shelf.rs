//! Tables that have been read and will be wanted again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use weightspill_formats::{FileError, read_tables};
use weightspill_model::Table;

type Kept = HashMap<Vec<PathBuf>, Arc<Vec<Table>>>;

#[derive(Default)]
pub struct Shelf {
    kept: Mutex<Kept>,
    is_shared: AtomicBool,
}

impl Shelf {
    /// From now on every table stays, since several models take the same rows.
    pub fn share(&self) {
        self.is_shared.store(true, Relaxed);
    }

    /// Keeps tables for the next read of their files.
    pub fn put(&self, paths: &[PathBuf], tables: Vec<Table>) {
        self.kept().insert(paths.to_vec(), tables.into());
    }

    /// As [`read_tables`].
    pub fn read(&self, paths: &[PathBuf], features: usize, arrays: &[&str]) -> Result<Vec<Table>, FileError> {
        let is_shared = self.is_shared.load(Relaxed);
        let kept = if is_shared { self.kept().get(paths).cloned() } else { self.kept().remove(paths) };
        // Sparse files and images are read to suit the model.
        let is_suited = |table: &Table| {
            table.feature_count == Some(features) || !(table.sparse || paths.iter().any(|path| path.is_dir()))
        };
        if let Some(tables) = kept.filter(|tables| tables.iter().all(is_suited)) {
            return Ok(Arc::unwrap_or_clone(tables));
        }
        // No lock is held meanwhile: a thread that waits on a reader's others may start on the next model.
        let tables = read_tables(paths, features, arrays)?;
        if is_shared {
            self.put(paths, tables.clone());
        }
        Ok(tables)
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
