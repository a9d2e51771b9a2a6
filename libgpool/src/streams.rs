//! From a stream's handle to its context, its GPU and its counter. Each thread remembers the streams that it
//! has used, and follows its own changes of context, so that a launch asks the driver nothing.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use gpool_meter::{ContextId, Counter, Recording, StreamId};
use gpool_wire::sys;

use crate::abi::{Context, Event, SUCCESS, Status, Stream};
use crate::batches::{self, Ordering};
use crate::interpose::Call;
use crate::process::{self, Gpu};
use crate::session::Seat;
use crate::{capture, driver, host, lock};

const REMEMBERED: usize = 16;

/// Changes whenever a handle may have come to mean something else, or a stream may have begun to capture.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// A stream that executes what it is given.
#[derive(Clone, Copy)]
pub struct Target {
    pub id: StreamId,
    pub gpu: &'static Gpu,
    pub counter: &'static Counter,
    pub ordering: Ordering,
}

struct Remembered {
    /// The rest holds only in this epoch.
    epoch: Cell<u64>,
    /// The thread's current context, or zero if that is unknown.
    context: Cell<usize>,
    /// The latest first.
    targets: [Cell<Option<Target>>; REMEMBERED],
}

thread_local! {
    static THREAD: Remembered = const {
        Remembered { epoch: Cell::new(0), context: Cell::new(0), targets: [const { Cell::new(None) }; REMEMBERED] }
    };
}

pub fn forget_all() {
    EPOCH.fetch_add(1, SeqCst);
}

/// `context` is the one that the call makes current, if it names it.
pub fn change_context(call: &Call<'_>, context: Option<Context>) -> Status {
    let status = call.run();
    THREAD.with(|it| it.context.set(context.filter(|_| status == SUCCESS).map_or(0, |it| it.0)));
    status
}

pub fn destroy(call: &Call<'_>, stream: Stream) -> Status {
    // The meter must hear of it even during a capture or with no daemon, or it would record on it later.
    let stream = call.stream(stream);
    let find = || Target::in_context(stream, driver::context_of(stream)?);
    if let Some(target) = Target::remembered(stream).or_else(find) {
        forget_all();
        let recording = lock(&target.gpu.meter).destroy_stream(target.id, target.seat());
        target.record(recording, true);
        batches::await_other_threads();
    }
    call.run()
}

fn is_default(stream: Stream) -> bool {
    matches!(stream, Stream::LEGACY | Stream::PER_THREAD)
}

impl Target {
    /// Without asking the driver.
    #[inline]
    pub fn remembered(stream: Stream) -> Option<Self> {
        THREAD.with(|thread| {
            // The default streams belong to whichever context is current.
            let is_it = |it: &Self| {
                it.id.handle == stream.0
                    && (!is_default(stream) || it.id.context.0 == thread.context.get())
            };
            (thread.epoch.get() == EPOCH.load(Relaxed)).then_some(())?;
            thread.targets.iter().map_while(Cell::get).find(is_it)
        })
    }

    /// The stream that this thread began to use last, if that still holds.
    pub fn latest() -> Option<Self> {
        THREAD
            .with(|it| it.targets.first()?.get().filter(|_| it.epoch.get() == EPOCH.load(Relaxed)))
    }

    /// `None` if there is nothing to gate: the stream is capturing or bad, or no daemon is there.
    pub fn of(stream: Stream) -> Option<Self> {
        Self::remembered(stream)
            .or_else(|| Self::find(stream))
            .filter(|it| it.seat().is_connected())
    }

    fn find(stream: Stream) -> Option<Self> {
        let (epoch, may_capture) = (EPOCH.load(SeqCst), capture::is_any_open());
        if may_capture && !driver::executes(stream) {
            return None;
        }
        let context = driver::context_of(stream)?;
        if is_default(stream) {
            THREAD.with(|thread| thread.context.set(context.0));
            if let Some(target) = Self::remembered(stream) {
                return Some(target);
            }
        }
        let target = Self::in_context(stream, context)?;
        if !may_capture {
            THREAD.with(|thread| {
                if thread.epoch.replace(epoch) != epoch {
                    thread.targets.iter().for_each(|it| it.set(None));
                    thread.context.set(if is_default(stream) { context.0 } else { 0 });
                }
                thread.targets.iter().try_fold(target, |newer, it| it.replace(Some(newer)));
            });
        }
        Some(target)
    }

    fn in_context(stream: Stream, context: Context) -> Option<Self> {
        let thread = if stream == Stream::PER_THREAD { host::this_thread() } else { 0 };
        let id = StreamId { context: ContextId(context.0), handle: stream.0, thread };
        let (gpu, ordering) = (process::gpu_of(context)?, Ordering::of(stream));
        Some(Self { id, gpu, counter: lock(&gpu.meter).counter(id)?, ordering })
    }

    #[inline]
    pub fn seat(&self) -> &'static Seat {
        self.gpu.session.seat()
    }

    /// Recording can block, so no lock is held. `follows_success` is of the launch before it, if any.
    pub fn record(&self, recording: Option<Recording>, follows_success: bool) {
        let Some(recording) = recording else { return };
        let (context, stream) =
            (Context(recording.stream.context.0), Stream(recording.stream.handle));
        // A library may change the context by some way that the shim does not see.
        let current = driver::current_context();
        THREAD.with(|thread| thread.context.set(current.map_or(0, |it| it.0)));
        let mut at = sys::now();
        let mut record = || {
            (follows_success && (!capture::is_any_open() || driver::executes(stream)))
                .then_some(())?;
            at = sys::now();
            (driver::cuEventRecord(Event(recording.event.0), stream) == SUCCESS).then_some(())
        };
        let recorded =
            if current == Some(context) { record() } else { driver::within(context, record) };
        lock(&self.gpu.meter).recorded(recording, at, recorded.is_some(), self.seat());
    }
}
