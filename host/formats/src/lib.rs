//! Files to [`weightspill_model::Model`] and [`weightspill_model::Table`], and back. Nothing else parses bytes.

mod array;
mod bare;
mod data_file;
mod delimited;
mod error;
mod layers;
mod liblinear;
mod libsvm;
pub mod limits;
mod model_file;
mod model_text;
mod npy;
mod npz;
mod onnx;
mod output;
mod safetensors;
mod sparse_text;

pub use data_file::read_table;
pub use error::{FileError, Problem};
pub use model_file::{Format, ModelFile, read_model};
pub use output::write_npy;
