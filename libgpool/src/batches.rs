//! Ending a thread's open batches before it waits, so that its work is measured to its end.
//!
//! That records events on streams which the application's call does not name, and so it could do harm
//! that an event after a launch cannot.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32};

use gpool_wire::sys::{self, MICROSECOND, MILLISECOND, Nanos};

use crate::abi::Stream;
use crate::streams::Target;
use crate::{capture, driver, lock, process};

/// Recording takes microseconds, unless the driver's queue is full.
const RECORDING_TIMEOUT: Nanos = 100 * MILLISECOND;

/// The legacy stream and the blocking streams wait for each other's earlier work. If a process uses
/// both, an event on either could make its later work wait for something that it did not ask for.
#[derive(Clone, Copy)]
pub enum Ordering {
    NonBlocking = 0,
    Legacy = 1,
    Blocking = 2,
}

impl Ordering {
    pub fn of(stream: Stream) -> Self {
        const NON_BLOCKING: u32 = 1;
        match stream {
            Stream::LEGACY => Self::Legacy,
            Stream::PER_THREAD => Self::Blocking,
            _ => match driver::read(|flags| driver::cuStreamGetFlags(stream, flags)) {
                Some(flags) if flags & NON_BLOCKING != 0 => Self::NonBlocking,
                _ => Self::Blocking,
            },
        }
    }
}

/// The orderings of the streams that a process has given work on one GPU.
#[derive(Default)]
pub struct Orderings(AtomicU8);

impl Orderings {
    pub fn note(&self, ordering: Ordering) {
        self.0.fetch_or(ordering as u8, Relaxed);
    }

    fn are_mixed(&self) -> bool {
        self.0.load(Relaxed) == Ordering::Legacy as u8 | Ordering::Blocking as u8
    }
}

/// How many threads are in [`finish`].
#[derive(Default)]
pub struct Finishing(AtomicU32);

/// `is_named` says whether the call is about the target's stream.
pub fn finish(target: Target, is_named: bool) {
    let (finishing, named) = (&process::get().finishing.0, is_named.then_some(target.id));
    finishing.fetch_add(1, SeqCst);
    // Another thread could draw any stream into an open capture.
    if !capture::is_any_open() && !target.gpu.orderings.are_mixed() {
        let next = || lock(&target.gpu.meter).before_waiting(named, target.seat());
        while let Some(recording) = next() {
            target.record(Some(recording), true);
        }
    }
    finishing.fetch_sub(1, SeqCst);
}

/// Another thread may be about to record on a stream that this one is about to capture or destroy.
pub fn await_other_threads() {
    let Some(Finishing(finishing)) = process::existing().map(|it| &it.finishing) else { return };
    let deadline = sys::now() + RECORDING_TIMEOUT;
    while finishing.load(SeqCst) > 0 && sys::now() < deadline {
        sys::wait(finishing, 1, 20 * MICROSECOND);
    }
}
