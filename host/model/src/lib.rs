//! Models and data sets as weightspill holds them, whatever file they came from. No parsers.

mod bind;
mod body;
mod change;
pub mod checkpoint;
mod dataset;
pub mod formulas;
pub mod graph;
mod image;
mod layer;
mod model;
pub mod progress;
mod storage;
mod table;
mod vectors;
mod written;

pub use bind::{
    BindError, Binding, Problem as BindProblem, Windows, bind_inputs, bind_labelled, find_class, stand_in_for,
};
pub use body::{Body, KernelMachine, Network};
pub use change::{Change, Grid, Trained};
pub use dataset::{BLOCK_ROWS, Dataset, Labels};
pub use image::{ImageShape, Picture};
pub use layer::Layer;
pub use model::{Input, InputKind, Model, Task};
pub use storage::Storage;
pub use table::{Cell, Segment, Table};
pub use vectors::vectorised;
pub use weightspill_core::model::Link;
pub use written::{Written, WrittenKind};
