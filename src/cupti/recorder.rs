//! What CUPTI's two ways of recording ranges have in common.

use super::Image;
use super::totals::Counters;
use crate::error::Result;

/// Owns the GPU's counters until it is dropped. The calls go `start (push pop)* stop`.
///
/// Once its context is destroyed, every call may crash, the destructor's too: keep it for good.
pub trait Recorder: Send {
    /// Discards the decoded ranges: decoding on top of them would average the two.
    fn start(&mut self) -> Result<()>;

    /// Ranges need distinct numbers, or CUPTI merges them.
    fn push(&mut self, number: usize) -> Result<()>;

    fn pop(&mut self) -> Result<()>;

    /// Stops and decodes the `expected` ranges.
    fn stop(&mut self, expected: usize) -> Result<()>;

    fn data(&self) -> &RangeData;
}

/// The image that CUPTI decodes ranges into.
pub struct RangeData {
    pub(super) image: Image,
    blank: Image,
    pub(super) decoded: usize,
}

impl RangeData {
    pub(super) fn new(blank: Image) -> Self {
        Self { image: blank.clone(), blank, decoded: 0 }
    }

    pub(super) fn clear(&mut self) {
        self.image.restore(&self.blank);
        self.decoded = 0;
    }

    pub fn range(&self, index: usize) -> Counters<'_> {
        assert!(index < self.decoded, "range {index} has not been decoded");
        Counters { image: &self.image, index }
    }
}
