//! Graphs that wait for something other than the GPU, such as a host function or an upload.
//!
//! The meter sees a graph's launch as one span, waits included. So a graph that waits is instantiated with
//! events of the shim's around its GPU work, and its launches are charged what those measure. The
//! application's graph has the extra nodes only during that call. If any step fails, the call is made
//! unchanged, and the graph is charged its whole span.

mod sections;
mod shape;
mod timer;

use std::sync::Mutex;

use gpool_meter::Kind;
use rustc_hash::FxHashMap;

use self::shape::Shape;
pub use self::shape::{NodeType, nodes_of};
use self::timer::Timer;
use crate::abi::{Context, Device, Graph, GraphExec, Ptr, SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::streams::Target;
use crate::{capture, driver, gate, lock, process};

/// The executable graphs that have the shim's events in them.
#[derive(Default)]
pub struct Timed(Mutex<FxHashMap<GraphExec, Entry>>);

struct Entry {
    timer: Timer,
    /// Whether it has been launched since its events were last read.
    is_unread: bool,
    /// The GPU whose meter has been told its time.
    known_to: Option<Device>,
}

impl Timed {
    /// The context has gone, and has taken its events with it. They are not destroyed beforehand: the
    /// context might survive the call, and its graphs would still record them.
    pub fn forget(&self, context: Context) {
        lock(&self.0).retain(|_, entry| entry.timer.context != context);
    }
}

pub fn instantiate(call: &Call<'_>, out: Ptr<GraphExec>, graph: Graph) -> Status {
    // A graph that is still being captured can gain nodes but not lose them.
    let timed = (!capture::is_any_open()).then(|| instantiate_timed(call, out, graph)).flatten();
    timed.unwrap_or_else(|| call.run())
}

fn instantiate_timed(call: &Call<'_>, out: Ptr<GraphExec>, graph: Graph) -> Option<Status> {
    let process = process::existing()?;
    // The shim must see the end of the events' context.
    let is_followed = |context: &Context| lock(&process.contexts).device_of(*context).is_some();
    let context = driver::current_context().filter(is_followed)?;
    let shape = Shape::if_it_waits(graph)?;
    let timer = Timer::new(context, &shape)?;
    let status = timer.with_nodes(&shape, || call.run());
    let Some(exec) = status.filter(|it| *it == SUCCESS).and_then(|_| out.get()) else {
        timer.destroy();
        return None;
    };
    forget_time(exec);
    lock(&process.graphs.0).insert(exec, Entry { timer, is_unread: false, known_to: None });
    status
}

/// The driver accepts only a graph of the same topology, so the new one needs the shim's nodes too.
pub fn update(call: &Call<'_>, exec: GraphExec, graph: Graph) -> Status {
    let Some(process) = process::existing() else { return call.run() };
    let timer = lock(&process.graphs.0).get(&exec).map(|entry| entry.timer.clone());
    let timed = timer.and_then(|timer| timer.with_nodes(&Shape::of(graph)?, || call.run()));
    let status = timed.unwrap_or_else(|| call.run());
    if status == SUCCESS {
        forget_time(exec);
        // The last launch stands for the next until that has been read. A job that updates its graph before
        // every launch would otherwise never have a reading.
        lock(&process.graphs.0).entry(exec).and_modify(|entry| entry.known_to = None);
    }
    status
}

pub fn destroy(call: &Call<'_>, exec: GraphExec) -> Status {
    // Once the call has been made, another thread's new graph may have the handle.
    let entry = process::existing().and_then(|process| lock(&process.graphs.0).remove(&exec));
    forget_time(exec);
    let status = call.run();
    if let Some(entry) = entry.filter(|_| status == SUCCESS) {
        entry.timer.destroy();
    }
    status
}

pub fn launch(call: &Call<'_>, exec: GraphExec, stream: Stream) -> Status {
    let (stream, kind) = (call.stream(stream), Kind::graph(exec.0));
    let Some(target) = gate::target_unless_counted(stream, kind) else { return call.run() };
    let (graphs, mut is_timed) = (&process::get().graphs.0, false);
    // It is asked again after each hold, in which the last launch may have ended.
    let recording = gate::admit(target, kind, || {
        lock(graphs).get_mut(&exec).is_some_and(|entry| {
            is_timed = true;
            entry.tell_meter(target, kind)
        })
    });
    let status = call.run();
    target.record(recording, status == SUCCESS);
    if is_timed && status == SUCCESS {
        lock(graphs).entry(exec).and_modify(|entry| entry.is_unread = true);
    }
    status
}

impl Entry {
    /// Passes on the last launch's time, if that has ended. Says whether the meter has a time without the waits.
    fn tell_meter(&mut self, target: Target, kind: Kind) -> bool {
        let device = Some(target.gpu.device);
        if let Some(took) = self.is_unread.then(|| self.timer.read()).flatten() {
            let mut meter = lock(&target.gpu.meter);
            if self.known_to != device {
                // The meter's own measurements of the launches so far include the waits.
                meter.look(target.seat());
                meter.forget_kind(kind);
            }
            meter.learn(kind, took, target.seat());
            (self.is_unread, self.known_to) = (false, device);
        }
        self.known_to == device
    }
}

fn forget_time(exec: GraphExec) {
    for gpu in process::existing().into_iter().flat_map(|process| process.gpus()) {
        lock(&gpu.meter).forget_kind(Kind::graph(exec.0));
    }
}
