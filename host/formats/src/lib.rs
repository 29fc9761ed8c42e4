//! Files to [`weightspill_model::Model`] and [`weightspill_model::Table`], and back. Nothing else parses bytes.

mod array;
mod bare;
mod c_source;
mod data_file;
mod delimited;
mod emlearn;
mod error;
mod firmware;
mod guard;
mod idx;
mod images;
mod keras;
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
mod parquet;
mod safetensors;
mod sparse_text;
mod stream;
mod tflite;
mod written;

pub use data_file::read_tables;
pub use error::{FileError, Problem};
pub use model_file::{Format, FoundModel, ModelFile, read_models};
pub use onnx::writer::ReluStack;
pub use output::{check_output, write_bytes, write_npy, write_onnx};
