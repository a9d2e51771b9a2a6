//! Everything that the driver knows about this process.

use std::collections::BTreeMap;

use simgpu::Client;

use crate::context::Context;
use crate::device::Device;
use crate::event::Event;
use crate::graph::capture::{Capture, Mode};
use crate::graph::exec::Exec;
use crate::graph::{Graph, GraphNode};
use crate::handle::*;
use crate::library::{Kernel, Library};
use crate::memory::Region;
use crate::memory::array::{Array, Mipmap};
use crate::memory::pages::Pages;
use crate::memory::pool::Pool;
use crate::memory::vmm::Physical;
use crate::module::{Function, Module};
use crate::process::ThreadId;
use crate::stream::Stream;

pub struct Driver {
    pub client: Client,
    /// In CUDA's order.
    pub devices: Vec<Device>,
    pub objects: Objects,
}

#[derive(Default)]
pub struct Objects {
    /// Kept here, not in thread-local storage, which is gone by the time exit handlers make their calls.
    pub threads: BTreeMap<ThreadId, Thread>,
    pub contexts: Table<ContextHandle, Context>,
    pub streams: Table<StreamHandle, Stream>,
    pub events: Table<EventHandle, Event>,
    pub modules: Table<ModuleHandle, Module>,
    pub functions: Table<FunctionHandle, Function>,
    pub libraries: Table<LibraryHandle, Library>,
    pub kernels: Table<KernelHandle, Kernel>,
    /// By first address, as are the reservations.
    pub regions: BTreeMap<u64, Region>,
    pub regions_made: u64,
    pub reservations: BTreeMap<u64, Pages>,
    pub physicals: Table<PhysicalHandle, Physical>,
    pub arrays: Table<ArrayHandle, Array>,
    pub mipmaps: Table<MipmapHandle, Mipmap>,
    pub pools: Table<PoolHandle, Pool>,
    pub graphs: Table<GraphHandle, Graph>,
    pub nodes: Table<NodeHandle, GraphNode>,
    pub execs: Table<ExecHandle, Exec>,
    pub captures: Table<CaptureHandle, Capture>,
}

#[derive(Default)]
pub struct Thread {
    /// The last is current.
    pub contexts: Vec<ContextHandle>,
    pub capture_mode: Mode,
}

impl Driver {
    pub fn thread(&mut self) -> &mut Thread {
        self.objects.threads.entry(ThreadId::current()).or_default()
    }
}

impl std::ops::Deref for Driver {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl std::ops::DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut Objects {
        &mut self.objects
    }
}
