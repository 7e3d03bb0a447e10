//! The environment, read once.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use strum::{EnumString, VariantNames};

use crate::error::{Code, Result};

/// Launchers' variables for the node-local rank. Slurm's comes last, because an `mpirun`
/// inside an allocation passes the same value of it to every rank.
const LOCAL_RANK_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

/// When to take CUPTI's only subscriber slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Callbacks {
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum BackendChoice {
    #[default]
    Auto,
    Range,
    Profiler,
    Sampled,
}

#[derive(Debug)]
pub struct Config {
    pub backend: BackendChoice,
    pub chip: Option<String>,
    pub callbacks: Callbacks,
    pub papi_cuda_cupti: Option<PathBuf>,
    pub papi_cuda_root: Option<PathBuf>,
    pub cuda_home: Option<PathBuf>,
    /// An error only for those who ask for `:device=rank`.
    pub local_rank: Result<usize>,
}

impl Config {
    pub fn get() -> Result<&'static Self> {
        static CONFIG: LazyLock<Result<Config>> = LazyLock::new(Config::read);
        CONFIG.as_ref().map_err(Clone::clone)
    }

    fn read() -> Result<Self> {
        Ok(Self {
            backend: choice("CUPTIE_BACKEND")?,
            chip: text("CUPTIE_CHIP"),
            callbacks: choice("CUPTIE_CALLBACKS")?,
            papi_cuda_cupti: path("PAPI_CUDA_CUPTI"),
            papi_cuda_root: path("PAPI_CUDA_ROOT"),
            cuda_home: path("CUDA_HOME"),
            local_rank: local_rank(),
        })
    }
}

/// A variable's value without surrounding blanks. Empty means unset.
pub fn text(variable: &str) -> Option<String> {
    let value = std::env::var_os(variable)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn path(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable)?;
    (!value.is_empty()).then(|| value.into())
}

fn choice<T: Default + FromStr + VariantNames>(variable: &str) -> Result<T> {
    let Some(value) = text(variable) else {
        return Ok(T::default());
    };
    value.parse().map_err(|_| {
        let choices = T::VARIANTS.join(", ");
        Code::Invalid.because(format!("{variable} is {value:?}; set it to one of {choices}"))
    })
}

fn local_rank() -> Result<usize> {
    for variable in LOCAL_RANK_VARIABLES {
        if let Some(value) = text(variable) {
            return value.parse().map_err(|_| {
                Code::Invalid
                    .because(format!(":device=rank needs a rank, but {variable} is {value:?}"))
            });
        }
    }
    Ok(0)
}
