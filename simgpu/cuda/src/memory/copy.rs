//! Copies. Data moves when a copy is issued, and the copy's time passes in its stream.

use simgpu::abi::In;
use simgpu::{GpuId, Link, Work};

use crate::call::Call;
use crate::costs::{
    COPY_NS, DEVICE_BYTES_PER_NS, HOST_BYTES_PER_NS, LAUNCH_NS, MOVED_BYTES, PEER_BYTES_PER_NS,
};
use crate::driver::Driver;
use crate::handle::{ArrayHandle, ContextHandle, StreamHandle};
use crate::status::{Result, Status, valid};
use crate::stream::Command;

/// A box of bytes: its width, its rows and its slices.
#[derive(Clone, Copy)]
pub struct Extent(pub [u64; 3]);

impl Extent {
    pub fn bytes(self) -> u64 {
        self.0.into_iter().fold(1, u64::saturating_mul)
    }

    /// The row, slice and length of each row that is really written.
    pub fn moved_rows(self) -> impl Iterator<Item = (u64, u64, usize)> {
        let Extent([width, height, _]) = self;
        let moved = self.bytes().min(MOVED_BYTES);
        let row = move |index: u64| {
            (index % height, index / height, width.min(moved - index * width) as usize)
        };
        (0..moved.div_ceil(width.max(1))).map(row)
    }
}

/// Where a box lies.
#[derive(Clone, Copy)]
pub struct Side {
    pub address: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
    pub declared: MemoryType,
}

/// What the caller said that an address is. Device memory and arrays cannot be the application's own.
#[derive(Clone, Copy)]
pub enum MemoryType {
    Host,
    Device,
    Array(ArrayHandle),
    Unified,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Gpu(GpuId),
    Pinned,
    Pageable,
}

impl Side {
    fn any(address: u64) -> Side {
        Side { address, pitch: 0, slice_pitch: 0, declared: MemoryType::Unified }
    }

    fn host(address: u64) -> Side {
        Side { declared: MemoryType::Host, ..Side::any(address) }
    }

    pub fn device(address: u64) -> Side {
        Side { declared: MemoryType::Device, ..Side::any(address) }
    }

    /// The address of a row. It saturates, so that a box too large for its memory is refused.
    pub fn row(self, row: u64, slice: u64) -> u64 {
        let offset =
            self.pitch.saturating_mul(row).saturating_add(self.slice_pitch.saturating_mul(slice));
        self.address.saturating_add(offset)
    }

    /// Checks that a box which is not empty fits here.
    pub fn place(self, driver: &Driver, Extent([width, height, depth]): Extent) -> Result<Place> {
        valid(self.address != 0 && (height == 1 || self.pitch >= width))?;
        let Ok((_, region)) = driver.region_at(self.address) else {
            let may_be_own = matches!(self.declared, MemoryType::Host | MemoryType::Unified);
            return valid(may_be_own).map(|()| Place::Pageable);
        };
        driver.check_range(
            self.address,
            self.row(height - 1, depth - 1).saturating_add(width) - self.address,
        )?;
        Ok(region.gpu.map_or(Place::Pinned, Place::Gpu))
    }
}

#[derive(Clone)]
pub struct Copy {
    to: Side,
    from: Side,
    extent: Extent,
}

impl Copy {
    fn linear(to: Side, from: Side, len: u64) -> Copy {
        Copy { to, from, extent: Extent([len, 1, 1]) }
    }

    fn route(&self, driver: &Driver) -> Result<(Place, Place)> {
        Ok((self.from.place(driver, self.extent)?, self.to.place(driver, self.extent)?))
    }

    /// The copy as a graph's node reports it.
    pub fn describe(&self, driver: &Driver) -> Result<Copy3D> {
        let end = |side| End3D::of(side, self.extent, driver);
        Ok(Copy3D { from: end(self.from)?, to: end(self.to)?, extent: self.extent.0 })
    }

    /// Moves the data, and returns the time that this takes.
    pub fn perform(&self, driver: &Driver) -> Result<Work> {
        let route = self.route(driver)?;
        for (row, slice, len) in self.extent.moved_rows() {
            let (from, to) = (self.from.row(row, slice), self.to.row(row, slice));
            // SAFETY: `route` has checked each side that the driver knows. Any other is the application's
            // own memory, which it promises is there.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) };
        }
        let ns = |bytes_per_ns| COPY_NS + self.extent.bytes() / bytes_per_ns;
        Ok(match route {
            (Place::Gpu(from), Place::Gpu(to)) if from == to => {
                Work::Compute { ns: ns(DEVICE_BYTES_PER_NS), kernels: 0 }
            }
            (Place::Gpu(_), Place::Gpu(_)) => {
                Work::Transfer { ns: ns(PEER_BYTES_PER_NS), link: Link::Peer }
            }
            (_, Place::Gpu(_)) => {
                Work::Transfer { ns: ns(HOST_BYTES_PER_NS), link: Link::FromHost }
            }
            _ => Work::Transfer { ns: ns(HOST_BYTES_PER_NS), link: Link::ToHost },
        })
    }

    /// Issues the copy in a stream, or as a synchronous call if there is none.
    fn issue(self, call: &mut Call, stream: Option<StreamHandle>) -> Result {
        call.costs(LAUNCH_NS);
        let target = call.target(stream.unwrap_or_default())?;
        if self.extent.bytes() == 0 {
            return Ok(());
        }
        let host_waits = match self.route(call)? {
            (Place::Gpu(_), Place::Gpu(_)) => false,
            (_, Place::Pageable) => true,
            _ => stream.is_none(),
        };
        if stream.is_none() {
            call.forbid_capture_of(target)?;
        }
        call.issue(target, Command::Copy(self))?;
        if host_waits && !call.is_capturing(target)? {
            call.wait_for(call.client.last(target.queue.stream));
        }
        Ok(())
    }
}

