use sha2::{Digest, Sha256};
use weightspill_model::graph::Graph;

/// A hash of everything that affects some work, to keep its checkpoints under.
#[derive(Clone)]
pub struct Key(Sha256);

impl Key {
    pub fn new(kind: &str) -> Self {
        Self(Sha256::new_with_prefix(kind))
    }

    pub fn with<T: bytemuck::NoUninit>(self, values: &[T]) -> Self {
        Self(
            self.0
                .chain_update((values.len() as u64).to_le_bytes())
                .chain_update(bytemuck::cast_slice::<T, u8>(values)),
        )
    }

    /// Its wiring, shapes and values.
    pub fn with_graph(self, graph: &Graph) -> Self {
        graph.nodes.iter().enumerate().fold(self, |key, (id, node)| {
            let numbers: Vec<u64> = node.inputs.iter().chain(&node.shape).map(|&number| number as u64).collect();
            let key = key.with(node.op.name().as_bytes()).with(&numbers).with(&node.finish.clamp);
            key.with(graph.constant(id).map_or(&[][..], |constant| &constant.values))
        })
    }

    pub fn finish(self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.0.finalize().as_chunks().0[0]))
    }
}
