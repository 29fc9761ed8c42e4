//! The state of long work, kept so that it can go on after an interruption.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub step: u64,
    pub arrays: Vec<Vec<f32>>,
}

pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Checkpoints by key. A key is a hash of everything that affects the work, so none is ever stale.
pub trait Store: Sync {
    fn load(&self, key: &str) -> Result<Option<Checkpoint>, StoreError>;
    fn save(&self, key: &str, checkpoint: &Checkpoint) -> Result<(), StoreError>;
    /// How long work may run between saves.
    fn interval(&self) -> Duration;

    /// Whether work is due to be saved, this long after its last save. Finished work is saved unless it was quick.
    fn is_due(&self, unsaved: Duration, is_finished: bool) -> bool {
        unsaved >= self.interval() / if is_finished { 30 } else { 1 }
    }
}

/// Keeps nothing.
pub struct Forgetful;

impl Store for Forgetful {
    fn load(&self, _: &str) -> Result<Option<Checkpoint>, StoreError> {
        Ok(None)
    }

    fn save(&self, _: &str, _: &Checkpoint) -> Result<(), StoreError> {
        Ok(())
    }

    fn interval(&self) -> Duration {
        Duration::MAX
    }
}