/// Defines a copy's synchronous and asynchronous handlers.
macro_rules! copies {
    ($($sync:ident, $async:ident($call:ident, $($name:ident: $kind:ty),*) => $copy:expr;)*) => {$(
        pub fn $sync($call: &mut Call, $($name: $kind),*) -> Result {
            $copy.issue($call, None)
        }

        pub fn $async($call: &mut Call, $($name: $kind,)* stream: StreamHandle) -> Result {
            $copy.issue($call, Some(stream))
        }
    )*};
}

copies! {
    any, any_async(call, to: u64, from: u64, len: u64) => Copy::linear(Side::any(to), Side::any(from), len);
    upload, upload_async(call, to: u64, from: u64, len: u64) =>
        Copy::linear(Side::device(to), Side::host(from), len);
    download, download_async(call, to: u64, from: u64, len: u64) =>
        Copy::linear(Side::host(to), Side::device(from), len);
    within, within_async(call, to: u64, from: u64, len: u64) =>
        Copy::linear(Side::device(to), Side::device(from), len);
    peer, peer_async(call, to: u64, to_context: ContextHandle, from: u64, context: ContextHandle, len: u64) => {
        call.context(to_context)?;
        call.context(context)?;
        Copy::linear(Side::device(to), Side::device(from), len)
    };
    to_array, to_array_async(call, to: ArrayHandle, offset: u64, from: u64, len: u64) =>
        Copy::linear(call.array_side(to, offset)?, Side::any(from), len);
    from_array, from_array_async(call, to: u64, from: ArrayHandle, offset: u64, len: u64) =>
        Copy::linear(Side::any(to), call.array_side(from, offset)?, len);
    planar, planar_async(call, copy: In<Copy2D>) => {
        let Copy2D { from, to, extent: [width, height] } = copy.get()?;
        Copy { to: to.side(call)?, from: from.side(call)?, extent: Extent([width, height, 1]) }
    };
    solid, solid_async(call, copy: In<Copy3D>) => {
        let Copy3D { from, to, extent } = copy.get()?;
        Copy { to: to.side(call)?, from: from.side(call)?, extent: Extent(extent) }
    };
}

pub fn between_arrays(
    call: &mut Call,
    to: ArrayHandle,
    to_offset: u64,
    from: ArrayHandle,
    offset: u64,
    len: u64,
) -> Result {
    Copy::linear(call.array_side(to, to_offset)?, call.array_side(from, offset)?, len)
        .issue(call, None)
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2D {
    from: End2D,
    to: End2D,
    extent: [u64; 2],
}

/// `CUDA_MEMCPY3D`, and `CUDA_MEMCPY3D_PEER`, which has contexts in its reserved fields.
#[repr(C)]
pub struct Copy3D {
    from: End3D,
    to: End3D,
    extent: [u64; 3],
}

#[repr(C)]
struct End2D {
    corner: [u64; 2],
    memory: Memory,
    pitch: u64,
}

#[repr(C)]
#[derive(Default)]
struct End3D {
    corner: [u64; 3],
    _level: u64,
    memory: Memory,
    _context: u64,
    pitch: u64,
    height: u64,
}

#[repr(C)]
#[derive(Default)]
struct Memory {
    kind: u32,
    host: u64,
    device: u64,
    array: ArrayHandle,
}

impl End2D {
    fn side(self, driver: &Driver) -> Result<Side> {
        self.memory.side(driver, [self.corner[0], self.corner[1], 0], self.pitch, 0)
    }
}

impl End3D {
    /// A corner in linear memory is given as part of the address.
    fn of(side: Side, Extent([width, rows, _]): Extent, driver: &Driver) -> Result<End3D> {
        let pitch = if side.pitch == 0 { width } else { side.pitch };
        let height = (side.slice_pitch / pitch).max(rows);
        let (mut memory, mut corner) = (Memory::default(), [0; 3]);
        match side.declared {
            MemoryType::Host => (memory.kind, memory.host) = (1, side.address),
            MemoryType::Device => (memory.kind, memory.device) = (2, side.address),
            MemoryType::Array(array) => {
                (memory.kind, memory.array) = (3, array);
                let offset = side.address - driver.array_side(array, 0)?.address;
                corner = [offset % pitch, offset / pitch % height, offset / pitch / height];
            }
            MemoryType::Unified => (memory.kind, memory.device) = (4, side.address),
        }
        Ok(End3D { corner, memory, pitch, height, ..End3D::default() })
    }

    fn side(self, driver: &Driver) -> Result<Side> {
        self.memory.side(driver, self.corner, self.pitch, self.pitch.saturating_mul(self.height))
    }
}

impl Memory {
    fn side(
        self,
        driver: &Driver,
        [x, y, z]: [u64; 3],
        pitch: u64,
        slice_pitch: u64,
    ) -> Result<Side> {
        let whole = match self.kind {
            1 => Side { pitch, slice_pitch, ..Side::host(self.host) },
            2 => Side { pitch, slice_pitch, ..Side::device(self.device) },
            3 => driver.array_side(self.array, 0)?,
            4 => Side { pitch, slice_pitch, ..Side::any(self.device) },
            _ => return Err(Status::INVALID_VALUE),
        };
        Ok(Side { address: whole.row(y, z).saturating_add(x), ..whole })
    }
}
