//! Reports each of the program's launches to the tool that measures them one by one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex, RwLock};

use crate::counting::sharing::watchdog::{self, Watch};
use crate::counting::sharing::{self, WaitLimit, captures};
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::activity::serial::SerialLaunch;
use crate::nvidia::cupti::callbacks::{Launch, Lease};
use crate::nvidia::cupti::tracers::Need;

const COUNTING_A_KERNEL: WaitLimit = WaitLimit::Unlimited("counting a kernel by itself");

/// Called on the program's threads, from inside driver calls. It may start and stop controls.
pub trait Observer: Send + Sync {
    /// Whether other threads' launches on that GPU wait from each `launch_begins` to its
    /// `launch_ends`.
    fn serializes_launches(&self) -> bool {
        false
    }

    /// Whether `launch_begins` is going to wait for the GPU.
    fn will_wait_at(&self, _: &Launch) -> bool {
        false
    }

    fn launch_begins(&self, launch: &Launch);

    /// Comes before `launch_ends`, if the driver refused the launch.
    fn launch_fails(&self, _correlation: u32) {}

    fn launch_ends(&self, correlation: u32);

    /// A stream capture is about to begin, and `register` makes it known.
    fn capture_begins(&self, register: &dyn Fn()) {
        register();
    }

    /// A graph is about to be instantiated or changed.
    fn graph_changes(&self) {}

    fn graph_instantiated(&self, _handle: usize) {}

    /// A context is being destroyed, and another may get its address.
    fn context_ends(&self, _context: usize) {}

    /// A module is being unloaded, and other kernels may get its kernels' addresses.
    fn module_ends(&self) {}

    /// The program calls `cudaProfilerStart` or `cudaProfilerStop`.
    fn program_switches(&self, _is_on: bool) {}

    /// The program is about to start a CUPTI tracer. If that takes the subscriber slot, the
    /// command's observer sees no more launches.
    fn tracer_starts(&self, _: Need) {}

    /// The process is exiting. This is the last moment at which CUDA works.
    fn process_ends(&self);
}

/// Calls of the observer hold the read lock, so that `uninstall` waits for them.
static OBSERVER: RwLock<Option<Arc<dyn Observer>>> = RwLock::new(None);
/// Whether `OBSERVER` is set, for a forked child, which must take no lock.
static IS_OBSERVED: AtomicBool = AtomicBool::new(false);
static SHOWS_LAUNCHES: AtomicBool = AtomicBool::new(false);
/// `Some` under the `cuptie` command, with its lease unless the program's tracer has the slot.
pub(super) static COMMAND: Mutex<Option<Option<Lease>>> = Mutex::new(None);

/// The GPUs whose `LaunchLock` is held.
static LOCKED_GPUS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static UNLOCKED: Condvar = Condvar::new();

/// Serialises one GPU's launches. It is taken in a launch's entry callback and freed in its exit.
pub(super) struct LaunchLock(usize);

impl LaunchLock {
    fn take(device: usize) -> Self {
        UNLOCKED.wait_while(&mut LOCKED_GPUS.lock(), |locked| !locked.insert(device));
        Self(device)
    }
}

impl Drop for LaunchLock {
    fn drop(&mut self) {
        LOCKED_GPUS.lock().remove(&self.0);
        UNLOCKED.notify_all();
    }
}

struct ShownLaunch {
    correlation: u32,
    _serial: Option<SerialLaunch>,
    _lock: Option<LaunchLock>,
    _watch: Option<Watch>,
}

