//! `cuptie stat` inside the program: totals for the run, its NVTX ranges or its kernels.
//!
//! The values are exact (`exact`), or estimated from passes that are multiplexed (`estimated`). A
//! name is counted from the first launch after it opens, and on that launch's GPU. So a range
//! without GPU work costs nothing, and no GPU is claimed that the program does not use.

mod energy;
mod estimated;
mod exact;
mod gpu_entries;
mod host_clock;
mod host_work;
mod kernels;
mod open_ranges;
mod periods;
mod range_calls;
mod records;
mod steady_time;
mod unfinished;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::job::{Breakdown, Job, Method, Share, Workload};
use super::labels::Labels;
use super::ranges::Range;
use super::{CommandTool, host_for, post};
use crate::counting::hooks::{Notice, Observer};
use crate::counting::multiplex::Exclusions;
use crate::counting::sharing::{self, Housekeeping};
use crate::error::{Error, Result};
use crate::events::event::patches_kernels;
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::callbacks::Launch;
use crate::nvidia::cupti::tracers::Need;
use crate::results::{Copies, Scope};
use crate::tools::host::{Checkpoint, Host, Occasion, Part, PerGpu, Status, Tool};
use crate::tools::ledger::Read;
use energy::EnergyLog;
use estimated::Estimated;
use exact::Exact;
use gpu_entries::GpuEntries;
use host_clock::Hold;
use host_work::HostWorkLog;
use kernels::KernelFilter;
use open_ranges::OpenRanges;
use range_calls::RangeCalls;
use records::Records;

pub struct Stat {
    host: Host,
    /// What the ledgers' names are.
    scope: Scope,
    events: Vec<String>,
    source: Source,
    /// Set if kernels are counted by name.
    labels: Option<Labels>,
    gpus: PerGpu<GpuEntries>,
    /// Taken by every launch, and never held during a wait for a GPU.
    program: Mutex<Program>,
    /// By GPU. Written under that GPU's lock, so that a later snapshot never precedes an earlier.
    snapshots: Mutex<BTreeMap<usize, Snapshot>>,
    energy: Mutex<EnergyLog>,
}

enum Source {
    Exact(Box<Exact>),
    Estimated(Box<Estimated>),
}

/// What the program has done, and which of it is wanted.
#[derive(Default)]
struct Program {
    work: HostWorkLog,
    ranges: OpenRanges,
    calls: RangeCalls,
    kernels: KernelFilter,
}

/// One GPU's latest counts.
#[derive(Default)]
struct Snapshot {
    share: Option<Share>,
    /// The launches up to `share`.
    work: Workload,
    notes: Vec<String>,
    /// A later try to read the counts has failed, as after a fault on the GPU.
    is_stale: bool,
}

impl Stat {
    pub fn new(
        job: &Job,
        Breakdown { kernels, has_regions }: Breakdown,
        method: Method,
    ) -> Arc<Self> {
        let scope = match kernels {
            _ if has_regions => Scope::Region,
            Some(_) => Scope::Kernel,
            None => Scope::Total,
        };
        let mut patterns = Vec::new();
        let source = match method {
            Method::Exact { pass, barred, records_launches, expects_no_counters } => {
                let is_patching = job.events.iter().any(|event| patches_kernels(event));
                let records =
                    Records::new(scope, records_launches, is_patching, expects_no_counters);
                Source::Exact(Exact::new(scope, pass, barred, records).into())
            }
            Method::Multiplexed { exclusions } => {
                patterns.extend(Exclusions::new(&exclusions).unwrap_or_default().into_patterns());
                Source::Estimated(Estimated::new(kernels.is_some(), exclusions).into())
            }
        };
        let has_kernels = kernels.is_some();
        let kernels = KernelFilter::new(kernels.unwrap_or_default());
        patterns.extend(kernels.kernels.iter().cloned());
        let labels = has_kernels.then(|| Labels::new(job, patterns));
        let mut program = Program { kernels, ..Program::default() };
        if scope == Scope::Total {
            program.ranges.begin("", 0.0);
        }
        let stat = Arc::new_cyclic(|this| Self {
            host: host_for(this, job),
            scope,
            events: job.events.clone(),
            source,
            labels,
            gpus: PerGpu::default(),
            program: Mutex::new(program),
            snapshots: Mutex::default(),
            energy: Mutex::default(),
        });
        stat.program.lock().work.clock.switch(stat.host.launches.is_on());
        stat
    }

    /// Keeps the time until the guard's drop out of the host's.
    fn hold_clock(&self) -> impl Drop {
        self.program.lock().work.clock.hold(Hold::Other);
        scopeguard::guard((), |()| _ = self.program.lock().work.clock.release(Hold::Other))
    }

