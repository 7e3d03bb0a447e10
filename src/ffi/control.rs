//! Exports that work on controls.

use std::ffi::{c_char, c_int, c_longlong, c_uint, c_void};
use std::ptr;

use super::guard::{guard, guard_with};
use super::pointers::{checked, event_name};
use super::table::cuptiu_event_table_t;
use crate::counting::event_set::EventSet;
use crate::counting::latest::Latest;
use crate::counting::plan::check_event_count;
use crate::counting::runtime::Runtime;
use crate::error::Result;
use crate::events::event;
use crate::logging::warn_once;
use crate::os::process;

/// A list of events that count together. Any thread may use the handle.
pub type cuptie_control_t = *mut c_void;

fn with<T>(
    handle: cuptie_control_t,
    action: impl FnOnce(&mut EventSet, &Latest) -> Result<T>,
) -> Result<T> {
    Runtime::get()?.registry.with(handle.addr() as u64, action)
}

/// `None` if there is no such control. Neither allocates nor locks.
fn with_latest<T>(handle: cuptie_control_t, action: impl FnOnce(&Latest) -> T) -> Option<T> {
    Runtime::if_ready()?.registry.with_latest(handle.addr() as u64, action)
}

/// Lets `stand_in` answer a call that cannot wait for the GPU now. PAPI shows its users only the
/// return code, so the reason for any other failure goes to stderr.
fn or_else(outcome: Result<()>, stand_in: impl Fn() -> bool) -> Result<()> {
    match outcome {
        Err(error) if error.forbids_waiting() && stand_in() => Ok(()),
        Err(error) if !process::is_forked_child() => {
            warn_once(&error.message);
            Err(error)
        }
        outcome => outcome,
    }
}

/// What is known of one multiplexed value.
#[repr(C)]
pub struct cuptie_estimate_t {
    /// The launches that were measured for the value.
    pub measured: c_longlong,
    /// All launches of kernels and graphs.
    pub launches: c_longlong,
    /// The true value is within this distance of the estimate, with 99% confidence.
    pub uncertainty: f64,
    /// The share of the GPU time, from 0 to 1, for which no sample gave even a scale.
    pub left_out: f64,
}

/// # Safety
/// `pctl` is null or points to a handle.
unsafe fn create(
    pctl: *mut cuptie_control_t,
    make: impl FnOnce(&'static Runtime) -> Result<EventSet>,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let handle = unsafe { &mut *checked(pctl, "pctl")? };
    *handle = ptr::null_mut();
    let runtime = Runtime::get()?;
    *handle = ptr::without_provenance_mut(runtime.registry.insert(make(runtime)?) as usize);
    Ok(())
}

/// # Safety
/// `thr_info` is as `cuptie_control_create` describes.
unsafe fn contexts<'a>(
    runtime: &Runtime,
    thr_info: *mut c_void,
) -> Result<Option<&'a mut [usize]>> {
    if thr_info.is_null() {
        return Ok(None);
    }
    let first = checked(thr_info.cast::<usize>(), "thr_info")?;
    // SAFETY: as the caller promises.
    Ok(Some(unsafe { std::slice::from_raw_parts_mut(first, runtime.inventory.devices.len()) }))
}

/// # Safety
/// `names` is null or has `count` pointers, each null or to a C string.
unsafe fn name_list<'a>(names: *const *const c_char, count: c_uint) -> Result<Vec<&'a str>> {
    check_event_count(count as usize)?;
    // SAFETY: as the caller promises.
    unsafe {
        let pointers = std::slice::from_raw_parts(checked(names, "names")?, count as usize);
        pointers.iter().map(|&name| event_name(name)).collect()
    }
}

/// Writes nothing, and returns false, unless every value converts.
///
/// # Safety
/// `to` has room for the values.
unsafe fn store<T>(
    values: impl Iterator<Item = f64> + Clone,
    to: *mut T,
    convert: fn(f64) -> Option<T>,
) -> bool {
    let fits = values.clone().all(|value| convert(value).is_some());
    for (index, value) in values.filter(|_| fits).filter_map(convert).enumerate() {
        // SAFETY: as the caller promises.
        unsafe { to.add(index).write(value) };
    }
    fits
}

