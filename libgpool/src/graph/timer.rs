//! The events that time one executable graph.

use gpool_wire::sys::Nanos;

use super::sections::{self, Place};
use super::shape::Shape;
use crate::abi::{Context, Event, Node, SUCCESS, Status};
use crate::driver;
use crate::interpose::Symbol;

/// No node is added unless the driver can remove it again.
static REMOVAL: Symbol = Symbol::new(c"cuGraphDestroyNode");

#[derive(Clone)]
pub struct Timer {
    pub context: Context,
    /// Those of the graph that it was made for.
    dependencies: Vec<Vec<usize>>,
    /// Each section's start, and then its end.
    events: Vec<(Event, Place)>,
}

/// Nodes of the shim's in the application's graph. Their edges go with them.
struct Added(Vec<Node>);

impl Drop for Added {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|node| _ = driver::cuGraphDestroyNode(*node));
    }
}

impl Timer {
    /// `context` is the current one.
    pub fn new(context: Context, shape: &Shape) -> Option<Self> {
        let sections = sections::find(&shape.roles, &shape.dependencies)?;
        let mut timer = Self { context, dependencies: shape.dependencies.clone(), events: vec![] };
        for place in sections.into_iter().flatten() {
            let Some(event) = driver::read(|event| driver::cuEventCreate(event, 0)) else {
                timer.destroy();
                return None;
            };
            timer.events.push((event, place));
        }
        Some(timer)
    }

    /// Makes the call while the graph has nodes that record the events. `None` if it cannot have them.
    pub fn with_nodes(&self, shape: &Shape, call: impl FnOnce() -> Status) -> Option<Status> {
        (shape.dependencies == self.dependencies && REMOVAL.address().is_some()).then_some(())?;
        let nodes = |indices: &[usize]| -> Option<Vec<Node>> {
            indices.iter().map(|index| shape.nodes.get(*index).copied()).collect()
        };
        let mut added = Added(Vec::new());
        for (event, place) in &self.events {
            let after = nodes(&place.after)?;
            let list = if after.is_empty() { std::ptr::null() } else { after.as_ptr() };
            let node = driver::read(|node| {
                driver::cuGraphAddEventRecordNode(node, shape.graph, list, after.len(), *event)
            })?;
            added.0.push(node);
            for later in nodes(&place.before)? {
                (driver::cuGraphAddDependencies(shape.graph, &node, &later, 1) == SUCCESS)
                    .then_some(())?;
            }
        }
        Some(call())
    }

    /// The GPU time of the last launch, if that has ended. It never waits.
    pub fn read(&self) -> Option<Nanos> {
        let Some((origin, _)) = self.events.first() else { return Some(0) };
        let time = |(event, _): &(Event, Place)| {
            let milliseconds =
                driver::read(|out| driver::cuEventElapsedTime(out, *origin, *event))?;
            Some((f64::from(milliseconds) * 1e6) as i64)
        };
        // The last is the likeliest not to have happened.
        let (sections, _) = self.events.as_chunks();
        let spans = sections
            .iter()
            .rev()
            .map(|[start, end]| time(end).and_then(|end| Some([time(start)?, end])));
        driver::relaxed(|| spans.collect::<Option<_>>()).map(sections::union)
    }

    pub fn destroy(self) {
        driver::relaxed(|| self.events.iter().for_each(|it| _ = driver::cuEventDestroy_v2(it.0)));
    }
}
