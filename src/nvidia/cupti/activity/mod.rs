//! CUPTI's records of what the GPU did, and when.

mod busy_time;
mod overlap;
mod record;
pub mod serial;

use std::collections::VecDeque;
use std::ptr;
use std::time::Duration;

pub use busy_time::BusyTime;
use overlap::Overlaps;
use parking_lot::{Condvar, Mutex, RwLock};
pub use record::*;

use super::Cupti;
use super::claim::{Claim, Method};
use crate::constants::{
    CUpti_ActivityKind as Kind, CUpti_ActivityThreadIdType,
    CUpti_ActivityUnifiedMemoryCounterKind as Paging,
    CUpti_ActivityUnifiedMemoryCounterScope as Scope, CUptiResult,
};
use crate::error::{ErrorKind, Result};
use crate::nvidia::sys::activity::*;
use crate::nvidia::sys::cuda::CUcontext;
use crate::nvidia::sys::{Roomy, call, release};
use crate::os::process;

/// The kind of kernel tracing that runs kernels one at a time.
const SERIAL: Kind = Kind::CUPTI_ACTIVITY_KIND_KERNEL;

/// 1 MiB, or about 5,000 kernels. Each launching thread has one.
const BUFFER_WORDS: usize = 1 << 17;

/// With this many full buffers, the program waits up to `WRITER_WAIT` for the writer.
const MOST_WAITING: usize = 24;
const WRITER_WAIT: Duration = Duration::from_secs(1);

/// Records as CUPTI wrote them.
struct Buffer {
    words: Vec<u64>,
    filled_bytes: usize,
}

struct Buffers {
    with_cupti: Vec<Vec<u64>>,
    full: VecDeque<Buffer>,
    has_writer: bool,
    /// How many buffers CUPTI has handed back.
    delivered: u64,
}

static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers {
    with_cupti: Vec::new(),
    full: VecDeque::new(),
    has_writer: false,
    delivered: 0,
});
static TAKEN: Condvar = Condvar::new();
/// Held from when concurrent kernels are first traced until all kinds are disabled.
static KERNEL_CLAIM: Mutex<Option<Claim>> = Mutex::new(None);

/// Whether the registered buffer callbacks are still ours. `while_ours` holds the read lock.
static IS_OURS: RwLock<bool> = RwLock::new(false);
/// The kinds that we have enabled.
static KINDS: Mutex<Vec<Kind>> = Mutex::new(Vec::new());

/// Skips `action` if another tool has taken over the activity API, so as not to disturb that tool.
fn while_ours(action: impl FnOnce(&Api) -> Result<()>) -> Result<()> {
    let is_ours = IS_OURS.read();
    if *is_ours { action(&Cupti::get()?.activity) } else { Ok(()) }
}

/// CUPTI has no query for this, but refuses to enable serial kernel tracing beside concurrent. Call
/// it only before the first kernel.
fn are_concurrent_kernels_traced(api: &Api) -> bool {
    let enabled = switch(api, SERIAL, true).map(|()| release(|| switch(api, SERIAL, false)));
    enabled.is_err_and(|error| error.is(CUptiResult::CUPTI_ERROR_NOT_COMPATIBLE))
}

/// Ends our tracing and flushes our buffers, which another tool would mistake for its own.
pub fn give_way() {
    let mut is_ours = IS_OURS.write();
    if let (true, Ok(Cupti { activity: api, .. })) = (std::mem::take(&mut *is_ours), Cupti::get()) {
        disable_all(api);
        release(|| flush(api, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32));
        set_thread_id_type(api, CUpti_ActivityThreadIdType::CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
    }
}

fn switch(api: &Api, kind: Kind, is_on: bool) -> Result<()> {
    // SAFETY: no pointers.
    unsafe {
        if is_on {
            call!(api, cuptiActivityEnable(kind))
        } else {
            call!(api, cuptiActivityDisable(kind))
        }
    }
}

fn disable_all(api: &Api) {
    std::mem::take(&mut *KINDS.lock())
        .into_iter()
        .for_each(|it| release(|| switch(api, it, false)));
    *KERNEL_CLAIM.lock() = None;
}

/// From 13.3, CUPTI refuses this once a tool has allowed several subscribers.
fn set_thread_id_type(api: &Api, kind: CUpti_ActivityThreadIdType) {
    // SAFETY: no pointers.
    if let Err(error) = unsafe { call!(api, cuptiSetThreadIdType(kind)) } {
        log::debug!("threads keep the numbers that CUPTI gives them: {error}");
    }
}

/// Nanoseconds, on the clock of the records.
pub fn now() -> Result<u64> {
    let mut time = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(Cupti::get()?.activity, cuptiGetTimestamp(&mut time)) }?;
    Ok(time)
}

/// Flushes all of CUPTI's buffers. Records of work that is still in flight then lack their times.
pub fn flush_all() -> Result<()> {
    while_ours(|api| flush(api, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32))
}

