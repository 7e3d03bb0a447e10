//! Returns memory that holds only zeros to the kernel.

use std::ffi::c_void;
use std::ops::Range;

/// Shorter runs are left alone: they are ordinary variables, not tables.
const SHORTEST_RUN_BYTES: usize = 64 << 10;

pub(super) fn page_size() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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
    use super::*;

    #[test]
    fn zero_pages_leave_and_contents_stay() {
        const MIB: usize = 1 << 20;
        let mut memory = vec![1_u8; 64 * MIB];
        memory[MIB..63 * MIB].fill(0);
        memory[32 * MIB] = 7;
        let expected = memory.clone();
        let start = (memory.as_ptr() as usize).next_multiple_of(MIB);
        let is_resident = |address: usize| {
            let mut state = 0;
            // SAFETY: the address is a mapped page's, and one page needs one byte.
            assert_eq!(unsafe { libc::mincore(address as *mut c_void, 1, &mut state) }, 0);
            state & 1 != 0
        };
        assert!(is_resident(start + 8 * MIB));
        // SAFETY: an allocation of this size is an anonymous mapping, and is ours alone.
        unsafe { drop_zero_pages(start..start + 62 * MIB) };
        assert!(!is_resident(start + 8 * MIB));
        assert!(memory == expected);
    }
}