    /// Adds the regions' host times and calls, and drops figures that would pass for those of all
    /// launches.
    fn complete(&self, mut share: Share) -> Share {
        let program = &mut *self.program.lock();
        program.ranges.add_host_times(&mut share, program.work.clock.read());
        let has_all = !program.kernels.narrows();
        if has_all {
            program.calls.complete(&mut share);
        }
        share.traced_seconds.take_if(|_| !has_all || self.scope == Scope::Total);
        share.busy_seconds.take_if(|_| !has_all);
        if !(has_all && self.labels.is_some()) {
            share.copies = Copies::default();
        }
        share
    }

    /// Only for a total, as counting kernels or ranges apart changes what the GPU draws.
    fn meter_energy(&self, device: usize) {
        if self.scope == Scope::Total {
            self.energy.lock().add(device);
        }
    }

    /// Reads a GPU's counts for the next `save`. A fault on the GPU loses counts, so after one the
    /// last snapshot stays if it has more values.
    fn take_snapshot(&self, gpu: &mut GpuEntries, read: Read, is_last: bool) -> Result<()> {
        let (device, work) = (gpu.gpu.device, self.program.lock().work.kernels);
        let share = match &self.source {
            Source::Exact(exact) => exact.share(gpu, read, is_last),
            Source::Estimated(estimated) => estimated.share(gpu, read),
        };
        let share = share.map(|share| self.complete(share));
        let (notes, has_failed) = (gpu.ledger.all_notes(), sharing::has_failed(device));
        let counted =
            |share: &Share| share.entries.iter().filter(|it| !it.entry.values.is_empty()).count();
        let mut snapshots = self.snapshots.lock();
        let snapshot = snapshots.entry(device).or_default();
        (snapshot.notes, snapshot.is_stale) = (notes, true);
        let share = share?;
        snapshot.notes.retain(|note| Some(note) != share.refusal.as_ref());
        if !has_failed || snapshot.share.as_ref().is_none_or(|old| counted(old) <= counted(&share))
        {
            (snapshot.share, snapshot.work, snapshot.is_stale) = (Some(share), work, false);
        }
        Ok(())
    }
}

impl CommandTool for Stat {
    fn begin(self: Arc<Self>) -> Result<()> {
        let _held = self.hold_clock();
        match &self.source {
            Source::Exact(exact) => exact.begin(&self),
            Source::Estimated(estimated) => estimated.begin(&self),
        }
    }

    fn range_begins(&self, range: &Range) {
        let mut program = self.program.lock();
        program.kernels.range_begins(&range.name);
        if self.scope == Scope::Region {
            let now = program.work.clock.read();
            program.ranges.begin(&range.name, now);
            program.calls.begin(range);
        }
    }

    fn range_ends(&self, range: &Range) {
        let mut program = self.program.lock();
        program.kernels.range_ends(&range.name);
        program.calls.end(range);
        let now = program.work.clock.read();
        let ended = (self.scope == Scope::Region).then(|| program.ranges.end(&range.name, now));
        drop(program);
        let Some((call, devices)) = ended.flatten().filter(|_| !self.host.is_over()) else {
            return;
        };
        let close = |gpu: &mut GpuEntries| gpu.close(&range.name.as_str().into(), call);
        for device in devices {
            let _held = self.hold_clock();
            match &self.source {
                Source::Exact(exact) => exact.close_range(self, device, close),
                Source::Estimated(_) => {
                    self.gpus.get(device).iter().for_each(|it| close(&mut it.lock()))
                }
            }
        }
    }
}

impl Tool for Stat {
    fn host(&self) -> &Host {
        &self.host
    }

    fn serializes_launches(&self) -> bool {
        matches!(&self.source, Source::Exact(exact) if exact.serializes_launches(self))
    }

    fn will_wait_at(&self, launch: &Launch) -> bool {
        self.program.lock().work.clock.hold(Hold::Launch(launch.correlation));
        matches!(&self.source, Source::Exact(exact) if exact.will_wait_at(self, launch))
    }

