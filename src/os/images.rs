//! The shared objects that are loaded in this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Image {
    pub path: PathBuf,
    pub code: Vec<Range<usize>>,
    /// Its zero-initialised data (`.bss`).
    pub zeroed_data: Range<usize>,
}

/// The first loaded object called `STEM.so*`, or `STEM-HASH.so*` as in Python wheels.
pub fn find(stem: &str) -> Option<Image> {
    let mut search = Search { stem, found: None };
    // SAFETY: `visit` gets the `Search` that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}

struct Search<'a> {
    stem: &'a str,
    found: Option<Image>,
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the C library passes a valid description, and `find` a `Search`.
    let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
    // SAFETY: the name is a C string, empty for the main program.
    let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes();
    let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let suffix = file.strip_prefix(search.stem.as_bytes());
    if !suffix.is_some_and(|suffix| suffix.starts_with(b".so") || suffix.starts_with(b"-")) {
        return 0;
    }
    let mut image =
        Image { path: OsStr::from_bytes(path).into(), code: Vec::new(), zeroed_data: 0..0 };
    // SAFETY: the object has this many program headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    for segment in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
        let start = (info.dlpi_addr + segment.p_vaddr) as usize;
        let end = start + segment.p_memsz as usize;
        if segment.p_flags & libc::PF_X != 0 {
            image.code.push(start..end);
        } else if segment.p_memsz > segment.p_filesz {
            image.zeroed_data = start + segment.p_filesz as usize..end;
        }
    }
    search.found = Some(image);
    1
}
