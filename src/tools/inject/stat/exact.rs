//! Exact values: each open range, or each chosen launch, has the counters running for it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::Stat;
use super::gpu_entries::{Calls, GpuEntries};
use super::records::Records;
use super::unfinished::Unfinished;
use crate::counting::backend::{Options, Sampling, mps};
use crate::counting::hooks::Notice;
use crate::counting::inventory::Inventory;
use crate::counting::runtime::Runtime;
use crate::counting::sharing::{self, CaptureState, Housekeeping, WaitLimit, captures};
use crate::error::{ErrorKind, Result};
use crate::events::name::{self, EventName};
use crate::nvidia::cuda::resources::Resources;
use crate::nvidia::cuda::{Context, refuse_host_function};
use crate::nvidia::cupti::activity::{self, Kernel};
use crate::nvidia::cupti::callbacks::{Launch, Shape, Work};
use crate::nvidia::cupti::tracers::Need;
use crate::nvidia::cupti::{Correlation, Cupti};
use crate::results::{Name, Scope};
use crate::tools::host::{Pace, RACED, Switching, TRACER_ADDS_INSTRUCTIONS};
use crate::tools::inject::job::{Contender, Share};
use crate::tools::inject::outbox;
use crate::tools::ledger::{EventList, Read};

/// A range's end and the next one's first launch share one cut of the counters if they are this
/// close. A cut of its own would take ten times as long.
const EDGE_SLACK: Duration = Duration::from_micros(100);

const TOTAL_WITHOUT_SLOT: &str = "the program's own tracer took CUPTI's subscriber slot, so GPUs \
                                  and contexts that it began to use later are left out";

pub struct Exact {
    options: Options,
    barred: Vec<Contender>,
    /// Set at the first launch, when the driver can be used.
    runtime: OnceLock<Result<&'static Runtime>>,
    /// No lock below is held during a wait for a GPU.
    calls: Mutex<OpenCalls>,
    pub records: Mutex<Records>,
    unfinished: Unfinished,
}

/// A launch that is being counted by itself.
struct CountedLaunch {
    context: Context,
    work: Work,
    stream: Option<usize>,
    /// With the index of its entry. Only if no activity record will tell the shape.
    shape: Option<(Shape, usize)>,
}

#[derive(Default)]
struct OpenCalls {
    kernels: BTreeMap<Correlation, CountedLaunch>,
    /// A GPU has had work from two contexts, and can count only one at a time.
    has_changed_context: bool,
    /// Launches that ran while another stream was being captured, and were not counted.
    beside_captures: u64,
}

impl Exact {
    pub fn new(
        scope: Scope,
        pass: Option<usize>,
        barred: Vec<Contender>,
        records: Records,
    ) -> Self {
        let has_auto_ranges = pass.is_some() || records.wants_launches;
        let sampling = match scope {
            _ if has_auto_ranges => Sampling::Never,
            Scope::Total => Sampling::UnlessBusy,
            _ => Sampling::WherePossible,
        };
        // `Records` ends its timing once a GPU counts, and before that GPU's first launch.
        let options =
            Options { pass, sampling, has_auto_ranges, allows_tracing: true, ..Options::BATCHED };
        let (runtime, calls, unfinished) = Default::default();
        Self { options, barred, runtime, calls, records: Mutex::new(records), unfinished }
    }

    pub fn begin(&self, stat: &Stat) -> Result<()> {
        stat.host.observe(true)?;
        self.records.lock().begin();
        Ok(())
    }

    /// The clocks follow events with `:scope=gpu`. Under MPS a total is the whole GPU's, where the
    /// sampler can count that.
    fn options_on(
        &self,
        stat: &Stat,
        inventory: &'static Inventory,
        device: usize,
        events: &[String],
    ) -> Options {
        let whole = Options { sampling: Sampling::WholeGpu, ..self.options };
        let is_whole = |name: &String| {
            EventName::parse(name).is_ok_and(|name| name.scope == Some(name::Scope::Gpu))
        };
        if self.options.sampling != Sampling::Never && events.iter().any(is_whole) {
            return whole;
        } else if self.options.sampling != Sampling::UnlessBusy
            || !mps::is_used(device)
            || EventList::of_all(inventory, events, device, whole).is_err()
        {
            return self.options;
        }
        stat.host.note(format!(
            "GPU {device} is shared through MPS, so these totals are the whole GPU's: they hold \
             the kernels of all its clients"
        ));
        whole
    }

