//! Ways of counting, behind one interface.

mod range;

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::cuda::Context;
use crate::cupti::totals::{Counters, Evaluator, Totals};
use crate::error::Result;

/// One way of counting on one chip.
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    fn catalog(&self) -> &Catalog;

    /// Claims the hardware for metrics that fit one pass.
    fn open(&self, target: Target, metrics: &[String]) -> Result<Box<dyn Collector>>;
}

/// Whose work is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Context(Context),
}

impl Target {
    pub fn context(self) -> Option<Context> {
        match self {
            Self::Context(context) => Some(context),
        }
    }
}

/// Configured hardware that cuts time into intervals. Dropping it frees the hardware.
///
/// The calls go `(begin end)* collect`, over and over. After an error only dropping is left.
pub trait Collector: Send {
    /// How many intervals fit between two collections.
    fn capacity(&self) -> usize;

    fn begin(&mut self) -> Result<()>;

    fn end(&mut self) -> Result<()>;

    /// Fetches the ended intervals, which can be read until the next one begins.
    fn collect(&mut self) -> Result<()>;

    fn interval(&self, index: usize) -> Counters<'_>;

    fn new_totals(&self) -> Result<Totals>;

    fn evaluator(&self) -> &Evaluator;

    /// Frees what can be freed without touching a context that no longer exists.
    fn abandon(self: Box<Self>);
}

pub fn for_chip(chip: &str) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(range::RangeBackend::new(chip)?))
}
