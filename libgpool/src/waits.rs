//! Calls in which a stream or a thread waits. None is held back, and none of that time is charged.

use crate::abi::{NOT_READY, SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::memory::pools;
use crate::streams::Target;
use crate::{batches, lock, process};

/// A call that makes a stream wait for something other than the GPU.
pub fn stall(call: &Call<'_>, stream: Stream) -> Status {
    note_stall(call.stream(stream));
    call.run()
}

/// A copy to or from the host, for which both the default stream and the thread wait.
pub fn transfer(call: &Call<'_>) -> Status {
    note_stall(call.stream(Stream::DEFAULT));
    synchronise(call, Stream::DEFAULT)
}

/// A call in which the thread waits for the GPU.
pub fn synchronise(call: &Call<'_>, stream: Stream) -> Status {
    let Some(process) = process::existing() else { return call.run() };
    let target = Target::of(call.stream(stream));
    if let Some(target) = target {
        batches::finish(target, true);
        lock(&target.gpu.meter).begin_synchronising(target.seat());
    }
    let status = call.run();
    if let Some(target) = target {
        lock(&target.gpu.meter).end_synchronising(target.seat());
    }
    // Pools give memory back when the host waits.
    pools::refresh(process);
    status
}

/// A call that asks whether work has ended. Some programs wait by making it again and again.
pub fn poll(call: &Call<'_>) -> Status {
    let status = call.run();
    let is_shared = |it: &Target| it.seat().is_connected() && !it.seat().slot.order().is_alone;
    if let Some(target) = Target::latest().filter(is_shared) {
        if status == NOT_READY {
            batches::finish(target, false);
        }
        lock(&target.gpu.meter).polled(status == SUCCESS, target.seat());
    }
    status
}

fn note_stall(stream: Stream) {
    if let Some(target) = process::existing().and_then(|_| Target::of(stream)) {
        target.gpu.orderings.note(target.ordering);
        let recording = lock(&target.gpu.meter).stall(target.id, target.seat());
        target.record(recording, true);
    }
}
