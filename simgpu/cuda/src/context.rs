//! Contexts, primary and created, and each thread's stack of them.

use std::collections::{BTreeMap, BTreeSet};

use simgpu::abi::Out;
use simgpu::{ContextId, CountedCall, GpuId};

use crate::call::Call;
use crate::costs::MIB;
use crate::driver::Driver;
use crate::handle::{ContextHandle, StreamHandle};
use crate::process::ThreadId;
use crate::status::{Result, Status, ensure, valid};
use crate::stream::{PRIORITIES, Stream};

const FLAGS: u32 = 0xff;
const API_VERSION: u32 = 3020;
/// Stack, printf buffer, heap, nesting depth, pending launches, L2 fetch size and persisting L2.
const DEFAULT_LIMITS: [u64; 7] = [1024, MIB, 8 * MIB, 2, 2048, 64, 0];

pub struct Context {
    /// Unlike a primary context's handle, this is new each time.
    pub id: ContextId,
    pub gpu: GpuId,
    pub legacy_stream: StreamHandle,
    pub thread_streams: BTreeMap<ThreadId, StreamHandle>,
    /// The sum of the allocations that share pages.
    pub small_bytes: u64,
    /// What a runtime keeps in the context, by key.
    pub storage: BTreeMap<usize, usize>,
    flags: u32,
    limits: [u64; 7],
    peers: BTreeSet<ContextHandle>,
}

impl Driver {
    fn is_primary(&self, handle: ContextHandle) -> bool {
        self.devices.iter().any(|device| device.primary == handle)
    }

    fn top(&mut self) -> Option<ContextHandle> {
        self.thread().contexts.last().copied()
    }

    /// The calling thread's context, which is alive.
    pub fn current(&mut self) -> Result<ContextHandle> {
        let handle = self.top().ok_or(Status::INVALID_CONTEXT)?;
        self.contexts.get(handle).map(|_| handle).map_err(|_| Status::CONTEXT_IS_DESTROYED)
    }

    pub fn current_gpu(&mut self) -> Result<GpuId> {
        Ok(self.context(ContextHandle(0))?.gpu)
    }

    /// A context, where null means the current one.
    pub fn context(&mut self, handle: ContextHandle) -> Result<&mut Context> {
        let handle = if handle.0 == 0 { self.current()? } else { handle };
        let primary = self.is_primary(handle);
        self.contexts
            .get_mut(handle)
            .map_err(|status| if primary { Status::CONTEXT_IS_DESTROYED } else { status })
    }

    /// A primary context may be made current while it is inactive.
    fn check_bindable(&self, handle: ContextHandle) -> Result {
        if self.is_primary(handle) { Ok(()) } else { self.contexts.get(handle).map(drop) }
    }

    fn open_context(&mut self, handle: ContextHandle, gpu: GpuId, flags: u32) -> Result {
        self.client.open_context(gpu)?;
        let legacy_stream = self.streams.add(Stream::new(handle, 0, 0));
        let context = Context {
            id: ContextId(legacy_stream.0),
            gpu,
            legacy_stream,
            thread_streams: BTreeMap::new(),
            small_bytes: 0,
            storage: BTreeMap::new(),
            flags,
            limits: DEFAULT_LIMITS,
            peers: BTreeSet::new(),
        };
        self.contexts.put(handle, context);
        Ok(())
    }
}

impl Call {
    /// Waits for what a context has queued so far.
    pub fn drain(&mut self, handle: ContextHandle) -> Result {
        let id = self.context(handle)?.id;
        self.wait_for(self.client.lasts(id));
        Ok(())
    }

    /// Destroys a context with all that it owns.
    fn close_context(&mut self, handle: ContextHandle) -> Result {
        self.drain(handle)?;
        self.free_regions_of(handle);
        let context = self.contexts.remove(handle)?;
        self.captures.remove_all(|capture| capture.context == handle);
        self.streams.remove_all(|stream| stream.context == handle);
        self.events.remove_all(|event| event.context == handle);
        self.modules.remove_all(|module| module.context == handle);
        self.functions.remove_all(|function| function.context == handle);
        self.arrays.remove_all(|array| array.context == handle);
        self.mipmaps.remove_all(|mipmap| mipmap.context == handle);
        self.client.close_context(context.gpu);
        Ok(())
    }
}

pub fn retain_primary(call: &mut Call, out: Out<ContextHandle>, ordinal: i32) -> Result {
    out.require()?;
    let device = call.device(ordinal)?;
    let (handle, gpu, flags) = (device.primary, device.gpu, device.primary_flags);
    if call.contexts.get(handle).is_err() {
        call.open_context(handle, gpu, flags)?;
    }
    call.device(ordinal)?.primary_retains += 1;
    out.set(handle)
}

pub fn release_primary(call: &mut Call, ordinal: i32) -> Result {
    let device = call.device(ordinal)?;
    let handle = device.primary;
    if device.primary_retains == 1 {
        // The wait comes before the decision, because another thread may retain the context during it.
        call.drain(handle).ok();
    }
    let retains = &mut call.device(ordinal)?.primary_retains;
    *retains = retains.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
    if *retains == 0 { reset_primary(call, ordinal) } else { Ok(()) }
}

pub fn reset_primary(call: &mut Call, ordinal: i32) -> Result {
    let handle = call.device(ordinal)?.primary;
    if call.contexts.get(handle).is_ok() { call.close_context(handle) } else { Ok(()) }
}

pub fn set_primary_flags(call: &mut Call, ordinal: i32, flags: u32) -> Result {
    valid(flags & !FLAGS == 0)?;
    let device = call.device(ordinal)?;
    device.primary_flags = flags;
    let handle = device.primary;
    if let Ok(context) = call.contexts.get_mut(handle) {
        context.flags = flags;
    }
    Ok(())
}

