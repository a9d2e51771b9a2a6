//! Graphs that have allocation nodes. Their memory is taken when they are uploaded or launched, and
//! that is where the driver itself reports that there is none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::pools::{self, Source};
use crate::abi::{Device, DevicePtr, Graph, GraphExec, Ptr, SUCCESS, Status};
use crate::graph::{NodeType, nodes_of};
use crate::interpose::Call;
use crate::{driver, lock, process};

#[derive(Clone, Copy)]
struct Allocation {
    device: Device,
    address: DevicePtr,
    bytes: u64,
}

#[derive(Default)]
struct Needs {
    /// In order of address.
    allocations: Vec<Allocation>,
    frees: Vec<DevicePtr>,
}

#[derive(Default)]
pub struct Graphs {
    needs: FxHashMap<GraphExec, Arc<Needs>>,
    /// What graphs have allocated and nothing has freed yet.
    live: FxHashMap<DevicePtr, Allocation>,
}

/// `status` is that of the instantiation, and is passed on.
pub fn instantiated(status: Status, out: Ptr<GraphExec>, graph: Graph) -> Status {
    let Some(exec) = (status == SUCCESS).then(|| out.get()).flatten() else { return status };
    let mut needs = Needs::default();
    needs.gather(graph);
    needs.allocations.sort_by_key(|allocation| allocation.address);
    if !needs.allocations.is_empty() || !needs.frees.is_empty() {
        let books = &process::get().books;
        books.pooled.store(true, Relaxed);
        lock(&books.graphs).needs.insert(exec, Arc::new(needs));
    }
    status
}

pub fn destroy(exec: GraphExec, destroy: impl FnOnce() -> Status) -> Status {
    lock(&process::get().books.graphs).needs.remove(&exec);
    destroy()
}

pub fn upload(call: &Call<'_>, exec: GraphExec) -> Status {
    match needs_of(exec) {
        Some(needs) => needs.provide(&needs.devices(), &|| call.run()),
        None => call.run(),
    }
}

#[inline]
pub fn launch(exec: GraphExec, launch: impl Fn() -> Status) -> Status {
    let Some(needs) = needs_of(exec) else { return launch() };
    let status = needs.provide(&needs.devices(), &launch);
    if status == SUCCESS {
        let live = &mut lock(&process::get().books.graphs).live;
        live.extend(needs.allocations.iter().map(|allocation| (allocation.address, *allocation)));
        live.retain(|address, _| !needs.frees.contains(address));
    }
    status
}

pub fn freed(address: DevicePtr) {
    let books = &process::get().books;
    if books.pooled.load(Relaxed) {
        lock(&books.graphs).live.remove(&address);
    }
}

fn needs_of(exec: GraphExec) -> Option<Arc<Needs>> {
    let books = &process::existing()?.books;
    books.pooled.load(Relaxed).then(|| lock(&books.graphs).needs.get(&exec).cloned())?
}

impl Needs {
    fn gather(&mut self, graph: Graph) -> Option<()> {
        for node in nodes_of(graph)? {
            match driver::read(|kind| driver::cuGraphNodeGetType(node, kind)) {
                Some(NodeType::ALLOC) => {
                    let params =
                        driver::read(|params| driver::cuGraphMemAllocNodeGetParams(node, params))?;
                    let (address, bytes) = (params.address, params.bytes as u64);
                    self.allocations.extend(params.placement.device().map(|device| Allocation {
                        device,
                        address,
                        bytes,
                    }));
                }
                Some(NodeType::FREE) => {
                    self.frees.extend(driver::read(|address| {
                        driver::cuGraphMemFreeNodeGetParams(node, address)
                    }));
                }
                Some(NodeType::CHILD) => {
                    self.gather(driver::read(|child| {
                        driver::cuGraphChildGraphNodeGetGraph(node, child)
                    })?);
                }
                _ => {}
            }
        }
        Some(())
    }

    fn devices(&self) -> Vec<Device> {
        let mut devices: Vec<_> =
            self.allocations.iter().map(|allocation| allocation.device).collect();
        devices.sort_unstable();
        devices.dedup();
        devices
    }

    /// Makes the call if the graph's memory fits on each of these GPUs.
    fn provide(&self, devices: &[Device], call: &dyn Fn() -> Status) -> Status {
        let process = process::get();
        let Some((&device, others)) = devices.split_first() else { return call() };
        let Some(gpu) = process.join(device) else { return self.provide(others, call) };

        let is_ours =
            |address| self.allocations.iter().any(|allocation| allocation.address == address);
        let books = lock(&process.books.graphs);
        let live =
            books.live.values().filter(|live| live.device == device && !is_ours(live.address));
        let least = live.map(|live| live.bytes).fold(self.footprint(device), u64::saturating_add);
        drop(books);

        let source = Source::Graphs(device);
        // A graph whose memory is there already is launched even if the limit has since been lowered.
        if source.holds() >= Some(least) {
            return self.provide(others, call);
        }
        gpu.answered(pools::grow_to(source, gpu, least, || self.provide(others, call)), least)
    }

    /// The driver gives the same addresses to allocations that are never alive together, so the
    /// memory that a graph needs is the extent of its addresses.
    fn footprint(&self, device: Device) -> u64 {
        let on_device = self.allocations.iter().filter(|allocation| allocation.device == device);
        let add = |(total, reached): (u64, u64), allocation: &Allocation| {
            let end = allocation.address.saturating_add(allocation.bytes).max(reached);
            (total + (end - allocation.address.max(reached)), end)
        };
        on_device.fold((0, 0), add).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_addresses_count_once() {
        let allocations = [(0, 100, 50), (0, 100, 20), (0, 140, 30), (1, 180, 9), (0, 200, 5)]
            .map(|(device, address, bytes)| Allocation { device, address, bytes });
        let needs = Needs { allocations: allocations.into(), frees: Vec::new() };
        assert_eq!([needs.footprint(0), needs.footprint(1)], [75, 9]);
    }
}
