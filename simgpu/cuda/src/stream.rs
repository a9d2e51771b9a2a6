//! Streams, and the path by which all work reaches the engine.

use std::ops::RangeInclusive;

use simgpu::abi::Out;
use simgpu::{CountedCall, Queue, StreamId, Ticket, Work, now_ns};

use crate::call::Call;
use crate::costs::PROGRESS_QUERY_NS;
use crate::graph::capture::Capturing;
use crate::handle::{ContextHandle, EventHandle, StreamHandle};
use crate::host::{Action, HostQueue};
use crate::memory::copy::Copy;
use crate::memory::fill::Fill;
use crate::process::ThreadId;
use crate::status::{Result, Status, ensure, valid};

pub const PRIORITIES: RangeInclusive<i32> = -5..=0;
const NON_BLOCKING: u32 = 1;
const LEGACY: StreamHandle = StreamHandle(1);
const PER_THREAD: StreamHandle = StreamHandle(2);
/// A launch that finds the queue full sleeps at least this long, so that it does not wake for each kernel.
const FULL_QUEUE_NAP_NS: u64 = 400_000;

pub struct Stream {
    pub context: ContextHandle,
    pub capturing: Option<Capturing>,
    pub host: HostQueue,
    flags: u32,
    priority: i32,
    /// The implicit dependencies that it queued last, which need not be queued again.
    awaited: Vec<Work>,
}

impl Stream {
    pub fn new(context: ContextHandle, flags: u32, priority: i32) -> Stream {
        Stream {
            context,
            capturing: None,
            host: HostQueue::default(),
            flags,
            priority,
            awaited: Vec::new(),
        }
    }

    /// Whether it keeps order with the legacy stream.
    pub fn is_blocking(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }
}

/// A stream as the caller named it, resolved.
#[derive(Clone, Copy)]
pub struct Target {
    pub stream: StreamHandle,
    pub context: ContextHandle,
    pub queue: Queue,
    pub is_legacy: bool,
    legacy: StreamId,
}

/// Something that can be done in a stream, or be a node of a graph.
#[derive(Clone)]
pub enum Command {
    Kernels {
        ns: u64,
        count: u64,
    },
    Copy(Copy),
    Fill(Fill),
    Host(Action),
    /// A graph's event-record node.
    Record(EventHandle),
    /// Graph memory, by its address.
    Allocate(u64),
    Free(u64),
    Nothing,
}

/// An id carries its stream's flag, because work can outlive its stream.
fn is_blocking(id: StreamId) -> bool {
    id.0 & u64::from(NON_BLOCKING) == 0
}

impl Call {
    pub fn target(&mut self, named: StreamHandle) -> Result<Target> {
        let stream = match named {
            StreamHandle(0) if self.per_thread => self.thread_stream()?,
            PER_THREAD => self.thread_stream()?,
            StreamHandle(0) | LEGACY => self.context(ContextHandle(0))?.legacy_stream,
            _ => named,
        };
        let &Stream { context, flags, .. } = self.streams.get(stream)?;
        let owner = self.contexts.get(context)?;
        let queue = Queue {
            gpu: owner.gpu,
            context: owner.id,
            stream: StreamId(stream.0 | u64::from(flags)),
        };
        let legacy = StreamId(owner.legacy_stream.0);
        Ok(Target { stream, context, queue, is_legacy: queue.stream == legacy, legacy })
    }

    fn thread_stream(&mut self) -> Result<StreamHandle> {
        let (context, objects) = (self.current()?, &mut self.objects);
        let streams = &mut objects.contexts.get_mut(context)?.thread_streams;
        let create = || objects.streams.add(Stream::new(context, 0, 0));
        Ok(*streams.entry(ThreadId::current()).or_insert_with(create))
    }

    /// The work in other streams that the legacy stream's rules put before this stream's next.
    fn implicit_dependencies(&self, target: Target) -> Vec<Ticket> {
        if target.is_legacy {
            let mut lasts = self.client.lasts(target.queue.context);
            lasts.retain(|last| {
                last.queue.stream != target.legacy && is_blocking(last.queue.stream)
            });
            lasts
        } else {
            self.client
                .last(target.legacy)
                .filter(|_| is_blocking(target.queue.stream))
                .into_iter()
                .collect()
        }
    }

    /// Queues work, sleeping while the context's queue is full.
    pub fn enqueue(&mut self, target: Target, work: Work) -> Result<Ticket> {
        let needed: Vec<_> =
            self.implicit_dependencies(target).iter().map(Ticket::as_dependency).collect();
        let awaited = &self.streams.get(target.stream)?.awaited;
        if needed != *awaited {
            let new: Vec<_> =
                needed.iter().filter(|work| !awaited.contains(work)).copied().collect();
            new.into_iter().try_for_each(|work| self.submit(target, work).map(drop))?;
            self.streams.get_mut(target.stream)?.awaited = needed;
        }
        self.submit(target, work)
    }

