//! Stream capture, and the calls that it forbids.

use std::collections::BTreeSet;

use simgpu::CountedCall;
use simgpu::abi::Out;

use super::Graph;
use crate::call::Call;
use crate::handle::{CaptureHandle, ContextHandle, GraphHandle, NodeHandle, StreamHandle};
use crate::process::ThreadId;
use crate::status::{Result, Status, ensure};
use crate::stream::{Command, Target};

/// `CUstreamCaptureMode`, of a capture or of a thread.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    fn parse(raw: u32) -> Result<Mode> {
        [Mode::Global, Mode::ThreadLocal, Mode::Relaxed]
            .get(raw as usize)
            .copied()
            .ok_or(Status::INVALID_VALUE)
    }
}

pub struct Capture {
    pub context: ContextHandle,
    pub graph: GraphHandle,
    origin: StreamHandle,
    thread: ThreadId,
    mode: Mode,
    invalidated: bool,
}

/// A point in a capture: the nodes on which the next one will depend.
#[derive(Clone)]
pub struct Capturing {
    pub capture: CaptureHandle,
    frontier: Vec<NodeHandle>,
}

impl Call {
    /// Spoils a capture if it is still going on, and returns `status` for the call that did so.
    pub fn invalidate(&mut self, capture: CaptureHandle, status: Status) -> Status {
        if self
            .captures
            .get_mut(capture)
            .is_ok_and(|capture| !std::mem::replace(&mut capture.invalidated, true))
        {
            self.fault();
        }
        status
    }

    fn invalidate_all(&mut self, captures: Vec<CaptureHandle>, status: Status) -> Result {
        captures
            .into_iter()
            .map(|capture| self.invalidate(capture, status))
            .last()
            .map_or(Ok(()), Err)
    }