pub fn primary_state(call: &mut Call, ordinal: i32, flags: Out<u32>, active: Out<i32>) -> Result {
    let device = call.device(ordinal)?;
    let (handle, primary_flags) = (device.primary, device.primary_flags);
    flags.set(primary_flags).and(active.set(call.contexts.get(handle).is_ok().into()))
}

pub fn create(call: &mut Call, out: Out<ContextHandle>, flags: u32, ordinal: i32) -> Result {
    out.require()?;
    valid(flags & !FLAGS == 0)?;
    let (gpu, handle) = (call.device(ordinal)?.gpu, call.contexts.reserve());
    call.open_context(handle, gpu, flags)?;
    call.thread().contexts.push(handle);
    out.set(handle)
}

pub fn create_v3(
    call: &mut Call,
    out: Out<ContextHandle>,
    _: usize,
    affinities: i32,
    flags: u32,
    ordinal: i32,
) -> Result {
    ensure(affinities == 0, Status::UNSUPPORTED_EXEC_AFFINITY)?;
    create(call, out, flags, ordinal)
}

#[repr(C)]
pub struct CreateParams {
    affinity_list: usize,
    affinities: i32,
    graphics: usize,
}

pub fn create_v4(
    call: &mut Call,
    out: Out<ContextHandle>,
    params: simgpu::abi::In<CreateParams>,
    flags: u32,
    ordinal: i32,
) -> Result {
    let Ok(params) = params.get() else { return create(call, out, flags, ordinal) };
    ensure(params.graphics == 0, Status::NOT_SUPPORTED)?;
    create_v3(call, out, params.affinity_list, params.affinities, flags, ordinal)
}

pub fn destroy(call: &mut Call, handle: ContextHandle) -> Result {
    valid(handle.0 != 0)?;
    ensure(!call.is_primary(handle), Status::INVALID_CONTEXT)?;
    call.close_context(handle)?;
    call.thread().contexts.pop_if(|top| *top == handle);
    Ok(())
}

pub fn push(call: &mut Call, handle: ContextHandle) -> Result {
    valid(handle.0 != 0)?;
    call.check_bindable(handle)?;
    call.thread().contexts.push(handle);
    Ok(())
}

pub fn pop(call: &mut Call, out: Out<ContextHandle>) -> Result {
    out.offer(call.thread().contexts.pop().ok_or(Status::INVALID_CONTEXT)?);
    Ok(())
}

pub fn set_current(call: &mut Call, handle: ContextHandle) -> Result {
    let handle = Some(handle).filter(|handle| handle.0 != 0);
    handle.map_or(Ok(()), |handle| call.check_bindable(handle))?;
    let stack = &mut call.thread().contexts;
    stack.pop();
    stack.extend(handle);
    Ok(())
}

pub fn get_current(call: &mut Call, out: Out<ContextHandle>) -> Result {
    call.charge_query(CountedCall::ContextQuery);
    out.set(call.top().unwrap_or_default())
}

pub fn device(call: &mut Call, out: Out<i32>, handle: ContextHandle) -> Result {
    call.charge_query(CountedCall::ContextQuery);
    let gpu = call.context(handle)?.gpu;
    out.set(call.ordinal(gpu)?)
}

pub fn current_device(call: &mut Call, out: Out<i32>) -> Result {
    device(call, out, ContextHandle(0))
}

pub fn synchronize(call: &mut Call, handle: ContextHandle) -> Result {
    let handle = if handle.0 == 0 { call.current()? } else { handle };
    call.forbid_captures_in(handle)?;
    call.drain(handle)?;
    call.trim_pools_to_threshold();
    Ok(())
}

pub fn synchronize_current(call: &mut Call) -> Result {
    synchronize(call, ContextHandle(0))
}

pub fn id(call: &mut Call, handle: ContextHandle, out: Out<u64>) -> Result {
    out.set(call.context(handle)?.id.0)
}

pub fn api_version(call: &mut Call, handle: ContextHandle, out: Out<u32>) -> Result {
    call.context(handle)?;
    out.set(API_VERSION)
}

pub fn flags(call: &mut Call, out: Out<u32>) -> Result {
    out.set(call.context(ContextHandle(0))?.flags)
}

fn limit(call: &mut Call, which: u32) -> Result<&mut u64> {
    call.context(ContextHandle(0))?.limits.get_mut(which as usize).ok_or(Status::UNSUPPORTED_LIMIT)
}

pub fn get_limit(call: &mut Call, out: Out<u64>, which: u32) -> Result {
    out.set(*limit(call, which)?)
}

pub fn set_limit(call: &mut Call, which: u32, value: u64) -> Result {
    limit(call, which).map(|limit| *limit = value)
}

pub fn priority_range(call: &mut Call, least: Out<i32>, greatest: Out<i32>) -> Result {
    call.current()?;
    least.offer(*PRIORITIES.end());
    greatest.offer(*PRIORITIES.start());
    Ok(())
}

pub fn enable_peer(call: &mut Call, peer: ContextHandle, flags: u32) -> Result {
    valid(flags == 0)?;
    let own = call.current_gpu()?;
    ensure(call.context(peer)?.gpu != own, Status::PEER_ACCESS_UNSUPPORTED)?;
    ensure(call.context(ContextHandle(0))?.peers.insert(peer), Status::PEER_ACCESS_ALREADY_ENABLED)
}

pub fn disable_peer(call: &mut Call, peer: ContextHandle) -> Result {
    ensure(call.context(ContextHandle(0))?.peers.remove(&peer), Status::PEER_ACCESS_NOT_ENABLED)
}
