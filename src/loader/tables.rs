//! Makes a library cheaper to load whose initialisers fill large tables, mostly with zeros.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::os::thread::Thread;
use crate::os::{images, memory};

const POLL_EVERY: Duration = Duration::from_micros(100);

/// Runs `open`, while another thread takes a share of its page faults, and then drops the pages
/// of zeros. That thread must not need the dynamic linker, whose lock `open` holds.
///
/// # Safety
/// `open` loads the object called `stem` for the first time, so nobody uses it yet.
pub unsafe fn load<T, E>(stem: &'static str, open: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let is_open = Arc::new(AtomicBool::new(false));
    let shared = Arc::clone(&is_open);
    let helper = Thread::spawn(move || populate_once_mapped(stem, &shared));
    let library = open();
    is_open.store(true, Ordering::Relaxed);
    helper.into_iter().for_each(Thread::join);
    if let (Ok(_), Some(image)) = (&library, images::find(stem)) {
        // SAFETY: this is its `.bss`, which nobody uses yet.
        unsafe { drop_zero_pages_in_halves(image.zeroed_data) };
    }
    library
}

fn populate_once_mapped(stem: &str, is_open: &AtomicBool) {
    let is_wanted = || !is_open.load(Ordering::Relaxed);
    while is_wanted() {
        if let Some(image) = images::find(stem) {
            // From the end, so that it and the initialisers do not fault on the same pages.
            return memory::populate_backwards(image.zeroed_data, is_wanted);
        }
        std::thread::sleep(POLL_EVERY);
    }
}

/// # Safety
/// As for [`memory::drop_zero_pages`].
unsafe fn drop_zero_pages_in_halves(Range { start, end }: Range<usize>) {
    let middle = start.midpoint(end);
    // SAFETY: as the caller promises, since the helper is joined.
    let drop_in = |half| unsafe { memory::drop_zero_pages(half) };
    match Thread::spawn(move || drop_in(middle..end)) {
        Ok(helper) => {
            drop_in(start..middle);
            helper.join();
        }
        Err(_) => drop_in(start..end),
    }
}
