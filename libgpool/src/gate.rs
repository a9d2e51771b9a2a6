//! The launch path. A launch waits on the caller's own thread, with no lock held, for as long as the meter
//! says. Launches are never queued or reordered.

use std::ffi::c_uint;

use gpool_meter::{Kind, Recording, Step};
use gpool_wire::page::Gate;
use gpool_wire::sys::{self, MILLISECOND, Nanos};

use crate::abi::{Function, LaunchConfig, LaunchParams, Ptr, SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::streams::Target;
use crate::{lock, process};

/// All that most launches need. It cannot panic, takes no lock, and calls nothing.
#[inline(always)]
pub fn try_count(stream: Stream, kind: Kind) -> bool {
    Target::remembered(stream)
        .is_some_and(|it| it.seat().page.gate.is_open() && it.counter.try_add(it.gpu.table, kind))
}

/// `None` if the launch needs nothing more of the shim.
pub fn target_unless_counted(stream: Stream, kind: Kind) -> Option<Target> {
    (!try_count(stream, kind)).then(|| Target::of(stream))?
}

pub fn launch(call: &Call<'_>, stream: Stream, kind: Kind) -> Status {
    let Some(target) = target_unless_counted(call.stream(stream), kind) else { return call.run() };
    let recording = admit(target, kind, || false);
    let status = call.run();
    target.record(recording, status == SUCCESS);
    status
}

pub fn launch_configured(call: &Call<'_>, config: Ptr<LaunchConfig>, function: Function) -> Status {
    match config.get() {
        Some(config) => launch(call, config.stream, Kind::kernel(function.0, config.grid)),
        None => call.run(),
    }
}

/// One call that launches on several GPUs. It goes when each of them has admitted it.
pub fn launch_on_several(call: &Call<'_>, launches: Ptr<LaunchParams>, count: c_uint) -> Status {
    let admit = |launch: Ptr<LaunchParams>| {
        let LaunchParams { function, config, .. } = launch.get()?;
        let target = Target::of(call.stream(config.stream))?;
        Some((target, admit(target, Kind::kernel(function.0, config.grid), || false)))
    };
    let admitted: Vec<_> = launches.elements(count as usize).filter_map(admit).collect();
    let status = call.run();
    admitted
        .into_iter()
        .for_each(|(target, recording)| target.record(recording, status == SUCCESS));
    status
}

/// Waits for leave to launch, and counts the launch. Gives the event to record after it, if there is one.
/// `stalls` says whether the work waits for something other than the GPU, and is to be charged its estimate.
pub fn admit(target: Target, kind: Kind, mut stalls: impl FnMut() -> bool) -> Option<Recording> {
    target.gpu.orderings.note(target.ordering);
    loop {
        let (seat, stalls) = (target.seat(), stalls());
        let changes = seat.page.gate.changes();
        let step = lock(&target.gpu.meter).admit(target.id, kind, stalls, seat);
        process::get().keeper.wake();
        match step {
            Step::Wait(until) => sleep(&seat.page.gate, changes, until.saturating_sub(sys::now())),
            Step::Record(recording) => target.record(Some(recording), true),
            Step::Launch(recording) => return recording,
        }
    }
}

/// Linux lets a sleep run 50 µs over, which is much of a narrow window. The thread's setting is put back.
fn sleep(gate: &Gate, changes: u32, time: Nanos) {
    // SAFETY: both options take a number, and concern only this thread.
    let prctl = |option, value: libc::c_ulong| unsafe { libc::prctl(option, value) };
    let slack = if time < 5 * MILLISECOND { prctl(libc::PR_GET_TIMERSLACK, 0) } else { 0 };
    let changed = slack > 1 && prctl(libc::PR_SET_TIMERSLACK, 1) == 0;
    gate.wait(changes, time);
    if changed {
        prctl(libc::PR_SET_TIMERSLACK, slack as libc::c_ulong);
    }
}