    /// Runs `action` on the entries of the current context's GPU.
    fn with_current_gpu(&self, stat: &Stat, action: impl FnOnce(&mut GpuEntries, Context)) {
        let found = self.runtime.get_or_init(Runtime::init).clone().and_then(|runtime| {
            let context = Context::current()?
                .ok_or_else(|| ErrorKind::InvalidInput.because("a launch had no CUDA context"))?;
            let (inventory, device) = (&runtime.inventory, context.device);
            let gpu = stat.gpus.get_or_add(device, || {
                let is_barred = self.barred.contains(&Contender::new(outbox().process(), device));
                let events = if is_barred { &[] } else { &stat.events[..] };
                if !events.is_empty() && !Cupti::is_counting_forbidden() {
                    self.records.lock().make_way_for_counters();
                }
                let mut event_list =
                    EventList::new(self.options_on(stat, inventory, device, events));
                event_list.slack = EDGE_SLACK;
                GpuEntries::new(inventory, device, stat.scope, events, event_list)
            })?;
            // One pass of several is useless alone, and collecting it means cycling through the others.
            if self.options.pass.is_none() {
                stat.host.begin_checkpoints(Some(device), Pace::BY_LAUNCHES);
            }
            action(&mut gpu.lock(), context);
            stat.meter_energy(device);
            Ok(())
        });
        stat.host.note_failure("not counted", found);
    }

    fn count_open_ranges(
        &self,
        stat: &Stat,
        gpu: &mut GpuEntries,
        context: Context,
        correlation: Option<Correlation>,
    ) {
        // Other threads may open and end ranges while we wait for the GPU.
        while stat.program.lock().ranges.begin_update(context) {
            let has_moved = gpu.move_to(context.address);
            let (calls, has_all) =
                stat.program.lock().ranges.take_update(context.device, has_moved);
            if has_all {
                gpu.close_all_but(&calls);
            }
            let is_complete = gpu.open(&calls);
            self.records.lock().assign(gpu, correlation);
            self.calls.lock().has_changed_context |= has_moved;
            if has_moved && stat.host.launches.under_way() > 1 {
                stat.host.note(RACED);
            }
            if !is_complete {
                return stat.program.lock().ranges.resend_all(context.device);
            }
            stat.program.lock().ranges.mark_ready(context);
        }
        // Another thread may have opened the ranges, for a later call than this one.
        self.records.lock().assign(gpu, correlation);
    }

    fn count_kernel(&self, gpu: &mut GpuEntries, context: Context, name: Name, launch: &Launch) {
        gpu.move_to(context.address);
        gpu.close_all_but(&Calls::new());
        gpu.open(&Calls::from([(name, 0)]));
        self.records.lock().assign(gpu, Some(launch.correlation));
        let Launch { work, stream, shape, correlation, .. } = *launch;
        let is_traced = self.records.lock().traces_kernels();
        let shape = shape.filter(|_| !is_traced).zip(gpu.ledger.open_indices().next());
        self.calls
            .lock()
            .kernels
            .insert(correlation, CountedLaunch { context, work, stream, shape });
    }

    fn describe_launch(&self, device: usize, (shape, entry): (Shape, usize)) {
        let Shape { grid, block, dynamic_shared_bytes, function } = shape;
        if let Ok(Resources { registers, static_shared_bytes }) =
            Resources::of_launched(function, device)
        {
            let kernel = Kernel {
                grid,
                block,
                dynamic_shared_bytes,
                registers,
                static_shared_bytes,
                ..Kernel::default()
            };
            self.records.lock().add_launch(device, entry, &kernel);
        }
    }

    fn end_kernel(&self, stat: &Stat, device: usize) {
        self.close_in(stat, device, |gpu| {
            self.unfinished.drop_if_spoilt(gpu);
            gpu.close_all_but(&Calls::new());
        });
        self.unfinished.forget(device);
    }