    /// For calls that a graph could not replay, whatever stream or event they concern.
    pub fn forbid_during_capture(&mut self) -> Result {
        let (thread, mode) = (ThreadId::current(), self.thread().capture_mode);
        let forbidding = self.captures.find_all(|capture| {
            let own = capture.thread == thread && capture.mode != Mode::Relaxed;
            match mode {
                Mode::Global => own || capture.mode == Mode::Global,
                Mode::ThreadLocal => own,
                Mode::Relaxed => false,
            }
        });
        self.invalidate_all(forbidding, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For calls that wait for a whole context. No mode allows them.
    pub fn forbid_captures_in(&mut self, context: ContextHandle) -> Result {
        let captures = self.captures.find_all(|capture| capture.context == context);
        self.invalidate_all(captures, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For calls that a capturing stream does not accept. No mode allows them.
    pub fn forbid_capture_of(&mut self, target: Target) -> Result {
        let point = self.capture_point(target)?;
        point.map_or(Ok(()), |point| {
            Err(self.invalidate(point.capture, Status::STREAM_CAPTURE_UNSUPPORTED))
        })
    }

    /// The captures on which using this stream would depend, if it is the legacy stream.
    fn implicit_captures(&self, target: Target) -> Vec<CaptureHandle> {
        if !target.is_legacy || self.captures.find(|_| true).is_none() {
            return Vec::new();
        }
        let blocking = self
            .streams
            .find_all(|stream| stream.context == target.context && stream.is_blocking());
        blocking.into_iter().filter_map(|stream| Some(self.point_of(stream)?.capture)).collect()
    }

    /// A capture can end with its context, and leave streams of other contexts pointing at it.
    fn point_of(&self, stream: StreamHandle) -> Option<&Capturing> {
        self.streams
            .get(stream)
            .ok()?
            .capturing
            .as_ref()
            .filter(|point| self.captures.get(point.capture).is_ok())
    }

    /// Where a stream that is about to be used stands in its capture, if it has one.
    pub fn capture_point(&mut self, target: Target) -> Result<Option<Capturing>> {
        self.invalidate_all(self.implicit_captures(target), Status::STREAM_CAPTURE_IMPLICIT)?;
        let Some(point) = self.point_of(target.stream) else { return Ok(None) };
        ensure(!self.captures.get(point.capture)?.invalidated, Status::STREAM_CAPTURE_INVALIDATED)?;
        Ok(Some(point.clone()))
    }

    pub fn is_capturing(&mut self, target: Target) -> Result<bool> {
        Ok(self.capture_point(target)?.is_some())
    }

    pub fn capture(&mut self, target: Target, command: Command) -> Result {
        let Capturing { capture, frontier } =
            self.capture_point(target)?.ok_or(Status::ILLEGAL_STATE)?;
        let graph = self.captures.get(capture)?.graph;
        let frontier = vec![self.add_node(graph, frontier, command)?];
        self.streams.get_mut(target.stream)?.capturing = Some(Capturing { capture, frontier });
        Ok(())
    }

    /// Makes a stream depend on a point in a capture, which draws the stream into it.
    pub fn join_capture(&mut self, target: Target, mut point: Capturing) -> Result {
        ensure(self.captures.get(point.capture).is_ok(), Status::CAPTURED_EVENT)?;
        if target.is_legacy {
            return Err(self.invalidate(point.capture, Status::STREAM_CAPTURE_IMPLICIT));
        }
        if let Some(own) = self.capture_point(target)? {
            if own.capture != point.capture {
                return self.invalidate_all(
                    vec![own.capture, point.capture],
                    Status::STREAM_CAPTURE_MERGE,
                );
            }
            point.frontier.extend(own.frontier);
            point.frontier.sort();
            point.frontier.dedup();
        }
        self.streams.get_mut(target.stream)?.capturing = Some(point);
        Ok(())
    }

    /// Drops the capture that began in a stream which is being destroyed.
    pub fn abandon_capture_of(&mut self, stream: StreamHandle) {
        self.captures.remove_all(|capture| capture.origin == stream);
    }

    /// Whether every node leads to the frontier.
    fn is_joined(&self, graph: GraphHandle, frontier: Vec<NodeHandle>) -> Result<bool> {
        let nodes = &self.graphs.get(graph)?.nodes;
        let mut needed = BTreeSet::from_iter(frontier);
        for node in nodes {
            needed.extend(&self.nodes.get(*node)?.after);
        }
        Ok(needed.len() == nodes.len())
    }
}

pub fn begin(call: &mut Call, stream: StreamHandle, mode: u32) -> Result {
    let (target, mode) = (call.target(stream)?, Mode::parse(mode)?);
    ensure(!target.is_legacy, Status::STREAM_CAPTURE_UNSUPPORTED)?;
    ensure(call.point_of(target.stream).is_none(), Status::ILLEGAL_STATE)?;
    let (graph, thread) = (call.graphs.add(Graph::default()), ThreadId::current());
    let capture = Capture {
        context: target.context,
        graph,
        origin: target.stream,
        thread,
        mode,
        invalidated: false,
    };
    let capture = call.captures.add(capture);
    call.streams.get_mut(target.stream)?.capturing =
        Some(Capturing { capture, frontier: Vec::new() });
    Ok(())
}

pub fn begin_v1(call: &mut Call, stream: StreamHandle) -> Result {
    begin(call, stream, Mode::Global as u32)
}

pub fn end(call: &mut Call, stream: StreamHandle, out: Out<GraphHandle>) -> Result {
    let target = call.target(stream)?;
    out.offer(GraphHandle(0));
    let Capturing { capture, frontier } =
        call.point_of(target.stream).ok_or(Status::ILLEGAL_STATE)?.clone();
    let &Capture { graph, origin, thread, mode, invalidated, .. } = call.captures.get(capture)?;
    if origin != target.stream {
        return Err(call.invalidate(capture, Status::STREAM_CAPTURE_UNMATCHED));
    }
    let result = if mode != Mode::Relaxed && thread != ThreadId::current() {
        Err(call.invalidate(capture, Status::STREAM_CAPTURE_WRONG_THREAD))
    } else if invalidated {
        Err(Status::STREAM_CAPTURE_INVALIDATED)
    } else if !call.is_joined(graph, frontier)? {
        Err(call.invalidate(capture, Status::STREAM_CAPTURE_UNJOINED))
    } else {
        Ok(())
    };
    call.captures.remove(capture)?;
    if result.is_err() || out.is_null() {
        call.destroy_graph(graph).and(result)
    } else {
        out.set(graph)
    }
}

pub fn exchange_mode(call: &mut Call, mode: Out<u32>) -> Result {
    let previous = std::mem::replace(&mut call.thread().capture_mode, Mode::parse(mode.get()?)?);
    mode.set(previous as u32)
}

pub fn is_capturing(call: &mut Call, stream: StreamHandle, status: Out<u32>) -> Result {
    info_v1(call, stream, status, Out::NULL)
}

pub fn info_v1(call: &mut Call, stream: StreamHandle, status: Out<u32>, id: Out<u64>) -> Result {
    info_v2(call, stream, status, id, Out::NULL, Out::NULL, Out::NULL)
}

/// Asking never invalidates a capture, even when the answer is an error.
pub fn info_v2(
    call: &mut Call,
    stream: StreamHandle,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<GraphHandle>,
    frontier: Out<*const NodeHandle>,
    count: Out<usize>,
) -> Result {
    call.charge_query(CountedCall::CaptureQuery);
    let target = call.target(stream)?;
    ensure(call.implicit_captures(target).is_empty(), Status::STREAM_CAPTURE_IMPLICIT)?;
    let Some(point) = call.point_of(target.stream) else { return status.set(0) };
    let capture = call.captures.get(point.capture)?;
    id.offer(point.capture.0);
    graph.offer(capture.graph);
    frontier.offer(point.frontier.as_ptr());
    count.offer(point.frontier.len());
    status.set(if capture.invalidated { 2 } else { 1 })
}

#[expect(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub fn info_v3(
    call: &mut Call,
    stream: StreamHandle,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<GraphHandle>,
    frontier: Out<*const NodeHandle>,
    edges: Out<usize>,
    count: Out<usize>,
) -> Result {
    // Every edge is of the default kind, so there is no data about any.
    edges.offer(0);
    info_v2(call, stream, status, id, graph, frontier, count)
}
