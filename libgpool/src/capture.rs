//! Stream captures. Nothing may be gated or recorded in one, and asking the driver at every launch is dear.
//! A capture spreads to other streams through events, so the shim counts the captures that are open in the
//! whole process, and asks only while there are some.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::abi::{SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::streams::{self, Target};
use crate::{batches, driver, lock};

/// One that ends in some other way, with its stream or its context, stays counted. That only costs time.
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub fn is_any_open() -> bool {
    OPEN.load(SeqCst) > 0
}

/// In a forked child.
pub fn forget_all() {
    OPEN.store(0, SeqCst);
}

pub fn begin(call: &Call<'_>, stream: Stream) -> Status {
    if let Some(target) = Target::of(call.stream(stream)) {
        let recording = lock(&target.gpu.meter).suspend_stream(target.id, target.seat());
        target.record(recording, true);
    }
    OPEN.fetch_add(1, SeqCst);
    streams::forget_all();
    batches::await_other_threads();
    let status = call.run();
    if status != SUCCESS {
        close();
    }
    status
}

/// It may fail and still end the capture, if that had been invalidated.
pub fn end(call: &Call<'_>, stream: Stream) -> Status {
    let was_capturing = !driver::executes(call.stream(stream));
    let status = call.run();
    if was_capturing && driver::executes(call.stream(stream)) {
        close();
    }
    status
}

fn close() {
    let _ = OPEN.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1));
}