    /// Waits for the counted kernel that is still running on the caller's GPU, if there is one.
    fn end_unfinished_kernel(&self, stat: &Stat) {
        self.unfinished.own().inspect(|kernel| self.end_kernel(stat, kernel.context.device));
    }

    /// Runs `close` on a GPU's entries, and offers a checkpoint if that waited for the GPU.
    fn close_in(&self, stat: &Stat, device: usize, close: impl FnOnce(&mut GpuEntries)) {
        let Some(gpu) = stat.gpus.get(device) else { return };
        let mut gpu = gpu.lock();
        let waits = gpu.ledger.waits;
        close(&mut gpu);
        self.records.lock().assign(&gpu, None);
        if gpu.ledger.waits != waits {
            stat.host.offer_checkpoint(Some(device), || {
                let taken = stat.take_snapshot(&mut gpu, Read::Waiting, false);
                taken.map(|()| true).or(Err(Housekeeping::ProgramIsBusy))
            });
        }
    }

    pub fn close_range(&self, stat: &Stat, device: usize, close: impl FnOnce(&mut GpuEntries)) {
        match refuse_host_function() {
            Ok(()) => self.close_in(stat, device, close),
            // A host function cannot wait, so the GPU's next launch closes the range.
            Err(_) => stat.program.lock().ranges.resend_all(device),
        }
    }

    pub fn interrupt_ranges(&self, stat: &Stat) {
        for (device, _) in stat.gpus.all().into_iter().filter(|_| stat.scope != Scope::Kernel) {
            self.close_in(stat, device, |gpu| {
                gpu.interrupt();
                stat.program.lock().ranges.resend_all(device);
            });
        }
    }

    pub fn serializes_launches(&self, stat: &Stat) -> bool {
        stat.scope == Scope::Kernel || self.calls.lock().has_changed_context
    }

    /// Whether no GPU counts, so that nothing has to be waited for.
    fn is_only_timing(&self) -> bool {
        self.records.lock().is_timing()
    }

    /// Whether the launch is only timed, which needs no call that a stream capture forbids.
    fn tries_no_counters(&self, stat: &Stat, launch: &Launch) -> bool {
        let gpu = stat.host.launches.device_of(launch).and_then(|device| stat.gpus.get(device));
        self.is_only_timing()
            && gpu.map_or(stat.events.is_empty(), |gpu| gpu.lock().ledger.has_no_counters())
    }

    pub fn will_wait_at(&self, stat: &Stat, launch: &Launch) -> bool {
        self.unfinished.await_before(launch)
            && stat.host.launches.is_on()
            && stat.scope == Scope::Kernel
            && !self.is_only_timing()
            && stat.program.lock().kernels.name(launch).is_some()
    }

    pub fn launch_begins(&self, stat: &Stat, launch: &Launch, is_on: bool) {
        self.records.lock().note_call(launch, is_on);
        if self.unfinished.is_passed_by(launch) {
            return;
        }
        self.end_unfinished_kernel(stat);
        let mut program = stat.program.lock();
        if !is_on || program.kernels.skips(launch, || captures::is_captured(launch)) {
            return;
        }
        let name = (stat.scope == Scope::Kernel).then(|| program.kernels.name(launch)).flatten();
        let (is_ready, has_open_range) =
            (program.ranges.is_ready(launch.context), !program.ranges.is_empty());
        drop(program);
        if name.is_none() && is_ready {
            return;
        }
        let capture = match CaptureState::of(launch) {
            CaptureState::BesideCapture if self.tries_no_counters(stat, launch) => {
                CaptureState::Free
            }
            capture => capture,
        };
        match (capture, name) {
            (CaptureState::BesideCapture, name) if has_open_range || name.is_some() => {
                self.calls.lock().beside_captures += 1;
            }
            (CaptureState::Captured | CaptureState::BesideCapture, _) => {}
            (CaptureState::Free, None) => self.with_current_gpu(stat, |gpu, context| {
                self.count_open_ranges(stat, gpu, context, Some(launch.correlation));
            }),
            (CaptureState::Free, Some(name)) => self.with_current_gpu(stat, |gpu, context| {
                stat.program.lock().kernels.note_counted(&name);
                self.count_kernel(gpu, context, name, launch);
            }),
        }
    }