    fn submit(&mut self, target: Target, work: Work) -> Result<Ticket> {
        loop {
            if let Some(ticket) = self.client.submit(target.queue, work) {
                return Ok(ticket);
            }
            match &self.client.firsts(target.queue.context)[..] {
                // It is the process or the node that is full.
                [] => self.nap_until(now_ns() + FULL_QUEUE_NAP_NS),
                firsts => self.wait_for_any(firsts, FULL_QUEUE_NAP_NS),
            }
            self.client.poll();
            self.streams.get(target.stream)?;
        }
    }

    /// Does a command in a stream, or adds it to the graph that the stream is capturing.
    pub fn issue(&mut self, target: Target, command: Command) -> Result {
        if self.is_capturing(target)? {
            self.capture(target, command)
        } else {
            self.execute(target, &command)
        }
    }

    pub fn execute(&mut self, target: Target, command: &Command) -> Result {
        let work = match command {
            Command::Kernels { ns, count } => Work::Compute { ns: *ns, kernels: *count },
            Command::Copy(copy) => copy.perform(self)?,
            Command::Fill(fill) => fill.perform(self)?,
            Command::Host(action) => return self.enqueue_on_host(target, *action),
            Command::Record(event) => return self.record_event(target, *event),
            Command::Allocate(address) => return self.commit_graph_memory(*address),
            Command::Free(address) => return self.free_region(*address),
            Command::Nothing => return Ok(()),
        };
        self.enqueue(target, work).map(drop)
    }

    /// What a query or a synchronisation of the stream looks at.
    pub fn outstanding(&mut self, target: Target) -> Result<Vec<Ticket>> {
        self.forbid_capture_of(target)?;
        self.forbid_during_capture()?;
        self.client.poll();
        let mut tickets =
            if target.is_legacy { self.implicit_dependencies(target) } else { Vec::new() };
        tickets.extend(self.client.last(target.queue.stream));
        Ok(tickets)
    }

    fn stream(&mut self, named: StreamHandle) -> Result<&Stream> {
        let target = self.target(named)?;
        self.streams.get(target.stream)
    }
}

pub fn create(call: &mut Call, out: Out<StreamHandle>, flags: u32) -> Result {
    create_with_priority(call, out, flags, 0)
}

pub fn create_with_priority(
    call: &mut Call,
    out: Out<StreamHandle>,
    flags: u32,
    priority: i32,
) -> Result {
    valid(flags & !NON_BLOCKING == 0 && !out.is_null())?;
    let stream =
        Stream::new(call.current()?, flags, priority.clamp(*PRIORITIES.start(), *PRIORITIES.end()));
    out.set(call.streams.add(stream))
}

/// What the stream has queued still runs.
pub fn destroy(call: &mut Call, stream: StreamHandle) -> Result {
    call.streams.get(stream)?;
    call.abandon_capture_of(stream);
    call.streams.remove(stream).map(drop)
}

pub fn query(call: &mut Call, stream: StreamHandle) -> Result {
    call.costs(PROGRESS_QUERY_NS);
    let target = call.target(stream)?;
    ensure(call.outstanding(target)?.is_empty(), Status::NOT_READY)
}

pub fn synchronize(call: &mut Call, stream: StreamHandle) -> Result {
    let target = call.target(stream)?;
    let tickets = call.outstanding(target)?;
    call.wait_for(tickets);
    call.trim_pools_to_threshold();
    Ok(())
}

pub fn context(call: &mut Call, stream: StreamHandle, out: Out<ContextHandle>) -> Result {
    call.charge_query(CountedCall::ContextQuery);
    out.set(call.target(stream)?.context)
}

pub fn context_v2(
    call: &mut Call,
    stream: StreamHandle,
    out: Out<ContextHandle>,
    green: Out<usize>,
) -> Result {
    green.offer(0);
    context(call, stream, out)
}

pub fn device(call: &mut Call, stream: StreamHandle, out: Out<i32>) -> Result {
    call.charge_query(CountedCall::ContextQuery);
    let gpu = call.target(stream)?.queue.gpu;
    out.set(call.ordinal(gpu)?)
}

pub fn id(call: &mut Call, stream: StreamHandle, out: Out<u64>) -> Result {
    out.set(call.target(stream)?.stream.0)
}

pub fn flags(call: &mut Call, stream: StreamHandle, out: Out<u32>) -> Result {
    out.set(call.stream(stream)?.flags)
}

pub fn priority(call: &mut Call, stream: StreamHandle, out: Out<i32>) -> Result {
    out.set(call.stream(stream)?.priority)
}
