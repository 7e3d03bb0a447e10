//! Changes which pages are resident, and never what they hold.

use std::ffi::c_void;
use std::ops::Range;

/// Shorter runs are left alone: they are ordinary variables, not tables.
const SHORTEST_RUN_BYTES: usize = 64 << 10;

/// The kernel locks the address space for a step, and longer ones starve other threads' `mmap`.
const POPULATING_STEP_BYTES: usize = 8 << 10;

pub(super) fn page_size() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Takes the page faults that writes to the range would, last page first, while that is wanted.
/// Does nothing before Linux 5.14.
pub fn populate_backwards(range: Range<usize>, is_wanted: impl Fn() -> bool) {
    let step = POPULATING_STEP_BYTES.max(page_size());
    for index in (range.start.div_ceil(step)..range.end / step).rev() {
        let address = (index * step) as *mut c_void;
        // SAFETY: it changes no contents, and fails where the range is no longer mapped.
        if !is_wanted() || unsafe { libc::madvise(address, step, libc::MADV_POPULATE_WRITE) } != 0 {
            return;
        }
    }
}

/// Drops long runs of resident pages that are all zero. They read as zero afterwards too.
///
/// # Safety
/// `range` is private anonymous memory that no other thread writes during the call.
pub unsafe fn drop_zero_pages(range: Range<usize>) {
    let page = page_size();
    let start = range.start.next_multiple_of(page);
    let mut resident = vec![0; range.end.saturating_sub(start) / page];
    let length = resident.len() * page;
    // SAFETY: the range is mapped, and the vector has a byte for each of its pages.
    if unsafe { libc::mincore(start as *mut c_void, length, resident.as_mut_ptr()) } != 0 {
        return;
    }
    let zeros = vec![0_u8; page];
    let is_zero = |(index, state): (usize, &u8)| {
        let address = (start + index * page) as *const u8;
        // SAFETY: the page is mapped, and nobody writes to it.
        state & 1 != 0 && unsafe { std::slice::from_raw_parts(address, page) } == zeros
    };
    let zero_pages: Vec<bool> = resident.iter().enumerate().map(is_zero).collect();
    let mut address = start;
    for run in zero_pages.chunk_by(|left, right| left == right) {
        let bytes = run.len() * page;
        if run[0] && bytes >= SHORTEST_RUN_BYTES {
            // SAFETY: anonymous pages come back as zeros, which is what these hold.
            unsafe { libc::madvise(address as *mut c_void, bytes, libc::MADV_DONTNEED) };
        }
        address += bytes;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const MIB: usize = 1 << 20;

    fn is_resident(address: usize) -> bool {
        let mut state = 0;
        // SAFETY: the address is a mapped page's, and one page needs one byte.
        assert_eq!(unsafe { libc::mincore(address as *mut c_void, 1, &mut state) }, 0);
        state & 1 != 0
    }

    #[test]
    fn populating_begins_at_the_end_stops_when_told_and_keeps_contents() {
        // SAFETY: the range is empty.
        if unsafe { libc::madvise(std::ptr::null_mut(), 0, libc::MADV_POPULATE_WRITE) } != 0 {
            let notice = b"skipped: this kernel cannot populate pages\n";
            return std::io::stderr().write_all(notice).unwrap();
        }
        let mut memory = vec![0_u8; 64 * MIB];
        memory[48 * MIB] = 7;
        let start = (memory.as_ptr() as usize).next_multiple_of(MIB);
        populate_backwards(start..start + 62 * MIB, || !is_resident(start + 32 * MIB));
        assert!(is_resident(start + 32 * MIB) && is_resident(start + 56 * MIB));
        assert!(!is_resident(start + 8 * MIB));
        assert_eq!(std::mem::take(&mut memory[48 * MIB]), 7);
        assert!(memory == vec![0; 64 * MIB]);
    }

    #[test]
    fn zero_pages_leave_and_contents_stay() {
        let mut memory = vec![1_u8; 64 * MIB];
        memory[MIB..63 * MIB].fill(0);
        memory[32 * MIB] = 7;
        let expected = memory.clone();
        let start = (memory.as_ptr() as usize).next_multiple_of(MIB);
        assert!(is_resident(start + 8 * MIB));
        // SAFETY: an allocation of this size is an anonymous mapping, and is ours alone.
        unsafe { drop_zero_pages(start..start + 62 * MIB) };
        assert!(!is_resident(start + 8 * MIB));
        assert!(memory == expected);
    }
}
