//! Events, which carry the model's time at which their stream reached them.

use simgpu::abi::Out;
use simgpu::{CountedCall, Ticket, Work};

use crate::call::Call;
use crate::costs::{EVENT_RESOLUTION_NS, PROGRESS_QUERY_NS, TIMED_RECORD_NS, UNTIMED_RECORD_NS};
use crate::graph::capture::Capturing;
use crate::handle::{ContextHandle, EventHandle, StreamHandle};
use crate::status::{Result, Status, ensure, valid};
use crate::stream::{Command, Target};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const FLAGS: u32 = 7;
/// In a capture, this flag asks for an event node.
const EXTERNAL: u32 = 1;

pub struct Event {
    pub context: ContextHandle,
    timed: bool,
    state: State,
}

#[derive(Clone)]
enum State {
    New,
    Recorded(Ticket),
    /// It stands for a point in a capture, not for work.
    Captured(Capturing),
}

impl Call {
    /// Makes an event stand for what a stream has queued so far.
    pub fn record_event(&mut self, target: Target, event: EventHandle) -> Result {
        let ticket = self.enqueue(target, Work::Mark)?;
        self.events.get_mut(event)?.state = State::Recorded(ticket);
        Ok(())
    }

    /// What the host would wait for in an event, up to date.
    fn ticket(&mut self, event: EventHandle) -> Result<Option<Ticket>> {
        let ticket = match self.events.get(event)?.state.clone() {
            State::New => None,
            State::Recorded(ticket) => Some(ticket),
            State::Captured(point) => {
                return Err(self.invalidate(point.capture, Status::CAPTURED_EVENT));
            }
        };
        self.forbid_during_capture()?;
        if ticket.as_ref().is_some_and(|ticket| !ticket.is_done()) {
            self.client.poll();
        }
        Ok(ticket)
    }

    fn timestamp(&mut self, event: EventHandle) -> Result<Option<u64>> {
        let ticket = self.ticket(event)?.ok_or(Status::INVALID_HANDLE)?;
        ensure(self.events.get(event)?.timed, Status::INVALID_HANDLE)?;
        Ok(ticket.finished_at_ns().map(|ns| ns - ns % EVENT_RESOLUTION_NS))
    }
}

pub fn create(call: &mut Call, out: Out<EventHandle>, flags: u32) -> Result {
    let timed = flags & DISABLE_TIMING == 0;
    valid(flags & !FLAGS == 0 && !(timed && flags & INTERPROCESS != 0) && !out.is_null())?;
    let event = Event { context: call.current()?, timed, state: State::New };
    out.set(call.events.add(event))
}

pub fn destroy(call: &mut Call, event: EventHandle) -> Result {
    call.events.remove(event).map(drop)
}

pub fn record(call: &mut Call, event: EventHandle, stream: StreamHandle) -> Result {
    record_with_flags(call, event, stream, 0)
}

pub fn record_with_flags(
    call: &mut Call,
    event: EventHandle,
    stream: StreamHandle,
    flags: u32,
) -> Result {
    valid(flags <= EXTERNAL)?;
    let &Event { context, timed, .. } = call.events.get(event)?;
    call.costs(if timed { TIMED_RECORD_NS } else { UNTIMED_RECORD_NS });
    call.client.count(CountedCall::EventRecord);
    let target = call.target(stream)?;
    ensure(target.context == context, Status::INVALID_HANDLE)?;
    match call.capture_point(target)? {
        Some(_) if flags == EXTERNAL => call.capture(target, Command::Record(event)),
        Some(point) => call.events.get_mut(event).map(|event| event.state = State::Captured(point)),
        None if flags == EXTERNAL => Err(Status::ILLEGAL_STATE),
        None => call.record_event(target, event),
    }
}

pub fn query(call: &mut Call, event: EventHandle) -> Result {
    call.costs(PROGRESS_QUERY_NS);
    ensure(call.ticket(event)?.is_none_or(|ticket| ticket.is_done()), Status::NOT_READY)
}

pub fn synchronize(call: &mut Call, event: EventHandle) -> Result {
    let ticket = call.ticket(event)?;
    call.wait_for(ticket);
    call.trim_pools_to_threshold();
    Ok(())
}

pub fn elapsed(call: &mut Call, out_ms: Out<f32>, start: EventHandle, end: EventHandle) -> Result {
    call.costs(PROGRESS_QUERY_NS);
    ensure(
        call.events.get(start)?.context == call.events.get(end)?.context,
        Status::INVALID_HANDLE,
    )?;
    let (start_ns, end_ns) =
        call.timestamp(start)?.zip(call.timestamp(end)?).ok_or(Status::NOT_READY)?;
    out_ms.set((end_ns.wrapping_sub(start_ns).cast_signed() as f64 / 1e6) as f32)
}

pub fn make_stream_wait(
    call: &mut Call,
    stream: StreamHandle,
    event: EventHandle,
    flags: u32,
) -> Result {
    valid(flags <= EXTERNAL)?;
    let target = call.target(stream)?;
    match (call.events.get(event)?.state.clone(), call.capture_point(target)?) {
        (_, Some(_)) if flags == EXTERNAL => Err(Status::NOT_SUPPORTED),
        (State::New, _) => Ok(()),
        (State::Captured(point), _) => call.join_capture(target, point),
        (State::Recorded(_), Some(own)) => {
            Err(call.invalidate(own.capture, Status::STREAM_CAPTURE_ISOLATION))
        }
        (State::Recorded(ticket), None) => call.enqueue(target, ticket.as_dependency()).map(drop),
    }
}