    fn launch_begins(&self, launch: &Launch, is_on: bool) {
        let launch = &self.labels.as_ref().and_then(|it| it.put_on(launch)).unwrap_or(*launch);
        let (hold, mut program) = (Hold::Launch(launch.correlation), self.program.lock());
        program.work.clock.hold(hold);
        let mut is_first_in_range = false;
        if is_on {
            let counts_all =
                self.scope != Scope::Region || matches!(self.source, Source::Estimated(_));
            let is_timed = counts_all || !program.ranges.is_empty();
            is_first_in_range = program.work.add(launch, is_timed) && program.calls.awaits_launch();
        }
        drop(program);
        if is_first_in_range && let Ok(Some(context)) = Context::current() {
            self.program.lock().calls.launch(context.device);
        }
        let is_call_slowed = match &self.source {
            Source::Exact(exact) => {
                exact.launch_begins(self, launch, is_on);
                exact.slows_call(self, launch)
            }
            Source::Estimated(estimated) => {
                estimated.launch_begins(self, launch, is_on);
                estimated.multiplexer().is_some_and(|it| it.is_measuring(launch.correlation))
            }
        };
        if !is_call_slowed {
            self.program.lock().work.clock.release(hold);
        }
    }

    fn launch_ends(&self, correlation: Correlation, has_failed: bool) {
        self.program.lock().work.clock.hold(Hold::Launch(correlation));
        match &self.source {
            Source::Exact(exact) => exact.launch_ends(self, correlation, has_failed),
            Source::Estimated(estimated) => {
                _ = estimated.multiplexer().inspect(|it| it.launch_ends(correlation, has_failed))
            }
        }
        self.program.lock().work.launch_returns(correlation, has_failed);
    }

    fn notice(&self, notice: Notice) {
        let _held = self.hold_clock();
        match &self.source {
            Source::Exact(exact) => exact.notice(self, notice),
            Source::Estimated(estimated) => {
                _ = estimated.multiplexer().inspect(|it| it.notice(notice))
            }
        }
    }

    fn switch(&self, is_on: bool) {
        self.program.lock().work.clock.switch(is_on);
        if let (Source::Exact(exact), false) = (&self.source, is_on) {
            exact.interrupt_ranges(self);
        }
    }

    fn goes_on_beside(&self, need: Need) -> bool {
        matches!(&self.source, Source::Exact(exact) if exact.goes_on_beside(self, need))
    }

    fn is_idle(&self, part: Part) -> bool {
        matches!(self.source, Source::Estimated(_)) || part.is_none_or(sharing::is_idle)
    }

    fn checkpoint(&self, part: Part, is_late: bool) -> Checkpoint {
        let gpu = part.and_then(|device| self.gpus.get(device)).expect("each part is a GPU");
        let mut gpu = Read::AsCollected.lock(&gpu).or(Err(Housekeeping::GpuIsBusy))?;
        if matches!(&self.source, Source::Exact(exact) if exact.is_launching(self, &gpu)) {
            drop(gpu);
            std::thread::sleep(std::time::Duration::from_micros(200));
            return Err(Housekeeping::GpuIsBusy);
        }
        let read = gpu.prepare_checkpoint(is_late)?;
        Ok(self.take_snapshot(&mut gpu, read, false).is_ok())
    }

    fn collect(&self, occasion: Occasion, obstacle: Option<&Error>) {
        let (_held, is_last) = (self.hold_clock(), occasion != Occasion::Stop);
        let mut read = Read::after(obstacle);
        if let (Source::Estimated(estimated), true) = (&self.source, is_last) {
            estimated.end(self, occasion);
            read = Read::AsCollected;
        }
        for (device, gpu) in self.gpus.all() {
            let taken = read.lock(&gpu).and_then(|mut gpu| {
                let taken = self.take_snapshot(&mut gpu, read, is_last);
                if occasion == Occasion::Tracer {
                    gpu.retire();
                }
                taken
            });
            if let (Err(error), true) = (taken, is_last) {
                self.snapshots.lock().entry(device).or_default().is_stale = true;
                self.host.note(format!("not counted to the end: {error}"));
            }
        }
    }

    fn save(&self, status: Status) {
        let mut notes = match &self.source {
            Source::Exact(exact) => exact.notes(self),
            Source::Estimated(_) => Vec::new(),
        };
        let program = self.program.lock();
        let (all_work, host_work) = (program.work.kernels, program.work.summary());
        notes.extend(program.kernels.notes());
        drop(program);
        let energy = self.energy.lock().update(!status.is_complete);
        post(status, |outcome| {
            outcome.energy = energy;
            let snapshots = self.snapshots.lock();
            let snapshots = || snapshots.values();
            outcome.is_finished &= snapshots().all(|it| !it.is_stale);
            let saved_work = snapshots().map(|it| it.work).max_by_key(|work| work.launches);
            outcome.work =
                if outcome.is_finished { all_work } else { saved_work.unwrap_or_default() };
            outcome.notes.splice(..0, snapshots().flat_map(|it| it.notes.clone()));
            outcome.notes.extend(notes);
            outcome.host = self.host.launches.count().map(|_| host_work);
            outcome.shares = snapshots().filter_map(|it| it.share.clone()).collect();
        });
    }
}
