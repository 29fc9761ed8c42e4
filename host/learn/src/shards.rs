//! Work cut into repeatable shards, each kept under a hash of everything that affects it.

use std::time::Instant;

use rayon::prelude::*;
use weightspill_model::checkpoint::{Checkpoint, Forgetful, Store};
use weightspill_model::progress::Progress;

use crate::{Error, Result};

/// Other machines that see the same store.
pub trait Cluster: Sync {
    /// Returns once the store holds each of these keys. `make` does one of them here, and saves it.
    fn complete(&self, keys: &[&str], store: &dyn Store, make: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Shards<'a> {
    pub store: &'a dyn Store,
    /// Whether even quick work is saved.
    pub keeps_all: bool,
    pub cluster: Option<&'a dyn Cluster>,
}

/// Does the items in a few long queues, since a thread that waits within one would otherwise start on every other.
pub(crate) fn in_queues<T: Sync, R: Send>(
    items: &[T],
    at_once: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let length = items.len().div_ceil(at_once.clamp(1, rayon::current_num_threads())).max(1);
    let queues = items.par_chunks(length).map(|queue| queue.iter().map(&work).collect());
    Ok(queues.collect::<Result<Vec<Vec<R>>>>()?.into_iter().flatten().collect())
}

impl<'a> Shards<'a> {
    pub const FORGETFUL: Shards<'static> = Shards::local(&Forgetful);

    pub const fn local(store: &'a dyn Store) -> Self {
        Self { store, keeps_all: false, cluster: None }
    }

    /// A shard's arrays: from the store if it has them, and otherwise from `work`.
    pub fn one(&self, key: &str, work: impl FnOnce() -> Result<Vec<Vec<f32>>>) -> Result<Vec<Vec<f32>>> {
        if let Some(saved) = self.store.load(key).map_err(Error::Store)? {
            return Ok(saved.arrays);
        }
        let began = Instant::now();
        let done = Checkpoint { step: 0, arrays: work()? };
        if self.keeps_all || self.store.is_due(began.elapsed(), true) {
            self.store.save(key, &done).map_err(Error::Store)?;
        }
        Ok(done.arrays)
    }

    /// Each shard's arrays, with at most `at_once` of them under way here.
    pub fn all(
        &self,
        keys: &[String],
        at_once: usize,
        work: &(dyn Fn(usize) -> Result<Vec<Vec<f32>>> + Sync),
    ) -> Result<Vec<Vec<Vec<f32>>>> {
        let progress = Progress::start("shards", keys.len() as u64);
        let one = |shard: usize| self.one(&keys[shard], || work(shard)).inspect(|_| progress.advance(1));
        if let Some(cluster) = self.cluster {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            cluster.complete(&keys, self.store, &|shard| one(shard).map(drop))?;
        }
        in_queues(&Vec::from_iter(0..keys.len()), at_once, |&shard| one(shard))
    }
}
