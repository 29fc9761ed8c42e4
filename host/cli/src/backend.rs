use anyhow::Result;
use clap::ValueEnum;
use weightspill_learn::Backend;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum BackendChoice {
    /// A GPU if this program was built for one and finds it, and otherwise the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
    Metal,
}

impl BackendChoice {
    /// `is_exact` asks a GPU for all of single precision.
    pub fn open(self, is_exact: bool) -> Result<Backend> {
        Ok(match self {
            Self::Auto => Backend::cuda(is_exact).or_else(|_| Backend::metal()).unwrap_or(Backend::CPU),
            Self::Cpu => Backend::CPU,
            Self::Cuda => Backend::cuda(is_exact)?,
            Self::Metal => Backend::metal()?,
        })
    }
}