/// # Safety
/// `values` is null or has room for the control's events.
unsafe fn read_into<T>(
    ctl: cuptie_control_t,
    values: *mut T,
    convert: fn(f64) -> Option<T>,
) -> c_int {
    let is_usable = !values.is_null() && values.is_aligned();
    let give = |latest: &Latest, is_behind| {
        latest.set_behind(is_behind);
        // SAFETY: as the caller promises.
        is_usable && unsafe { store(latest.values(), values, convert) }
    };
    // The fast path: with no GPU work since the last read, the totals are the same.
    let repeat = || {
        let repeat = |set: &EventSet, latest: &Latest| set.repeat_read() && give(latest, false);
        Runtime::if_ready().and_then(|all| all.registry.try_with(ctl.addr() as u64, repeat))
            == Some(true)
    };
    let read = |set: &mut EventSet, latest: &Latest| {
        // The Fortran module passes null for an array that is too short.
        checked(values, "values")
            .map_err(|error| error.kind.because(format!("{error}, or too short for the events")))?;
        let (totals, is_behind) = match set.read() {
            Err(error) if error.forbids_waiting() => (set.read_without_waiting(error)?, true),
            read => (read?, false),
        };
        latest.update(totals.iter().copied());
        if give(latest, is_behind) { Ok(()) } else { Err(set.too_large_to_round(&totals)) }
    };
    let stand_in = || with_latest(ctl, |latest| give(latest, true)) == Some(true);
    guard_with(repeat, stand_in, || or_else(with(ctl, read), stand_in))
}

fn reset_by(ctl: cuptie_control_t, reset: fn(&mut EventSet, &Latest) -> Result<()>) -> c_int {
    let stand_in = || with_latest(ctl, Latest::discard).is_some();
    guard_with(|| false, stand_in, || or_else(with(ctl, reset), stand_in))
}

fn reset(set: &mut EventSet, latest: &Latest) -> Result<()> {
    // First, as the reset may fire a callback that reads.
    latest.discard();
    set.reset().map(|()| latest.clear()).inspect_err(|_| {
        // Some of the control's GPUs may have been reset.
        if let EventSet::Exact(control) = set {
            latest.clear();
            latest.update(control.values());
        }
    })
}

/// Makes a control of the table's names, which are copied. The call claims no GPU and creates no
/// context. Each GPU's events must fit one pass, or the result is `CUPTIE_EMULPASS`.
///
/// `thr_info` is null, meaning the caller's context, or one `CUcontext` for each device (see
/// `cuptie_device_count`). An empty entry of a device with events is filled with the caller's
/// context, if that context is on the device. `*pctl` is null after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_create(
    event_names: *mut cuptiu_event_table_t,
    thr_info: *mut c_void,
    pctl: *mut cuptie_control_t,
) -> c_int {
    // SAFETY: the header says what each pointer must be.
    guard(|| unsafe {
        create(pctl, |runtime| {
            let contexts = contexts(runtime, thr_info)?;
            let table = &*checked(event_names, "event_names")?;
            check_event_count(table.count as usize)?;
            table.check()?;
            runtime.exact_set(&table.names().collect::<Result<Vec<_>>>()?, contexts)
        })
    })
}

/// `cuptie_control_create` for a plain array of `count` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_create_from_names(
    names: *const *const c_char,
    count: c_uint,
    thr_info: *mut c_void,
    pctl: *mut cuptie_control_t,
) -> c_int {
    // SAFETY: the header says what each pointer must be.
    guard(|| unsafe {
        create(pctl, |runtime| {
            let contexts = contexts(runtime, thr_info)?;
            runtime.exact_set(&name_list(names, count)?, contexts)
        })
    })
}

/// Makes a control whose events may need any number of passes. The control measures a few launches
/// of each kernel in each pass and scales their counts, so its values are estimates: see
/// `cuptie_control_estimates`. The control counts kernels and graphs in all contexts of its GPUs.
///
/// An event that none of the launches has been measured for reads as 0 with a warning, and as NaN
/// from `cuptie_control_read_double`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_create_multiplexed(
    names: *const *const c_char,
    count: c_uint,
    pctl: *mut cuptie_control_t,
) -> c_int {
    // SAFETY: the header says what each pointer must be.
    guard(|| unsafe { create(pctl, |runtime| runtime.multiplexed_set(&name_list(names, count)?)) })
}

