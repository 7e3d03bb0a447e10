//! The opaque buffers in which CUPTI keeps configurations and counter data.

use crate::error::Result;

/// Room for a range's name in the counter data images that we lay out.
pub(super) const RANGE_NAME_BYTES: u32 = 16;

/// An 8-byte aligned buffer whose address stays the same when it moves.
#[derive(Clone, PartialEq)]
pub struct Image {
    words: Vec<u64>,
    size: usize,
}

impl Image {
    pub(super) fn zeroed(size: usize) -> Self {
        Self { words: vec![0; size.div_ceil(size_of::<u64>())], size }
    }

    /// Asks `copy` for the size with a null buffer, and then for the contents.
    pub(super) fn fetch(copy: impl Fn(*mut u8, usize) -> Result<usize>) -> Result<Self> {
        let mut image = Self::zeroed(copy(std::ptr::null_mut(), 0)?);
        copy(image.as_mut_ptr(), image.size())?;
        Ok(image)
    }

    pub(super) fn from_words(words: &[u64]) -> Self {
        Self { words: words.to_vec(), size: size_of_val(words) }
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn as_ptr(&self) -> *const u8 {
        self.words.as_ptr().cast()
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.words.as_mut_ptr().cast()
    }

    /// Copies an image of the same size in place, which is faster than having CUPTI clear it.
    pub(super) fn restore(&mut self, blank: &Self) {
        self.words.copy_from_slice(&blank.words);
    }
}

/// The raw counters of one range or sample.
#[derive(Clone, Copy)]
pub struct Counters<'a> {
    pub(super) image: &'a Image,
    pub(super) index: usize,
}
