//! Takes CUPTI's buffers of records, and writes them to the process's trace.

use std::sync::Arc;

use super::chrome::Chrome;
use super::names::Names;
use super::piece::Piece;
use crate::constants::{CUpti_ActivityKind as Kind, CUptiResult};
use crate::error::{ErrorKind, Result};
use crate::nvidia::cupti::activity::{Activity, Overlaps, Tracing};
use crate::tools::inject::clock;
use crate::tools::inject::job::Outcome;
use crate::tools::inject::mailbox::Outbox;
use crate::tools::ledger::Notes;

/// An old CUPTI may lack some of them.
const OTHER_KINDS: [Kind; 8] = [
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
    Kind::CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
    Kind::CUPTI_ACTIVITY_KIND_MEMORY2,
    Kind::CUPTI_ACTIVITY_KIND_DRIVER,
    Kind::CUPTI_ACTIVITY_KIND_RUNTIME,
    Kind::CUPTI_ACTIVITY_KIND_OVERHEAD,
];

pub struct Writer {
    /// From `begin` to the end of the process.
    output: Option<Output>,
    pub chrome: Chrome,
    pub notes: Notes,
    awaits_unified_memory: bool,
    pub launches: u64,
    pub dropped: u64,
    unfinished: u64,
    overlaps: Overlaps,
}

struct Output {
    outbox: Arc<Outbox>,
    piece: Piece,
    /// A write has failed, and may have left half a line.
    is_cut_off: bool,
    tracing: Tracing,
}

impl Writer {
    pub fn new(origin: u64) -> Self {
        Self {
            output: None,
            chrome: Chrome::new(origin),
            notes: Notes::silent(),
            awaits_unified_memory: false,
            launches: 0,
            dropped: 0,
            unfinished: 0,
            overlaps: Overlaps::default(),
        }
    }

    pub fn begin(&mut self, outbox: Arc<Outbox>, is_on: bool) -> Result<()> {
        let mut tracing = Tracing::begin_unless_taken()?;
        let piece = Piece::create(outbox.trace_files()).map_err(|error| {
            ErrorKind::CallFailed.because(format!("cannot write a trace: {error}"))
        })?;
        clock::compare_with_cupti();
        tracing.for_a_writer()?;
        self.chrome.begin(outbox.process());
        self.output = Some(Output { outbox, piece, is_cut_off: false, tracing });
        self.switch(is_on)
    }

    pub fn switch(&mut self, is_on: bool) -> Result<()> {
        let Some(Output { tracing, .. }) = &mut self.output else { return Ok(()) };
        tracing.disable();
        if is_on {
            tracing.enable(Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)?;
            for kind in OTHER_KINDS {
                if let Err(error) = tracing.enable(kind) {
                    self.notes.add(format!("{kind} is not traced: {error}"));
                }
            }
        }
        self.awaits_unified_memory = is_on;
        self.try_unified_memory();
        Ok(())
    }

    /// CUPTI refuses this until `cuInit` returns, which is long before any managed allocation.
    pub fn try_unified_memory(&mut self) {
        let Some(output) = self.output.as_mut().filter(|_| self.awaits_unified_memory) else {
            return;
        };
        match output.tracing.enable_unified_memory() {
            Err(error) if error.is(CUptiResult::CUPTI_ERROR_NOT_READY) => return,
            Err(error) => self.notes.add(format!("unified memory is not traced: {error}")),
            Ok(()) => {}
        }
        self.awaits_unified_memory = false;
    }

    pub fn write(&mut self, names: &Names) -> Result<()> {
        let Some(output) = &mut self.output else { return Ok(()) };
        let mut records = Vec::new();
        loop {
            let text = &mut self.chrome.text;
            let written = if output.is_cut_off { Ok(()) } else { output.piece.append(text) };
            text.clear();
            if let Err(error) = written {
                output.is_cut_off = true;
                return Err(ErrorKind::CallFailed.because(error.to_string()));
            }
            let Some(buffer) = output.tracing.take_buffer() else { return Ok(()) };
            self.unfinished += u64::from(buffer.decode(&mut records)?);
            for mut record in records.drain(..) {
                (record.start, record.end) =
                    (clock::from_cupti(record.start), clock::from_cupti(record.end));
                names.correct(&mut record);
                self.overlaps.trim(&mut record);
                if record.end == 0 && record.activity.stream().is_some() {
                    self.unfinished += 1;
                } else {
                    self.launches += u64::from(matches!(record.activity, Activity::Kernel(..)));
                    self.chrome.record(&record);
                }
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.output.is_none()
    }

    pub fn keep_in_place(&mut self) {
        if self.output.as_mut().is_some_and(|output| output.piece.keep_in_place()) {
            self.save(false);
        }
    }

    /// Saves the outcome: the number of launches, and notes on what is missing.
    pub fn save(&mut self, is_finished: bool) {
        let Some(Output { outbox, tracing, .. }) = &self.output else { return };
        match tracing.take_dropped() {
            Ok(dropped) => self.dropped += dropped as u64,
            Err(error) => self.notes.add(format!("records may have been dropped: {error}")),
        }
        let mut outcome =
            Outcome { is_finished, notes: self.notes.to_vec(), ..outbox.new_outcome() };
        outcome.work.launches = self.launches;
        if self.dropped > 0 {
            outcome.notes.push(format!("{} records were dropped", self.dropped));
        }
        if self.unfinished > 0 {
            outcome.notes.push(format!(
                "{} kernels or copies had not ended, and are left out",
                self.unfinished
            ));
        }
        outbox.save(&outcome);
    }

    pub fn finish(&mut self) {
        if self.output.as_ref().is_some_and(|output| output.tracing.has_lost_buffers()) {
            self.notes
                .add("another CUPTI tracer in the program took records, which are missing".into());
        }
        self.keep_in_place();
        self.save(true);
        self.output = None;
    }
}