/// Stops the control if need be, releases the GPUs that no other control is using, and sets
/// `*pctl` to null. A null handle is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_destroy(pctl: *mut cuptie_control_t) -> c_int {
    guard(|| {
        // SAFETY: the pointer is to the caller's handle.
        let handle = unsafe { &mut *checked(pctl, "pctl")? };
        // A forked child's controls are its parent's.
        if !handle.is_null() && !process::is_forked_child() {
            Runtime::get()?.registry.destroy(handle.addr() as u64)?;
        }
        *handle = ptr::null_mut();
        Ok(())
    })
}

/// Starts counting from zero. Each GPU is counted in the context that was current when the control
/// was made, else in the current context, else in the GPU's primary context. If there is no context
/// yet, the first to get work is counted.
#[unsafe(no_mangle)]
pub extern "C" fn cuptie_control_start(ctl: cuptie_control_t) -> c_int {
    guard(|| with(ctl, |set, latest| set.start().map(|()| latest.clear())))
}

/// Stops counting. The totals can be read until the next start.
#[unsafe(no_mangle)]
pub extern "C" fn cuptie_control_stop(ctl: cuptie_control_t) -> c_int {
    guard(|| if process::is_forked_child() { Ok(()) } else { with(ctl, |set, _| set.stop()) })
}

/// Stores each event's total since the start or the last reset, scaled and then rounded to the
/// nearest integer, in the order of the names. A failure leaves `values` untouched.
///
/// A read that cannot wait for the GPU, as in a signal handler, a host function or a stream
/// capture, gives the latest totals that are safe to get, and a later read catches up.
///
/// After counts were lost, one read fails and later reads repeat the totals as last read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_read(
    ctl: cuptie_control_t,
    values: *mut c_longlong,
) -> c_int {
    // SAFETY: the header says how long the array must be.
    unsafe {
        read_into(ctl, values, |value| if value.is_nan() { Some(0) } else { event::round(value) })
    }
}

/// `cuptie_control_read` without the rounding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_read_double(
    ctl: cuptie_control_t,
    values: *mut f64,
) -> c_int {
    // SAFETY: the header says how long the array must be.
    unsafe { read_into(ctl, values, Some) }
}

/// Stores what is known of each value of a multiplexed control's last read, in the order of the names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_estimates(
    ctl: cuptie_control_t,
    estimates: *mut cuptie_estimate_t,
) -> c_int {
    guard(|| {
        let first = checked(estimates, "estimates")
            .map_err(|error| error.kind.because(format!("{error}, or too short for the events")))?;
        for (index, estimate) in with(ctl, |set, _| set.estimates())?.into_iter().enumerate() {
            let estimate = cuptie_estimate_t {
                measured: estimate.measured.cast_signed(),
                launches: estimate.launches.cast_signed(),
                uncertainty: estimate.uncertainty,
                left_out: estimate.left_out,
            };
            // SAFETY: the header says how long the array must be.
            unsafe { first.add(index).write(estimate) };
        }
        Ok(())
    })
}

/// Stores 1 if the control's last read could not wait for the GPU, and may lack some work. Else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptie_control_is_behind(
    ctl: cuptie_control_t,
    is_behind: *mut c_int,
) -> c_int {
    // SAFETY: the pointer is to the caller's integer.
    let give = |latest: &Latest| unsafe { is_behind.write(latest.is_behind().into()) };
    let is_usable = !is_behind.is_null() && is_behind.is_aligned();
    let answer = || is_usable && with_latest(ctl, give).is_some();
    guard_with(answer, answer, || checked(is_behind, "is_behind").and(with(ctl, |_, _| Ok(()))))
}

/// Discards all that this control has counted. A reset that cannot wait for the GPU discards only
/// what the last read gave.
#[unsafe(no_mangle)]
pub extern "C" fn cuptie_control_reset(ctl: cuptie_control_t) -> c_int {
    reset_by(ctl, reset)
}

/// Discards what the last read returned, and keeps what other threads have launched since, as
/// `PAPI_accum` needs. With an event that is not additive, the call is the same as
/// `cuptie_control_reset`.
#[unsafe(no_mangle)]
pub extern "C" fn cuptie_control_reset_to_last_read(ctl: cuptie_control_t) -> c_int {
    reset_by(ctl, |set, latest| {
        latest.discard();
        if latest.is_behind() { Ok(()) } else { set.reset_to_last_read().map(|()| latest.clear()) }
    })
}