/// Flushes the buffers whose work has all ended.
pub fn flush_finished() -> Result<()> {
    while_ours(|api| flush(api, 0))
}

/// As `flush_finished`. Returns false if work in flight has kept every buffer back.
pub fn try_to_flush() -> Result<bool> {
    let before = deliveries();
    flush_finished()?;
    Ok(deliveries() != before || !has_buffers_out())
}

/// Grows with each buffer that CUPTI delivers, in a flush or because it is full.
pub fn deliveries() -> u64 {
    BUFFERS.lock().delivered
}

/// After `flush_all`, this means that buffers of ours have gone to a tool that we did not notice.
pub fn has_buffers_out() -> bool {
    !BUFFERS.lock().with_cupti.is_empty()
}

/// Whether records are waiting for [`Tracing::read`]. Unread records pile up.
pub fn has_buffer() -> bool {
    !BUFFERS.lock().full.is_empty()
}

fn flush(api: &Api, flags: u32) -> Result<()> {
    // SAFETY: no pointers.
    unsafe { call!(api, cuptiActivityFlushAll(flags)) }
}

unsafe extern "C" fn buffer_requested(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let mut words = vec![0_u64; BUFFER_WORDS];
    // SAFETY: CUPTI passes three live outputs, and we keep the memory until it comes back.
    unsafe {
        (*buffer, *size, *max_records) = (words.as_mut_ptr().cast(), size_of_val(&*words), 0);
    }
    if process::is_forked_child() {
        return std::mem::forget(words);
    }
    let mut buffers = BUFFERS.lock();
    let is_behind =
        |buffers: &mut Buffers| buffers.has_writer && buffers.full.len() >= MOST_WAITING;
    TAKEN.wait_while_for(&mut buffers, is_behind, WRITER_WAIT);
    buffers.with_cupti.push(words);
}

unsafe extern "C" fn buffer_completed(
    _: CUcontext,
    _: u32,
    buffer: *mut u8,
    _: usize,
    filled_bytes: usize,
) {
    if process::is_forked_child() {
        return;
    }
    let mut buffers = BUFFERS.lock();
    // The buffer may belong to a tool that traced before us.
    let is_this = |words: &Vec<u64>| words.as_ptr().addr() == buffer.addr();
    if let Some(index) = buffers.with_cupti.iter().position(is_this) {
        let words = buffers.with_cupti.swap_remove(index);
        buffers.delivered += 1;
        buffers.full.extend((filled_bytes > 0).then_some(Buffer { words, filled_bytes }));
    }
}

/// Has CUPTI record some kinds of activity, until it is dropped. There is one at a time.
#[derive(Default)]
pub struct Tracing {
    overlaps: Overlaps,
    dropped: usize,
    /// Kernels and copies that were still running at a forced flush, and so have no times.
    pub unfinished: u64,
}

impl Tracing {
    pub fn begin() -> Result<Self> {
        let mut is_ours = IS_OURS.write();
        // SAFETY: the callbacks have the types that CUPTI asks for.
        unsafe {
            call!(
                Cupti::get()?.activity,
                cuptiActivityRegisterCallbacks(buffer_requested, buffer_completed)
            )
        }?;
        *is_ours = true;
        drop(is_ours);
        let tracing = Self::default();
        BUFFERS.lock().full.clear();
        take_dropped().map(|_| tracing)
    }

    /// `begin` for the injection hook. Fails if the program is already tracing kernels itself.
    pub fn begin_unless_taken() -> Result<Self> {
        if are_concurrent_kernels_traced(&Cupti::get()?.activity) {
            super::other_tracer::note_presence();
            return Err(ErrorKind::OtherTracer.because("the program has a CUPTI tracer of its own"));
        }
        Self::begin()
    }

    /// Whether another tool has taken CUPTI's records over since `begin`.
    pub fn has_given_way(&self) -> bool {
        !*IS_OURS.read()
    }

    /// Refuses to trace concurrent kernels beside exact counters, with `OtherControl`.
    pub fn enable(&mut self, kind: Kind) -> Result<()> {
        while_ours(|api| {
            let is_concurrent = kind == Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
            let claim =
                is_concurrent.then(|| Claim::take(Method::ConcurrentTracing)).transpose()?;
            switch(api, kind, true)?;
            KINDS.lock().push(kind);
            if is_concurrent {
                *KERNEL_CLAIM.lock() = claim;
            }
            Ok(())
        })
    }

    pub fn with(mut self, kinds: &[Kind]) -> Result<Self> {
        kinds.iter().try_for_each(|&kind| self.enable(kind)).map(|()| self)
    }