thread_local! {
    /// Without a destructor, so that it works in exit handlers.
    static LAUNCH: ManuallyDrop<RefCell<Option<ShownLaunch>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
    static IS_IN_OBSERVER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install(observer: Arc<dyn Observer>, shows_launches: bool) {
    IS_OBSERVED.store(true, Ordering::SeqCst);
    *OBSERVER.write() = Some(observer);
    SHOWS_LAUNCHES.store(shows_launches, Ordering::SeqCst);
}

pub(super) fn uninstall() -> Option<Arc<dyn Observer>> {
    stop_showing_launches();
    let observer = OBSERVER.write().take();
    IS_OBSERVED.store(false, Ordering::SeqCst);
    observer
}

pub fn is_observed() -> bool {
    IS_OBSERVED.load(Ordering::SeqCst)
}

fn shows_launches() -> bool {
    SHOWS_LAUNCHES.load(Ordering::SeqCst) && !IS_IN_OBSERVER.get()
}

/// Returns once every `LaunchLock` is free.
fn stop_showing_launches() {
    SHOWS_LAUNCHES.store(false, Ordering::SeqCst);
    UNLOCKED.wait_while(&mut LOCKED_GPUS.lock(), |locked| !locked.is_empty());
}

fn with_observer<T>(call: impl FnOnce(&dyn Observer) -> T) -> Option<T> {
    let was_in_observer = IS_IN_OBSERVER.replace(true);
    // A panic must not leave the `LaunchLock` held.
    let answer = catch_unwind(AssertUnwindSafe(|| OBSERVER.read_recursive().as_deref().map(call)));
    IS_IN_OBSERVER.set(was_in_observer);
    answer.ok().flatten()
}

/// The caller's GPU, if the observer serialises launches.
fn device_to_lock(observer: &dyn Observer) -> Option<usize> {
    let context = observer.serializes_launches().then(Context::current)?;
    Some(context.ok()??.device)
}

pub fn launch_begins(launch: &Launch) {
    if !shows_launches() {
        return;
    }
    let device_and_wait = with_observer(|observer| {
        let device = device_to_lock(observer)?;
        // Nothing is counted during a capture, and the lock's holder may be waiting for its end.
        if captures::is_captured(launch) || captures::own_capture(launch.context).is_some() {
            return None;
        }
        let will_wait = observer.will_wait_at(launch);
        if will_wait {
            // Wait before locking: a running kernel may need a launch that the lock would hold up.
            let _ = sharing::drain([launch.context], COUNTING_A_KERNEL);
        }
        Some((device, will_wait))
    });
    let (lock, watch) = device_and_wait.flatten().map_or((None, None), |(device, will_wait)| {
        let lock = LaunchLock::take(device);
        (Some(lock), will_wait.then(|| watchdog::watch(device, COUNTING_A_KERNEL)).flatten())
    });
    if shows_launches() && with_observer(|observer| observer.launch_begins(launch)).is_some() {
        let (correlation, serial) = (launch.correlation, SerialLaunch::begin(launch.work));
        let shown = ShownLaunch { correlation, _serial: serial, _lock: lock, _watch: watch };
        LAUNCH.with(|own| own.replace(Some(shown)));
    }
}

/// Keeps a capture from beginning in the middle of another thread's counted launch.
pub(super) fn capture_begins(register: &dyn Fn()) {
    let _lock = lock_for_capture();
    let observe = || with_observer(|observer| observer.capture_begins(register));
    shows_launches().then(observe).flatten().unwrap_or_else(register);
}

pub(super) fn graph_changes() {
    if shows_launches() {
        with_observer(|observer| observer.graph_changes());
    }
}

pub(super) fn graph_instantiated(handle: usize) {
    if shows_launches() {
        with_observer(|observer| observer.graph_instantiated(handle));
    }
}

fn lock_for_capture() -> Option<LaunchLock> {
    shows_launches()
        .then(|| with_observer(device_to_lock))
        .flatten()
        .flatten()
        .map(LaunchLock::take)
}

pub fn call_ends(has_failed: bool) {
    if !IS_IN_OBSERVER.get()
        && let Some(launch) = LAUNCH.with(|own| own.take())
    {
        with_observer(|observer| {
            if has_failed {
                observer.launch_fails(launch.correlation);
            }
            observer.launch_ends(launch.correlation);
        });
    }
}

pub fn context_ends(context: usize) {
    if shows_launches() {
        with_observer(|observer| observer.context_ends(context));
    }
}

pub fn module_ends() {
    if shows_launches() {
        with_observer(|observer| observer.module_ends());
    }
}

pub fn program_switches(is_on: bool) {
    if shows_launches() {
        with_observer(|observer| observer.program_switches(is_on));
    }
}

/// The `cuptie` command yields to the tracer.
pub fn tracer_starts(need: Need) {
    let mut command = COMMAND.lock();
    if command.is_some() && need == Need::SubscriberSlot {
        stop_showing_launches();
    }
    with_observer(|observer| observer.tracer_starts(need));
    if let (Some(lease), Need::SubscriberSlot) = (&mut *command, need) {
        *lease = None;
    }
}

/// Waits for launches under way, removes the observer, and lets it finish.
pub fn process_ends() {
    stop_showing_launches();
    let observer = OBSERVER.write().take();
    observer.inspect(|observer| observer.process_ends());
}