    /// Whether counting may make the driver's call take longer.
    pub fn slows_call(&self, stat: &Stat, launch: &Launch) -> bool {
        matches!(launch.work, Work::Kernel | Work::Graph)
            && (stat.scope == Scope::Kernel || self.options.has_auto_ranges)
            && !self.is_only_timing()
    }

    pub fn launch_ends(&self, stat: &Stat, correlation: Correlation, has_failed: bool) {
        let counted = self.calls.lock().kernels.remove(&correlation);
        if let Some(CountedLaunch { context, work, stream, shape }) = counted {
            shape.filter(|_| !has_failed).inspect(|&it| self.describe_launch(context.device, it));
            if let Some(gpu) = stat.gpus.get(context.device).filter(|_| has_failed) {
                gpu.lock().withdraw_open_calls();
            }
            // A kernel may end later only if the time until then is left out of its values.
            let may_end_later = work == Work::Kernel && sharing::times_kernels(context.device);
            match may_end_later.then(|| sharing::drain([context.address], WaitLimit::AFTER_LAUNCH))
            {
                Some(Err(error)) if error.kind == ErrorKind::GpuBusy => {
                    self.unfinished.add(context, stream)
                }
                _ => self.end_kernel(stat, context.device),
            }
        }
        if self.records.lock().take_due_flush() {
            stat.host.note_failure("times may be missing", activity::flush_finished());
        }
        if activity::has_buffer() {
            self.records.lock().catch_up();
        }
    }

    pub fn notice(&self, stat: &Stat, notice: Notice) {
        match notice {
            Notice::CaptureBegins => self.end_unfinished_kernel(stat),
            Notice::ContextEnds(context) => stat.program.lock().ranges.forget(context),
            _ => {}
        }
    }

    pub fn goes_on_beside(&self, stat: &Stat, need: Need) -> bool {
        if self.is_only_timing() {
            return false;
        } else if need == Need::ActivityRecords {
            stat.host.note(TRACER_ADDS_INSTRUCTIONS);
            return true;
        }
        // A total needs no more launch callbacks once its context is being counted.
        let goes_on = stat.scope == Scope::Total && stat.host.switching == Switching::AlwaysOn;
        if goes_on {
            if let Ok(Some(_)) = Context::current() {
                self.with_current_gpu(stat, |gpu, context| {
                    self.count_open_ranges(stat, gpu, context, None)
                });
            }
            stat.host.note(TOTAL_WITHOUT_SLOT);
        }
        goes_on
    }

    /// Whether a kernel's call is in the ledger, while its counts cannot be yet.
    pub fn is_launching(&self, stat: &Stat, gpu: &GpuEntries) -> bool {
        stat.scope == Scope::Kernel
            && gpu.ledger.open_indices().next().is_some()
            && self.unfinished.on(gpu.gpu.device).is_none()
    }

    pub fn share(&self, gpu: &mut GpuEntries, read: Read, is_last: bool) -> Result<Share> {
        let unfinished = self.unfinished.on(gpu.gpu.device);
        if read == Read::BesideWork && unfinished.is_some_and(|kernel| kernel.is_spoilt) {
            return Err(ErrorKind::GpuBusy.because("a counted kernel does not end"));
        }
        self.unfinished.drop_if_spoilt(gpu);
        let mut share = gpu.share(read)?;
        // No lock is held that a launch takes, as the flush may wait for the driver.
        let flushed = if is_last { activity::flush_all() } else { activity::flush_finished() };
        self.records.lock().add_to(&mut share, flushed, is_last);
        Ok(share)
    }

    pub fn notes(&self, stat: &Stat) -> Vec<String> {
        let (all, beside_captures) =
            (stat.program.lock().work.summary().launches, self.calls.lock().beside_captures);
        let mut notes = self.unfinished.notes(all);
        if beside_captures > 0 {
            notes.push(format!(
                "kernels are left out that ran while another stream of their context was being \
                 captured: {beside_captures} of {all} launches"
            ));
        }
        notes.extend(self.records.lock().notes());
        notes
    }
}