    /// Traces these kinds and no others from now on.
    pub fn change_to(&mut self, kinds: &[Kind]) -> Result<()> {
        let old = KINDS.lock().clone();
        for &kind in old.iter().filter(|kind| !kinds.contains(kind)) {
            while_ours(|api| switch(api, kind, false))?;
            KINDS.lock().retain(|&known| known != kind);
            KERNEL_CLAIM.lock().take_if(|_| kind == Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
        }
        kinds.iter().filter(|kind| !old.contains(kind)).try_for_each(|&kind| self.enable(kind))
    }

    /// Changes between concurrent and serial kernel tracing. The serial kind adds no instructions.
    /// Exact counters stay shut out, as the change back may come at any time.
    pub fn serialize_kernels(&mut self, is_serial: bool) -> Result<()> {
        let concurrent = Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        let (old, new) = if is_serial { (concurrent, SERIAL) } else { (SERIAL, concurrent) };
        while_ours(|api| {
            let mut kinds = KINDS.lock();
            if let Some(index) = kinds.iter().position(|&kind| kind == old) {
                switch(api, old, false)?;
                kinds.swap_remove(index);
            }
            if !kinds.contains(&new) {
                switch(api, new, true)?;
                kinds.push(new);
            }
            Ok(())
        })
    }

    /// For a writer thread that takes the buffers as they fill. The program waits if the writer
    /// falls behind, and records carry Linux's thread ids.
    pub fn for_a_writer(&mut self) -> Result<()> {
        BUFFERS.lock().has_writer = true;
        let system = CUpti_ActivityThreadIdType::CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
        set_thread_id_type(&Cupti::get()?.activity, system);
        Ok(())
    }

    /// Traces page faults and migrations.
    pub fn enable_unified_memory(&mut self) -> Result<()> {
        let counters = [
            Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
            Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
            Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD,
            Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT,
            Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT,
        ]
        .map(|kind| CUpti_ActivityUnifiedMemoryCounterConfig {
            scope: Scope::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
            kind,
            deviceId: 0,
            enable: 1,
        });
        let (count, mut counters) = (counters.len() as u32, Roomy::new(&counters));
        // SAFETY: the array has that many.
        while_ours(|api| unsafe {
            call!(api, cuptiActivityConfigureUnifiedMemoryCounter(counters.as_mut_ptr(), count))
        })?;
        self.enable(Kind::CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
    }

    pub fn disable(&mut self) {
        let _ = while_ours(|api| {
            disable_all(api);
            Ok(())
        });
    }

    /// Gives `take` the records that CUPTI has delivered, in batches that are sorted by their
    /// starts. Then fails if any record has been lost since `begin`.
    pub fn read(&mut self, mut take: impl FnMut(Vec<Record>)) -> Result<()> {
        loop {
            let mut buffers = BUFFERS.lock();
            // A writer may be far behind, and decoded records are several times as large.
            let count = buffers.full.len().min(if buffers.has_writer { 1 } else { usize::MAX });
            let batch = Vec::from_iter(buffers.full.drain(..count));
            drop(buffers);
            if batch.is_empty() {
                break;
            }
            TAKEN.notify_all();
            let mut records = Vec::new();
            for buffer in batch {
                self.unfinished += u64::from(buffer.decode(&mut records)?);
            }
            records.sort_by_key(|record| record.start);
            records.iter_mut().for_each(|record| self.overlaps.trim(record));
            self.unfinished += records.iter().filter(|it| it.is_unfinished()).count() as u64;
            take(records);
        }
        self.dropped += take_dropped()?;
        let loss = match self.dropped {
            0 if !self.has_given_way() => return Ok(()),
            0 => "the program started a CUPTI tracer of its own, and cuptie made way for it".into(),
            dropped => format!("CUPTI dropped {dropped} activity records"),
        };
        Err(ErrorKind::DataLost.because(loss))
    }
}

/// How many records CUPTI has dropped since the last call.
fn take_dropped() -> Result<usize> {
    let mut dropped = 0;
    // SAFETY: no context means all, and the pointer is to a live integer.
    while_ours(|api| unsafe {
        call!(api, cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0, &mut dropped))
    })?;
    Ok(dropped)
}

impl Drop for Tracing {
    fn drop(&mut self) {
        BUFFERS.lock().has_writer = false;
        // Disabling restores every kernel that is loaded, which takes seconds with cuBLAS.
        if !process::is_settling() {
            self.disable();
        }
    }
}

impl Buffer {
    /// Appends the records of the kinds that we know. Returns whether the last record is
    /// incomplete, as a forced flush can deliver.
    fn decode(mut self, records: &mut Vec<Record>) -> Result<bool> {
        let (api, bytes) = (&Cupti::get()?.activity, self.words.as_mut_ptr().cast());
        let mut raw = ptr::null_mut();
        loop {
            // SAFETY: CUPTI filled this much of the buffer, and `raw` is null or its last answer.
            match unsafe {
                call!(api, cuptiActivityGetNextRecord(bytes, self.filled_bytes, &mut raw))
            } {
                Err(error) if error.is(CUptiResult::CUPTI_ERROR_MAX_LIMIT_REACHED) => {
                    return Ok(false);
                }
                Err(error) if error.is(CUptiResult::CUPTI_ERROR_INVALID_KIND) => return Ok(true),
                next => next?,
            }
            // SAFETY: it points to a whole record.
            records.extend(unsafe { Record::decode(raw) });
        }
    }
}
