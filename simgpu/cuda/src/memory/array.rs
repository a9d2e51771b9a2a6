//! Arrays and mipmapped arrays, kept as pitched device memory.

use simgpu::abi::{In, Out};

use super::copy::{MemoryType, Side};
use crate::call::Call;
use crate::costs::ALIGNMENT_BYTES;
use crate::driver::Driver;
use crate::handle::{ArrayHandle, ContextHandle, MipmapHandle};
use crate::status::{Result, Status, ensure, valid};

const MAX_SIDE: u64 = 1 << 17;
/// With these flags the depth counts layers or faces, which no level halves.
const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
pub struct Flat {
    size: [u64; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`. A dimension that the array lacks is zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    size: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

impl Shape {
    fn pitch(&self) -> Result<u64> {
        let channel_bytes = match self.format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            0x50.. => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_VALUE),
        };
        ensure(self.flags & SPARSE_OR_DEFERRED == 0, Status::NOT_SUPPORTED)?;
        valid(
            matches!(self.channels, 1 | 2 | 4)
                && self.size[0] > 0
                && self.size.iter().all(|side| *side <= MAX_SIDE),
        )?;
        Ok((self.size[0] * u64::from(self.channels) * channel_bytes)
            .next_multiple_of(ALIGNMENT_BYTES))
    }

    fn bytes(&self) -> Result<u64> {
        Ok(self.pitch()? * self.size[1].max(1) * self.size[2].max(1))
    }

    fn next_level(&self) -> Option<Shape> {
        let halved = if self.flags & LAYERED_OR_CUBE == 0 { 3 } else { 2 };
        let mut size = self.size;
        size[..halved].iter_mut().filter(|side| **side > 1).for_each(|side| *side /= 2);
        (size != self.size).then_some(Shape { size, ..*self })
    }
}

pub struct Array {
    pub context: ContextHandle,
    shape: Shape,
    address: u64,
    /// The mipmap of which it is a level, and which owns its memory.
    mipmap: Option<MipmapHandle>,
}

pub struct Mipmap {
    pub context: ContextHandle,
    address: u64,
}

impl Driver {
    pub fn array_side(&self, array: ArrayHandle, offset: u64) -> Result<Side> {
        let Array { shape, address, .. } = self.arrays.get(array)?;
        let pitch = shape.pitch()?;
        valid(offset < pitch)?;
        Ok(Side {
            pitch,
            slice_pitch: pitch * shape.size[1].max(1),
            address: address + offset,
            declared: MemoryType::Array(array),
        })
    }
}

fn create(call: &mut Call, out: Out<ArrayHandle>, shape: Shape) -> Result {
    let context = call.begin_allocation(&out)?;
    let address = call.allocate(context, shape.bytes()?)?;
    out.set(call.arrays.add(Array { context, shape, address, mipmap: None }))
}

pub fn create_2d(call: &mut Call, out: Out<ArrayHandle>, flat: In<Flat>) -> Result {
    let Flat { size: [width, height], format, channels } = flat.get()?;
    create(call, out, Shape { size: [width, height, 0], format, channels, flags: 0 })
}

pub fn create_3d(call: &mut Call, out: Out<ArrayHandle>, shape: In<Shape>) -> Result {
    create(call, out, shape.get()?)
}

pub fn describe_2d(call: &mut Call, out: Out<Flat>, array: ArrayHandle) -> Result {
    let Shape { size: [width, height, _], format, channels, .. } = call.arrays.get(array)?.shape;
    out.set(Flat { size: [width, height], format, channels })
}

pub fn describe_3d(call: &mut Call, out: Out<Shape>, array: ArrayHandle) -> Result {
    out.set(call.arrays.get(array)?.shape)
}

pub fn destroy(call: &mut Call, array: ArrayHandle) -> Result {
    let &Array { address, mipmap, .. } = call.arrays.get(array)?;
    valid(mipmap.is_none())?;
    call.free_when_idle(address)?;
    call.arrays.remove(array).map(drop)
}

pub fn create_mipmap(
    call: &mut Call,
    out: Out<MipmapHandle>,
    shape: In<Shape>,
    levels: u32,
) -> Result {
    let context = call.begin_allocation(&out)?;
    let all_levels = std::iter::successors(Some(shape.get()?), Shape::next_level);
    let shapes: Vec<_> = all_levels.take(levels.max(1) as usize).collect();
    let mut address =
        call.allocate(context, shapes.iter().map(Shape::bytes).sum::<Result<u64>>()?)?;
    let mipmap = call.mipmaps.add(Mipmap { context, address });
    for shape in shapes {
        call.arrays.add(Array { context, shape, address, mipmap: Some(mipmap) });
        address += shape.bytes()?;
    }
    out.set(mipmap)
}

pub fn mipmap_level(
    call: &mut Call,
    out: Out<ArrayHandle>,
    mipmap: MipmapHandle,
    level: u32,
) -> Result {
    call.mipmaps.get(mipmap)?;
    let levels = call.arrays.find_all(|array| array.mipmap == Some(mipmap));
    out.set(*levels.get(level as usize).ok_or(Status::INVALID_VALUE)?)
}

pub fn destroy_mipmap(call: &mut Call, mipmap: MipmapHandle) -> Result {
    call.free_when_idle(call.mipmaps.get(mipmap)?.address)?;
    call.arrays.remove_all(|array| array.mipmap == Some(mipmap));
    call.mipmaps.remove(mipmap).map(drop)
}
