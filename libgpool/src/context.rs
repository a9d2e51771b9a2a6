//! Contexts: each costs memory, and takes the shim's events and the job's allocations when it goes.
//! The shim retains none, so it follows the application's own references.

use std::ffi::c_uint;

use rustc_hash::FxHashMap;

use crate::abi::{
    Context, DEVICE_UNAVAILABLE, Device, GreenContext, OUT_OF_MEMORY, Ptr, SUCCESS, Status,
};
use crate::interpose::Call;
use crate::memory::plain;
use crate::process::{self, Process};
use crate::{driver, lock, streams};

#[derive(Default)]
pub struct Contexts {
    /// Each GPU's primary context, and how many references the application has to it.
    primary: FxHashMap<Device, (Context, u32)>,
    /// The contexts that have been charged for.
    live: FxHashMap<Context, Device>,
}

impl Contexts {
    pub fn device_of(&self, context: Context) -> Option<Device> {
        self.live.get(&context).copied()
    }
}

pub fn retain(call: &Call<'_>, out: Ptr<Context>, device: Device) -> Status {
    let status =
        if is_active(device) == Some(false) { create(call, out, device) } else { call.run() };
    if let Some(context) = (status == SUCCESS).then(|| out.get()).flatten() {
        let mut contexts = lock(&process::get().contexts);
        let primary = contexts.primary.entry(device).or_default();
        *primary = (context, primary.1.saturating_add(1));
    }
    status
}

pub fn create(call: &Call<'_>, out: Ptr<Context>, device: Device) -> Status {
    let process = process::get();
    // The new context may become the thread's own.
    streams::forget_all();
    let Some(gpu) = process.join(device) else { return call.run() };
    if gpu.is_denied() {
        return DEVICE_UNAVAILABLE;
    }
    let Some(mut reservation) = gpu.reserve_context() else { return OUT_OF_MEMORY };
    let status = call.run();
    if let Some(context) = (status == SUCCESS).then(|| out.get()).flatten() {
        // Two threads may both have found the primary context inactive. It is charged once.
        if lock(&process.contexts).live.insert(context, device).is_none() {
            reservation.keep();
        }
        drop(reservation);
        // So that what the job is told is free does not change by itself a moment later.
        driver::within(context, || {
            gpu.await_measurement();
            Some(())
        });
    }
    status
}

pub fn release(call: &Call<'_>, device: Device) -> Status {
    let process = process::get();
    let last =
        lock(&process.contexts).primary.get_mut(&device).and_then(|(context, references)| {
            *references = references.saturating_sub(1);
            (*references == 0).then_some(*context)
        });
    end_primary(call, process, device, last)
}

pub fn reset(call: &Call<'_>, device: Device) -> Status {
    let process = process::get();
    let context = lock(&process.contexts).primary.get(&device).map(|(context, _)| *context);
    end_primary(call, process, device, context)
}

fn end_primary(
    call: &Call<'_>,
    process: &Process,
    device: Device,
    context: Option<Context>,
) -> Status {
    let Some(context) = context else { return call.run() };
    process.forget(context);
    let status = call.run();
    if is_active(device) == Some(false) {
        gone(process, context);
    }
    status
}

pub fn destroy(call: &Call<'_>, context: Context) -> Status {
    let process = process::get();
    process.forget(context);
    let status = call.run();
    if status == SUCCESS {
        gone(process, context);
    }
    status
}

/// A green context has streams and events of its own, but its memory is the primary context's.
pub fn destroy_green(call: &Call<'_>, green: GreenContext) -> Status {
    if let Some(context) = driver::read(|context| driver::cuCtxFromGreenCtx(context, green)) {
        process::get().forget(context);
    }
    call.run()
}

fn gone(process: &Process, context: Context) {
    plain::release_context(process, context);
    process.graphs.forget(context);
    let mut contexts = lock(&process.contexts);
    let device = contexts.live.remove(&context);
    let was_last = !contexts.live.values().any(|other| Some(*other) == device);
    drop(contexts);
    if let Some(gpu) = device.and_then(|device| process.joined(device)) {
        gpu.release_context(was_last);
    }
}

fn is_active(device: Device) -> Option<bool> {
    let mut flags: c_uint = 0;
    let active =
        driver::read(|active| driver::cuDevicePrimaryCtxGetState(device, &mut flags, active));
    Some(active? != 0)
}
