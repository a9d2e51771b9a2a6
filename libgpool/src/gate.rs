//! The launch path. A launch waits, on the caller's own thread and with no lock held, until the job
//! has a token and the process has room in its window. Launches are never queued or reordered.

use std::ffi::c_uint;
use std::sync::MutexGuard;
use std::thread::sleep;
use std::time::Duration;

use gpool_wire::sys::{self, MICROSECOND, MILLISECOND, Nanos};

use crate::abi::{Function, LaunchConfig, LaunchParams, Ptr, SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::memory::pools;
use crate::meter::{Kind, LaneId, Meter, Recording};
use crate::process::{self, Gpu};
use crate::session::Seat;
use crate::{driver, lock};

/// How often a launch that waits for a token checks the daemon's heartbeat.
const HEARTBEAT_CHECK: Nanos = 100 * MILLISECOND;

type Locked = MutexGuard<'static, Meter>;

/// One stream of this process, on its GPU.
#[derive(Clone, Copy)]
struct Lane {
    id: LaneId,
    gpu: &'static Gpu,
}

#[inline]
pub fn launch(call: &Call<'_>, stream: Stream, kind: Kind) -> Status {
    let Some(lane) = Lane::of(call.stream(stream)) else { return call.run() };
    let filled = lane.admit(kind);
    let status = call.run();
    lane.launched(filled, status);
    status
}

pub fn launch_configured(call: &Call<'_>, config: Ptr<LaunchConfig>, function: Function) -> Status {
    match config.get() {
        Some(config) => launch(call, config.stream, Kind::kernel(function, config.grid)),
        None => call.run(),
    }
}

/// One call that launches on several GPUs. It goes when each of them has admitted it.
pub fn launch_on_several(call: &Call<'_>, launches: Ptr<LaunchParams>, count: c_uint) -> Status {
    let admit = |launch: Ptr<LaunchParams>| {
        let LaunchParams { function, config, .. } = launch.get()?;
        let lane = Lane::of(call.stream(config.stream))?;
        Some((lane, lane.admit(Kind::kernel(function, config.grid))))
    };
    let lanes: Vec<_> = launches.elements(count as usize).filter_map(admit).collect();
    let status = call.run();
    lanes.into_iter().for_each(|(lane, filled)| lane.launched(filled, status));
    status
}

/// A call that makes a stream wait for something other than the GPU. That time is not the job's, so
/// the measurement ends before it and the next one starts after it.
pub fn stall(call: &Call<'_>, stream: Stream) -> Status {
    if let Some(lane) = Lane::of(call.stream(stream)) {
        lane.close(None);
        lock(&lane.gpu.meter).stall(lane.id);
    }
    call.run()
}

/// A call after which nothing can be recorded on a stream: its destruction, or a capture.
pub fn leave(call: &Call<'_>, stream: Stream) -> Status {
    if let Some(lane) = Lane::of(call.stream(stream)) {
        lane.close(None);
    }
    call.run()
}

/// A call in which the thread waits for the GPU. What it has launched is measured to its end, and the
/// daemon hears of that as soon as the call returns, so that others can have the GPU.
pub fn wait_here(call: &Call<'_>, stream: Stream) -> Status {
    let Some(process) = process::existing() else { return call.run() };
    let Some(gpu) = driver::context_of(call.stream(stream)).and_then(process::gpu_of) else {
        return call.run();
    };
    let mut tried = 0;
    loop {
        let Some(id) = lock(&gpu.meter).open_lanes_of_this_thread().nth(tried) else { break };
        let executes = driver::within(id.context, || Some(driver::executes(id.stream)));
        if executes != Some(true) || !(Lane { id, gpu }).close(None) {
            tried += 1;
        }
    }
    let (seat, mut meter) = (gpu.session.seat(), lock(&gpu.meter));
    let has_work = !meter.is_idle();
    if has_work {
        meter.begin_synchronising();
        process.keeper.look_by(meter.next_look(seat));
    }
    drop(meter);
    let status = call.run();
    if has_work {
        let (seat, mut meter) = (gpu.session.seat(), lock(&gpu.meter));
        driver::relaxed(|| meter.reap_after_wait(seat));
        process.keeper.look_by(meter.next_look(seat));
    }
    // Pools give memory back when the host waits.
    pools::refresh(process);
    status
}

impl Lane {
    /// `None` if there is nothing to gate: the stream is capturing or bad, or no daemon is there.
    #[inline]
    fn of(stream: Stream) -> Option<Self> {
        if !driver::executes(stream) {
            return None;
        }
        let context = driver::context_of(stream)?;
        let gpu = process::gpu_of(context)?;
        gpu.session.seat().is_connected().then(|| Self { id: LaneId::new(context, stream), gpu })
    }

    /// Waits for leave to launch, and counts the launch. Gives its batch if it fills that.
    #[inline]
    fn admit(self, kind: Kind) -> Option<u64> {
        let seat = self.gpu.session.seat();
        let mut meter = lock(&self.gpu.meter);
        if !seat.page.gate.is_open() || !meter.window.has_room(meter.in_flight(), seat) {
            meter = self.wait(meter, seat);
        }
        if let Some(marker) = meter.start_marker(self.id) {
            drop(meter);
            meter = self.record(marker);
        }
        let added = meter.add(self.id, kind, seat);
        seat.page.gate.spend(added.expected);
        if added.first {
            process::get().keeper.look_by(meter.next_look(seat));
        }
        added.filled
    }

    #[inline]
    fn launched(self, filled: Option<u64>, status: Status) {
        if status != SUCCESS {
            lock(&self.gpu.meter).spoil(self.id);
        }
        if filled.is_some() {
            self.close(filled);
        }
    }

    #[cold]
    fn wait(self, mut meter: Locked, seat: &'static Seat) -> Locked {
        if !seat.is_tended() {
            return meter;
        }
        meter.begin_waiting(seat);
        process::get().keeper.look_by(meter.next_look(seat));
        let gate = &seat.page.gate;
        while seat.is_tended() {
            if !gate.is_open() {
                let is_urgent = meter.would_soon_run_dry(seat);
                drop(meter);
                // The wait may be long, and what has been launched should be measured to its end.
                self.close(None);
                gate.wait(HEARTBEAT_CHECK, || {
                    if is_urgent {
                        seat.ring()
                    }
                });
            } else if let Some(pause) = driver::relaxed(|| meter.pause_for_room(self.id, seat)) {
                drop(meter);
                nap(pause.clamp(20 * MICROSECOND, 10 * MILLISECOND));
            } else {
                break;
            }
            meter = lock(&self.gpu.meter);
        }
        meter.end_waiting();
        // The shim's thread rests while a launch waits.
        process::get().keeper.look_by(meter.next_look(seat));
        meter
    }

    /// Ends a batch that is full, or else the open one, with an event. Says whether there was one.
    fn close(self, filled: Option<u64>) -> bool {
        let recording = lock(&self.gpu.meter).close(self.id, filled);
        recording.map(|recording| drop(self.record(recording))).is_some()
    }

    /// Recording can block, as a launch can when the driver's queue is full, so no lock is held.
    fn record(self, recording: Recording) -> Locked {
        let (seat, before) = (self.gpu.session.seat(), sys::now());
        let record = |event| {
            let status = || (driver::cuEventRecord(event, self.id.stream) == SUCCESS).then_some(());
            driver::within(self.id.context, status).is_some()
        };
        let recorded = recording.event.is_some_and(record);
        let mut meter = lock(&self.gpu.meter);
        meter.recorded(self.id, recording, recorded, before, seat);
        process::get().keeper.look_by(meter.next_look(seat));
        meter
    }
}

/// Linux lets a sleep run 50 µs over, which is much of a tight window. The thread's setting is put back.
fn nap(time: Nanos) {
    // SAFETY: both options take a number, and concern only this thread.
    let prctl = |option, value: libc::c_ulong| unsafe { libc::prctl(option, value) };
    let slack = if time < MILLISECOND { prctl(libc::PR_GET_TIMERSLACK, 0) } else { 0 };
    let changed = slack > 1 && prctl(libc::PR_SET_TIMERSLACK, 1) == 0;
    sleep(Duration::from_nanos(time));
    if changed {
        prctl(libc::PR_SET_TIMERSLACK, slack as libc::c_ulong);
    }
}
